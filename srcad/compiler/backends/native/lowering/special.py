"""Special functions and activations. SciPy's are filed by name, so that it need not be imported."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from srcad.compiler.backends.native.loops.indices import DOUBLE, Atom, constant, dtype_of
from srcad.compiler.backends.native.lowering.builder import Builder
from srcad.compiler.backends.native.lowering.context import Site
from srcad.compiler.backends.native.lowering.elementwise import arithmetic, direct
from srcad.datatypes import dataclass

_ROOT_HALF = math.sqrt(0.5)
# From here on erfc is about to underflow, and so many terms of an asymptotic series give erfcx.
_FAR, _FAR_TERMS = 25.0, 8
# With one argument so many times the other, the three terms of betaln would cancel.
_LOPSIDED = 1e6


@dataclass(frozen=True, slots=True)
class _Real:
    """A float whose Python operators emit statements. Comparisons give flags for `where`."""

    build: Builder
    atom: Atom

    def _atom_of(self, number: _Real | float) -> Atom:
        return number.atom if isinstance(number, _Real) else constant(number, dtype_of(self.atom))

    def apply(self, operation: str, *others: _Real | float) -> _Real:
        atoms = map(self._atom_of, others)
        return _Real(self.build, self.build.apply(operation, self.atom, *atoms))

    def where(self, condition: _Real, otherwise: _Real | float) -> _Real:
        chosen = self.build.select(condition.atom, self.atom, self._atom_of(otherwise))
        return _Real(self.build, chosen)

    def __add__(self, other: _Real | float) -> _Real:
        return self.apply("add", other)

    def __sub__(self, other: _Real | float) -> _Real:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> _Real:
        return -self + other

    def __mul__(self, other: _Real | float) -> _Real:
        return self.apply("multiply", other)

    def __truediv__(self, other: _Real | float) -> _Real:
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> _Real:
        return _Real(self.build, self._atom_of(other)) / self

    def __neg__(self) -> _Real:
        return self.apply("negative")

    def __abs__(self) -> _Real:
        return self.apply("absolute")

    def __lt__(self, other: _Real | float) -> _Real:
        return self.apply("less", other)


_Formula = Callable[..., _Real]


def _special(name: str, *, in_double: bool = False) -> Callable[[_Formula], _Formula]:
    """Declares a formula. One that magnifies rounding errors must work `in_double` precision."""

    def register(formula: _Formula) -> _Formula:
        @arithmetic(f"scipy.special.{name}", kinds="f")
        def compute(site: Site, *numbers: Atom) -> Atom:
            build, dtype = site.build, DOUBLE if in_double else site.dtype
            return formula(*(_Real(build, build.cast(number, dtype)) for number in numbers)).atom

        return formula

    return register


for _name, _operation in ("erf", "erf"), ("erfc", "erfc"), ("psi", "digamma"):
    arithmetic(f"scipy.special.{_name}", kinds="f")(partial(direct, _operation))


@_special("expit")
def _expit(x: _Real) -> _Real:
    return 1 / ((-x).apply("exp") + 1)


@_special("log_expit")
def _log_expit(x: _Real) -> _Real:
    return x.apply("minimum", 0) - (-abs(x)).apply("exp").apply("log1p")


@_special("logit")
def _logit(p: _Real) -> _Real:
    # Near a half, the odds are too close to 1 to keep the digits of their logarithm.
    return (p / (1 - p)).apply("log").where(p < 0.3, ((p + p - 1) / (1 - p)).apply("log1p"))


def _times_logarithm(logarithm: str, x: _Real, y: _Real) -> _Real:
    at_zero = y.where(y.apply("isnan"), 0)
    return (x * y.apply(logarithm)).where(x.apply("not_equal", 0), at_zero)


_special("xlogy")(partial(_times_logarithm, "log"))
_special("xlog1py")(partial(_times_logarithm, "log1p"))


@_special("gammaln")
def _gammaln(x: _Real) -> _Real:
    return x.where(x.apply("equal", -math.inf), x.apply("lgamma"))


@_special("betaln", in_double=True)
def _betaln(first: _Real, second: _Real) -> _Real:
    is_swapped = abs(first) < abs(second)
    a, b = second.where(is_swapped, first), first.where(is_swapped, second)
    # lgamma(a) - lgamma(a + b), in powers of 1 / a.
    step, skew = b * (1 - b) / a, (1 - b * 2) / a
    series = step * (skew / 12 - step / a / 12 + 0.5) - b * a.apply("log")
    is_lopsided = abs(b).apply("maximum", 1) * _LOPSIDED < a
    difference = series.where(is_lopsided, a.apply("lgamma") - (a + b).apply("lgamma"))
    result = difference + b.apply("lgamma")
    # Poles may cancel, which is left to SciPy.
    result.build.check(result.build.is_finite(result.atom), guards=False)
    return result


@_special("ndtr", in_double=True)
def _ndtr(x: _Real) -> _Real:
    return (x * -_ROOT_HALF).apply("erfc") * 0.5


@_special("erfcx", in_double=True)
def _erfcx(x: _Real) -> _Real:
    near = x.apply("minimum", _FAR).apply("maximum", -2 * _FAR)
    # The square of `short` is exact, so the exponential has no rounding error to magnify.
    short = (near * 256).apply("trunc") / 256
    growth = (short * short).apply("exp") * ((near - short) * (near + short)).apply("exp")
    inverse = 1 / x
    step = inverse * inverse * 0.5
    series = 1 - step * (2 * _FAR_TERMS - 1)
    for k in range(_FAR_TERMS - 1, 0, -1):
        series = 1 - step * (2 * k - 1) * series
    far = series * inverse * (1 / math.sqrt(math.pi))
    return (growth * near.apply("erfc")).where(x < _FAR, far)


@_special("log_ndtr", in_double=True)
def _log_ndtr(x: _Real) -> _Real:
    distance = abs(x) * _ROOT_HALF
    left = (_erfcx(distance) * 0.5).apply("log") - distance * distance
    return left.where(x < 0, (distance.apply("erfc") * -0.5).apply("log1p"))


@arithmetic(np.sinc, kinds="f")
def _sinc(site: Site, number: Atom) -> Atom:
    x = _Real(site.build, number) * math.pi
    x = x.where(x.apply("not_equal", 0), 1e-20)
    return (x.apply("sin") / x).atom


@arithmetic("srcad.nn.relu", kinds="fi")
def _relu(site: Site, x: Atom) -> Atom:
    return _Real(site.build, x).apply("maximum", 0).atom


@arithmetic("srcad.nn.sigmoid", kinds="f")
def _sigmoid(site: Site, x: Atom) -> Atom:
    return _expit(_Real(site.build, x)).atom


@arithmetic("srcad.nn.softplus", kinds="f")
def _softplus(site: Site, x: Atom) -> Atom:
    return (-_log_expit(-_Real(site.build, x))).atom


@arithmetic("srcad.nn.rsqrt", kinds="f")
def _rsqrt(site: Site, x: Atom) -> Atom:
    return (1 / _Real(site.build, x).apply("sqrt")).atom


@arithmetic(math.gamma, kinds="f")
def _math_gamma(site: Site, x: Atom) -> Atom:
    result = site.build.apply("tgamma", x)
    site.build.check(site.build.is_finite(result), guards=False)
    return result
