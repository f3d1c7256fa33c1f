"""Finds a matrix, before a loop, whose lines are what the passes give to one side of a product.

    X[:, i]              ->    X.T[i]
    X[:, i] - mean[i]    ->    table[i]
    L[i, :i]             ->    table[i]

A table has a row for each value of the index. A line whose length changes is padded with zeros.
"""

from __future__ import annotations

import operator

import numpy as np

from srcad.compiler.analysis.bounds import value_of
from srcad.compiler.analysis.lengths import Length
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import Call, Operand, Value, as_value, index_items, selects_rows
from srcad.compiler.loops.ahead import Ahead, Lines
from srcad.datatypes import dataclass
from srcad.errors import NotStatic

_WHOLE = slice(None)


@dataclass
class Factor:
    """The last axis of the lines is summed over. Each number is the most that it can be."""

    lines: Lines
    length: Length
    # How many of the lines one pass uses.
    used: Length = 1
    # The part of them that it uses, if that changes.
    window: slice | None = None


def factors_of(ahead: Ahead, left: Value, right: Value, may_pad: bool) -> tuple[Factor, Factor]:
    """In either order. Only the first may have a window, and the second is then 0 outside it."""
    first, second = _as_view(ahead, left, -1), _as_view(ahead, right, 0)
    for view, line in (first, right), (second, left):
        is_vector = len(ahead.bounds.shapes.of(line)) == 1
        if may_pad and is_vector and view and view.window and ahead.sole_index([line, view.window]):
            return view, _padded(ahead, line, view)
    if any(view and view.window for view in (first, second)):
        raise NotStatic("the part that is summed over does not follow from the vector's index")
    return first or _as_table(ahead, left), second or _as_table(ahead, right)


def _as_table(ahead: Ahead, line: Value) -> Factor:
    shape = ahead.bounds.shapes.of(line)
    if len(shape) != 1:
        raise NotStatic("a table holds vectors")
    return Factor(ahead.table(line), shape[0])


def _padded(ahead: Ahead, line: Value, other: Factor) -> Factor:
    builder, matrix = ahead.builder, other.lines.array
    # A zero must not meet an infinity.
    with builder.deriving(builder.machine.block):
        builder.require(builder.apply(np.all, builder.apply(np.isfinite, matrix)))
    lines = ahead.table(line, other.window, builder.shape(matrix)[-1:])
    return Factor(lines, other.length)


def _as_view(ahead: Ahead, operand: Value, summed: int) -> Factor | None:
    """None unless it lies in a fixed array, where at most one subscript picks its lines."""
    base, items, reads = operand, tuple[Operand, ...](), list[Call]()
    while not ahead.is_fixed(base):
        view = ahead.memory.view.get(base)
        if view is None or view.function is not operator.getitem:
            return None
        if reads and not selects_rows(view.args[1]):
            return None
        base, items, reads = view.subject, (*index_items(view.args[1]), *items), [*reads, view]
    if any(item is None or item is ... for item in items):
        return None
    shape = ahead.bounds.shapes.of(base)
    index = [*items, *[_WHOLE] * (len(shape) - len(items))]
    axis = [k for k, item in enumerate(index) if type(item) is slice][summed]
    others = [(k, item) for k, item in enumerate(index) if k != axis]
    picking = [k for k, item in others if type(item) is slice or not ahead.is_fixed(item)]
    if len(picking) > 1:
        return None

    lines, window = Lines(as_value(ahead.emit(base)), reads=reads), index[axis]
    assert type(window) is slice
    moves = not ahead.is_fixed(window)
    index[axis] = _WHOLE if moves else window
    factor = Factor(lines, extent(ahead, index[axis], shape[axis]), 1, window if moves else None)
    index = [
        _picked(ahead, factor, item, shape[k]) if k in picking else ahead.emit(item)
        for k, item in enumerate(index)
    ]
    if any(item != _WHOLE for item in index):
        lines.array = ahead.builder.read(lines.array, tuple(index))
    if picking and picking[0] > axis:
        lines.array = turned(ahead.builder, lines.array)
    return factor


def _picked(ahead: Ahead, factor: Factor, item: Operand, length: Length) -> Operand:
    """Notes how a pass finds its lines, and returns the slice of all that the passes need."""
    bounds, lines = ahead.bounds, factor.lines
    if type(item) is slice:
        factor.used = extent(ahead, item, length)
        if ahead.is_fixed(item):
            lines.count, lines.own = factor.used, _WHOLE
            return ahead.emit(item)
    lines.count, lines.own = extent(ahead, _WHOLE, length), item
    if type(item) is not slice and (index := ahead.sole_index(item)) and ahead.has_span(index):
        offset, count = bounds.form(item) - bounds.form(index), ahead.count(index)
        is_few = 4 * value_of(count) < 3 * value_of(lines.count)
        if is_few and isinstance(offset, int) and bounds.is_inside(item, length):
            low, high = (
                ahead.builder.apply(operator.add, end, offset) for end in ahead.span(index)
            )
            lines.first, lines.count = low, count
            return slice(low, high)
    return _WHOLE


def turned(builder: Builder, array: Value) -> Value:
    with builder.deriving(builder.machine.block):
        return builder.compute(np.ndarray.T, array)


def extent(ahead: Ahead, part: Operand, length: Length) -> Length:
    """The most entries that a slice has."""
    assert type(part) is slice
    bounds, shapes = ahead.bounds, ahead.bounds.shapes
    if ahead.is_fixed(part):
        ends = map(shapes.integer, (part.start, part.stop, part.step))
        return ahead.most(bounds.form_of(shapes.lengths.sliced(length, *ends)))
    if part.step is not None:
        raise NotStatic("a window skips entries")
    stop = bounds.form_of(length) if part.stop is None else bounds.form(part.stop)
    return ahead.most(stop - bounds.form(part.start or 0))
