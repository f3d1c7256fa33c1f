"""Makes one matrix product, before a loop, of the thin products that its passes make.

    for k in range(n):                          products = X[:, 0:n].T @ M
        y = X[:, k] @ M[:, : k + 1]     ->      for k in range(n):
                                                    y = products[k, : k + 1]

The loop may be a recurrence. Only the operands of the product must not change in it.
"""

from __future__ import annotations

import operator

import numpy as np

from srcad.compiler.analysis.aliasing import written_by
from srcad.compiler.analysis.bounds import value_of
from srcad.compiler.analysis.lengths import Length, follows_from_inputs
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Value,
    as_value,
    calls_in,
    index_items,
    operand_kind,
    substitute,
    values_in,
)
from srcad.compiler.loops.widening import MOST_ENTRIES, Facts
from srcad.errors import NotStatic
from srcad.kinds import Array, is_inexact, is_integer

_WHOLE = slice(None)
# A window that grows with the passes must cover this share of the matrix's lines, on average.
_LEAST_SHARE = 1 / 4


def join_products(builder: Builder, facts: Facts, loop: Loop, passes: Length) -> None:
    """Emits the products and the loop, which has at most so many passes, a step apart."""
    joiner = _Joiner(builder, facts, loop, passes)
    found: dict[Value, Operand] = {}
    body = []
    for statement in loop.body.body:
        reading = joiner.joined(statement) if isinstance(statement, Call) else None
        body += reading.body if reading else [statement]
        found.update(zip(statement.results, reading.yields if reading else (), strict=False))
    if not found:
        raise NotStatic("it has no product to join")
    loop.body.body = body
    substitute(loop.body, found)
    builder.machine.block.body.append(loop)


class _Joiner:
    def __init__(self, builder: Builder, facts: Facts, loop: Loop, passes: Length) -> None:
        self.builder, self.facts, self.loop, self.passes = builder, facts, loop, passes
        self.inner = {loop.index, *loop.body.params}
        self.inner.update(result for statement in loop.body.body for result in statement.results)
        written = (array for call in calls_in(loop.body) for array in written_by(call))
        self.written = {facts.memory.region(array) for array in written}

    def joined(self, call: Call) -> Block | None:
        """Emits the whole product, and returns what reads this pass's part of it."""
        is_product = call.entry.function in (np.matmul, np.dot) and len(call.args) == 2
        if not is_product or call.kwargs or call.entry.user or call.is_watched:
            return None
        (result,) = call.results
        if not is_inexact(result.kind) or result in self.facts.decisive:
            return None
        for side, (vector, other) in enumerate((call.args, call.args[::-1])):
            line, matrix = self._line(vector), self._matrix(other, side)
            if line and matrix and self._fits(matrix[0], side, matrix[2]):
                # It lies inside its matrix, so it need not stay for the sake of an error.
                self.facts.memory.view[as_value(vector)].derived = True
                return self._emit(call, side, line, matrix)
        return None

    def _is_fixed(self, operand: Operand) -> bool:
        values, memory = values_in(operand), self.facts.memory
        regions = (memory.region(value) for value in values if isinstance(value.kind, Array))
        return self.inner.isdisjoint(values) and self.written.isdisjoint(regions)

    def _subscript(self, operand: Operand) -> tuple[Value, tuple[Operand, ...]] | None:
        """The fixed matrix that this is a view of, with an item for each of its axes."""
        view = self.facts.memory.view.get(operand) if type(operand) is Value else None
        if view is None or view.function is not operator.getitem or _ndim(view.subject) != 2:
            return None
        items = index_items(view.args[1])
        if any(item is None or item is ... for item in items) or not self._is_fixed(view.subject):
            return None
        return view.subject, (*items, _WHOLE)[:2]

    def _line(self, vector: Operand) -> tuple[Value, int, int, Operand] | None:
        """Its matrix, the axis along which it moves, its offset from the index, and its extent."""
        if _ndim(vector) != 1 or not (found := self._subscript(vector)):
            return None
        (base, items), bounds = found, self.facts.bounds
        axis = int(is_integer(operand_kind(items[1])))
        offset = bounds.form(items[axis]) - bounds.form(self.loop.index)
        if not isinstance(offset, int) or not self._is_fixed(items[1 - axis]):
            return None
        is_inside = bounds.is_inside(items[axis], bounds.shapes.of(base)[axis])
        return (base, axis, offset, items[1 - axis]) if is_inside else None

    def _matrix(self, other: Operand, side: int) -> tuple[Value, Operand, Operand] | None:
        """A fixed array, with the slices of the axis that is summed over and of the one kept."""
        if type(other) is Value and _ndim(other) in (1, 2) and self._is_fixed(other):
            return other, _WHOLE, _WHOLE
        if _ndim(other) != 2 or not (found := self._subscript(other)):
            return None
        summed, kept = found[1][side], found[1][1 - side]
        assert type(kept) is slice
        is_anchored = kept.step is None and any(map(self._is_fixed, (kept.start, kept.stop)))
        return (found[0], summed, kept) if is_anchored and self._is_fixed(summed) else None

    def _fits(self, matrix: Value, side: int, kept: Operand) -> bool:
        bounds = self.facts.bounds
        width = bounds.shapes.of(matrix)[1 - side] if _ndim(matrix) == 2 else 1
        if not follows_from_inputs(width):
            return False
        if not self._is_fixed(kept) and value_of(self.passes) / 2 < _LEAST_SHARE * value_of(width):
            return False
        return bounds.stays_below(bounds.compute(operator.mul, self.passes, width), MOST_ENTRIES)

    def _emit(
        self,
        call: Call,
        side: int,
        line: tuple[Value, int, int, Operand],
        matrix: tuple[Value, Operand, Operand],
    ) -> Block:
        builder, loop = self.builder, self.loop
        (base, axis, offset, extent), (other, summed, kept) = line, matrix
        assert loop.bounds is not None

        def moved(index: Operand, by: int) -> Operand:
            return builder.apply(operator.add, index, by) if by else index

        def by_rows(array: Value, items: tuple[Operand, Operand], is_turned: int) -> Value:
            array = builder.compute(np.ndarray.T, array) if is_turned else array
            return array if items == (_WHOLE, _WHOLE) else builder.read(array, items)

        builder.at(call.origin)
        start, stop, _ = loop.bounds
        low, high = (start, stop) if loop.step > 0 else (moved(stop, 1), moved(start, 1))
        rows = by_rows(base, (slice(moved(low, offset), moved(high, offset)), extent), axis)
        other = by_rows(other, (summed, _WHOLE), side) if _ndim(other) == 2 else other
        products = builder.compute(operator.matmul, rows, other)
        products.name = "products"
        with builder.machine.inside(Block()) as reading:
            row = loop.index if low == 0 else builder.apply(operator.sub, loop.index, low)
            own = builder.copy(builder.read(products, row if kept == _WHOLE else (row, kept)))
            own.name = call.results[0].name
            reading.yields = [own]
        return reading


def _ndim(operand: Operand) -> int | None:
    kind = operand_kind(operand)
    return kind.ndim if isinstance(kind, Array) else None
