"""Proves inequalities between indices, lengths and the bounds of loops.

Loop indices are replaced by their worst values until only the unit's inputs are left. What holds
of those in the call at hand becomes a limit, which a guard checks on every later call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from srcad.compiler.affine.bounds import lower_bounds
from srcad.compiler.affine.forms import Index, Var, offset_of, terms_of
from srcad.compiler.analysis.lengths import ARITHMETIC, SLICED, Length, Symbol, follows_from_inputs
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import Block, Loop, Operand, walk
from srcad.runtime.scalars import largest, smallest

_OPERATIONS = {formula: function for function, formula in ARITHMETIC.items()}


class Bounds:
    def __init__(self, block: Block, shapes: Shapes) -> None:
        self.shapes = shapes
        self._loops: dict[Symbol, Loop] = {}
        self._variables: dict[Symbol, Var] = {}
        self.symbols: dict[Var, Symbol] = {}
        self.add_loops(block)

    def add_loops(self, block: Block) -> None:
        for loop in walk(block):
            if (
                isinstance(loop, Loop)
                and loop.index
                and loop.bounds
                and type(loop.bounds[2]) is int
            ):
                self._loops[self.shapes.integer(loop.index)] = loop

    def form(self, integer: Operand) -> Index:
        return self.form_of(self.shapes.integer(integer))

    def form_of(self, length: Length) -> Index:
        if isinstance(length, int):
            return length
        operation = _OPERATIONS.get(length.formula) if length.is_shallow else None
        is_scaled = operation is operator.mul and any(type(part) is int for part in length.parts)
        if operation and (is_scaled or operation in (operator.add, operator.sub, operator.neg)):
            form: Index = operation(*map(self.form_of, length.parts))
            return form
        return self.variable(length)

    def variable(self, symbol: Symbol) -> Var:
        if symbol not in self._variables:
            # What its bounds are made of has to be older.
            parts = symbol.parts if symbol.is_shallow else ()
            if (loop := self._loops.get(symbol)) and loop.bounds:
                parts = tuple(map(self.shapes.integer, loop.bounds[:2]))
            for part in parts:
                if isinstance(part, Symbol):
                    self.form_of(part)
            variable = self._variables[symbol] = Var()
            self.symbols[variable] = symbol
        return self._variables[symbol]

    def is_unknown(self, variable: Var) -> bool:
        """Whether it does not follow from the inputs."""
        return self.symbols[variable].value is None

    def span(self, loop: Loop) -> Index:
        """How far the index is from the loop's end, when it starts."""
        assert loop.bounds is not None
        start, stop, _ = loop.bounds
        return (self.form(stop) - self.form(start)) * (1 if loop.step > 0 else -1)

    def is_natural(self, form: Index) -> bool:
        """Whether it is sure to be at least 0."""
        return any(map(self._holds, self.lower_bounds(form, self.is_unknown)))

    def is_inside(self, index: Operand, length: Length) -> bool:
        form = self.form(index)
        return self.is_natural(form) and self.is_natural(self.form_of(length) - form - 1)

    def most(self, form: Index) -> Length | None:
        """A bound from above that follows from the inputs, and is the least such in this call."""
        found = (self.length(-bound) for bound in self.lower_bounds(-form, self.is_unknown))
        return min(filter(follows_from_inputs, found), key=value_of, default=None)

    def lower_bounds(self, form: Index, is_unwanted: Callable[[Var], bool]) -> Iterator[Index]:
        return lower_bounds(form, is_unwanted, self._extremes)

    def _extremes(self, variable: Var, is_lower: bool) -> list[Index]:
        symbol = self.symbols[variable]
        if loop := self._loops.get(symbol):
            assert loop.bounds is not None
            start, stop, _ = loop.bounds
            if is_lower == (loop.step > 0):
                return [self.form(start)]
            return [self.form(stop) + (1 if is_lower else -1)]
        if not symbol.is_shallow:
            return []
        if symbol.formula == SLICED:
            return [0 if is_lower else self.form_of(symbol.parts[0])]
        operation = _OPERATIONS.get(symbol.formula)
        parts = [self.form_of(part) for part in symbol.parts] if operation else []
        if operation is (largest if is_lower else smallest):
            return parts
        if operation is operator.mod and self.is_natural(parts[1] - 1):
            return [0 if is_lower else parts[1] - 1]
        keeps_sign = operation in (operator.mul, operator.floordiv, smallest)
        if keeps_sign and is_lower and all(map(self.is_natural, parts)):
            return [0]
        if operation is operator.floordiv and self.is_natural(parts[0]):
            return parts[:1] if self.is_natural(parts[1] - 1) else []
        return []

    def _holds(self, form: Index) -> bool:
        if offset_of(form) >= 0 and all(
            k > 0 and self.symbols[v].is_length for v, k in terms_of(form)
        ):
            return True
        return self.shapes.lengths.stays_natural(self.length(form))

    def length(self, form: Index) -> Length:
        total: Length = offset_of(form)
        for variable, factor in terms_of(form):
            symbol = self.symbols[variable]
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


def value_of(length: Length) -> int:
    """In the call at hand, of a length that follows from the inputs."""
    value = length if isinstance(length, int) else length.value
    assert value is not None
    return value
