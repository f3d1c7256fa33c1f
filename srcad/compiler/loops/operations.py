"""The array operation that does one call's work for all lanes.

The code runs with NumPy's floating-point errors raised, and an exception sends the call back to
the loop as written. So an operation need only agree where nothing goes wrong.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.effects import DIVISIONS, raises_on_builtins
from srcad.compiler.autodiff import direction_rules
from srcad.compiler.autodiff.direction_rules import Carrier
from srcad.compiler.ir.nodes import Call, Operand, Value, as_value, values_in
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_inexact, is_integer
from srcad.markers import stop_gradient
from srcad.rules import shapes
from srcad.rules.entry import Complex, Entry, Form
from srcad.runtime.scalars import largest, smallest

_ALIKE = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp expm1 exp2 log2"
_ALIKE += " log10 log1p sqrt cbrt pow fabs copysign degrees radians isnan isinf isfinite log hypot"
_TWINS: dict[Any, Any] = {getattr(math, name): getattr(np, name) for name in _ALIKE.split()}
_TWINS[operator.not_] = np.logical_not
_WHOLE: dict[Any, Any] = {math.floor: np.floor, math.ceil: np.ceil, round: np.rint}
_WHOLE |= {int: np.trunc, math.trunc: np.trunc}
_EXTREMES = {largest: (np.maximum, np.max), smallest: (np.minimum, np.min)}
_ENTRY_BY_ENTRY = (np.round, np.zeros_like, np.ones_like, np.empty_like)
_REDUCTIONS = (np.max, np.min, np.prod, np.any, np.all)
# Below this, a float holds every integer, and int64 has room for sums of them.
_EXACT = 2.0**53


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


def for_all_lanes(carrier: Carrier, call: Call) -> Value:
    """The call's result in each lane. Raises NotStatic if no operation gives it."""
    if call.entry.user or call.unpack or len(call.results) != 1 or carrier.has(call.kwargs):
        raise NotStatic(f"{call.entry.name} takes one pass at a time")
    kind = arrays.numeric_kind(call.results[0])
    if call.function in DIVISIONS and is_inexact(kind) and raises_on_builtins(call):
        # NumPy reports nothing when it is infinity or NaN that is divided by zero.
        require_all(carrier, operator.ne, carrier.aligned(call.args[1], 0), 0)
    if is_integer(kind) and isinstance(kind, Scalar) and kind.python is not False:
        _require_room(carrier, call)
    found = _translated(carrier, call) or _as_it_is(carrier, call)
    if not isinstance(found.kind, Array) or found.kind.dtype != kind.dtype:
        raise NotStatic(f"{call.entry.name} gives another type on arrays")
    return found


def require_all(carrier: Carrier, test: Callable[..., Any], *args: Operand) -> None:
    builder = carrier.builder
    holds = builder.apply(test, *args)
    builder.emit(rt.require, builder.apply(np.ndarray.all, holds) if _ndim(holds) else holds)


def _require_room(carrier: Carrier, call: Call) -> None:
    """Python's integers grow where an array's wrap around."""
    apply = carrier.builder.apply
    if call.function is operator.lshift:
        raise NotStatic("a shift may overflow")
    if call.function in (operator.mul, operator.pow):
        left, right = (carrier.aligned(arg, 0) for arg in call.args)
        rough = apply(call.function, apply(operator.mul, left, 1.0), right)
        require_all(carrier, operator.lt, apply(abs, rough), _EXACT)
    elif any(type(arg) is int and abs(arg) > _EXACT for arg in call.args):
        raise NotStatic("a sum may overflow")


def _as_it_is(carrier: Carrier, call: Call) -> Value:
    found = direction_rules.results(carrier, call, keeps_dtype=False)
    if found is None:
        raise NotStatic(f"{call.entry.name} takes one pass at a time")
    return found[0]


