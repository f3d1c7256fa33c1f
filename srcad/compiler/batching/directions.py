"""Makes a differentiated block carry many directions of a Jacobian at once.

The block is differentiated along a stand-in `direction`, which then becomes one lane for each.
The function's own values are computed once.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.compiler.analysis.aliasing import Family, Memory
from srcad.compiler.analysis.bounds import Bounds
from srcad.compiler.analysis.influence import Influence, Node
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching.body import Plan
from srcad.compiler.batching.control import Batching
from srcad.compiler.batching.factoring import Factoring
from srcad.compiler.batching.lanes import Lanes
from srcad.compiler.ir.nodes import Block, Call, Operand, Value, calls_in, inputs_of
from srcad.compiler.ir.verifier import verified
from srcad.compiler.specialize import arrays
from srcad.datatypes import dataclass
from srcad.kinds import Array
from srcad.rules import shapes
from srcad.rules.entry import Entry, Form


def direction(shape: tuple[int, ...], start: int, count: int) -> Any:
    """Stands for `count` arrays of `shape`; number `start + k` is 1 at flat index `k`."""
    raise NotImplementedError("this is replaced before any code runs")


_DIRECTION = Entry(direction, "direction", Form.ZERO, shape=shapes.given, total=True)


@dataclass
class Selection:
    """`count` directions from the `first` on; or, with `colours`, the sum of those of each."""

    count: Operand
    first: Operand = 0
    colours: Value | None = None


def shares(builder: Builder, values: Sequence[Operand]) -> list[Operand]:
    """The bounds of each value's share of all the directions."""
    bounds: list[Operand] = [0]
    for value in values:
        bounds.append(builder.apply(operator.add, bounds[-1], arrays.size(builder.machine, value)))
    return bounds


def stand_ins(builder: Builder, values: list[Operand], bounds: list[Operand]) -> list[Value]:
    found = []
    for value, start in zip(values, bounds, strict=False):
        args, kind = (builder.shape(value), start, bounds[-1]), arrays.numeric_kind(value)
        kind = Array(kind.dtype, kind.ndim, True) if isinstance(kind, Array) else kind
        found.append(builder.machine.emit(direction, args, kind, entry=_DIRECTION))
    return found


def directed_values(block: Block, memory: Memory) -> set[Node]:
    seeds = [call.results[0] for call in calls_in(block) if call.function is direction]
    return Influence(block, memory, _is_external).reached_from(seeds)


def _is_external(family: Family) -> bool:
    return family.external


@verified
def carry_directions(
    builder: Builder, block: Block, derivatives: list[Operand], selection: Selection | None = None
) -> list[Operand]:
    """Returns the `derivatives` with a leading axis of directions: by default, all of them."""
    builder.shapes.analyse(block)
    original, block.body = dataclasses.replace(block, yields=[block.yields, derivatives]), []
    batching = _Directions(builder, original, selection)
    with builder.deriving(block):
        batching.block(original)
        builder.at(None)
        block.yields = [*batching.table.renewed(tuple(block.yields))]
        return [None if each is None else batching.body.spread(each) for each in derivatives]


class _Directions(Batching):
    def __init__(self, builder: Builder, block: Block, selection: Selection | None) -> None:
        memory, bounds = Memory(block), Bounds(block, builder.shapes)
        plan = Plan(memory, bounds, directed_values(block, memory), _is_external, False, True)
        super().__init__(builder, plan, Lanes(selection.count if selection else None, None))
        self.selection = selection
        # Machine code fuses the table away, and a careful product must see each zero.
        is_worthwhile = builder.settings.interpreted and builder.settings.optimize
        self.factoring = Factoring(self.body) if is_worthwhile and builder.optimistic else None

    def call(self, call: Call) -> None:
        is_fed = self.table.varies(inputs_of(call))
        if call.function is direction:
            self.body.define(call.results[0], self._basis(call))
        elif is_fed and self.factoring and (summed := self.factoring.shortcut(call)):
            dtype = arrays.numeric_kind(call.results[0]).dtype
            self.body.define(call.results[0], self.builder.in_dtype(summed, dtype))
        else:
            super().call(call)

    def _basis(self, call: Call) -> Value:
        builder, (shape, start, total) = self.builder, self.table.renewed(call.args)
        assert type(shape) is tuple
        chosen, size = self.selection or Selection(total), builder.size(shape)
        count = self.table.lanes.count = chosen.count
        dtype = arrays.numeric_kind(call.results[0]).dtype
        if chosen.colours is None:
            offset = builder.apply(operator.sub, chosen.first, start)
            rows = builder.compute(np.eye, count, size, offset, dtype)
        else:
            numbers = builder.apply(operator.add, self.table.places(count), chosen.first)
            each = builder.read(numbers, (slice(None), None))
            rows = builder.in_dtype(builder.compute(operator.eq, each, chosen.colours), dtype)
        return rows if len(shape) == 1 else builder.compute(np.reshape, rows, (count, *shape))
