"""The methods of the commonest univariate distributions, from formulas of their own.

These give shorter and faster code than `stats_generic`, which serves all other methods.

As in SciPy, results are float64, NaN for a parameter out of range, and constant outside the
support.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from srcad.rules.declare import composite
from srcad.rules.scipy.stats_continuous import CONTINUOUS
from srcad.rules.scipy.stats_discrete import DISCRETE
from srcad.rules.scipy.stats_parts import (
    chosen,
    constant_where,
    floats,
    placed,
    scalar_if_single,
    standardized,
)

Method = Callable[..., Any]


def _parameters(form: Any, args: Any, kwargs: Any) -> Any:
    """The shapes, `loc`, and a `scale` that is NaN wherever a parameter is out of range."""
    given, loc, scale = form.arguments(*args, **kwargs)
    shapes, scale = [floats(shape) for shape in given], floats(scale)
    allowed = scale > 0
    for shape in shapes:
        allowed = allowed & (shape > 0)
    shapes = [chosen(shape > 0, shape, np.nan) for shape in shapes]
    return shapes, floats(loc), chosen(allowed, scale, np.nan)


def _support(form: Any) -> Any:
    """Read from the class, the bounds are constants; an instance's numbers are run-time values."""
    return type(form).low, type(form).high


def _logpdf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    shapes, loc, scale = _parameters(form, args, kwargs)
    low, high = _support(form)
    z = (floats(x) - loc) / scale
    if low == -np.inf:
        return form.logpdf(z, *shapes) - np.log(scale)
    outside = (z <= low if form.open_below else z < low) | (z > high)
    if not type(form).has_powers:
        inside = form.logpdf(chosen(outside, 0.5, z), *shapes) - np.log(scale)
        return chosen(outside, -np.inf, inside)
    # On an edge where the density is 0 or infinite, the formula would give NaN for a slope.
    at_low, at_high = form.powers(*shapes)
    power = chosen(z == low, at_low, chosen(z == high, at_high, 0.0))
    flat = outside | (power != 0)
    inside = form.logpdf(chosen(flat, 0.5, z), *shapes) - np.log(scale)
    return chosen(flat, chosen(power < 0, np.inf, -np.inf), inside)


def _pdf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    x = floats(x)
    # The density is 0 infinitely far away, but for a power SciPy's formula gives NaN there.
    far = x == -np.inf if type(form).has_powers and _support(form)[1] == np.inf else np.isinf(x)
    log = _logpdf(form, chosen(far, 0.0, x), args, kwargs)
    return np.exp(chosen(far & ~np.isnan(log), -np.inf, constant_where(np.isinf(log), log)))


def _tail(form: Any, formula: Method, limits: Any, x: Any, args: Any, kwargs: Any) -> Any:
    """A function of the probability to one side of `x`, with these limits past the support."""
    shapes, loc, scale = _parameters(form, args, kwargs)
    low, high = _support(form)
    z = standardized(floats(x), loc, scale)
    below, above = z <= low, z >= high
    inside = formula(np.where(below | above, 0.5, z), *shapes)
    return np.where(below, limits[0], np.where(above, limits[1], inside))


def _cdf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    return _tail(form, form.cdf, (0.0, 1.0), x, args, kwargs)


def _sf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    return _tail(form, form.sf, (1.0, 0.0), x, args, kwargs)


def _log_probability(p: Any, complement: Any) -> Any:
    large = p > 0.5
    with np.errstate(divide="ignore"):
        return np.where(large, np.log1p(-np.where(large, complement, 0)), np.log(p))


def _log_of_cdf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    return _log_probability(_cdf(form, x, args, kwargs), _sf(form, x, args, kwargs))


def _log_of_sf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    return _log_probability(_sf(form, x, args, kwargs), _cdf(form, x, args, kwargs))


def _logcdf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    return _tail(form, form.logcdf, (-np.inf, 0.0), x, args, kwargs)


def _logsf(form: Any, x: Any, args: Any, kwargs: Any) -> Any:
    return _tail(form, form.logsf, (0.0, -np.inf), x, args, kwargs)


