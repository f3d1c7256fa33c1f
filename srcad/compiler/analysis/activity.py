"""Which values carry a derivative: they depend on an input, and an output depends on them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeGuard

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.ir.nodes import Block, Call, If, Loop, Operand, Value, calls_in, inputs_of, walk
from srcad.kinds import is_complex, is_inexact
from srcad.rules.entry import Form

Graph = dict[Value, list[Value]]


def active_values(
    block: Block, memory: Memory, inputs: Iterable[Value], outputs: Iterable[Value]
) -> set[Value]:
    """Order is ignored: a written array is active throughout if it is at any time."""
    forward: Graph = defaultdict(list)
    backward: Graph = defaultdict(list)

    def flows(sources: Iterable[Operand], targets: Iterable[Operand]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if _can_vary(source) and _can_vary(target):
                forward[source].append(target)
                backward[target].append(source)

    for statement in walk(block):
        if isinstance(statement, If):
            flows(statement.then.yields, statement.results)
            flows(statement.orelse.yields, statement.results)
        elif isinstance(statement, Loop):
            for sources in (statement.inits, statement.body.yields):
                flows(sources, statement.body.params)
            flows(statement.body.params, statement.results)
        elif statement.function is rt.push or is_write(statement):
            flows(statement.args[-1:], statement.args[:1])
        elif has_derivative(statement):
            read = [value for value in inputs_of(statement) if is_inexact(value.kind)]
            for result in statement.results:
                if is_inexact(result.kind):
                    backward[result] += read
                    for source in read:
                        forward[source].append(result)
    for view, call in memory.view.items():
        if memory.is_written(view):
            flows([view], call.args[:1])
    return reachable(inputs, forward.__getitem__) & reachable(outputs, backward.__getitem__)


def has_derivative(call: Call) -> bool:
    if call.entry.form is not Form.ZERO:
        return True
    # The sign of a complex number is not piecewise constant.
    return call.entry.definition is not None and any(is_complex(v.kind) for v in call.results)


def _can_vary(operand: Operand) -> TypeGuard[Value]:
    return type(operand) is Value and is_inexact(operand.kind)


def cuts_in(block: Block, inputs: Iterable[Value]) -> list[Call]:
    """The calls that are given a value which depends on the inputs, and pass no derivative on."""
    calls = [call for call in calls_in(block) if not has_derivative(call) and call.results]
    operands = [value for call in calls for value in inputs_of(call)]
    varied = active_values(block, Memory(block), inputs, operands)
    return [call for call in calls if not varied.isdisjoint(inputs_of(call))]
