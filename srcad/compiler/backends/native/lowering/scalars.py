"""Emits scalar statements, folding what is constant and sharing what is repeated."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np

from srcad.compiler.affine.bounds import at_most, highest, lowest
from srcad.compiler.affine.forms import INDEX, DType, Index, Var, newest
from srcad.compiler.backends.native.loops.indices import (
    FALSE,
    FLAG,
    TRUE,
    Atom,
    Const,
    constant,
    dtype_of,
    known,
    real_dtype,
)
from srcad.compiler.backends.native.loops.nodes import Check, Let, Statement
from srcad.compiler.backends.native.lowering import complex_scalars
from srcad.compiler.backends.native.lowering.outcomes import Abandon
from srcad.compiler.backends.native.signatures import LONGEST

PREDICATES = frozenset(
    ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan", "signbit")
)
# `outweighs(a, b)` is `abs(a) > abs(b)`, for choices that rounding may tip either way.
_OTHER_TESTS = frozenset(("add_overflows", "subtract_overflows", "multiply_overflows", "outweighs"))
_NEVER_FAILING = frozenset(
    ("negative", "absolute", "copysign", "maximum", "minimum", "floor", "ceil", "trunc", "rint")
)
_NEVER_TINY = frozenset(
    ("add", "subtract", "sqrt", "log", "log2", "log10", "arccos", "arccosh", "fmod", "lgamma")
)
_ROOMY = 2**62
_CONSTANTS = frozenset({Const, int, bool})


def as_index(atom: Atom) -> Index:
    assert not isinstance(atom, Const)
    return atom


def _within(index: Index, limit: int) -> bool:
    return -limit <= lowest(index) and highest(index) <= limit


def finite(*bounds: float) -> tuple[int, ...]:
    return tuple(int(bound) for bound in bounds if math.isfinite(bound))


class ScalarBuilder:
    def __init__(self) -> None:
        self.body: list[Statement] = []
        self.computed: dict[Any, Any] = {}
        # The floating-point errors, by NumPy's names, that must abandon the call.
        self.watched: frozenset[str] = frozenset()
        self._parts: dict[Atom, tuple[Atom, Atom]] = {}

    def emit(self, statement: Statement) -> None:
        self.body.append(statement)

    @contextmanager
    def scope(self, body: list[Statement], afresh: bool = False) -> Iterator[None]:
        """Sends statements to the end of `body`. If `afresh`, they share no earlier work."""
        outer, known = (self.body, self.computed), len(self.computed)
        self.body, self.computed = body, {} if afresh else self.computed
        try:
            yield
        finally:
            self.body, self.computed = outer
            while len(self.computed) > known:
                self.computed.popitem()

    def let(
        self,
        operation: str,
        args: tuple[Atom, ...],
        dtype: DType,
        lows: tuple[Index, ...] = (),
        highs: tuple[Index, ...] = (),
    ) -> Var:
        key = operation, args, dtype, lows, highs
        result: Var | None = self.computed.get(key)
        if result is None:
            result = self.computed[key] = Var(dtype, lows, highs)
            self.emit(Let(result, operation, args))
        return result

    def apply(self, operation: str, *args: Atom) -> Atom:
        """An operation on operands of one dtype. Integers wrap round."""
        if dtype_of(args[0]).kind == "c":
            return complex_scalars.apply(self, operation, *args)
        result = self._apply(operation, args)
        if self.watched and operation not in _NEVER_FAILING:
            self.watch(result, *args, may_underflow=operation not in _NEVER_TINY)
        return result

    def watch(self, result: Atom, *args: Atom, may_underflow: bool = True) -> None:
        """Abandons the call if NumPy might report a watched error in getting this result."""
        dtype = dtype_of(result)
        if dtype.kind == "c":
            for part in self.parts(result):
                self.watch(part, may_underflow=False)
        if dtype.kind != "f":
            return
        if "invalid" in self.watched:
            self.check(self.apply("equal", result, result), guards=False)
        if self.watched & {"over", "divide"}:
            excuses = [self.apply("invert", self.is_finite(arg)) for arg in args]
            excuses += map(self.is_zero, () if "divide" in self.watched else args)
            self.check(self.either(self.is_finite(result), *excuses), guards=False)
        if "under" in self.watched and may_underflow:
            is_tiny = self.apply("outweighs", constant(np.finfo(dtype).tiny, dtype), result)
            excuses = [*map(self.is_zero, args)]
            self.check(self.either(self.apply("invert", is_tiny), *excuses), guards=False)

    def either(self, *flags: Atom) -> Atom:
        return reduce(partial(self.apply, "bitwise_or"), flags)

    def _apply(self, operation: str, args: tuple[Atom, ...]) -> Atom:
        is_test = operation in PREDICATES or operation in _OTHER_TESTS
        dtype = FLAG if is_test else dtype_of(args[0])
        if _CONSTANTS.issuperset(map(type, args)) and hasattr(np, operation):
            with np.errstate(all="ignore"):
                return constant(getattr(np, operation)(*map(known, args)), dtype)
        simpler = _simplified(operation, args)
        return self.let(operation, args, dtype) if simpler is None else simpler

    def select(self, condition: Atom, chosen: Atom, other: Atom) -> Atom:
        if known(condition) is not None or chosen == other:
            return other if condition == FALSE else chosen
        if dtype_of(chosen).kind == "c":
            pairs = self.parts(chosen), self.parts(other)
            return self.compose(*map(partial(self.select, condition), *pairs))
        return self.let("select", (condition, chosen, other), dtype_of(chosen))

    def compose(self, real: Atom, imag: Atom) -> Atom:
        """The complex number with these parts."""
        dtype = np.promote_types(dtype_of(real), np.complex64)
        if known(real) is not None and known(imag) is not None:
            return constant(complex(known(real), known(imag)), dtype)
        result = self.let("complex", (real, imag), dtype)
        self._parts[result] = real, imag
        return result

    def parts(self, number: Atom) -> tuple[Atom, Atom]:
        dtype = real_dtype(dtype_of(number))
        if isinstance(number, Const):
            return constant(number.value.real, dtype), constant(number.value.imag, dtype)
        if number in self._parts:
            return self._parts[number]
        return self.let("real", (number,), dtype), self.let("imag", (number,), dtype)

    def both(self, first: Atom, second: Atom) -> Atom:
        return self.apply("bitwise_and", first, second)

    def check(self, condition: Atom, guards: bool = True) -> None:
        if condition == FALSE:
            raise Abandon
        if condition != TRUE and condition not in self.computed:
            self.computed[condition] = True
            self.emit(Check(condition, guards))

    def is_zero(self, atom: Atom) -> Atom:
        return self.apply("equal", atom, constant(0, dtype_of(atom)))

    def is_finite(self, atom: Atom) -> Atom:
        return self.apply("outweighs", constant(np.inf, dtype_of(atom)), atom)

    def cast(self, atom: Atom, dtype: DType) -> Atom:
        """Converts. A number that an integer dtype cannot hold is left to the fallback."""
        source = dtype_of(atom)
        if source == dtype:
            return atom
        if source.kind == "c" or dtype.kind == "c":
            return complex_scalars.cast(self, atom, dtype)
        if dtype == FLAG:
            return self.apply("not_equal", atom, constant(0, source))
        if dtype.kind in "iu" and not np.can_cast(source, dtype):
            self._check_fits(atom, np.iinfo(dtype))
        if self.watched and source.kind == "f" and dtype.itemsize < source.itemsize:
            self.watch(self.let("cast", (atom,), dtype), atom)
        if known(atom) is not None:
            return constant(known(atom), dtype)
        if dtype == INDEX and source.kind != "f" and source.itemsize < 8:
            limit = 2 ** (8 * source.itemsize)
            low, high = (-limit if source.kind == "i" else 0), (1 if source == FLAG else limit)
            return self.let("cast", (atom,), dtype, (low,), (high,))
        return self.let("cast", (atom,), dtype)

    def _check_fits(self, atom: Atom, limits: np.iinfo[Any]) -> None:
        source = dtype_of(atom)
        low, high = limits.min, limits.max
        if source.kind != "f":
            low, high = max(low, np.iinfo(source).min), min(high, np.iinfo(source).max)
        below = "less" if source.kind == "f" else "less_equal"
        self.check(self.apply("greater_equal", atom, constant(low, source)))
        self.check(self.apply(below, atom, constant(high, source)))

    def exact(self, operation: str, a: Index, b: Index) -> Index:
        """Adds, subtracts or multiplies integers, and abandons the call if that overflows."""
        result: Index | None = None
        if operation != "multiply":
            result = a + b if operation == "add" else a - b
        elif isinstance(a, int):
            result = b * a
        elif isinstance(b, int):
            result = a * b
        if result is not None and _within(result, _ROOMY):
            return result
        if isinstance(result, int):
            raise Abandon
        if operation == "multiply" and _within(a, _ROOMY) and _within(b, _ROOMY):
            corners = [x * y for x in (lowest(a), highest(a)) for y in (lowest(b), highest(b))]
            if max(map(abs, corners)) <= _ROOMY:
                bounds = finite(min(corners)), finite(max(corners))
                return self.let(operation, (a, b), INDEX, *bounds)
        self.check(self.apply("invert", self.apply(f"{operation}_overflows", a, b)))
        return self.let(operation, (a, b), INDEX)

    def between(self, index: Index, low: Index, high: Index) -> Index:
        """Checks that `low <= index <= high`, and returns an index that is known to be."""
        above, below = self.apply("less_equal", low, index), self.apply("less_equal", index, high)
        if above == TRUE and below == TRUE:
            return index
        self.check(self.both(above, below))
        if isinstance(index, int) or _within(index, 4 * LONGEST):
            return index
        return self.let("copy", (index,), INDEX, (low,), (high,))

    def moderate(self, index: Index) -> Index:
        """An index small enough that affine arithmetic on it cannot overflow."""
        return index if _within(index, 4 * LONGEST) else self.between(index, -LONGEST, LONGEST)

    def product(self, lengths: Iterable[Index]) -> Index:
        def times(a: Index, b: Index) -> Index:
            if a == 1 or b == 1:
                return b if a == 1 else a
            result = self.exact("multiply", a, b)
            return result if _within(result, LONGEST) else self.between(result, 0, LONGEST)

        one: Index = 1
        return reduce(times, lengths, one)

    def smaller(self, a: Index, b: Index) -> Index:
        if at_most(a, b) or at_most(b, a):
            return a if at_most(a, b) else b
        return self.let("minimum", (a, b), INDEX, finite(min(lowest(a), lowest(b))), (a, b))

    def larger(self, a: Index, b: Index) -> Index:
        if at_most(a, b) or at_most(b, a):
            return b if at_most(a, b) else a
        return self.let("maximum", (a, b), INDEX, (a, b), finite(max(highest(a), highest(b))))

    def quotient(self, a: Index, b: Index) -> Index:
        """`a // b`, for a divisor that is not 0."""
        if b == 1:
            return a
        if isinstance(a, int) and isinstance(b, int):
            return as_index(self.apply("floor_divide", a, b))
        a = self.moderate(a)
        size = int(max(-lowest(a), highest(a)))
        if isinstance(b, int) and b > 0:
            low, high = int(lowest(a)) // b, int(highest(a)) // b
        else:
            low, high = (0 if at_most(0, a) and at_most(0, b) else -size), size
        return self.let("floor_divide", (a, b), INDEX, (low,), (high,))

    def same_length(self, a: Index, b: Index) -> Index:
        """Checks that two lengths agree, and returns the one that more is known of."""
        self.check(self.apply("equal", a, b))
        return a if newest([a]) <= newest([b]) else b

    def broadcast(self, shapes: Iterable[tuple[Index, ...]]) -> tuple[Index, ...]:
        """The common shape, assuming that only a length known to be 1 is stretched."""
        common: list[Index] = []
        for shape in shapes:
            common[:0] = [1] * (len(shape) - len(common))
            for k, length in enumerate(shape, len(common) - len(shape)):
                if length != 1:
                    common[k] = length if common[k] == 1 else self.same_length(common[k], length)
        return tuple(common)


def _simplified(operation: str, args: tuple[Atom, ...]) -> Atom | None:
    if len(args) != 2 or operation == "add":
        return None
    a, b = args
    if operation in PREDICATES and dtype_of(a) == INDEX:
        return decided(operation, as_index(a), as_index(b))
    if operation == "outweighs" and known(a) == 0:
        return FALSE
    for own, other in (a, b), (b, a):
        if operation == "multiply" and known(own) == 1:
            return other
        if operation == "bitwise_and" and own in (TRUE, FALSE):
            return other if own == TRUE else FALSE
        if operation == "bitwise_or" and own in (TRUE, FALSE):
            return other if own == FALSE else TRUE
    return a if operation == "divide" and known(b) == 1 else None


def decided(comparison: str, a: Index, b: Index) -> Atom | None:
    """The outcome of a comparison of integers, if their bounds settle it."""
    low, high = lowest(a - b), highest(a - b)
    signs = [sign for sign, can in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if can]
    outcomes = {bool(getattr(np, comparison)(sign, 0)) for sign in signs}
    return constant(outcomes.pop(), FLAG) if len(outcomes) == 1 else None
