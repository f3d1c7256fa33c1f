"""Python's own numbers in lanes, where an array operation agrees only if nothing goes wrong.

This is for hopeful code. It runs with NumPy's floating-point errors raised, and any exception
sends the call back to the loop as it was written.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.bounds import Bounds
from srcad.compiler.analysis.effects import DIVISIONS, may_be_builtin, raises_on_builtins
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching.rules import Operands, ndim_of
from srcad.compiler.ir.nodes import Call, Operand, Value, as_value, inputs_of, operand_kind
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_boolean, is_complex, is_inexact, is_integer
from srcad.rules import shapes
from srcad.rules.entry import Complex, Entry, Form
from srcad.runtime.scalars import largest, smallest


def _twins(names: str) -> dict[Any, Any]:
    return {getattr(math, name): getattr(np, name) for name in names.split()}


# Where one of these raises, its twin meets a floating-point error.
_RAISING_TWINS = _twins("sin cos tan asin acos sinh cosh acosh atanh sqrt pow hypot")
_RAISING_TWINS |= _twins("exp expm1 exp2 log log2 log10 log1p")
_TWINS = _twins("atan atan2 tanh asinh cbrt fabs copysign degrees radians isnan isinf isfinite")
_TWINS |= _RAISING_TWINS | {operator.not_: np.logical_not}
_WHOLE: dict[Any, Any] = {math.floor: np.floor, math.ceil: np.ceil, round: np.rint}
_WHOLE |= {int: np.trunc, math.trunc: np.trunc}
_EXTREMES = {largest: (np.maximum, np.max), smallest: (np.minimum, np.min)}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
# A float holds every integer of up to this many bits.
_EXACT_BITS = 53
# An int64 holds the sum of two integers of this many.
_SUMMABLE_BITS = 62


def _row_transposes(g: Any, out: Any, a: Any, b: Any) -> Any:
    return rt.chain(g[..., None], b), rt.chain(g[..., None], a)


def _row_shape(a: Any, b: Any) -> shapes.Lengths:
    return shapes.broadcast(a, b)[:-1]


# On real rows it rounds as `a @ b` does, and its gradient needs no stack of tiny matrices.
_ROW_PRODUCTS = Entry(
    np.vecdot,
    "numpy.vecdot",
    Form.MULTILINEAR,
    gradient=_row_transposes,
    operands=2,
    complex=Complex.REFUSED,
    shape=_row_shape,
)


def require_all(builder: Builder, test: Callable[..., Any], *args: Operand) -> None:
    holds = builder.apply(test, *args)
    builder.require(builder.apply(np.ndarray.all, holds) if ndim_of(holds) else holds)


def relies_on_errors(call: Call) -> bool:
    """Whether only a floating-point error shows that Python would raise, or go complex."""
    if call.derived:
        return False
    on_builtins = bool(call.args) and all(map(may_be_builtin, call.args))
    is_magnitude = call.entry.function is np.absolute and is_complex(operand_kind(call.args[0]))
    is_power = call.function is operator.pow
    if call.function in DIVISIONS and is_integer(call.results[0].kind):
        return raises_on_builtins(call)
    return call.function in _RAISING_TWINS or (on_builtins and (is_power or is_magnitude))


class Integers:
    """Python's integers grow where an array's wrap around, and meet floats without rounding."""

    def __init__(self, builder: Builder, bounds: Bounds) -> None:
        self.builder, self.bounds = builder, bounds
        self._bits: dict[Value, int] = {}

    def check(self, call: Call, given: list[Operand]) -> None:
        """`given` has each of the call's operands as it is now, with or without lanes."""
        if call.function in _WHOLE:
            self._bits[call.results[0]] = _EXACT_BITS
        if call.derived or not all(map(may_be_builtin, call.args)):
            return
        pairs = [pair for pair in zip(call.args, given, strict=True) if _is_whole(pair[0])]
        meets_float = len(pairs) < len(call.args)
        is_exact = meets_float and (call.function in _COMPARISONS or call.function in _EXTREMES)
        if is_exact or (call.function is operator.truediv and not meets_float):
            for pair in pairs:
                self.limit(*pair, _EXACT_BITS)
        elif is_integer(call.results[0].kind) and not meets_float:
            self._make_room(call, pairs)

    def _make_room(self, call: Call, pairs: list[tuple[Operand, Operand]]) -> None:
        (result,), apply = call.results, self.builder.apply
        if call.function is operator.lshift:
            raise NotStatic("a shift may overflow")
        if call.function in (operator.mul, operator.pow):
            (_, left), (_, right) = pairs
            rough = apply(call.function, apply(operator.mul, left, 1.0), right)
            require_all(self.builder, operator.lt, apply(abs, rough), 2.0**_EXACT_BITS)
            self._bits[result] = _EXACT_BITS
        elif call.function in (operator.add, operator.sub, operator.neg, abs):
            self._bits[result] = 1 + max(self.limit(*pair, _SUMMABLE_BITS) for pair in pairs)
        elif call.function in (operator.mod, operator.floordiv, *_EXTREMES):
            kept = {operator.mod: call.args[1:], operator.floordiv: call.args[:1]}
            sizes = [*map(self._known_bits, kept.get(call.function, call.args))]
            self._bits[result] = max(sizes)

    def limit(self, original: Operand, given: Operand, most: int = _SUMMABLE_BITS) -> int:
        """Makes sure that an integer has at most this many bits, and returns how many it may."""
        if (bits := self._known_bits(original)) <= most:
            return bits
        if type(given) is not Value:
            raise NotStatic("an integer is too large for an array")
        apply = self.builder.apply
        size = apply(abs, apply(operator.mul, given, 1.0) if ndim_of(given) else given)
        require_all(self.builder, operator.lt, size, 2**_EXACT_BITS)
        return _EXACT_BITS

    def _known_bits(self, operand: Operand) -> int:
        if is_boolean(operand_kind(operand)):
            return 1
        if isinstance(operand, int):
            return operand.bit_length()
        value, bounds = as_value(operand), self.bounds
        if value not in self._bits:
            form = bounds.form(value)
            is_small = all(bounds.stays_below(bounds.most(end), 2**40) for end in (form, -form))
            self._bits[value] = 40 if is_small else 64
        return self._bits[value]


