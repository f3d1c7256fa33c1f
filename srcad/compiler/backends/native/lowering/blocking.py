"""Makes one matrix product of the thin products that a block of a loop's passes make.

    for k in range(n):                      for each block of passes:
        y = A @ X[:, k]               ->        Y = A @ X[:, block]      before its first pass
        u[:, k] += A @ g                        u[:, block] += A @ G     after its last
        W += np.outer(g, h)                     W += G @ H.T             after its last

A thin product fetches a whole matrix for one use of each entry. The matrix may be a window that
moves with the passes, as over a triangle; the vectors are then padded with zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from srcad.compiler.affine.bounds import at_most, highest
from srcad.compiler.affine.forms import INDEX, Index, coefficient, substitute, variables_in
from srcad.compiler.backends.native.loops.indices import Atom, largest_size
from srcad.compiler.backends.native.loops.nodes import Role
from srcad.compiler.backends.native.lowering.context import Context
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.datatypes import dataclass

_PASSES, _FEWEST_PASSES = 64, 16
# A smaller matrix stays in the nearest cache, and less work does not repay compiling the product.
_SHORTEST_SIDE, _LEAST_WORK = 32, 2**19

# `multiply(a, b, out, beta)` emits `out = a @ b + beta * out`.
Multiply = Callable[[Strided, Strided, Strided, int], None]


@dataclass(frozen=True)
class _Span:
    """The entries `range(low, high)` along one axis, counted from where the first pass starts."""

    low: Index
    high: Index


class Blocks:
    """The blocks of the innermost loop, every pass of which reaches the current statement."""

    def __init__(self, build: Context, count: Index, multiply: Multiply) -> None:
        self.build, self.count, self.multiply = build, count, multiply
        self.counter = build.loops[-1].counter
        self.size = int(min(highest(count), _PASSES))

    @staticmethod
    def around(
        build: Context, matrix_shape: tuple[Index, ...], multiply: Multiply
    ) -> Blocks | None:
        """None unless blocks would pay for products with a matrix of this shape."""
        if not build.loops or build.borders[-1] != build.loops[-1].counter.serial:
            return None
        count = build.loops[-1].count
        if count is None or build.loop_uses[-1].ends_early or highest(count) < _FEWEST_PASSES:
            return None
        is_large = min(map(highest, matrix_shape)) >= _SHORTEST_SIDE
        work = largest_size(matrix_shape) * math.prod(build.passes)
        return Blocks(build, count, multiply) if is_large and work >= _LEAST_WORK else None

    def ahead(self, vector: Strided, matrix: Strided) -> Strided | None:
        """`vector @ matrix`, where the loop changes neither."""
        spans = self._spans(matrix)
        if spans is None or not self._is_foreseen(vector) or not self._lies_inside(vector):
            return None
        build, (inner, outer) = self.build, spans
        rows, results = self._rows(inner, vector), self._rows(outer, vector)
        with build.when(build.is_zero(self._slot())):
            with build.loop(self._filled()) as slot:
                at = self._start() + slot
                self._put(rows, slot, inner, self._at(vector, at), at)
            self._times(rows, matrix, results, spans)
        return build.copy(self._window(results, self._slot(), outer, self.counter))

    def behind(self, vector: Strided, matrix: Strided, target: Strided) -> bool:
        """`target += vector @ matrix`, where the loop only adds to one and keeps the other."""
        spans = self._spans(matrix)
        if spans is None or not self._is_foreseen(target):
            return False
        build, (inner, outer) = self.build, spans
        rows, results = self._rows(inner, vector), self._rows(outer, vector)
        self._put(rows, self._slot(), inner, vector, self.counter)
        with build.when(self._is_last()):
            self._times(rows, matrix, results, spans)
            with build.loop(self._filled()) as slot:
                at = self._start() + slot
                build.assign(self._at(target, at), self._window(results, slot, outer, at), "add")
        return True

    def outer_behind(self, left: Strided, right: Strided, target: Strided) -> bool:
        """`target += np.outer(left, right)`, where the loop only adds to the target."""
        spans = self._spans(target)
        if spans is None:
            return False
        build, factors = self.build, []
        for vector, span in zip((left, right), spans, strict=True):
            factors.append(self._rows(span, vector))
            self._put(factors[-1], self._slot(), span, vector, self.counter)
        with build.when(self._is_last()):
            first, second = map(self._block_of, factors, spans)
            if any(map(self._moves, spans)):
                for factor in first, second:
                    build.require_finite(factor)
            self.multiply(first.swapped(), second, self._hull(target, spans), 1)
        return True

    def _times(self, rows: Strided, matrix: Strided, results: Strided, spans: list[_Span]) -> None:
        made = self._block_of(results, spans[1])
        self.multiply(self._block_of(rows, spans[0]), self._hull(matrix, spans), made, 0)
        if self._moves(spans[0]):  # A padding zero may have met an infinity.
            self.build.require_finite(made)

    # Where the current pass lies in its block.

    def _slot(self) -> Index:
        return self.build.let("remainder", (self.counter, self.size), INDEX, (0,), (self.size - 1,))

    def _start(self) -> Index:
        return self.counter - self._slot()

    def _filled(self) -> Index:
        return self.build.smaller(self.size, self.count - self._start())

    def _is_last(self) -> Atom:
        return self.build.apply("equal", self._slot() + 1, self._filled())

    # Views whose place and lengths follow from the counter.

    def _is_foreseen(self, view: Strided) -> bool:
        build, border = self.build, self.counter.serial
        variables = variables_in([*view.start, *view.shape])
        is_older = view.buffer.serial < border and view.buffer.role is not Role.POINTER
        is_plain = is_older and all(owner not in build.recycled for owner in view.buffer.owners())
        return is_plain and all(v is self.counter or v.serial < border for v in variables)

    def _lies_inside(self, vector: Strided) -> bool:
        """Whether later passes' entries can be read before those passes have checked them."""
        return all(
            step or (at_most(0, start) and at_most(start, length - 1))
            for start, length, step in zip(
                vector.start, vector.buffer.shape, vector.steps[0], strict=True
            )
        )

    def _value_at(self, index: Index, at: Index) -> Index:
        value: Index = substitute(index, {self.counter: at})
        return value

    def _at(self, view: Strided, at: Index) -> Strided:
        shape, start = (
            tuple(self._value_at(n, at) for n in part) for part in (view.shape, view.start)
        )
        return replace(view, shape=shape, start=start)

    def _spans(self, matrix: Strided) -> list[_Span] | None:
        """None unless every pass sees a window on one matrix."""
        if not self._is_foreseen(matrix):
            return None
        drift = [coefficient(start, self.counter) for start in matrix.start]
        spans = []
        for length, step in zip(matrix.shape, matrix.steps, strict=True):
            moving = [position for position, n in enumerate(step) if n]
            if len(moving) != 1:
                return None
            shift, drift[moving[0]] = divmod(drift[moving[0]], step[moving[0]])
            spans.append(_Span(self.counter * shift, self.counter * shift + length))
        # A window that slides would leave most of each block's product unused.
        slides = any(all(coefficient(n, self.counter) for n in (s.low, s.high)) for s in spans)
        return None if any(drift) or slides else spans

    def _moves(self, span: _Span) -> bool:
        return self.counter in variables_in([span.low, span.high])

    def _cover(self, span: _Span, first: Index, last: Index) -> _Span:
        """The entries that any of these passes sees."""
        low = self._value_at(span.low, first if coefficient(span.low, self.counter) > 0 else last)
        high = self._value_at(
            span.high, last if coefficient(span.high, self.counter) > 0 else first
        )
        return _Span(low, high)

    def _in_loop(self, span: _Span) -> _Span:
        return self._cover(span, 0, self.count - 1)

    def _in_block(self, span: _Span) -> _Span:
        return self._cover(span, self._start(), self._start() + self._filled() - 1)

    def _hull(self, matrix: Strided, spans: list[_Span]) -> Strided:
        hull = self._at(matrix, 0)
        for axis, span in enumerate(map(self._in_block, spans)):
            hull = hull.narrowed(axis, span.low, span.high - span.low)
        return hull

    # Arrays with a row for each pass of a block.

    def _rows(self, span: _Span, like: Strided) -> Strided:
        build, whole = self.build, self._in_loop(span)
        with build.scope(build.outer_bodies[-1], afresh=True):
            width = build.moderate(build.larger(whole.high - whole.low, 0))
            rows = build.allocate((self.size, width), like.dtype)
        build.depths[rows.buffer] -= 1
        # A row is written again in each block.
        rows.buffer.blank = True
        return rows

    def _window(self, rows: Strided, slot: Index, span: _Span, at: Index) -> Strided:
        low, high = self._value_at(span.low, at), self._value_at(span.high, at)
        return rows.at(0, slot).narrowed(0, low - self._in_loop(span).low, high - low)

    def _put(self, rows: Strided, slot: Index, span: _Span, vector: Strided, at: Index) -> None:
        build, window = self.build, self._window(rows, slot, span, at)
        if self._moves(span):
            build.assign(rows.at(0, slot), 0)
        build.each(
            window.shape, lambda point: build.store(window, point, build.load(vector, point))
        )

    def _block_of(self, rows: Strided, span: _Span) -> Strided:
        block, origin = self._in_block(span), self._in_loop(span).low
        return rows.narrowed(0, 0, self._filled()).narrowed(
            1, block.low - origin, block.high - block.low
        )
