"""The places where `numpy.polynomial` shortens a series. The rest is read from NumPy's source."""

from typing import Any

import numpy as np
from numpy import polynomial
from numpy.polynomial import polyutils

from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import Rule
from srcad.rules.numpy.trimming import despite, trimmed_to, unregistered

BASES = {
    "poly": polynomial.polynomial,
    "cheb": polynomial.chebyshev,
    "leg": polynomial.legendre,
    "lag": polynomial.laguerre,
    "herm": polynomial.hermite,
    "herme": polynomial.hermite_e,
}


@composite(polyutils.trimseq, result=layouts.unknown)
def trimseq(seq: Any) -> Any:
    stop = len(seq)
    while stop > 1 and seq[stop - 1] == 0:
        stop -= 1
    return seq if stop == len(seq) else trimmed_to(seq, 0, stop)


@composite(polyutils.trimcoef, result=layouts.unknown)
def trimcoef(c: Any, tol: Any = 0) -> Any:
    if tol < 0:
        raise ValueError("tol must be non-negative")
    c = polyutils.as_series([c], trim=False)[0]
    large = np.flatnonzero(np.abs(c) > tol)
    stop = large[-1] + 1 if len(large) else 0
    kept = c[:stop].copy() if stop else c[:1] * 0
    # Under a positive tolerance, what is trimmed here is trimmed nearby too.
    return despite(kept, c[stop:]) if tol == 0 else kept


def _times_x(source: Any) -> Rule:
    def mulx(c: Any) -> Any:
        product = source(c)
        return despite(product, c) if len(product) == 1 else product

    return mulx


def _straight(source: Any) -> Rule:
    def line(off: Any, scl: Any) -> Any:
        series = source(off, scl)
        return despite(series, scl) if scl == 0 else series

    return line


def _integrated(source: Any) -> Rule:
    def integral(
        c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: int = 0
    ) -> Any:
        series = source(c, m, k, lbnd, scl, axis)
        # Each integral of the zero series leaves it one term long.
        skipped = np.atleast_1d(c).shape[axis] + m - series.shape[axis]
        if skipped == 0:
            return series
        return despite(despite(series, np.multiply(c, scl)), np.atleast_1d(k)[: skipped - 1])

    return integral


for _prefix, _module in BASES.items():
    for _suffix, _definition in (("mulx", _times_x), ("line", _straight), ("int", _integrated)):
        _function = getattr(_module, _prefix + _suffix)
        composite(_function, result=layouts.unknown)(_definition(unregistered(_function)))