def _ppf(form: Any, q: Any, args: Any, kwargs: Any) -> Any:
    shapes, loc, scale = _parameters(form, args, kwargs)
    low, high = _support(form)
    q = floats(q)
    z = form.ppf(np.where((q > 0) & (q < 1), q, np.nan), *shapes)
    return placed(np.where(q == 0, low, np.where(q == 1, high, z)), loc, scale)


def _counts(form: Any, k: Any, args: Any, kwargs: Any) -> Any:
    """The count from `loc`, and the shapes; all NaN wherever a shape is out of range."""
    given, loc = form.arguments(*args, **kwargs)
    shapes = [floats(shape) for shape in given]
    allowed = form.allows(*shapes)
    count = chosen(allowed, floats(k) - floats(loc), np.nan)
    return count, [chosen(allowed, shape, np.nan) for shape in shapes]


def _mass(form: Any, formula: Method, impossible: float, k: Any, args: Any, kwargs: Any) -> Any:
    count, shapes = _counts(form, k, args, kwargs)
    outside = (count < 0) | (count > form.high(*shapes)) | (np.floor(count) < count)
    return np.where(outside, impossible, formula(np.where(outside, 0, count), *shapes))


def _logpmf(form: Any, k: Any, args: Any, kwargs: Any) -> Any:
    return _mass(form, form.logpmf, -np.inf, k, args, kwargs)


def _pmf(form: Any, k: Any, args: Any, kwargs: Any) -> Any:
    return _mass(form, form.pmf, 0.0, k, args, kwargs)


def _count_cdf(form: Any, k: Any, args: Any, kwargs: Any) -> Any:
    count, shapes = _counts(form, k, args, kwargs)
    below, above = count < 0, count >= form.high(*shapes)
    inside = form.cdf(np.where(below | above, 0, np.floor(count)), *shapes)
    return np.where(below, 0.0, np.where(above, 1.0, inside))


def _definition(method: Method, form: Any, point: str) -> Method:
    def definition(*args: Any, **kwargs: Any) -> Any:
        if not args:
            others = {name: kwargs[name] for name in kwargs if name != point}
            return scalar_if_single(method(form, kwargs[point], (), others))
        return scalar_if_single(method(form, args[0], args[1:], kwargs))

    return definition


def _frozen_definition(name: str) -> Method:
    def definition(self: Any, *args: Any, **kwargs: Any) -> Any:
        (point,) = (*args, *kwargs.values())
        # Freezing copies the distribution, and the entries are filed under the original's methods.
        method = getattr(_ORIGINALS.get(type(self.dist), self.dist), name)
        return method(point, *self.args, **self.kwds)

    return definition


_DENSITIES = {"logpdf": _logpdf, "pdf": _pdf, "cdf": _cdf, "sf": _sf}
_DENSITIES |= {"logcdf": _log_of_cdf, "logsf": _log_of_sf}
# Each is used for the distributions that have a formula of its name.
_BY_FORMULA = {"logcdf": _logcdf, "logsf": _logsf, "ppf": _ppf}
_MASSES = {"logpmf": _logpmf, "pmf": _pmf, "cdf": _count_cdf}
_ORIGINALS: dict[type, Any] = {}


def _declare(name: str, form: Any, methods: dict[str, Any], point: str) -> None:
    distribution = getattr(stats, name)
    _ORIGINALS[type(distribution)] = distribution
    for short, method in methods.items():
        definition = _definition(method, form, "q" if short == "ppf" else point)
        composite(getattr(distribution, short), name=f"scipy.stats.{name}.{short}")(definition)


for _name, _form in CONTINUOUS.items():
    _own = {short: method for short, method in _BY_FORMULA.items() if hasattr(_form, short)}
    _declare(_name, _form, _DENSITIES | _own, "x")
for _name, _counting in DISCRETE.items():
    _declare(_name, _counting, _MASSES, "k")

for _frozen, _names in (
    (stats.distributions.rv_frozen, ("cdf", "sf", "logcdf", "logsf", "ppf")),
    (type(stats.norm()), ("logpdf", "pdf")),
    (type(stats.poisson(1)), ("logpmf", "pmf")),
):
    for _name in _names:
        composite(getattr(_frozen, _name), name=f"scipy.stats.{_frozen.__name__}.{_name}")(
            _frozen_definition(_name)
        )
