"""What stands for each value of the original block: one value, or an array of all the lanes."""

from __future__ import annotations

import operator
from typing import Any, overload

import numpy as np

from srcad.compiler.analysis.lengths import Length
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import Block, Call, Operand, Value, map_values, values_in
from srcad.compiler.specialize import arrays
from srcad.datatypes import dataclass
from srcad.kinds import Array, Kind, Stack
from srcad.rules import shapes
from srcad.rules.entry import Entry, Form

INDICES = Array(np.dtype(np.int64), 1, True)
# `np.arange` of what is known to be a length.
_PLACES = Entry(np.arange, "numpy.arange", Form.ZERO, shape=shapes.given, total=True)


def widened(kind: Kind) -> Kind:
    if isinstance(kind, Stack):
        return Stack(widened(kind.item))
    numeric = arrays.numeric_kind(Value(kind))
    return Array(numeric.dtype, numeric.ndim + 1)


@dataclass(eq=False)
class Lanes:
    """The lanes that run some block. In a branch or an inner loop, each has one of `outer`."""

    count: Operand
    # A bound on `count` that follows from the inputs, if the data do not decide it.
    most: Length | None
    outer: Lanes | None = None
    rows: Value | None = None
    may_be_empty: bool = False


@dataclass(frozen=True)
class Ramp:
    """An integer that is `start + k * step` in lane k, and would be `stop` in the next lane."""

    start: Operand
    stop: Operand
    step: int


class Table:
    def __init__(self, builder: Builder, lanes: Lanes) -> None:
        self.builder, self.lanes = builder, lanes
        self.uniform: dict[Value, Operand] = {}
        self.wide: dict[Value, tuple[Value, Lanes]] = {}
        self.ramps: dict[Value, Ramp] = {}
        # Views, by each lane's own index, of arrays that are written.
        # A gather copies, so each use takes its own.
        self.views: dict[Value, Call] = {}
        self._analysed: dict[Block, int] = {}

    def varies(self, operand: Operand) -> bool:
        return any(value in self.wide or value in self.views for value in values_in(operand))

    @overload
    def renewed(self, operand: tuple[Operand, ...]) -> tuple[Operand, ...]: ...
    @overload
    def renewed(self, operand: dict[str, Operand]) -> dict[str, Operand]: ...
    @overload
    def renewed(self, operand: Operand) -> Operand: ...
    def renewed(self, operand: Operand) -> Any:
        """With the new values in place of those that are the same in every lane."""
        return map_values(operand, lambda value: self.uniform.get(value, value))

    def define(self, value: Value, wide: Value) -> None:
        if wide.name is None and wide.role is None:
            wide.name, wide.role, wide.of = value.name, value.role, value.of
        self.wide[value] = wide, self.lanes

    def define_ramp(self, value: Value, ramp: Ramp) -> None:
        bounds = (ramp.start, ramp.stop, ramp.step)[: 2 if ramp.step == 1 else 3]
        self.define(value, self.arange(*bounds))
        self.ramps[value] = ramp

    def arange(self, *bounds: Operand) -> Value:
        """The bounds give one number for each lane."""
        found: Value = self.helper(np.arange, *bounds, kind=INDICES, dtype=np.int64)
        self.note_lanes(found)
        return found

    def places(self, count: Operand) -> Value:
        found: Value = self.builder.machine.emit(np.arange, (count,), INDICES, entry=_PLACES)
        return found

    def note_lanes(self, wide: Value, axis: int = 0) -> None:
        """Tells the shape analysis that an axis has one entry for each lane."""
        known, block = self.builder.shapes, self.builder.machine.block
        known.analyse(Block(block.body[self._analysed.get(block, 0) :]))
        self._analysed[block] = len(block.body)
        known.lengths.declare_same(known.of(wide)[axis], known.integer(self.lanes.count))

    def ramp(self, operand: Operand) -> Ramp | None:
        is_current = self.lanes.outer is None
        return self.ramps.get(operand) if type(operand) is Value and is_current else None

    def rows_in(self, outer: Lanes) -> Value | None:
        """For each current lane, its lane in `outer`; None if these are the same lanes."""
        rows, lanes = None, self.lanes
        while lanes is not outer:
            assert lanes.rows is not None and lanes.outer is not None
            rows = lanes.rows if rows is None else self.gather(lanes.rows, rows)
            lanes = lanes.outer
        return rows

    def gather(self, wide: Value, rows: Value) -> Value:
        assert isinstance(wide.kind, Array)
        kind = Array(wide.kind.dtype, wide.kind.ndim, wide.kind.ndim == 1)
        found: Value = self.helper(operator.getitem, wide, rows, kind=kind)
        return found

    def in_current_lanes(self, value: Value) -> Value:
        wide, lanes = self.wide[value]
        rows = self.rows_in(lanes)
        if rows is None:
            return wide
        if (ramp := self.ramps.get(value)) and ramp.step == 1:
            shifted: Value = self.helper(operator.add, rows, ramp.start)
            return shifted
        return self.gather(wide, rows)

    def ranges(self, starts: Value, stops: Value) -> tuple[Value, Value]:
        """Each lane's `range(start, stop)`, end to end: each number's lane, and the numbers."""
        make, add, sub = self.helper, operator.add, operator.sub
        counts = make(np.maximum, make(sub, stops, starts), 0)
        counts.name = "counts"
        rows = make(np.repeat, self.places(self.lanes.count), counts, kind=INDICES)
        shifts = make(sub, make(add, starts, counts), make(np.cumsum, counts))
        places = self.places(self.builder.shape(rows)[0])
        return rows, make(add, places, self.gather(shifts, rows))

    def allocate(self, function: Any, shape: tuple[Operand, ...], like: Value) -> Value:
        """By `np.zeros` or `np.empty`, an array with a row of this shape for each current lane."""
        kind = Array(arrays.numeric_kind(like).dtype, len(shape) + 1, True)
        found: Value = self.helper(function, (self.lanes.count, *shape), kind.dtype, kind=kind)
        return found

    def helper(self, function: Any, *args: Operand, kind: Kind | None = None, **named: Any) -> Any:
        """Emits a call that cannot fail, and so is dropped if nothing reads its result."""
        builder = self.builder
        with builder.deriving(builder.machine.block):
            if kind is None:
                return builder.apply(function, *args, **named)
            return builder.machine.emit(function, args, kind, named)
