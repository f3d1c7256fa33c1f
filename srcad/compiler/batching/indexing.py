"""Reads and writes for all lanes at once: by a slice if that is sure to fit, else by a gather."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.bounds import Bounds
from srcad.compiler.batching.lanes import Ramp, Table
from srcad.compiler.batching.rules import Operands
from srcad.compiler.ir.nodes import (
    Operand,
    Value,
    as_value,
    index_items,
    is_basic_index,
    operand_kind,
    selects_rows,
)
from srcad.compiler.specialize import arrays
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import Array, is_boolean, is_integer

_ALL = slice(None)


@dataclass
class _Place:
    """`array[index]` has the lanes along `axis`, last to first if it `is_reversed`."""

    array: Value
    index: tuple[Operand, ...]
    axis: int = 0
    is_reversed: bool = False

    @property
    def subscript(self) -> Operand:
        index = self.index
        # After `...`, the last subscript belongs to the last axis, so none can be left out.
        is_open = not any(item is ... for item in index)
        while is_open and len(index) > 1 and type(index[-1]) is slice and index[-1] == _ALL:
            index = index[:-1]
        if len(index) > 1:
            return index
        return ... if type(index[0]) is slice and index[0] == _ALL else index[0]


class Indexing:
    def __init__(self, table: Table, bounds: Bounds, widen: Callable[[Operand], Operands]) -> None:
        self.table, self.builder, self.bounds, self._widen = table, table.builder, bounds, widen

    def read(self, array: Value, index: Operand) -> Value:
        """A view, if one can be had."""
        place = self._place(array, index)
        found = self.builder.read(place.array, place.subscript)
        self.table.note_lanes(found, place.axis)
        return self._turned(found, place, place.axis, 0)

    def write(self, how: Any, array: Value, index: Operand, value: Operand) -> None:
        builder, table = self.builder, self.table
        assert isinstance(array.kind, Array)
        ndim = arrays.indexed_kind(array.kind, index).ndim
        if arrays.numeric_kind(value).ndim > ndim:
            raise NotStatic("the value has more axes than its place")
        operands, value = self._widen(value), table.renewed(value)
        if not table.varies((array, index)):
            total = builder.apply(np.sum, operands.spread(value), axis=0)
            builder.emit(how, *table.renewed((array, index)), total)
            return
        place = self._place(array, index)
        if is_basic_index(place.index):
            with builder.deriving(builder.machine.block):
                table.note_lanes(builder.read(place.array, place.subscript), place.axis)
        if place.axis and arrays.is_array(value) and not operands.vary(value):
            operands.wide[as_value(value)] = operands.spread(value)
        written = operands.aligned(value, ndim)
        if operands.vary(value):
            written = self._turned(as_value(written), place, 0, place.axis)
        if how is not operator.setitem and not is_basic_index(place.index):
            written = builder.apply(operator.neg, written) if how is rt.subtract_from else written
            how = rt.scatter_add
        builder.emit(how, place.array, place.subscript, written)

    def _turned(self, wide: Value, place: _Place, source: int, destination: int) -> Value:
        if source != destination:
            axes = [k for k in range(arrays.numeric_kind(wide).ndim) if k != source]
            axes.insert(destination, source)
            wide = self.builder.compute(np.transpose, wide, *[tuple(axes)] * (len(axes) > 2))
        if place.is_reversed:
            index = *[_ALL] * destination, slice(None, None, -1)
            wide = self.builder.read(wide, index if destination else index[0])
        return wide

    def _place(self, array: Value, index: Operand) -> _Place:
        table, items = self.table, index_items(index)
        while view := table.views.get(array):
            if view.function is not operator.getitem:
                raise NotStatic("a view that is written has no subscript")
            array, outer = view.subject, index_items(view.args[1])
            is_whole = items in ((...,), (_ALL,))
            if not (is_whole or selects_rows(outer)):
                raise NotStatic("a part of a slice is taken")
            items = outer if is_whole else (*outer, *items)
        if any(type(item) is slice and table.varies(item) for item in items):
            raise NotStatic("a slice differs from pass to pass")
        if items[-1:] == (...,):
            items = items[:-1]
        if array in table.wide and table.wide[array][1] is table.lanes and not table.varies(items):
            index = _ALL, *table.renewed(items)
            return _Place(table.wide[array][0], index, 0 if _keeps_order(index) else _moved(index))
        if ... in items or any(map(_is_mask, items)):
            raise NotStatic("the axes of a subscript are not plain to see")
        if not table.varies(array):
            return self._sliced(array, items) or self._gathered(
                as_value(table.renewed(array)), None, items
            )
        wide, lanes = table.wide[array]
        rows = table.rows_in(lanes) or table.places(table.lanes.count)
        return self._gathered(wide, rows, items)

    def _sliced(self, array: Value, items: tuple[Operand, ...]) -> _Place | None:
        table, shape = self.table, self.bounds.shapes.of(array)
        moving = [k for k, item in enumerate(items) if table.varies(item)]
        ramps = [table.ramp(items[k]) for k in moving]
        if None in ramps or None in items or not is_basic_index(items):
            return None
        if len(moving) > 1:
            return self._diagonal(array, items)
        (axis,), (ramp,) = moving, ramps
        assert ramp is not None
        if not self.bounds.is_inside(items[axis], shape[axis]):
            return None
        index = (*items[:axis], self._ascending(ramp), *items[axis + 1 :])
        before = sum(type(item) is slice for item in items[:axis])
        return _Place(as_value(table.renewed(array)), table.renewed(index), before, ramp.step < 0)

    def _ascending(self, ramp: Ramp) -> slice:
        start, stop, step = ramp.start, ramp.stop, ramp.step
        if step < 0:
            start, stop = (self.table.helper(operator.add, end, -step) for end in (stop, start))
        return slice(start, stop, None if abs(step) == 1 else abs(step))

    def _diagonal(self, array: Value, items: tuple[Operand, ...]) -> _Place | None:
        """A line through a matrix is a slice of its memory."""
        table, bounds, shape = self.table, self.bounds, self.bounds.shapes.of(array)
        if len(shape) != 2 or not getattr(array.kind, "contiguous", False):
            return None
        row, column = (table.ramps[as_value(item)] for item in items[:2])
        is_forward = row.step > 0 and bounds.is_natural(bounds.form_of(shape[1]) + column.step - 1)
        if not (is_forward and all(map(bounds.is_inside, items, shape))):
            return None
        matrix = as_value(table.renewed(array))
        width = self.builder.shape(matrix)[1]
        start = self._offset(row.start, column.start, width)
        stop = self._offset(row.stop, column.stop, width)
        step = self._offset(row.step, column.step, width)
        flat = table.helper(
            np.ndarray.ravel, matrix, kind=Array(arrays.numeric_kind(matrix).dtype, 1, True)
        )
        return _Place(flat, (slice(start, stop, step),))

    def _offset(self, row: Operand, column: Operand, width: Operand) -> Operand:
        """Constant shifts are added last, so that neighbouring cells share the rest."""
        make = self.table.helper
        (row, down), (column, right) = self._unshifted(row), self._unshifted(column)
        cell, shift = (
            make(operator.add, make(operator.mul, rows, width) if rows else 0, columns)
            for rows, columns in ((row, column), (down, right))
        )
        offset: Operand = make(operator.add, cell, shift)
        return offset

    def _unshifted(self, index: Operand) -> tuple[Operand, int]:
        call = self.builder.machine.definitions.get(index) if type(index) is Value else None
        if call and call.function in (operator.add, operator.sub) and type(call.args[1]) is int:
            return call.args[0], call.function(0, call.args[1])
        return index, 0

    def _gathered(self, array: Value, rows: Value | None, items: tuple[Operand, ...]) -> _Place:
        operands = self._widen(items)
        ndim = max((getattr(operand_kind(item), "ndim", 0) for item in items), default=0)
        index = tuple(operands.aligned(item, ndim) for item in self.table.renewed(items))
        if rows is not None:
            index = self.builder.read(rows, (_ALL, *[None] * ndim)) if ndim else rows, *index
        if not _keeps_order(index):
            raise NotStatic("index arrays stand apart")
        return _Place(array, index, _advanced(index)[0])


def _is_mask(item: Operand) -> bool:
    return is_boolean(operand_kind(item))


def _advanced(items: tuple[Operand, ...]) -> list[int]:
    kinds = map(operand_kind, items)
    return [k for k, kind in enumerate(kinds) if isinstance(kind, Array) or is_integer(kind)]


def _moved(items: tuple[Operand, ...]) -> int:
    """How many axes the index arrays make."""
    return max(1 if _is_mask(item) else getattr(operand_kind(item), "ndim", 0) for item in items)


def _keeps_order(items: tuple[Operand, ...]) -> bool:
    """Index arrays that stand apart move their axes to the front."""
    advanced = _advanced(items)
    return is_basic_index(items) or advanced[-1] - advanced[0] < len(advanced)
