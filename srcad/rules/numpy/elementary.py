"""Roots, exponentials, logarithms and trigonometry: the ufuncs, and their twins in `cmath`.

A `math` function shares the partials of its ufunc where they are plain arithmetic.
"""

import cmath
import math
from typing import Any

import numpy as np

from srcad.rules.declare import elementwise
from srcad.rules.entry import Complex
from srcad.rules.higher_order import at_zero, kinked, sum_of_squares

LN2 = math.log(2)
LN10 = math.log(10)


@elementwise(cmath.sqrt)
@elementwise(math.sqrt)
@elementwise(np.sqrt, total=True)
def sqrt(out: Any, x: Any) -> Any:
    return 0.5 / out


@elementwise(math.cbrt)
@elementwise(np.cbrt, total=True)
def cbrt(out: Any, x: Any) -> Any:
    return 1 / (3 * out * out)


@elementwise(np.hypot, total=True)
def hypot(out: Any, x: Any, y: Any) -> Any:
    length = out + (out == 0)
    return x / length, y / length


def _radicand(out: Any, x: Any) -> Any:
    return np.where(out == out, x, np.nan)  # the root of a negative number stays NaN


kinked(np.sqrt, math.sqrt, at=at_zero, square=_radicand)
kinked(np.hypot, at=at_zero, square=sum_of_squares)


@elementwise(cmath.exp)
@elementwise(math.exp)
@elementwise(np.exp, total=True)
def exp(out: Any, x: Any) -> Any:
    return out


@elementwise(math.exp2)
@elementwise(np.exp2, total=True)
def exp2(out: Any, x: Any) -> Any:
    return LN2 * out


@elementwise(np.expm1, total=True)
def expm1(out: Any, x: Any) -> Any:
    # `out + 1` would lose every digit for very negative x.
    return np.exp(x)


@elementwise(np.log, total=True)
def log(out: Any, x: Any) -> Any:
    return 1 / x


@elementwise(cmath.log)
def complex_log(out: Any, x: Any, base: Any = None) -> Any:
    if base is None:
        return 1 / x
    return 1 / (x * cmath.log(base)), -out / (base * cmath.log(base))


@elementwise(math.log2)
@elementwise(np.log2, total=True)
def log2(out: Any, x: Any) -> Any:
    return 1 / (LN2 * x)


@elementwise(cmath.log10)
@elementwise(math.log10)
@elementwise(np.log10, total=True)
def log10(out: Any, x: Any) -> Any:
    return 1 / (LN10 * x)


@elementwise(math.log1p)
@elementwise(np.log1p, total=True)
def log1p(out: Any, x: Any) -> Any:
    return 1 / (1 + x)


def _gap(x: Any, y: Any) -> Any:
    """`x - y`, but 0 between equal infinities, as in a table of log-probabilities."""
    if np.ndim(x) == 0 and np.ndim(y) == 0:
        return 0 * np.sign(x) if np.isinf(x) and x == y else x - y
    return np.where(np.isinf(x) & (x == y), 0, x - y)


def _logistic_pair(gap: Any) -> Any:
    """The logistic function of `gap` and of `-gap`, with finite slopes where it saturates."""
    limit = 80 if np.result_type(gap) == np.float32 else 700
    return (
        (gap > -limit) / (1 + np.exp(np.minimum(-gap, limit))),
        (gap < limit) / (1 + np.exp(np.minimum(gap, limit))),
    )


@elementwise(np.logaddexp, total=True)
def logaddexp(out: Any, x: Any, y: Any) -> Any:
    return _logistic_pair(_gap(x, y))


@elementwise(np.logaddexp2, total=True)
def logaddexp2(out: Any, x: Any, y: Any) -> Any:
    return _logistic_pair(LN2 * _gap(x, y))


@elementwise(cmath.sin)
@elementwise(np.sin, total=True)
def sin(out: Any, x: Any) -> Any:
    return np.cos(x)


@elementwise(cmath.cos)
@elementwise(np.cos, total=True)
def cos(out: Any, x: Any) -> Any:
    return -np.sin(x)


@elementwise(cmath.tan)
@elementwise(math.tan)
@elementwise(np.tan, total=True)
def tan(out: Any, x: Any) -> Any:
    return 1 + out * out


@elementwise(cmath.asin)
@elementwise(np.arcsin, total=True)
def arcsin(out: Any, x: Any) -> Any:
    if np.iscomplexobj(out):
        return 1 / np.cos(out)  # on the same side of the branch cut as the value
    return 1 / np.sqrt((1 - x) * (1 + x))


@elementwise(cmath.acos)
@elementwise(np.arccos, total=True)
def arccos(out: Any, x: Any) -> Any:
    if np.iscomplexobj(out):
        return -1 / np.sin(out)
    return -1 / np.sqrt((1 - x) * (1 + x))


@elementwise(cmath.atan)
@elementwise(math.atan)
@elementwise(np.arctan, total=True)
def arctan(out: Any, x: Any) -> Any:
    return 1 / (1 + x * x)


@elementwise(np.arctan2, total=True)
def arctan2(out: Any, y: Any, x: Any) -> Any:
    # `x * x + y * y` leaves the range of floats long before the slopes do.
    length = np.hypot(x, y)
    return x / length / length, -(y / length) / length


@elementwise(cmath.sinh)
@elementwise(np.sinh, total=True)
def sinh(out: Any, x: Any) -> Any:
    return np.cosh(x)


@elementwise(cmath.cosh)
@elementwise(np.cosh, total=True)
def cosh(out: Any, x: Any) -> Any:
    return np.sinh(x)


@elementwise(cmath.tanh)
@elementwise(math.tanh)
@elementwise(np.tanh, total=True)
def tanh(out: Any, x: Any) -> Any:
    return 1 - out * out


@elementwise(cmath.asinh)
@elementwise(np.arcsinh, total=True)
def arcsinh(out: Any, x: Any) -> Any:
    return 1 / np.cosh(out)


@elementwise(cmath.acosh)
@elementwise(np.arccosh, total=True)
def arccosh(out: Any, x: Any) -> Any:
    return 1 / np.sinh(out)


@elementwise(cmath.atanh)
@elementwise(math.atanh)
@elementwise(np.arctanh, total=True)
def arctanh(out: Any, x: Any) -> Any:
    return 1 / ((1 - x) * (1 + x))


@elementwise(math.radians, total=True)
@elementwise(np.deg2rad, np.radians, total=True)
def radians(out: Any, x: Any) -> Any:
    return math.pi / 180


@elementwise(math.degrees, total=True)
@elementwise(np.rad2deg, np.degrees, total=True)
def degrees(out: Any, x: Any) -> Any:
    return 180 / math.pi


@elementwise(np.sinc, total=True)
def sinc(out: Any, x: Any) -> Any:
    # The closed form cancels near 0, where the series is exact to rounding.
    near = np.abs(x) < 0.02
    t = math.pi * np.where(near, x, 0)
    t2 = t * t
    series = math.pi * t * (-1 / 3 + t2 * (1 / 30 + t2 * (-1 / 840 + t2 / 45360)))
    return np.where(near, series, (np.cos(math.pi * x) - out) / np.where(near, 1, x))


@elementwise(np.i0, complex=Complex.REFUSED, total=True)
def i0(out: Any, x: Any) -> Any:
    """I1(x), by the midpoint rule on its integral, which converges geometrically."""
    angles = (np.arange(128) + 0.5) * (math.pi / 128)
    return np.mean(np.sinh(np.multiply.outer(x, np.cos(angles))) * np.cos(angles), axis=-1)