def _is_whole(operand: Operand) -> bool:
    return not is_inexact(operand_kind(operand))


def match_precision(operands: Operands, call: Call) -> None:
    """A Python number takes the precision of what it meets, and an array of them does not."""
    strong = (operand_kind(arg) for arg in call.args if not may_be_builtin(arg))
    kinds = [kind for kind in strong if isinstance(kind, Scalar | Array)]
    narrow = [kind.dtype for kind in kinds if kind.dtype.char in "efF"]
    for number in filter(may_be_builtin, inputs_of(call)) if narrow else ():
        if operands.vary(number) and not is_boolean(number.kind):
            is_sure = getattr(number.kind, "python", None) and not is_complex(number.kind)
            if not (is_sure and call.entry.form is Form.ELEMENTWISE and len(kinds) == 1):
                raise NotStatic("the precision of a Python number depends on what it meets")
            operands.wide[number] = operands.builder.in_dtype(operands[number], narrow[0])


def translated(operands: Operands, call: Call) -> Value | None:
    """The result in every lane, of a call that is not meant for arrays."""
    if call.entry.user or call.unpack or call.kwargs or len(call.results) != 1:
        return None
    builder, function, (first, *rest) = operands.builder, call.function, call.args
    is_division = function in DIVISIONS and is_inexact(call.results[0].kind)
    if is_division and not call.derived and raises_on_builtins(call):
        # NumPy reports nothing when it is infinity or NaN that is divided by zero.
        require_all(builder, operator.ne, operands.aligned(call.args[1], 0), 0)
    if function in _TWINS and len(call.args) == _TWINS[function].nin:
        if function is operator.not_:
            return builder.compute(np.logical_not, operands.aligned(first, 0))
        return builder.compute(_TWINS[function], *(_as_float(operands, x) for x in call.args))
    if function in _WHOLE and not rest:
        whole = builder.compute(_WHOLE[function], _as_float(operands, first))
        require_all(builder, operator.lt, builder.apply(abs, whole), 2.0**_EXACT_BITS)
        return builder.in_dtype(whole, np.dtype(np.int64))
    if function in _EXTREMES:
        return _extreme(operands, call)
    is_dot = call.entry.function is np.matmul and ndim_of(first) == ndim_of(rest[0]) == 1
    if call.entry is _ROW_PRODUCTS or (is_dot and not is_complex(call.results[0].kind)):
        ndim = max(map(ndim_of, call.args))
        kind = Array(arrays.numeric_kind(call.results[0]).dtype, ndim)
        rows = tuple(operands.aligned(each, ndim) for each in call.args)
        return as_value(builder.machine.emit(np.vecdot, rows, kind, entry=_ROW_PRODUCTS))
    return None


def _as_float(operands: Operands, number: Operand) -> Operand:
    if ndim_of(number) or (not operands.vary(number) and arrays.is_array(number)):
        raise NotStatic("an array is used as a number")
    is_weak = not operands.vary(number) and may_be_builtin(number)
    given = operands.aligned(number, 0)
    return given if is_weak else operands.builder.in_dtype(given, np.dtype(float))


def _extreme(operands: Operands, call: Call) -> Value:
    builder, (of_two, of_many) = operands.builder, _EXTREMES[call.function]
    if len(call.args) == 2:
        found = builder.compute(of_two, *(operands.aligned(arg, 0) for arg in call.args))
    else:
        rows = builder.apply(np.array, (*map(operands.spread, call.args),))
        found = builder.compute(of_many, rows, 0)
    if not is_integer(call.results[0].kind):
        # Python's `max` and `min` pass over a NaN that does not come first.
        require_all(builder, operator.eq, found, found)
    return found
