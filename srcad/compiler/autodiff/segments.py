"""The rewrites that carry out a plan of checkpoints, and the checks that it still holds."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from srcad import runtime as rt
from srcad.budgets import OUTGROWN
from srcad.compiler.autodiff.builder import Builder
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
    substitute,
    values_in,
)
from srcad.compiler.specialize import arrays
from srcad.compiler.specialize.checkpoints import split_into_segments
from srcad.kinds import INT
from srcad.runtime.scalars import largest, smallest

MOST_PASSES = 2**40
LARGER_ARRAY = "an array" + OUTGROWN


def place_of(statement: Statement) -> str:
    return f"{statement.origin.filename}:{statement.origin.line}" if statement.origin else ""


def too_long(loop: Loop) -> str:
    return f"{place_of(loop)}: the loop{OUTGROWN}"


def recompute_line(block: Block, start: int, end: int) -> None:
    """Makes these statements a loop of one pass, as `checkpoint` does for a call."""
    inside, rest = block.body[start:end], Block(block.body[end:], block.yields)
    made = {result for statement in inside for result in statement.results}
    used = [value for value in free_values(If(True, rest, Block(), [])) if value in made]
    params, results = ([Value(v.kind, v.name, v.role, v.of) for v in used] for _ in range(2))
    body = Block(inside, [*used], params)
    loop = Loop((0, 1, 1), Value(INT), [UNDEFINED] * len(used), body, results, recomputes=True)
    loop.origin = inside[0].origin
    substitute(rest, dict(zip(used, results, strict=True)))
    block.body, block.yields = [*block.body[:start], loop, *rest.body], rest.yields


def emit_in_segments(builder: Builder, loop: Loop, limit: int | None, lengths: list[int]) -> None:
    """Emits the loop in segments of these lengths, and leaves if `limit` passes do not end it."""
    into, results = builder.machine.block, loop.results
    builder.at(loop.origin)
    count = _count_from_zero(builder, loop) if limit or max(lengths, default=1) > 1 else None
    if limit is not None and not builder.settings.replans:
        limit = None
        loop.bounds = 0, MOST_PASSES if count is None else count, 1
    elif limit is not None:
        loop.bounds = 0, limit if count is None else _smaller(builder, count, limit), 1
    into.body.append(loop)
    for length in lengths:
        if length == 1:
            loop.recomputes = True
            break
        with builder.deriving(into):
            into = split_into_segments(builder.machine, loop, length).body
    if limit is None:
        return
    is_cut = True if count is None else builder.apply(operator.gt, count, limit)
    if loop.condition is not None:
        is_running = builder.apply(bool, results[loop.condition])
        is_cut = is_running if is_cut is True else builder.apply(operator.and_, is_cut, is_running)
    _leave_if(builder, is_cut, too_long(loop), count if loop.condition is None else limit + 1)


def of_unknown_shape(builder: Builder, block: Block) -> set[Statement]:
    """In each block, the first call to give each shape that does not follow from the inputs."""
    first: dict[Any, Statement] = {}
    for inner in all_blocks(block):
        for call in (each for each in inner.body if isinstance(each, Call)):
            for result in itertools.filterfalse(builder.shapes.is_fixed, call.results):
                first.setdefault((inner, builder.shapes.of(result)), call)
    return set(first.values())


def limit_sizes(builder: Builder, statement: Statement, limit: int) -> None:
    builder.at(statement.origin)
    for array in filter(arrays.is_array, statement.results):
        size = builder.size(builder.shape(array))
        _leave_if(builder, builder.apply(operator.gt, size, limit), LARGER_ARRAY, size)


def _leave_if(builder: Builder, condition: Operand, reason: str, count: Operand) -> None:
    check = If(condition, Block(), Block(), [], builder.machine.origin)
    with builder.machine.inside(check.then):
        builder.emit(rt.leave, reason, count)
    check.then.body[-1].derived = False
    builder.machine.block.body.append(check)


def _smaller(builder: Builder, count: Operand, limit: int) -> Operand:
    return (
        min(count, limit) if type(count) is int else builder.emit(smallest, count, limit, kind=INT)
    )


def _count_from_zero(builder: Builder, loop: Loop) -> Operand:
    """Makes the loop run over `range(count)`, and returns the count: None for a `while` loop."""
    if loop.bounds is None:
        loop.index = loop.index or Value(INT, "step")
        return None
    start, stop, step = loop.bounds
    if (start, step) == (0, 1) and not loop.reverse:
        return stop
    apply = builder.apply
    count = apply(operator.neg, apply(operator.floordiv, apply(operator.sub, start, stop), step))
    count = max(count, 0) if type(count) is int else builder.emit(largest, count, 0, kind=INT)
    number, opening = Value(INT, "step"), Block()
    with builder.deriving(opening):
        taken = (
            apply(operator.sub, apply(operator.sub, count, 1), number) if loop.reverse else number
        )
        index = apply(operator.add, start, apply(operator.mul, taken, step))
    if loop.index is not None:
        substitute(loop.body, {loop.index: index})
        for value in values_in(index):
            value.name = loop.index.name
    loop.body.body[:0] = opening.body
    loop.bounds, loop.index, loop.reverse = (0, count, 1), number, False
    return count
