"""The parts of complex numbers, and the functions of them that are worth having in line."""

import cmath
from functools import partial
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.backends.native.loops.indices import DOUBLE, Atom, constant, known
from srcad.compiler.backends.native.lowering.builder import Numbers
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, numeric_dtype
from srcad.compiler.backends.native.lowering.elementwise import (
    arithmetic,
    is_on_builtins,
    whole_power,
)
from srcad.compiler.backends.native.lowering.outcomes import NotLowered
from srcad.compiler.backends.native.lowering.ufuncs import apply_ufunc
from srcad.compiler.backends.native.lowering.views import Strided, shape_of

_COMPLEX = np.dtype(complex)
_LARGEST_UNROLLED_POWER = 16


def _complex_operand(build: Context, operand: Any) -> Numbers:
    numbers = build.numbers(operand)
    if numeric_dtype(numbers).kind != "c":
        raise NotLowered("it has no machine code for these arguments")
    return numbers


def _part(part: int, site: Site, val: Any) -> Numbers:
    build, z = site.build, _complex_operand(site.build, val)
    return build.component(z, part) if isinstance(z, Strided) else build.parts(z)[part]


lowers(np.real)(partial(_part, 0))
lowers(np.imag)(partial(_part, 1))


@lowers(np.imag)
def _no_imaginary_part(site: Site, val: Any) -> Numbers:
    shape = shape_of(site.build.numbers(val))
    return site.build.cell(constant(0, site.dtype)).stretched(shape)


@lowers(runtime.cast)
def _real_cotangent(site: Site, g: Any, dtype: Any) -> Numbers:
    return site.map(lambda z: site.build.parts(z)[0], _complex_operand(site.build, g))


@arithmetic(np.conjugate, kinds="c")
def _conjugate(site: Site, z: Atom) -> Atom:
    real, imag = site.build.parts(z)
    return site.build.compose(real, site.build.apply("negative", imag))


@lowers(complex)
def _complex(site: Site, real: Any = 0.0, imag: Any = None) -> Atom:
    build = site.build
    if imag is None:
        return build.cast(build.number(real), _COMPLEX)
    return build.compose(*(build.cast(build.number(part), DOUBLE) for part in (real, imag)))


def _finite(build: Context, number: Atom) -> Atom:
    """Infinities and NaN have rules of their own, and make `cmath` raise: Python sees to them."""
    build.check(build.is_finite(number), guards=False)
    return number


@lowers(np.absolute)
def _absolute(site: Site, x: Any) -> Numbers:
    build = site.build

    def compute(z: Atom) -> Atom:
        size = build.apply("absolute", z)
        return _finite(build, size) if is_on_builtins(site.call) else size

    return site.map(compute, _complex_operand(build, x))


@lowers(np.angle, cmath.phase)
def _angle(site: Site, z: Any) -> Numbers:
    build, dtype = site.build, np.promote_types(site.dtype, np.complex64)
    if site.dtype.kind != "f":
        raise NotLowered(f"it has no machine code for {site.dtype}")
    return site.map(lambda n: build.apply("arctan2", *build.parts(build.cast(n, dtype))[::-1]), z)


def _turned(build: Context, sizes: tuple[Atom, Atom], angle: Atom) -> Atom:
    """`sizes[0] * cos(angle) + 1j * sizes[1] * sin(angle)`."""
    waves = build.apply("cos", angle), build.apply("sin", angle)
    return _finite(build, build.compose(*map(partial(build.apply, "multiply"), sizes, waves)))


@lowers(cmath.rect)
def _rect(site: Site, r: Any, phi: Any) -> Atom:
    size, angle = (site.build.cast(site.build.number(x), DOUBLE) for x in (r, phi))
    return _turned(site.build, (size, size), angle)


@arithmetic(np.exp, cmath.exp, kinds="c")
def _exp(site: Site, z: Atom) -> Atom:
    real, imag = site.build.parts(z)
    size = site.build.apply("exp", real)
    return _turned(site.build, (size, size), imag)


def _hyperbolic(names: tuple[str, str], site: Site, z: Atom) -> Atom:
    real, imag = site.build.parts(z)
    first, second = (site.build.apply(name, real) for name in names)
    return _turned(site.build, (first, second), imag)


_cosh = arithmetic(np.cosh, cmath.cosh, kinds="c")(partial(_hyperbolic, ("cosh", "sinh")))
_sinh = arithmetic(np.sinh, cmath.sinh, kinds="c")(partial(_hyperbolic, ("sinh", "cosh")))


def _times_i(build: Context, z: Atom) -> Atom:
    real, imag = build.parts(z)
    return build.compose(build.apply("negative", imag), real)


@arithmetic(np.cos, cmath.cos, kinds="c")
def _cos(site: Site, z: Atom) -> Atom:
    return _cosh(site, _times_i(site.build, z))


@arithmetic(np.sin, cmath.sin, kinds="c")
def _sin(site: Site, z: Atom) -> Atom:
    build = site.build
    return build.apply("negative", _times_i(build, _sinh(site, _times_i(build, z))))


@lowers(np.power)
def _power(site: Site, x: Any, y: Any) -> Numbers:
    build, exponent = site.build, site.build.numbers(y)
    if site.dtype.kind != "c":
        raise NotLowered(f"it has no machine code for {site.dtype}")
    whole = known(exponent)
    if whole is None or whole.imag or whole.real % 1 or abs(whole) > _LARGEST_UNROLLED_POWER:
        return _by_ufunc(np.power, site, x, y, only_finite=is_on_builtins(site.call))

    def compute(number: Atom) -> Atom:
        result = whole_power(site, build.cast(number, site.dtype), abs(int(whole.real)))
        if whole.real < 0:
            result = build.apply("divide", constant(1, site.dtype), result)
        return _finite(build, result)

    return site.map(compute, x)


def _by_ufunc(ufunc: np.ufunc, site: Site, *operands: Any, only_finite: bool = True) -> Strided:
    build = site.build
    (result,) = apply_ufunc(build, ufunc, [*map(build.array, operands)], [site.dtype] * ufunc.nargs)
    if only_finite:
        build.require_finite(result)
    return result


def _from_cmath(ufunc: np.ufunc, site: Site, z: Any) -> Strided:
    return _by_ufunc(
        ufunc, site, _finite(site.build, site.build.cast(site.build.number(z), _COMPLEX))
    )


for _name in ("sqrt", "log", "log10", "tan", "tanh"):
    lowers(getattr(cmath, _name))(partial(_from_cmath, getattr(np, _name)))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    lowers(getattr(cmath, f"a{_name}"))(partial(_from_cmath, getattr(np, f"arc{_name}")))


def _classified(question: str, site: Site, z: Any) -> Numbers:
    build = site.build

    def ask(part: Atom) -> Atom:
        if question == "isnan":
            return build.apply("isnan", part)
        if question == "isfinite":
            return build.is_finite(part)
        return build.apply("equal", build.apply("absolute", part), constant(np.inf, DOUBLE))

    combine = "bitwise_and" if question == "isfinite" else "bitwise_or"
    return site.map(
        lambda n: build.apply(combine, *map(ask, build.parts(build.cast(n, _COMPLEX)))), z
    )


for _name in ("isnan", "isinf", "isfinite"):
    lowers(getattr(np, _name), getattr(cmath, _name))(partial(_classified, _name))
