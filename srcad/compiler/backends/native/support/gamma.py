"""The logarithm of the gamma function and its slope, on a float or a vector of floats.

Both work in double precision, without branches for a positive argument. A small one is moved to
`2 + t` by the recurrence, where a power series serves. A large one takes Stirling's series.
"""

import functools
import math
from decimal import Decimal
from fractions import Fraction

from srcad.compiler.backends.native.support.elementary import like, log
from srcad.compiler.backends.native.support.emit import F64, Term, Variable, intrinsic, muladd
from srcad.compiler.backends.native.support.libm import from_library, if_any_lane
from srcad.compiler.backends.native.support.polynomials import evaluate, fit

# Stirling's series takes the arguments that round to more than this.
_LAST_SMALL = 8
_STIRLING_ORDERS = range(2, 18, 2)
_DEGREE = 18
_EULER = Decimal("0.57721566490153286060651209008240243")


@functools.cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction(0))
    return -earlier / (n + 1) if n else Fraction(1)


@functools.cache
def _zeta_less_one(s: int) -> Decimal:
    """By the Euler-Maclaurin formula, to about 20 digits."""
    cut = 16
    total = sum(Fraction(1, n**s) for n in range(2, cut))
    total += Fraction(1, (s - 1) * cut ** (s - 1)) + Fraction(1, 2 * cut**s)
    for k in range(2, 18, 2):
        total += _bernoulli(k) * math.comb(s + k - 2, k - 1) / (k * cut ** (s + k - 1))
    return Decimal(total.numerator) / total.denominator


def _digamma_series(k: int) -> Decimal:
    """digamma(2 + t)"""
    return Decimal(-1) ** (k + 1) * _zeta_less_one(k + 1) if k else 1 - _EULER


def _lgamma_series(k: int) -> Decimal:
    """lgamma(2 + t) / t"""
    return _digamma_series(k) / (k + 1)


def _recurrence(x: Term) -> tuple[Term, Term, Term]:
    """`t`, `p` and the slope of `p`. gamma(x) is `gamma(2 + t) * p`, or `/ p` if x is below 1.5."""
    whole = intrinsic(x.builder, "floor", x + 0.5)
    t = x - whole
    product, slope = Term(x.builder, 1.0, x.type), Term(x.builder, 0.0, x.type)
    for k in range(_LAST_SMALL):
        is_crossed, factor = (whole <= k if k < 2 else whole > k), t + k
        slope = is_crossed.select(muladd(slope, factor, product), slope)
        product = is_crossed.select(product * factor, product)
    return t, product, slope


def lgamma(given: Term) -> tuple[Term, Term]:
    """The result, and the lanes in which it cannot be trusted."""
    x = given.cast("fpext", like(given.type, F64))
    t, product, _ = _recurrence(x)
    is_small, inverse = x < _LAST_SMALL + 0.5, Term(x.builder, 1.0, x.type) / x
    logarithm = log(is_small.select(product, x))
    curve = evaluate(fit(_lgamma_series, -0.5, 0.5, _DEGREE), t)
    small = muladd(t, curve, (x < 1.5).select(-logarithm, logarithm))
    terms = [float(_bernoulli(n) / (n * (n - 1))) for n in _STIRLING_ORDERS]
    tail = muladd(evaluate(terms, inverse * inverse), inverse, (math.log(2 * math.pi) - 1) / 2)
    large = muladd(x - 0.5, logarithm - 1.0, tail)
    return is_small.select(small, large).cast("fptrunc", given.type), x <= 0.0


def _digamma_of_positive(x: Term) -> Term:
    t, product, slope = _recurrence(x)
    is_small = x < _LAST_SMALL + 0.5
    ratio = is_small.select(slope, 1.0) / is_small.select(product, x)
    small = evaluate(fit(_digamma_series, -0.5, 0.5, _DEGREE), t) + (x < 1.5).select(-ratio, ratio)
    terms = [float(_bernoulli(n) / n) for n in _STIRLING_ORDERS]
    tail = muladd(evaluate(terms, ratio * ratio), ratio, 0.5) * ratio
    return is_small.select(small, log(x) - tail)


def digamma(given: Term) -> Term:
    x = given.cast("fpext", like(given.type, F64))
    is_reflected = x <= 0.0
    result = Variable(x.builder, _digamma_of_positive(is_reflected.select(1.0 - x, x)))
    with if_any_lane(is_reflected):
        fraction = x - intrinsic(x.builder, "rint", x)
        reflected = result.get() - math.pi / from_library("tan", fraction * math.pi)
        # Only at 0 does a sign say from which side a pole is approached.
        at_pole = x.eq(0.0).select(-1.0 / x, math.nan)
        result.set(is_reflected.select(fraction.eq(0.0).select(at_pole, reflected), result.get()))
    return result.get().cast("fptrunc", given.type)
