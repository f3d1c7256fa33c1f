"""Proves inequalities between indices, lengths and the bounds of loops.

Loop indices are replaced by their worst values until only the unit's inputs are left. What holds
of those in the call at hand becomes a limit, which a guard checks on every later call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from srcad.compiler.analysis.lengths import ARITHMETIC, SLICED, Length, Symbol, follows_from_inputs
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import Block, Loop, Operand, walk
from srcad.runtime.scalars import largest, smallest

_OPERATIONS = {formula: function for function, formula in ARITHMETIC.items()}
_MOST_CASES = 32


@dataclass(frozen=True)
class Affine:
    """`constant` plus each symbol times its factor."""

    constant: int
    terms: dict[Symbol, int]

    @staticmethod
    def of(length: Length) -> Affine:
        if isinstance(length, int):
            return Affine(length, {})
        operation = _OPERATIONS.get(length.formula) if length.is_shallow else None
        if operation in (operator.add, operator.sub, operator.neg):
            assert operation is not None
            result: Affine = operation(*map(Affine.of, length.parts))
            return result
        if operation is operator.mul:
            for factor, other in (length.parts, length.parts[::-1]):
                if isinstance(factor, int):
                    return Affine.of(other) * factor
        return Affine(0, {length: 1})

    def __add__(self, other: Affine | int) -> Affine:
        other = Affine(other, {}) if isinstance(other, int) else other
        terms = {s: self.factor(s) + other.factor(s) for s in self.terms | other.terms}
        return Affine(self.constant + other.constant, {s: k for s, k in terms.items() if k})

    def __mul__(self, factor: int) -> Affine:
        terms = {symbol: k * factor for symbol, k in self.terms.items() if factor}
        return Affine(self.constant * factor, terms)

    def __neg__(self) -> Affine:
        return self * -1

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -other

    def factor(self, symbol: Symbol) -> int:
        return self.terms.get(symbol, 0)

    def without(self, symbol: Symbol) -> Affine:
        return Affine(self.constant, {s: k for s, k in self.terms.items() if s is not symbol})


class Bounds:
    def __init__(self, block: Block, shapes: Shapes) -> None:
        self.shapes = shapes
        self._loops: dict[Symbol, Loop] = {}
        self._positions: dict[Symbol, int] = {}
        self.add_loops(block)

    def add_loops(self, block: Block) -> None:
        for loop in walk(block):
            if (
                isinstance(loop, Loop)
                and loop.index
                and loop.bounds
                and type(loop.bounds[2]) is int
            ):
                index = self.shapes.integer(loop.index)
                self._loops[index], self._positions[index] = loop, len(self._loops) + 1

    def form(self, integer: Operand) -> Affine:
        return Affine.of(self.shapes.integer(integer))

    def span(self, loop: Loop) -> Affine:
        """How far the index is from the loop's end, when it starts."""
        assert loop.bounds is not None
        start, stop, _ = loop.bounds
        return (self.form(stop) - self.form(start)) * (1 if loop.step > 0 else -1)

    def is_natural(self, form: Affine) -> bool:
        """Whether it is sure to be at least 0."""
        return any(map(self._holds, self.lower_bounds(form, _is_unknown)))

    def is_inside(self, index: Operand, length: Length) -> bool:
        form = self.form(index)
        return self.is_natural(form) and self.is_natural(Affine.of(length) - form - 1)

    def most(self, form: Affine) -> Length | None:
        """A bound from above that follows from the inputs, and is the least such in this call."""
        found = (self.length(-bound) for bound in self.lower_bounds(-form, _is_unknown))
        return min(filter(follows_from_inputs, found), key=value_of, default=None)

    def lower_bounds(self, form: Affine, is_unwanted: Callable[[Symbol], bool]) -> Iterator[Affine]:
        """Forms without the unwanted symbols, each of which is at most `form`."""
        pending = [form]
        for _ in range(_MOST_CASES):
            if not pending:
                return
            form = pending.pop()
            if unwanted := [symbol for symbol in form.terms if is_unwanted(symbol)]:
                symbol = max(unwanted, key=self._rank)
                factor = form.factor(symbol)
                extremes = self._extremes(symbol, is_lower=factor > 0)
                pending += [form.without(symbol) + extreme * factor for extreme in extremes]
            else:
                yield form

    def _rank(self, symbol: Any) -> tuple[int, int]:
        """A symbol goes before those that its bounds are made of."""
        if not isinstance(symbol, Symbol) or symbol.value is not None:
            return 0, 0
        inner = max((self._rank(part)[0] for part in symbol.parts if symbol.is_shallow), default=0)
        return self._positions.get(symbol, inner), symbol.depth

    def _extremes(self, symbol: Symbol, is_lower: bool) -> list[Affine]:
        if loop := self._loops.get(symbol):
            assert loop.bounds is not None
            start, stop, _ = loop.bounds
            if is_lower == (loop.step > 0):
                return [self.form(start)]
            return [self.form(stop) + (1 if is_lower else -1)]
        if not symbol.is_shallow:
            return []
        if symbol.formula == SLICED:
            return [Affine.of(0 if is_lower else symbol.parts[0])]
        operation = _OPERATIONS.get(symbol.formula)
        parts = [Affine.of(part) for part in symbol.parts] if operation else []
        if operation is (largest if is_lower else smallest):
            return parts
        if operation is operator.mod and self.is_natural(parts[1] - 1):
            return [Affine.of(0) if is_lower else parts[1] - 1]
        keeps_sign = operation in (operator.mul, operator.floordiv, smallest)
        if keeps_sign and is_lower and all(map(self.is_natural, parts)):
            return [Affine.of(0)]
        if operation is operator.floordiv and self.is_natural(parts[0]):
            return parts[:1] if self.is_natural(parts[1] - 1) else []
        return []

    def _holds(self, form: Affine) -> bool:
        if form.constant >= 0 and all(k > 0 and s.is_length for s, k in form.terms.items()):
            return True
        return self.shapes.lengths.stays_natural(self.length(form))

    def length(self, form: Affine) -> Length:
        total: Length = form.constant
        for symbol, factor in form.terms.items():
            term = symbol if abs(factor) == 1 else self.compute(operator.mul, symbol, abs(factor))
            total = self.compute(operator.add if factor > 0 else operator.sub, total, term)
        return total

    def compute(self, function: Any, *parts: Length) -> Length:
        return self.shapes.lengths.computed(ARITHMETIC[function], function, *parts)

    def stays_below(self, length: Length | None, limit: int) -> bool:
        """Whether it is below the limit. If so, a call in which it is not is compiled anew."""
        if length is None:
            return False
        return self.shapes.lengths.stays_natural(self.compute(operator.sub, limit - 1, length))


def _is_unknown(symbol: Symbol) -> bool:
    return symbol.value is None


def value_of(length: Length) -> int:
    """In the call at hand, of a length that follows from the inputs."""
    value = length if isinstance(length, int) else length.value
    assert value is not None
    return value
