"""Cuts the one body of a forward and a backward half in two, once all the passes have seen it."""

from __future__ import annotations

from srcad.compiler.analysis.aliasing import is_write
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    all_blocks,
    free_values,
    values_in,
    walk,
)
from srcad.compiler.ir.subroutines import (
    Subroutine,
    as_tape,
    subroutines_in,
)
from srcad.kinds import Opaque
from srcad.rules.entry import Entry, Form

_TAPE = Entry(as_tape, "tape", Form.ZERO, total=True)


def separate(block: Block) -> None:
    """Of every pair that the block leads to."""
    for subroutine in subroutines_in(block):
        if subroutine.backward is not None:
            _separate(subroutine)


def _separate(forward: Subroutine) -> None:
    backward, whole = forward.backward, forward.body
    assert backward is not None and backward.gradients_of is not None
    taken = len(whole.params) - backward.seeds - backward.buffers
    params, cotangents = whole.params[:taken], whole.params[taken:]
    given = len(whole.yields) - len(backward.gradients_of)
    outputs, gradients = whole.yields[:given], whole.yields[given:]

    cut = _first_backward(whole.body, set(cotangents), set(values_in(outputs)))
    forward.body = Block(whole.body[:cut], outputs, params)
    backward.body = Block(whole.body[cut:], gradients)
    read = free_values(If(True, backward.body, Block(), []))
    saved = [value for value in read if value not in cotangents]
    tape = Value(Opaque(tuple), role="tape")
    forward.body.body.append(Call(as_tape, _TAPE, (tuple(saved),), {}, [tape], derived=True))
    forward.body.yields.append(tape)
    backward.body.params = [tape, *cotangents]
    if saved:
        backward.body.body.insert(0, Call(as_tape, _TAPE, (tape,), {}, saved, None, True, True))
    _define_everything(forward.body)


def _first_backward(body: list[Statement], cotangents: set[Value], outputs: set[Value]) -> int:
    """The first statement that reads a cotangent, or the first of those that prepare for it."""
    reads = (k for k, each in enumerate(body) if not cotangents.isdisjoint(free_values(each)))
    cut = next(reads, len(body))
    while cut and _only_prepares(body[cut - 1]) and outputs.isdisjoint(body[cut - 1].results):
        cut -= 1
    return cut


def _only_prepares(statement: Statement) -> bool:
    if not (isinstance(statement, Call) and statement.derived):
        return False
    return not is_write(statement) and type(statement.function) is not Subroutine


def _define_everything(block: Block) -> None:
    """The tape holds the values of every path, with None for those of a path not taken."""

    def defined(operands: list[Operand]) -> list[Operand]:
        return [None if operand is UNDEFINED else operand for operand in operands]

    for inner in all_blocks(block):
        inner.yields = defined(inner.yields)
    for statement in walk(block):
        if isinstance(statement, Loop):
            statement.inits = defined(statement.inits)
