"""Tests of whether numbers are equal or close, as loops that run until convergence make them."""

import math
from typing import Any

import numpy as np

from srcad.compiler.backends.native.loops.indices import DOUBLE, FLAG, Atom
from srcad.compiler.backends.native.lowering.builder import Numbers, Point
from srcad.compiler.backends.native.lowering.context import (
    Context,
    Site,
    lowers,
    numeric_dtype,
)
from srcad.compiler.backends.native.lowering.outcomes import NotLowered
from srcad.compiler.backends.native.lowering.reductions import fold
from srcad.compiler.backends.native.lowering.views import Strided, shape_of


def _doubles(build: Context, *operands: Any) -> list[Numbers]:
    numbers = [*map(build.numbers, operands)]
    if any(numeric_dtype(each) != DOUBLE and shape_of(each) for each in numbers) or any(
        numeric_dtype(each).kind in "fc" and numeric_dtype(each) != DOUBLE for each in numbers
    ):
        raise NotLowered("it has machine code only in double precision")
    return numbers


def _everywhere(build: Context, flags: Numbers) -> Numbers:
    if not isinstance(flags, Strided):
        return flags

    def flag(point: Point) -> Atom:
        return build.load(flags, point)

    axes = range(flags.ndim)
    return fold(build, "bitwise_and", flags.shape, axes, FLAG, flag).without(axes)


@lowers(np.isclose)
def _isclose(site: Site, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Numbers:
    build, apply = site.build, site.build.apply

    def is_close(*numbers: Atom) -> Atom:
        x, y, relative, absolute = (build.cast(number, DOUBLE) for number in numbers)
        limit = apply("add", absolute, apply("multiply", relative, apply("absolute", y)))
        is_near = apply("less_equal", apply("absolute", apply("subtract", x, y)), limit)
        return build.either(build.both(is_near, build.is_finite(y)), apply("equal", x, y))

    return site.map(is_close, *_doubles(build, a, b, rtol, atol))


@lowers(np.allclose)
def _allclose(site: Site, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Numbers:
    return _everywhere(site.build, _isclose(site, a, b, rtol, atol))


@lowers(math.isclose)
def _math_isclose(site: Site, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Atom:
    build, apply = site.build, site.build.apply
    x, y, relative, absolute = (
        build.cast(build.number(n), DOUBLE) for n in (a, b, rel_tol, abs_tol)
    )
    for tolerance in relative, absolute:
        build.check(apply("greater_equal", tolerance, build.cast(0, DOUBLE)), guards=False)
    larger = apply("maximum", apply("absolute", x), apply("absolute", y))
    limit = apply("maximum", apply("multiply", relative, larger), absolute)
    is_near = apply("less_equal", apply("absolute", apply("subtract", x, y)), limit)
    return build.either(build.both(is_near, build.is_finite(larger)), apply("equal", x, y))
