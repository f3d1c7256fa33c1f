"""The arithmetic operators, and the ufuncs that they stand for."""

import math
import operator
from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.declare import composite, elementwise, explicit, linear
from srcad.rules.higher_order import at_zero, kinked, squared_size
from srcad.rules.integers import widened


@elementwise(np.add, operator.add, total=True)
def add(out: Any, x: Any, y: Any) -> Any:
    return 1, 1


@elementwise(np.subtract, operator.sub, total=True)
def subtract(out: Any, x: Any, y: Any) -> Any:
    return 1, -1


@elementwise(np.multiply, operator.mul, total=True)
def multiply(out: Any, x: Any, y: Any) -> Any:
    return y, x


@elementwise(np.divide, operator.truediv, total=True)
def divide(out: Any, x: Any, y: Any) -> Any:
    return 1 / y, -out / y


@elementwise(np.negative, operator.neg, total=True)
def negative(out: Any, x: Any) -> Any:
    return -1


@elementwise(np.positive, operator.pos, total=True)
def positive(out: Any, x: Any) -> Any:
    return 1


@elementwise(np.reciprocal, total=True)
def reciprocal(out: Any, x: Any) -> Any:
    return -out * out


@elementwise(np.square, total=True)
def square(out: Any, x: Any) -> Any:
    return 2 * x


@elementwise(math.pow)
@elementwise(np.power, operator.pow, total=True)
def power(out: Any, x: Any, y: Any) -> Any:
    base = x + 0j if np.iscomplexobj(out) else widened(x)
    # Adding the comparisons keeps both slopes at 0, not NaN, for 0**y and 0**0.
    by_exponent = out * np.log(base + (x == 0))
    if np.ndim(y) == 0 and y != 0:
        return y * x ** (y - 1), by_exponent
    if np.result_type(y).kind == "u":  # 0 - 1 would wrap around
        return y * x ** (y - (y != 0)), by_exponent
    return y * x ** (y - 1 + ((x == 0) & (y == 0))), by_exponent


@elementwise(np.float_power, total=True)
def float_power(out: Any, x: Any, y: Any) -> Any:
    return power(out, x * np.float64(1), y * np.float64(1))


@elementwise(np.absolute, abs, operator.abs, total=True)
def absolute(out: Any, x: Any) -> Any:
    if np.iscomplexobj(x):
        return np.conj(x) / (out + (out == 0))
    return np.sign(x)


@elementwise(math.fabs)
@elementwise(np.fabs, total=True)
def fabs(out: Any, x: Any) -> Any:
    return np.sign(x)


@elementwise(math.copysign)
@elementwise(np.copysign, total=True)
def copysign(out: Any, x: Any, y: Any) -> Any:
    return np.sign(x) * np.sign(out), None


kinked(np.absolute, np.fabs, math.fabs, at=at_zero, square=squared_size)
kinked(np.copysign, math.copysign, at=at_zero)


@elementwise(np.remainder, operator.mod)
def remainder(out: Any, x: Any, y: Any) -> Any:
    return 1, -(x // y)


@elementwise(math.remainder)
@elementwise(math.fmod)
@elementwise(np.fmod, total=True)
def fmod(out: Any, x: Any, y: Any) -> Any:
    return 1, np.rint((out - x) / y)


@composite(divmod)
def builtin_divmod(x: Any, y: Any, /) -> Any:
    return x // y, x % y


@composite(np.divmod)
def numpy_divmod(x: Any, y: Any, /) -> Any:
    return np.floor_divide(x, y), np.remainder(x, y)


@elementwise(math.nextafter)
@elementwise(np.nextafter, total=True)
def nextafter(out: Any, x: Any, y: Any) -> Any:
    return 1, None


@linear(math.ldexp)
@linear(np.ldexp, shape=shapes.broadcast, total=True)
def ldexp(g: Any, out: Any, x: Any, exponent: Any) -> Any:
    return np.ldexp(g, exponent)


def frexp_tangent(tangents: Any, out: Any, x: Any) -> Any:
    return np.ldexp(tangents[0], -out[1]), None


@explicit(math.frexp, jvp=frexp_tangent)
@explicit(np.frexp, jvp=frexp_tangent, total=True)
def frexp(g: Any, out: Any, x: Any) -> Any:
    return np.ldexp(g[0], -out[1])


def modf_tangent(tangents: Any, out: Any, x: Any) -> Any:
    return tangents[0], None


@explicit(math.modf, jvp=modf_tangent)
@explicit(np.modf, jvp=modf_tangent, total=True)
def modf(g: Any, out: Any, x: Any) -> Any:
    return g[0]
