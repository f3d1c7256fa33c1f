"""The incomplete gamma and beta functions, and the distribution functions made of them.

Their slopes in the shapes have no closed form. Each is an integral over the smaller tail, which a
double-exponential rule gives to about twelve digits.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from srcad.markers import stop_gradient
from srcad.rules.declare import composite, elementwise
from srcad.rules.entry import Complex
from srcad.rules.integers import widened

_REAL: dict[str, Any] = {"total": True, "complex": Complex.REFUSED}


def _tail_rule(rate: Any) -> Any:
    """Nodes and weights, on a last axis, for a function that decays about as `exp(-rate * s)`."""
    t = np.arange(-64, 72) / 16
    nodes = np.exp(t - np.exp(-t)) / stop_gradient(rate)
    return nodes, nodes * (1 + np.exp(-t)) / 16


def _with_last_axis(x: Any) -> Any:
    return np.asarray(x, np.float64)[..., None]


def _gamma_by_shape(a: Any, x: Any) -> Any:
    """The slope of `gammainc` in `a`, as an integral over the logarithm of the variable."""
    flat = (x == 0) | (x == np.inf)
    a, x = _with_last_axis(a), _with_last_axis(np.where(flat, 1.0, x))
    lower = x < a + 1
    rate = np.abs(a - x) + np.sqrt(x)
    nodes, weights = _tail_rule(np.where(lower, np.minimum(rate, a), rate))
    log = np.log(x) + np.where(lower, -nodes, nodes)
    density = np.exp(a * log - np.exp(log) - special.gammaln(a))
    terms = np.where(lower, weights, -weights) * density * (log - special.digamma(a))
    return np.where(flat, 0.0, np.sum(terms, axis=-1))


def _beta_by_first_shape(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """The slope of `betainc` in `a`, as an integral over the logit. `rest` is `1 - x`."""
    flat = (x == 0) | (rest == 0)
    x, rest = _with_last_axis(np.where(flat, 0.5, x)), _with_last_axis(np.where(flat, 0.5, rest))
    a, b = _with_last_axis(a), _with_last_axis(b)
    lower = x < (a + 1) / (a + b + 2)
    rate = np.abs(a * rest - b * x) + np.sqrt((a + b) * x * rest)
    nodes, weights = _tail_rule(np.minimum(rate, np.where(lower, a, b)))
    logit = np.log(x / rest) + np.where(lower, -nodes, nodes)
    log = special.log_expit(logit)
    density = np.exp(a * log + b * special.log_expit(-logit) - special.betaln(a, b))
    score = log - special.digamma(a) + special.digamma(a + b)
    terms = np.where(lower, weights, -weights) * density * score
    return np.where(flat, 0.0, np.sum(terms, axis=-1))


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


@elementwise(special.gammainc, **_REAL)
def gammainc(out: Any, a: Any, x: Any) -> Any:
    return _gamma_by_shape(a, x), _gamma_density(a, x)


@elementwise(special.gammaincc, **_REAL)
def gammaincc(out: Any, a: Any, x: Any) -> Any:
    return -_gamma_by_shape(a, x), -_gamma_density(a, x)


@elementwise(special.gammaincinv, **_REAL)
def gammaincinv(out: Any, a: Any, y: Any) -> Any:
    density = _gamma_density(a, out)
    return -_gamma_by_shape(a, out) / density, 1 / density


@elementwise(special.gammainccinv, **_REAL)
def gammainccinv(out: Any, a: Any, y: Any) -> Any:
    density = _gamma_density(a, out)
    return -_gamma_by_shape(a, out) / density, -1 / density


@elementwise(special.betainc, **_REAL)
def betainc(out: Any, a: Any, b: Any, x: Any) -> Any:
    return (
        _beta_by_first_shape(a, b, x, 1 - x),
        -_beta_by_first_shape(b, a, 1 - x, x),
        _beta_density(a, b, x),
    )


@elementwise(special.betaincc, **_REAL)
def betaincc(out: Any, a: Any, b: Any, x: Any) -> Any:
    return (
        -_beta_by_first_shape(a, b, x, 1 - x),
        _beta_by_first_shape(b, a, 1 - x, x),
        -_beta_density(a, b, x),
    )


@elementwise(special.betaincinv, **_REAL)
def betaincinv(out: Any, a: Any, b: Any, y: Any) -> Any:
    density = _beta_density(a, b, out)
    return (
        -_beta_by_first_shape(a, b, out, 1 - out) / density,
        _beta_by_first_shape(b, a, 1 - out, out) / density,
        1 / density,
    )


@elementwise(special.betainccinv, **_REAL)
def betainccinv(out: Any, a: Any, b: Any, y: Any) -> Any:
    density = _beta_density(a, b, out)
    return (
        -_beta_by_first_shape(a, b, out, 1 - out) / density,
        _beta_by_first_shape(b, a, 1 - out, out) / density,
        -1 / density,
    )


def student_log_density(df: Any, t: Any) -> Any:
    normal = df == np.inf
    df = np.where(normal, 1.0, df)
    scale = special.betaln(df / 2, 0.5) + np.log(df) / 2
    student = -scale - (df + 1) / 2 * np.log1p(t * t / df)
    return np.where(normal, -(t * t + math.log(2 * math.pi)) / 2, student)


def _student_by_freedom(df: Any, t: Any) -> Any:
    flat = (df == np.inf) | np.isinf(t)
    df, t = np.where(flat, 1.0, df), np.where(flat, 1.0, t)
    # At 0 the beta form has a kink in t, and the first term of the series is exact to rounding.
    near = np.abs(t) < 1e-6
    square = np.where(near, 1.0, t * t)
    by_shape = _beta_by_first_shape(df / 2, 0.5, df / (df + square), square / (df + square))
    density = np.exp(student_log_density(df, t))
    series = t * density * (special.digamma((df + 1) / 2) - special.digamma(df / 2)) / 2
    slope = np.where(near, series, -np.sign(t) * by_shape / 4) - t * density / (2 * df)
    return np.where(flat, 0.0, slope)


@elementwise(special.stdtr, **_REAL)
def stdtr(out: Any, df: Any, t: Any) -> Any:
    return _student_by_freedom(df, t), np.exp(student_log_density(df, t))


@elementwise(special.stdtrit, **_REAL)
def stdtrit(out: Any, df: Any, p: Any) -> Any:
    slope = np.exp(-student_log_density(df, out))
    return -_student_by_freedom(df, out) * slope, slope


@composite(special.chdtr)
def chdtr(v: Any, x: Any, /) -> Any:
    return special.gammainc(np.divide(v, 2), np.divide(x, 2))


@composite(special.chdtrc)
def chdtrc(v: Any, x: Any, /) -> Any:
    return special.gammaincc(np.divide(v, 2), np.divide(x, 2))


@composite(special.chdtri)
def chdtri(v: Any, p: Any, /) -> Any:
    return 2 * special.gammainccinv(np.divide(v, 2), p)


@elementwise(special.pdtr, **_REAL)
def pdtr(out: Any, k: Any, m: Any) -> Any:
    k = widened(k)
    return None, -_gamma_density(np.floor(k) + 1, m)


@elementwise(special.pdtrc, **_REAL)
def pdtrc(out: Any, k: Any, m: Any) -> Any:
    k = widened(k)
    return None, _gamma_density(np.floor(k) + 1, m)
