"""Moves out of a loop what each of its passes would compute again.

A loop without passes then does work that the function did not, and that work may raise. So this is
only for code that can be run again in its careful variant.
"""

from __future__ import annotations

import operator

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, Region, holds_memory, written_by
from srcad.compiler.ir.nodes import Block, Call, Loop, Statement, blocks_of, calls_in, inputs_of
from srcad.compiler.ir.verifier import verified
from srcad.kinds import Array, Scalar
from srcad.rules.entry import Effect


@verified
def hoist_invariants(block: Block) -> None:
    _visit(block, Memory(block))


def _visit(block: Block, memory: Memory) -> None:
    body: list[Statement] = []
    for statement in block.body:
        for inner in blocks_of(statement):
            _visit(inner, memory)
        if isinstance(statement, Loop) and not statement.recomputes:
            body += taken_from(statement, memory)
        body.append(statement)
    block.body = body


def taken_from(loop: Loop, memory: Memory) -> list[Statement]:
    """Removes the invariant calls from the loop's own body, and returns them."""
    written = {memory.region(each) for call in calls_in(loop.body) for each in written_by(call)}
    varying = {loop.index, *loop.body.params}
    taken, kept = [], []
    for statement in loop.body.body:
        is_fixed = varying.isdisjoint(inputs_of(statement))
        if is_fixed and isinstance(statement, Call) and _can_move(statement, memory, written):
            taken.append(statement)
        else:
            kept.append(statement)
            varying.update(statement.results)
    loop.body.body = kept
    return list(taken)


def _can_move(call: Call, memory: Memory, written: set[Region]) -> bool:
    if call.entry.effect is not Effect.NONE or call.entry.user:
        return False
    if not all(isinstance(v.kind, Scalar | Array) for v in (*inputs_of(call), *call.results)):
        return False
    if call.results and call.results[0] in memory.view and call.function is not operator.getitem:
        return True
    if any(memory.is_written(result) or memory.escapes(result) for result in call.results):
        return False
    read = filter(holds_memory, inputs_of(call))
    return call.function is rt.dim or written.isdisjoint(map(memory.region, read))