def _translated(carrier: Carrier, call: Call) -> Any:
    builder, function, (first, *rest) = carrier.builder, call.function, call.args
    own = call.entry.function
    if function in _TWINS and len(call.args) == _TWINS[function].nin:
        numbers = call.args if function is operator.not_ else map(_as_float(carrier), call.args)
        return builder.apply(_TWINS[function], *(carrier.aligned(x, 0) for x in numbers))
    if function in _WHOLE and not rest and not _ndim(first):
        whole = builder.apply(_WHOLE[function], carrier[_as_float(carrier)(first)])
        require_all(carrier, operator.lt, builder.apply(abs, whole), _EXACT)
        return builder.in_dtype(whole, np.dtype(np.int64))
    if function in (float, np.float64, bool) and not _ndim(first):
        return builder.in_dtype(carrier[first], np.dtype(function))
    if function in _EXTREMES:
        return _extreme(carrier, call)
    if function is stop_gradient:
        wide = carrier[first]
        return builder.machine.emit(function, (wide,), wide.kind, entry=call.entry)
    if own in _ENTRY_BY_ENTRY and not carrier.has(rest) and "shape" not in call.kwargs:
        return builder.apply(own, carrier[first], *rest, **call.kwargs)
    if own in _REDUCTIONS or own is np.linalg.norm:
        return _reduction(carrier, call)
    if own is np.matmul or call.entry is _ROW_PRODUCTS:
        return _product(carrier, call)
    return None


def _as_float(carrier: Carrier) -> Callable[[Operand], Operand]:
    def converted(number: Operand) -> Operand:
        if _ndim(number) or (not carrier.has(number) and arrays.is_array(number)):
            raise NotStatic("an array is used as a number")
        if carrier.has(number):
            carrier.wide[as_value(number)] = carrier.builder.in_dtype(
                carrier[number], np.dtype(float)
            )
        return number

    return converted


def _extreme(carrier: Carrier, call: Call) -> Any:
    builder, (of_two, of_many) = carrier.builder, _EXTREMES[call.function]
    if len(call.args) == 2:
        found = builder.apply(of_two, *(carrier.aligned(arg, 0) for arg in call.args))
    else:
        found = builder.apply(
            of_many, builder.apply(np.array, (*map(carrier.spread, call.args),)), 0
        )
    if not is_integer(call.results[0].kind):
        # Python's `max` and `min` pass over a NaN that does not come first.
        require_all(carrier, operator.eq, found, found)
    return found


def _reduction(carrier: Carrier, call: Call) -> Any:
    (array, *rest), named = call.args, dict(call.kwargs)
    is_norm = call.entry.function is np.linalg.norm
    axis = rest.pop() if len(rest) == 1 and not is_norm else named.pop("axis", None)
    if rest or set(named) - {"keepdims"} or values_in((axis, named)) or not _ndim(array):
        return None
    if is_norm and axis is None and _ndim(array) > 2:
        return None
    axes = range(_ndim(array)) if axis is None else axis if type(axis) is tuple else (axis,)
    axes = tuple(k + (k >= 0) for k in axes)
    named["axis"] = axes[0] if len(axes) == 1 else axes
    return carrier.builder.apply(call.entry.function, carrier[array], **named)


def _product(carrier: Carrier, call: Call) -> Any:
    builder, (a, b) = carrier.builder, call.args
    if call.entry is _ROW_PRODUCTS or _ndim(a) == _ndim(b) == 1:
        ndim = max(_ndim(a), _ndim(b))
        kind = Array(arrays.numeric_kind(call.results[0]).dtype, ndim)
        rows = carrier.aligned(a, ndim), carrier.aligned(b, ndim)
        return builder.machine.emit(np.vecdot, rows, kind, entry=_ROW_PRODUCTS)
    if not (carrier.has(a) and carrier.has(b)) or max(_ndim(a), _ndim(b)) > 2:
        return None
    left = carrier.aligned(a, 2)
    right = builder.read(carrier[b], (..., None)) if _ndim(b) == 1 else carrier[b]
    kept = (slice(None) if _ndim(x) == 2 else 0 for x in (a, b))
    product = builder.apply(operator.matmul, left, right)
    return product if _ndim(a) == _ndim(b) else builder.read(product, (slice(None), *kept))


def _ndim(operand: Operand) -> int:
    return arrays.numeric_kind(operand).ndim
