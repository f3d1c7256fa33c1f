"""Symbolic integers, and the equalities between them that compiled code may assume.

Whether two lengths are equal often cannot be proved: `x * y` broadcasts if either has length 1.
If both follow from the unit's inputs and are equal in the call at hand, they are assumed equal,
and a guard checks that on every later call.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from srcad.compiler.ir.nodes import Value
from srcad.datatypes import dataclass
from srcad.runtime.scalars import largest, smallest

_MAX_DEPTH = 24


@dataclass(eq=False, slots=True)
class Symbol:
    """`formula`, filled with `parts`. It has a `value` if it follows from the unit's inputs."""

    formula: str = ""
    parts: tuple[Any, ...] = ()
    value: int | None = None
    depth: int = 0

    @property
    def is_shallow(self) -> bool:
        """Whether its formula is short enough to be worth following."""
        return self.depth <= _MAX_DEPTH

    @property
    def is_length(self) -> bool:
        return self.formula.startswith(("len(", "{}.shape"))


Length = int | Symbol

ARITHMETIC: dict[Any, str] = {
    operator.add: "({} + {})",
    operator.sub: "({} - {})",
    operator.mul: "({} * {})",
    operator.floordiv: "({} // {})",
    operator.mod: "({} % {})",
    operator.neg: "(-{})",
    smallest: "min({}, {})",
    largest: "max({}, {})",
}
SLICED = "len(range({})[{}:{}:{}])"


class Lengths:
    def __init__(self, speculate: bool = True) -> None:
        self.speculate = speculate
        self.assumed: list[tuple[Length, Length]] = []
        # Each must be at least 0. The choice of loops to vectorise rests on them.
        self.limits: list[Length] = []
        self._symbols: dict[Hashable, Symbol] = {}
        self._equals: dict[Length, Length] = {}

    def of_input(self, param: Value, axis: int | None, value: int) -> Symbol:
        """An integer parameter, or one length of an array parameter."""
        formula = "{}" if axis is None else "len({})" if axis == 0 else f"{{}}.shape[{axis}]"
        return self._symbols.setdefault((param, axis), Symbol(formula, (param,), int(value)))

    def computed(self, formula: str, function: Callable[..., int], *parts: Any) -> Length:
        """`parts` are lengths or None."""
        if (formula, parts) not in self._symbols:
            symbols = [part for part in parts if isinstance(part, Symbol)]
            depth = 1 + max((symbol.depth for symbol in symbols), default=0)
            value = None
            if depth <= _MAX_DEPTH and all(symbol.value is not None for symbol in symbols):
                try:
                    value = function(*(getattr(part, "value", part) for part in parts))
                except (ArithmeticError, ValueError):
                    return Symbol()
                if not symbols:
                    return value
            self._symbols[formula, parts] = Symbol(formula, parts, value, depth)
        return self._symbols[formula, parts]

    def sliced(self, length: Length, start: Any, stop: Any, step: Any) -> Length:
        trims_start = start is None or (type(start) is int and start >= 0)
        trims_end = stop is None or (type(stop) is int and stop < 0)
        if step in (None, 1) and trims_start and trims_end:
            start, stop, step = (start or 0) - (stop or 0), None, None
        if not start and stop is None and step in (None, -1) and (step is None or start is None):
            return length
        return self.computed(SLICED, _slice_length, length, start, stop, step)

    def product(self, lengths: list[Length]) -> Length:
        total, *others = lengths or [1]
        for other in others:
            total = self.computed(ARITHMETIC[operator.mul], operator.mul, total, other)
        return total

    def counted(self, *bounds: Any) -> Length:
        return self.computed("len(range({}, {}, {}))", _range_length, *bounds)

    def declare_same(self, length: Length, other: Length) -> None:
        """Records what has been proved of a length that does not follow from the inputs."""
        length, other = self._representative(length), self._representative(other)
        if length is not other and not follows_from_inputs(length):
            self._equals[length] = other

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Forgets the new limits, and what was proved from them, if an exception passes through."""
        count, equals = len(self.limits), dict(self._equals)
        try:
            yield
        except Exception:
            del self.limits[count:]
            self._equals = equals
            raise

    def same(self, a: Any, b: Any) -> bool:
        """Whether the two are equal, which may add an assumption."""
        a, b = self._representative(a), self._representative(b)
        if a == b:
            return True
        values = getattr(a, "value", a), getattr(b, "value", b)
        if None not in values:
            if not self.speculate or values[0] != values[1]:
                return False
            self.assumed.append((a, b))
            simple, other = sorted((a, b), key=lambda length: getattr(length, "depth", -1))
            self._equals[other] = simple
            return True
        if not (isinstance(a, Symbol) and isinstance(b, Symbol)):
            return False
        alike = bool(a.formula) and a.formula == b.formula and a.is_shallow
        return alike and all(map(self.same, a.parts, b.parts))

    def broadcast(self, lengths: tuple[Length, ...]) -> tuple[Length, bool]:
        """What the lengths broadcast to, and whether they are sure to fit together."""
        first, *others = [length for length in lengths if length != 1] or [1]
        fits = True
        for other in others:
            if not self.same(first, other):
                first = self.computed("({1} if {0} == 1 else {0})", _stretched, first, other)
                fits = False
        return first, fits

    def is_natural(self, length: Length) -> bool:
        """Whether it is at least 0, which may add an assumption."""
        if isinstance(length, int):
            return length >= 0
        if length.is_length:
            return True
        if length.formula in (ARITHMETIC[operator.add], ARITHMETIC[operator.mul]):
            return all(map(self.is_natural, length.parts))
        return self.same(self.computed(ARITHMETIC[largest], max, length, 0), length)

    def stays_natural(self, length: Length) -> bool:
        """Whether it is at least 0 in the call at hand. If so, that becomes a limit."""
        if isinstance(length, int):
            return length >= 0
        if length.value is None or length.value < 0:
            return False
        self.limits.append(length)
        return True

    def _representative(self, length: Any) -> Any:
        while length in self._equals:
            length = self._equals[length]
        return length


def follows_from_inputs(length: Length) -> bool:
    return isinstance(length, int) or length.value is not None


def spell(length: Length | None, name: Callable[[Value], str]) -> str:
    """Python text for a length that follows from the inputs."""
    if isinstance(length, Value):
        return name(length)
    if not isinstance(length, Symbol):
        return "" if length is None else str(length)
    return length.formula.format(*(spell(part, name) for part in length.parts))


def _slice_length(length: int, start: int | None, stop: int | None, step: int | None) -> int:
    return len(range(length)[start:stop:step])


def _range_length(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


def _stretched(first: int, other: int) -> int:
    return other if first == 1 else first
