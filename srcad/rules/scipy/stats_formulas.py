"""Replacements for those of SciPy's formulas whose source does not give their derivative.

Some are compiled code. Others switch to a limit where a shape is exactly 0, which loses the slope
in that shape, just where a fit tends to start.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.stats import _continuous_distns

from srcad.rules.declare import composite
from srcad.rules.scipy.stats_continuous import LOG_ROOT_TWO_PI
from srcad.rules.scipy.stats_parts import constant_where, lost_slope

Formula = Callable[..., Any]

# Where SciPy switches to a limit, as (which shape, its value, within what distance).
_LIMITS = {
    "kappa4": ((0, 0.0, 0.0), (1, 0.0, 0.0)),
    "ncx2": ((1, 0.0, 0.0),),
    "pearson3": ((0, 0.0, 1.6e-5),),
    "triang": ((0, 0.0, 0.0), (0, 1.0, 0.0)),
}
_LIMITS_OF_MOMENTS = _LIMITS | dict.fromkeys(("genextreme", "genpareto"), ((0, 0.0, 1e-7),))
_AT_A_LIMIT = (
    "cannot differentiate the distribution by its shape: at this value SciPy uses a limit, which "
    "has no slope in it. Move the shape slightly, or wrap it in srcad.stop_gradient."
)


def guarded(value: Any, distribution: Any, shapes: Any, for_moments: bool = False) -> Any:
    """`value`, made to depend on any shape whose slope SciPy loses, so that it is refused."""
    limits = _LIMITS_OF_MOMENTS if for_moments else _LIMITS
    for position, limit, distance in limits.get(distribution.name, ()):
        near = np.abs(shapes[position] - limit) <= distance
        if np.any(near):
            value = value + lost_slope(np.where(near, shapes[position], 0.0), _AT_A_LIMIT)
    return value


def _replaces(name: str, *methods: str) -> Callable[[Formula], Formula]:
    """Methods that the class only inherits, as some do in older versions, stay as they are."""

    def register(formula: Formula) -> Formula:
        own = vars(type(getattr(stats, name)))
        for method in methods:
            if method in own:
                composite(own[method], name=f"scipy.stats.{name}.{method}")(formula)
        return formula

    return register


def _log_ratio(u: Any) -> Any:
    """`log1p(u) / u`, which is smooth through 0."""
    small = np.abs(u) < 1e-2
    near, far = np.where(small, u, 0.0), np.where(small, 1.0, u)
    series: Any = 0.0
    for power in range(10, 0, -1):
        series = 1 / power - near * series
    return np.where(small, series, special.log1p(far) / far)


def _scaled_log(x: Any, c: Any) -> Any:
    """`log1p(c * x) / c`."""
    far = np.isinf(x)
    near = np.where(far, 0.0, x)
    return np.where(far, x, near * _log_ratio(c * near))


@_replaces("genpareto", "_logpdf")
def pareto_log_density(self: Any, x: Any, c: Any) -> Any:
    is_uniform_end = (c == -1) & (x == 1)
    return -(c + 1) * _scaled_log(np.where(is_uniform_end, 0.0, x), c)


@_replaces("genpareto", "_logsf")
def pareto_log_survival(self: Any, x: Any, c: Any) -> Any:
    return -_scaled_log(x, c)


@_replaces("genextreme", "_loglogcdf")
def extreme_log_log_cdf(self: Any, x: Any, c: Any) -> Any:
    return _scaled_log(-x, c)


@_replaces("genextreme", "_logpdf")
def extreme_log_density(self: Any, x: Any, c: Any) -> Any:
    is_end = np.isinf(x) | (c * np.where(np.isinf(x), 0.0, x) == 1)
    log = _scaled_log(-np.where(is_end, 0.0, x), c)
    at_end = np.where((c == 1) & (x == 1), 0.0, -np.inf)
    return np.where(is_end, at_end, (1 - c) * log - np.exp(log))


@_replaces("genextreme", "_ppf")
def extreme_quantile(self: Any, q: Any, c: Any) -> Any:
    return -special.boxcox(-np.log(q), c)


@_replaces("genextreme", "_isf")
def extreme_upper_quantile(self: Any, q: Any, c: Any) -> Any:
    return -special.boxcox(-np.log1p(-q), c)


@_replaces("skewnorm", "_logpdf")
def skewed_log_density(self: Any, x: Any, a: Any) -> Any:
    skew = special.log_ndtr(a * np.where(np.isinf(x), 0.0, x))
    return np.log(2) - 0.5 * x * x - LOG_ROOT_TWO_PI + skew


@_replaces("skewnorm", "_pdf")
def skewed_density(self: Any, x: Any, a: Any) -> Any:
    return np.exp(skewed_log_density(self, x, a))


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Between `a` and `b`. It is computed in the left tail, where `log_ndtr` is accurate."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    no_low, no_high = np.isinf(low), np.isinf(high)
    log_high = np.where(no_high, 0.0, special.log_ndtr(np.where(no_high, 0.0, high)))
    gap = special.log_ndtr(np.where(no_low, 0.0, low)) - log_high
    share, rest = np.where(gap < -1, gap, -1.0), np.where(no_low | (gap < -1), -1.0, gap)
    kept = np.where(gap < -1, np.log1p(-np.exp(share)), np.log(-np.expm1(rest)))
    return log_high + np.where(no_low, 0.0, kept)


@_replaces("truncnorm", "_logpdf")
def truncated_log_density(self: Any, x: Any, a: Any, b: Any) -> Any:
    return -0.5 * x * x - LOG_ROOT_TWO_PI - _log_normal_mass(a, b)


def _log_share(part: Any, other_part: Any) -> Any:
    return -np.logaddexp(0.0, other_part - part)


@_replaces("truncnorm", "_logcdf")
def truncated_log_cdf(self: Any, x: Any, a: Any, b: Any) -> Any:
    return _log_share(_log_normal_mass(a, x), _log_normal_mass(x, b))


@_replaces("truncnorm", "_logsf")
def truncated_log_survival(self: Any, x: Any, a: Any, b: Any) -> Any:
    return _log_share(_log_normal_mass(x, b), _log_normal_mass(a, x))


@_replaces("truncnorm", "_ppf")
def truncated_quantile(self: Any, q: Any, a: Any, b: Any) -> Any:
    is_left = a < 0
    end, log_share = np.where(is_left, a, -b), np.where(is_left, np.log(q), np.log1p(-q))
    inside, no_end = log_share + _log_normal_mass(a, b), np.isinf(end)
    total = np.logaddexp(special.log_ndtr(np.where(no_end, 0.0, end)), inside)
    return np.where(is_left, 1, -1) * special.ndtri_exp(np.where(no_end, inside, total))


@_replaces("truncnorm", "_isf")
def truncated_upper_quantile(self: Any, q: Any, a: Any, b: Any) -> Any:
    return -truncated_quantile(self, q, -b, -a)


@_replaces("cauchy", "_ppf")
def cauchy_quantile(self: Any, q: Any) -> Any:
    tail = np.sign(q - 0.5) / np.tan(np.pi * np.minimum(q, 1 - q))
    return np.where(np.abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tail)


@_replaces("cauchy", "_isf")
def cauchy_upper_quantile(self: Any, q: Any) -> Any:
    return -cauchy_quantile(self, q)


@_replaces("beta", "_pdf")
def beta_density(self: Any, x: Any, a: Any, b: Any) -> Any:
    log = self._logpdf(x, a, b)
    return np.exp(constant_where(np.isinf(log), log))


@_replaces("beta", "_ppf")
def beta_quantile(self: Any, q: Any, a: Any, b: Any) -> Any:
    return special.betaincinv(a, b, q)


@_replaces("binom", "_cdf")
def binomial_cdf(self: Any, x: Any, n: Any, p: Any) -> Any:
    return special.betaincc(np.floor(x) + 1, n - np.floor(x), p)


@_replaces("binom", "_sf")
def binomial_survival(self: Any, x: Any, n: Any, p: Any) -> Any:
    return special.betainc(np.floor(x) + 1, n - np.floor(x), p)


@_replaces("nbinom", "_cdf")
def failures_cdf(self: Any, x: Any, n: Any, p: Any) -> Any:
    return special.betainc(n, np.floor(x) + 1, p)


@_replaces("nbinom", "_sf")
def failures_survival(self: Any, x: Any, n: Any, p: Any) -> Any:
    return special.betaincc(n, np.floor(x) + 1, p)


def _either(condition: Any, args: Any, first: Any, second: Any, fill: Any) -> Any:
    """`first(*args)` where the condition holds, and `second(*args)` or `fill` elsewhere."""
    condition, *arrays = np.broadcast_arrays(condition, *args)
    shape, chosen = condition.shape, np.ravel(condition) != 0
    part = first(*[np.ravel(array)[chosen] for array in arrays])
    if second is None:
        values = np.ravel(np.broadcast_to(fill, shape)).astype(np.result_type(part, fill))
    else:
        rest = second(*[np.ravel(array)[~chosen] for array in arrays])
        values = np.zeros(len(chosen), np.result_type(part, rest))
        values[~chosen] = rest
    values[chosen] = part
    return np.reshape(values, shape)


def apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    if np.ndim(fill_value) > 0:
        cond, fill_value = np.broadcast_arrays(cond, fill_value)
    return _either(cond, args if isinstance(args, tuple) else (args,), f1, f2, fill_value)


def lazy_where(cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    return apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)


# The formulas branch through this helper, whose own source serves every array library and does
# not compile. SciPy 1.16 replaced the second by the first.
if hasattr(_continuous_distns, "xpx"):
    composite(_continuous_distns.xpx.apply_where, name="scipy.stats.apply_where")(apply_where)
else:
    composite(_continuous_distns._lazywhere, name="scipy.stats._lazywhere")(lazy_where)
