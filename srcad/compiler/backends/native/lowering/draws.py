"""Random draws in loops, from the generator's own stream.

A parameter that NumPy might refuse is left to the fallback.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from srcad.compiler.affine.forms import INDEX, DType, Var
from srcad.compiler.backends.native.loops.indices import DOUBLE, Atom, constant
from srcad.compiler.backends.native.loops.nodes import Buffer, Invoke
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers
from srcad.compiler.backends.native.lowering.outcomes import NotLowered
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.compiler.backends.native.support.distributions import distribution_symbol, legacy_normal
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Opaque

# Fewer calls than this cost less in Python than lending the generator to machine code does.
_FEWEST_CALLS = 32
_NEW, _LEGACY = "numpy.random.Generator.", "numpy.random.RandomState."


def _drawer(site: Site, symbol: str | None, dtype: DType) -> Callable[..., Atom]:
    """What emits one call of a C function that takes the generator first."""
    build, generator = site.build, site.call.args[0]
    if not build.lessons.draws or math.prod(build.passes) < _FEWEST_CALLS:
        raise NotLowered("Python is as quick for it here")
    kind = generator.kind if type(generator) is ir.Value else Opaque(type(generator))
    is_plain = kind in (Opaque(np.random.Generator), Opaque(np.random.RandomState))
    if (
        symbol is None
        or site.dtype != dtype
        or not is_plain
        or build.read(generator) is not generator
    ):
        raise NotLowered("it has no machine code for these arguments")
    routine = f"draw.{len(build.draws)}.{symbol}"
    build.draws.append(site.call)

    def draw(*args: Atom, into: Buffer | None = None) -> Atom:
        result = Var(dtype)
        build.emit(Invoke(routine, args, [] if into else [result], [], [into] if into else []))
        return result

    return draw


def _filled(site: Site, size: Any, make: Callable[[], Callable[[], Atom]]) -> Strided:
    build = site.build
    result, draw = build.allocate(() if size is None else build.lengths(size), site.dtype), make()
    build.each_in_order(result.shape, lambda point: build.store(result, point, draw()))
    return result


def _real(build: Context, parameter: Any, low: float = -math.inf, high: float = math.inf) -> Atom:
    """A parameter that has to lie strictly between these."""
    number = build.cast(build.number(parameter), DOUBLE)
    build.check(build.apply("less", constant(low, DOUBLE), number))
    build.check(build.apply("less", number, constant(high, DOUBLE)))
    return number


def _draw(site: Site, name: str, size: Any, *parameters: Atom, dtype: DType = DOUBLE) -> Strided:
    symbol = (
        legacy_normal.symbol if name == "legacy_normal" else distribution_symbol(f"random_{name}")
    )
    return _filled(site, size, lambda: partial(_drawer(site, symbol, dtype), *parameters))


def _standard(name: str, site: Site, self: Any, size: Any = None, dtype: Any = None) -> Strided:
    return _draw(site, name, size)


def _by_lengths(name: str, site: Site, self: Any, *lengths: Any) -> Strided:
    return _draw(site, name, lengths)


for _name in ("standard_normal", "standard_exponential", "standard_cauchy"):
    lowers(_NEW + _name)(partial(_standard, _name))
lowers(_NEW + "random", _LEGACY + "random", _LEGACY + "random_sample")(
    partial(_standard, "standard_uniform")
)
lowers(_LEGACY + "standard_normal")(partial(_standard, "legacy_normal"))
lowers(_LEGACY + "rand")(partial(_by_lengths, "standard_uniform"))
lowers(_LEGACY + "randn")(partial(_by_lengths, "legacy_normal"))


@lowers(_NEW + "uniform", _LEGACY + "uniform")
def _uniform(site: Site, self: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Strided:
    build = site.build
    start = _real(build, low)
    width = _real(build, build.apply("subtract", _real(build, high), start), 0)
    return _draw(site, "uniform", size, start, width)


def _located(
    name: str, site: Site, self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None
) -> Strided:
    return _draw(site, name, size, _real(site.build, loc), _real(site.build, scale, 0))


def _shaped(name: str, site: Site, self: Any, shape: Any, /, size: Any = None) -> Strided:
    return _draw(site, name, size, _real(site.build, shape, 0))


for _name in ("laplace", "logistic", "gumbel", "lognormal"):
    lowers(_NEW + _name)(partial(_located, _name))
for _name in ("standard_gamma", "standard_t", "chisquare", "weibull", "pareto", "power"):
    lowers(_NEW + _name)(partial(_shaped, _name))


@lowers(_NEW + "beta")
def _beta(site: Site, self: Any, a: Any, b: Any, size: Any = None) -> Strided:
    return _draw(site, "beta", size, _real(site.build, a, 0), _real(site.build, b, 0))


@lowers(_NEW + "poisson")
def _poisson(site: Site, self: Any, lam: Any = 1.0, size: Any = None) -> Strided:
    rate = _real(site.build, lam, -math.ulp(0), 1e18)
    return _draw(site, "poisson", size, rate, dtype=INDEX)


def _integers(
    is_masked: bool,
    site: Site,
    self: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = None,
) -> Strided:
    build = site.build
    first, stop = (
        build.moderate(build.integer(n)) for n in ((0, low) if high is None else (low, high))
    )
    build.check(build.apply("less", first, stop))

    def make() -> Callable[[], Atom]:
        fill = _drawer(site, distribution_symbol("random_bounded_uint64_fill"), INDEX)

        def draw() -> Atom:
            out = build.allocate((), INDEX)
            fill(first, stop - first - 1, 1, int(is_masked), build.address(out), into=out.buffer)
            return build.load(out)

        return draw

    return _filled(site, size, make)


lowers(_NEW + "integers")(partial(_integers, False))
lowers(_LEGACY + "randint")(partial(_integers, True))
