"""Between arrays and long lists of floats, in one step each way."""

from __future__ import annotations

import itertools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.tape.steps.basic import Read, Step, Write
from srcad.tape.steps.shadows import Shadows
from srcad.tape.values.buffers import Buffer, Cell, Region

if TYPE_CHECKING:
    from srcad.compiler.tabulating import Table
    from srcad.dispatch.pieces import Entered
    from srcad.tape.sweep import Sweep

_DOUBLE = np.dtype(float)
_DOUBLES = frozenset({float, np.float64})
_LONGEST_SHORT_LIST = 32


def items_of(sweep: Sweep, array: Any, is_builtin: bool) -> list[Any]:
    """The entries or rows of an array. Rows are views, which need no step."""
    if array.ndim > 1 or not any(each.origins_of(array) for each in sweep.sweeps):
        return array.tolist() if is_builtin else list(array)
    source = sweep.ref(array)
    if sweep.is_nested or array.dtype != _DOUBLE or source is None or isinstance(source, Cell):
        items = list(sweep.iterate(array))
        return [sweep.call(type(item.item()), item) for item in items] if is_builtin else items
    items = array.tolist() if is_builtin else list(array)
    like = itertools.repeat(_DOUBLE), itertools.repeat(source.holder.origins)
    cells = list(map(Cell, items, *like))
    sweep.cells.update(zip(map(id, items), cells, strict=True))
    sweep.tape.append(Split(cells, source))
    return items


def is_long(value: Any) -> bool:
    is_sequence = type(value) is list or type(value) is tuple
    return (
        is_sequence and len(value) > _LONGEST_SHORT_LIST and _DOUBLES.issuperset(map(type, value))
    )


def as_array(sweep: Sweep, items: Any) -> Any:
    """`np.array(items)`, for a list of doubles."""
    array = as_array(sweep.outer, items) if sweep.is_nested else np.array(items)  # type: ignore[arg-type]
    cells = list(map(sweep.cells.get, map(id, items)))
    origins = 0
    for each in {cell.origins for cell in cells if cell is not None}:
        origins |= each
    if any(cells):
        sweep.tape.append(Join(sweep.activate_root(array, origins), cells))
    return array


@dataclass(slots=True, eq=False)
class Split(Step):
    cells: list[Cell]
    source: Region

    def backward(self, shadows: Shadows) -> None:
        if not shadows.is_plain:
            for k, cell in enumerate(self.cells):
                Read(cell, self.source, (k,)).backward(shadows)
        elif not shadows.values.keys().isdisjoint(self.cells):
            found = map(shadows.values.pop, self.cells, itertools.repeat(0.0))
            shadows.add(self.source, np.fromiter(found, float, len(self.cells)))

    def forward(self, shadows: Shadows) -> None:
        if not shadows.is_plain:
            for k, cell in enumerate(self.cells):
                Read(cell, self.source, (k,)).forward(shadows)
        elif (tangent := shadows.peek(self.source)) is not None:
            shadows.values.update(zip(self.cells, tangent.tolist(), strict=True))


@dataclass(slots=True, eq=False)
class Join(Step):
    result: Buffer
    cells: list[Cell | None]

    def _writes(self) -> list[Write]:
        pairs = enumerate(self.cells)
        return [Write(operator.setitem, [self.result], (k,), cell) for k, cell in pairs if cell]

    def backward(self, shadows: Shadows) -> None:
        if not shadows.is_plain:
            for write in self._writes():
                write.backward(shadows)
            shadows.take(self.result)
        elif (found := shadows.take(self.result)) is not None:
            values = shadows.values
            for cell, g in zip(self.cells, found.tolist(), strict=True):
                values[cell] = values.get(cell, 0.0) + g
            values.pop(None, None)

    def forward(self, shadows: Shadows) -> None:
        if not shadows.is_plain:
            for write in self._writes():
                write.forward(shadows)
        elif not shadows.values.keys().isdisjoint(self.cells):
            found = map(shadows.values.get, self.cells, itertools.repeat(0.0))
            shadows.values[self.result] = np.fromiter(found, float, len(self.cells))


def is_constant(sweep: Sweep, entered: Entered, table: Table) -> bool:
    """Whether a list that a piece reads by columns is one that nothing follows or changes."""
    changed = {id(entered.given[change.owner]) for change in entered.piece.changes}
    followed = (ids for each in sweep.sweeps for ids in (each.cells.keys(), each.tainted.keys()))
    return all(
        ids.isdisjoint(map(id, group))
        for ids in (changed, *followed)
        if ids
        for group in table.sources
    )
