"""Has a tape take an array only once the array has been filled in, so that it may take a copy."""

from dataclasses import replace

from srcad import runtime
from srcad.compiler.backends.native.lowering.ownership import Ownership
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array
from srcad.rules.entry import Effect


def with_late_pushes(block: ir.Block, ownership: Ownership) -> ir.Block:
    """The same block, with the same calls, in which such pushes follow the writes."""
    body: list[ir.Statement] = []
    for statement in block.body:
        if isinstance(statement, ir.If):
            then, orelse = (with_late_pushes(side, ownership) for side in ir.blocks_of(statement))
            statement = replace(statement, then=then, orelse=orelse)
        elif isinstance(statement, ir.Loop):
            statement = replace(statement, body=with_late_pushes(statement.body, ownership))
        body.append(statement)
    for call in block.body:
        if isinstance(call, ir.Call) and call.function is runtime.push:
            stack, item = call.subject, call.args[1]
            if isinstance(ir.operand_kind(item), Array) and not ownership.is_settled(stack):
                _delay(body, call, ownership)
    return replace(block, body=body)


def _delay(body: list[ir.Statement], push: ir.Call, ownership: Ownership) -> None:
    stack, start = push.subject, body.index(push)
    end = start
    for position in range(start + 1, len(body)):
        calls = [s for s in ir.walk(ir.Block([body[position]])) if isinstance(s, ir.Call)]
        if any(stack in ir.inputs_of(call) for call in calls):
            break
        targets = [call.args[0] for call in calls if call.entry.effect is Effect.WRITES]
        if any(isinstance(t, ir.Value) and ownership.are_related(t, stack) for t in targets):
            end = position
    body.insert(end, body.pop(start))
