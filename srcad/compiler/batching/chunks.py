"""How many lanes to take at once, so that memory stays bounded however many there are."""

from __future__ import annotations

import operator
from collections.abc import Iterator

from srcad import runtime as rt
from srcad.compiler.analysis.bounds import Bounds, value_of
from srcad.compiler.analysis.influence import Node
from srcad.compiler.analysis.lengths import Length, follows_from_inputs
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import Block, Call, Loop, Operand, Value, blocks_of
from srcad.kinds import INT
from srcad.runtime.scalars import smallest

# In entries, over all the lanes of a chunk: any one array, and all that one stack holds.
_LARGEST_ARRAY = 2**21
_LARGEST_STACK = 2**23
# Lengths may change by this factor before the call is compiled anew.
_SLACK = 4
# Each costs the guard a product or two, so only the largest arrays are watched.
_WATCHED = 3


def chunk_length(shapes: Shapes, block: Block, varying: set[Node], count: Operand) -> int | None:
    """None if all `count` lanes fit. Lengths that the data decide are taken to be short."""
    bounds = Bounds(block, shapes)
    needs = sorted(
        dict.fromkeys(_needs(bounds, block, varying, 1)),
        key=lambda need: need[1] / max(value_of(need[0]), 1),
    )[:_WATCHED]
    lanes = shapes.integer(count)
    if not needs:
        return None
    size, room = needs[0]
    fitting = max(room // max(value_of(size), 1), 1)
    if not follows_from_inputs(lanes) and fitting > 2**10:
        return None
    fits = follows_from_inputs(lanes) and value_of(lanes) <= fitting
    for each, room in needs:
        taken = bounds.compute(operator.mul, lanes if fits else fitting, each)
        bounds.stays_below(taken, _SLACK * room)
    if not fits:
        shapes.lengths.stays_natural(bounds.compute(operator.sub, size, value_of(size) // _SLACK))
    return None if fits else fitting


def _needs(
    bounds: Bounds, block: Block, varying: set[Node], passes: Length
) -> Iterator[tuple[Length, int]]:
    """The entries that one lane has in each array and stack, with the room for all lanes."""
    for statement in block.body:
        if isinstance(statement, Call) and statement.function is rt.push:
            if statement.subject in varying:
                yield _times(bounds, _size(bounds, statement.args[1]), passes), _LARGEST_STACK
            continue
        for result in filter(varying.__contains__, statement.results):
            yield _size(bounds, result), _LARGEST_ARRAY
        inside = passes
        if isinstance(statement, Loop) and statement.bounds and type(statement.bounds[2]) is int:
            inside = _times(bounds, passes, bounds.most(bounds.span(statement)))
        for inner in blocks_of(statement):
            yield from _needs(bounds, inner, varying, inside)


def _size(bounds: Bounds, operand: Operand) -> Length:
    size: Length = 1
    for length in bounds.shapes.of(operand):
        size = _times(bounds, size, length if follows_from_inputs(length) else None)
    return size


def _times(bounds: Bounds, a: Length, b: Length | None) -> Length:
    if b is None or b == 1:
        return a
    product = b if a == 1 else bounds.compute(operator.mul, a, b)
    return product if follows_from_inputs(product) else a


def chunk_loop(builder: Builder, count: Operand, length: int) -> tuple[Loop, Value, Operand]:
    """Emits a loop over the chunks of `count` lanes. Also returns each chunk's start and stop."""
    start = Value(INT, "start")
    loop = Loop((0, count, length), start, [], Block(), [], derived=builder.machine.derived)
    builder.machine.block.body.append(loop)
    with builder.deriving(loop.body):
        stop = builder.apply(smallest, builder.apply(operator.add, start, length), count)
    return loop, start, stop
