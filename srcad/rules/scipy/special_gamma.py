"""The gamma, beta and zeta families.

`NotImplemented` stands for a slope with no closed form, which is refused if it is needed.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from srcad.rules.declare import composite, elementwise, zero_gradient
from srcad.rules.entry import Complex
from srcad.rules.integers import widened

zero_gradient(special.gammasgn, total=True)


@elementwise(special.gamma, total=True)
def gamma(out: Any, x: Any) -> Any:
    return out * special.digamma(x)


@elementwise(special.gammaln, total=True)
def gammaln(out: Any, x: Any) -> Any:
    return special.digamma(x)


@elementwise(special.loggamma, total=True)
def loggamma(out: Any, x: Any) -> Any:
    return special.digamma(x)


@elementwise(special.rgamma, total=True)
def rgamma(out: Any, x: Any) -> Any:
    # The reflection formula keeps the slope finite at the poles of gamma, where `out` is 0.
    left = np.real(x) < 0.5
    mirrored = np.where(left, 1 - x, 1)
    wave = np.cos(np.pi * x) - np.sin(np.pi * x) * special.digamma(mirrored) / np.pi
    return np.where(
        left, special.gamma(mirrored) * wave, -out * special.digamma(np.where(left, 1, x))
    )


@elementwise(special.digamma, complex=Complex.REFUSED, total=True)
def digamma(out: Any, x: Any) -> Any:
    return special.zeta(2, x)


@elementwise(special.polygamma, complex=Complex.REFUSED)
def polygamma(out: Any, n: Any, x: Any) -> Any:
    n = widened(n)
    return NotImplemented, special.polygamma(n + 1, x)


@elementwise(special.zeta, complex=Complex.REFUSED)
def zeta(out: Any, x: Any, q: Any = None) -> Any:
    x = widened(x)
    if q is None:
        return (NotImplemented,)
    return NotImplemented, -x * special.zeta(x + 1, q)


@composite(special.multigammaln, operands=1)
def multigammaln(a: Any, d: int) -> Any:
    if np.any(a <= (d - 1) / 2):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    terms = special.gammaln(np.expand_dims(a, -1) - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(terms, axis=-1)


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


@elementwise(special.poch, total=True)
def poch(out: Any, z: Any, m: Any) -> Any:
    end = z + m
    pole = _is_pole(z)
    # Where both gammas have a pole the poles cancel along `z`, and the function jumps along `m`.
    cancels = pole & _is_pole(end)
    upper = special.digamma(np.where(cancels, 1 - end, end))
    lower = special.digamma(np.where(pole, 1 - z, z))
    # Where only the lower one has, the function is 0 and 1 / gamma gives it a slope.
    vanishes = pole & np.logical_not(cancels)
    root = np.where(vanishes, z, 1)
    crossing = special.gamma(np.where(vanishes, end, 1)) * rgamma(special.rgamma(root), root)
    by_z = np.where(vanishes, crossing + out * upper, out * (upper - lower))
    return by_z, np.where(cancels, np.nan, out * upper)


@elementwise(special.binom, total=True)
def binom(out: Any, n: Any, k: Any) -> Any:
    # Written with 1 / gamma, whose slope is finite where the coefficient is 0.
    rest = n - k + 1
    over_k, over_rest = special.rgamma(k + 1), special.rgamma(rest)
    vanishes = out == 0
    scale = special.gamma(np.where(vanishes, n + 1, 1))
    by_k = np.where(
        vanishes,
        scale * over_rest * rgamma(over_k, k + 1),
        -out * special.digamma(np.where(vanishes, 1, k + 1)),
    )
    by_rest = np.where(
        vanishes,
        scale * over_k * rgamma(over_rest, rest),
        -out * special.digamma(np.where(vanishes, 1, rest)),
    )
    return out * special.digamma(n + 1) + by_rest, by_k - by_rest


@elementwise(special.beta, total=True)
def beta(out: Any, a: Any, b: Any) -> Any:
    # At a pole of gamma(a + b) the function is 0, and 1 / gamma gives it a slope.
    vanishes = _is_pole(a + b) & (out == 0)
    root = np.where(vanishes, a + b, 1)
    scale = special.gamma(np.where(vanishes, a, 1)) * special.gamma(np.where(vanishes, b, 1))
    by_sum = np.where(
        vanishes,
        scale * rgamma(special.rgamma(root), root),
        -out * special.digamma(np.where(vanishes, 1, a + b)),
    )
    return out * special.digamma(a) + by_sum, out * special.digamma(b) + by_sum


@elementwise(special.betaln, total=True)
def betaln(out: Any, a: Any, b: Any) -> Any:
    both = special.digamma(a + b)
    return special.digamma(a) - both, special.digamma(b) - both
