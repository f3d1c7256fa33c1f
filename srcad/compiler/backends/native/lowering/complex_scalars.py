"""Arithmetic on complex numbers, as arithmetic on their parts.

The formulas are NumPy's, term for term: the sign of a zero decides the side of a branch cut.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from srcad.compiler.affine.forms import DType
from srcad.compiler.backends.native.loops.indices import FLAG, Atom, constant, dtype_of, real_dtype
from srcad.compiler.backends.native.lowering.outcomes import NotLowered

if TYPE_CHECKING:
    from srcad.compiler.backends.native.lowering.scalars import ScalarBuilder


def apply(build: ScalarBuilder, operation: str, *args: Atom) -> Atom:
    if operation not in _FORMULAS:
        raise NotLowered("it has no machine code for complex numbers")
    return _FORMULAS[operation](build, *args)


def cast(build: ScalarBuilder, number: Atom, dtype: DType) -> Atom:
    if dtype == FLAG:
        return build.either(*(build.cast(part, FLAG) for part in build.parts(number)))
    if dtype.kind != "c":
        raise NotLowered("it has no machine code for complex numbers")
    real = real_dtype(dtype)
    if dtype_of(number).kind != "c":
        return build.compose(build.cast(number, real), constant(0, real))
    return build.compose(*(build.cast(part, real) for part in build.parts(number)))


def _part_by_part(operation: str, build: ScalarBuilder, *args: Atom) -> Atom:
    return build.compose(*map(partial(build.apply, operation), *map(build.parts, args)))


def _multiply(build: ScalarBuilder, z: Atom, w: Atom) -> Atom:
    (a, b), (c, d), times = build.parts(z), build.parts(w), partial(build.apply, "multiply")
    real = build.apply("subtract", times(a, c), times(b, d))
    return build.compose(real, build.apply("add", times(a, d), times(b, c)))


def divide(build: ScalarBuilder, z: Atom, w: Atom, *, as_python: bool = False) -> Atom:
    """By Smith's method, which cannot overflow on the way. A divisor of 0 may give NaN."""
    (a, b), (c, d), apply, select = build.parts(z), build.parts(w), build.apply, build.select
    is_steep = apply("outweighs", d, c)
    large, small = select(is_steep, d, c), select(is_steep, c, d)
    is_real = small == constant(0, dtype_of(small))  # then only the ratio's sign is to be found
    ratio = apply("copysign" if is_real else "divide", small, large)
    size = apply("add", large, apply("multiply", small, ratio))
    scaled_a, scaled_b = apply("multiply", a, ratio), apply("multiply", b, ratio)
    real = select(is_steep, apply("add", scaled_a, b), apply("add", a, scaled_b))
    imag = select(is_steep, apply("subtract", scaled_b, a), apply("subtract", b, scaled_a))
    if as_python:
        return build.compose(apply("divide", real, size), apply("divide", imag, size))
    inverse = apply("divide", constant(1, dtype_of(size)), size)
    return build.compose(apply("multiply", real, inverse), apply("multiply", imag, inverse))


def _absolute(build: ScalarBuilder, z: Atom) -> Atom:
    """Parts whose squares would leave the range of floats are scaled by a power of two."""
    apply, select, parts = build.apply, build.select, build.parts(z)
    dtype = dtype_of(parts[0])
    top = np.finfo(dtype).maxexp

    def power(exponent: int) -> Atom:
        return constant(2.0**exponent, dtype)

    rough, edge, shift = _rough_size(build, z), top * 3 // 8, top * 5 // 8 + 8
    is_large, is_small = (
        apply("outweighs", rough, power(edge)),
        apply("outweighs", power(-edge), rough),
    )
    there, back = (
        select(is_large, power(-sign * shift), select(is_small, power(sign * shift), power(0)))
        for sign in (1, -1)
    )
    x, y = (apply("multiply", part, there) for part in parts)
    root = apply("sqrt", apply("add", apply("multiply", x, x), apply("multiply", y, y)))
    # An infinite part decides, even beside a NaN.
    largest = constant(np.finfo(dtype).max, dtype)
    is_infinite = build.either(*(apply("outweighs", part, largest) for part in parts))
    return select(is_infinite, constant(np.inf, dtype), apply("multiply", root, back))


def _rough_size(build: ScalarBuilder, z: Atom) -> Atom:
    """The measure by which LAPACK chooses pivots."""
    return build.apply("add", *(build.apply("absolute", part) for part in build.parts(z)))


def _outweighs(build: ScalarBuilder, z: Atom, w: Atom) -> Atom:
    return build.apply("outweighs", _rough_size(build, z), _rough_size(build, w))


def _test(operation: str, combine: str, build: ScalarBuilder, *args: Atom) -> Atom:
    return build.apply(combine, *map(partial(build.apply, operation), *map(build.parts, args)))


_FORMULAS: dict[str, Callable[..., Atom]] = {
    **{name: partial(_part_by_part, name) for name in ("add", "subtract", "negative")},
    "multiply": _multiply,
    "divide": divide,
    "absolute": _absolute,
    "outweighs": _outweighs,
    "equal": partial(_test, "equal", "bitwise_and"),
    "not_equal": partial(_test, "not_equal", "bitwise_or"),
}
