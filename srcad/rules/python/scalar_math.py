"""The functions of `math` whose slopes are calls to `math`, so that floats stay Python floats."""

import math
from typing import Any

import numpy as np

from srcad.kinds import FLOAT
from srcad.rules.declare import composite, elementwise, linear
from srcad.rules.higher_order import at_zero, kinked, sum_of_squares
from srcad.runtime.scalars import exact_sum


@elementwise(math.sin)
def sin(out: Any, x: Any) -> Any:
    return math.cos(x)


@elementwise(math.cos)
def cos(out: Any, x: Any) -> Any:
    return -math.sin(x)


@elementwise(math.asin)
def asin(out: Any, x: Any) -> Any:
    return 1 / math.sqrt((1 - x) * (1 + x))


@elementwise(math.acos)
def acos(out: Any, x: Any) -> Any:
    return -1 / math.sqrt((1 - x) * (1 + x))


@elementwise(math.atan2)
def atan2(out: Any, y: Any, x: Any) -> Any:
    length = math.hypot(x, y)
    return x / length / length, -(y / length) / length


@elementwise(math.sinh)
def sinh(out: Any, x: Any) -> Any:
    return math.cosh(x)


@elementwise(math.cosh)
def cosh(out: Any, x: Any) -> Any:
    return math.sinh(x)


@elementwise(math.asinh)
def asinh(out: Any, x: Any) -> Any:
    return 1 / math.cosh(out)


@elementwise(math.acosh, result=lambda x: FLOAT)  # a trial would be outside its domain
def acosh(out: Any, x: Any) -> Any:
    return 1 / math.sinh(out)


@elementwise(math.expm1)
def expm1(out: Any, x: Any) -> Any:
    return math.exp(x)


@elementwise(math.log)
def log(out: Any, x: Any, base: Any = None) -> Any:
    if base is None:
        return 1 / x
    return 1 / (x * math.log(base)), -out / (base * math.log(base))


@elementwise(math.erf)
def erf(out: Any, x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * math.exp(-x * x)


@elementwise(math.erfc)
def erfc(out: Any, x: Any) -> Any:
    return -2 / math.sqrt(math.pi) * math.exp(-x * x)


def _digamma_of_positive(x: Any) -> Any:
    """Steps up to where the asymptotic series is exact to rounding."""
    steps = 0.0
    for k in range(16):
        steps = steps + 1 / (x + k)
    z = x + 16
    w = 1 / (z * z)
    tail = w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132))))
    return math.log(z) - 0.5 / z - tail - steps


def _digamma(x: Any) -> Any:
    x = float(x)
    if x < 0:
        return _digamma_of_positive(1 - x) - math.pi / math.tan(math.pi * (x % 1))
    return _digamma_of_positive(x)


@elementwise(math.lgamma)
def lgamma(out: Any, x: Any) -> Any:
    return _digamma(x)


@elementwise(math.gamma)
def gamma(out: Any, x: Any) -> Any:
    return out * _digamma(x)


@elementwise(math.hypot)
def hypot(out: Any, *coordinates: Any) -> Any:
    length = out + (out == 0)
    return tuple([x / length for x in coordinates])


kinked(math.hypot, at=at_zero, square=sum_of_squares)


@composite(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])


@linear(exact_sum)
def exact_sum_transpose(g: Any, out: Any, vector: Any) -> Any:
    return np.broadcast_to(g, vector.shape)


@composite(math.fsum)
def fsum(iterable: Any, /) -> Any:
    if isinstance(iterable, np.ndarray):
        return exact_sum(iterable)
    return exact_sum(np.array(list(iterable), dtype=float))


@composite(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    product = start
    for factor in iterable:
        product = product * factor
    return product


def sumprod(p: Any, q: Any, /) -> Any:
    return sum([a * b for a, b in zip(p, q, strict=True)])


def fma(out: Any, x: Any, y: Any, z: Any) -> Any:
    return y, x, 1


if hasattr(math, "sumprod"):
    composite(math.sumprod)(sumprod)
if hasattr(math, "fma"):
    elementwise(math.fma)(fma)
