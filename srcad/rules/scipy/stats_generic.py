"""The methods of any univariate distribution, from the formulas that its class defines.

A subclass of `rv_continuous` or `rv_discrete`, be it SciPy's or the user's, gives `_pdf`, `_cdf`
and the like for `loc` 0 and `scale` 1. The public methods around them parse their arguments by
generated code and pick entries by value, so they are defined afresh here. The formulas themselves
are differentiated from their source.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy._lib._util import check_random_state

from srcad.kinds import Opaque
from srcad.markers import stop_gradient
from srcad.rules.axes import as_tuple
from srcad.rules.declare import composite, zero_gradient
from srcad.rules.entry import Effect, UnhandledArgument
from srcad.rules.scipy.stats_formulas import guarded
from srcad.rules.scipy.stats_parts import (
    chosen,
    constant_where,
    floats,
    is_scipys,
    lost_slope,
    placed,
    private_copy,
    scalar_if_single,
    standardized,
)
from srcad.rules.twins import without_rule

Method = Callable[..., Any]
_Continuous, _Discrete, _Frozen = (
    stats.rv_continuous,
    stats.rv_discrete,
    stats.distributions.rv_frozen,
)
_Sample = type(stats.rv_discrete(values=([0], [1])))


def _shape_names(self: Any) -> Any:
    return (self.shapes or "").replace(",", " ").split()


def _arguments(self: Any, args: Any, kwargs: Any) -> Any:
    """Sorts the arguments into (shapes, loc, scale)."""
    if self.name == "poisson_binom":
        raise UnhandledArgument("its shape parameter is a list, which its rule does not handle")
    shapes = _shape_names(self)
    names = (*shapes, "loc") if isinstance(self, _Discrete) else (*shapes, "loc", "scale")
    given = {"loc": 0, "scale": 1, **dict(zip(names, args)), **kwargs}  # noqa: B905
    unknown = [name for name in kwargs if name not in names[len(args) :]]
    if len(args) > len(names) or unknown or [name for name in shapes if name not in given]:
        raise UnhandledArgument("its arguments do not fit the distribution")
    return [given[name] for name in shapes], given["loc"], given["scale"]


def _parameters(self: Any, args: Any, kwargs: Any) -> Any:
    """The shapes, `loc`, and a `scale` that is NaN wherever a parameter is out of range."""
    given, loc, scale = _arguments(self, args, kwargs)
    shapes, scale = [np.asarray(shape) for shape in given], floats(scale)
    allowed = np.logical_and(self._argcheck(*shapes), scale > 0)
    return shapes, floats(loc), chosen(allowed, scale, np.nan)


def _where_inside(self: Any, formula: Method, inside: Any, z: Any, shapes: Any, rest: Any) -> Any:
    """`formula(z, *shapes)` for the entries that are `inside`, and `rest` for the others.

    A formula takes vectors, and only points that are inside. So the first of those stands in for
    each of the others, which keeps all lengths independent of the values.
    """
    shape, wanted = np.shape(inside), np.ravel(inside)
    values = np.zeros(len(wanted))
    if np.any(wanted):
        first = np.argmax(wanted)

        def vector(operand: Any) -> Any:
            entries = np.ravel(np.broadcast_to(operand, shape))
            return np.where(wanted, entries, entries[first])

        # SciPy's own formulas broadcast, so what depends on a single shape is computed once.
        broadcasts = is_scipys(self)
        given = [np.ravel(s) if broadcasts and np.ndim(s) == 0 else vector(s) for s in shapes]
        values = values + guarded(formula(vector(z), *given), self, shapes)
    return np.where(inside, np.reshape(values, shape), rest)


def _density(self: Any, formula: Method, nothing: float, x: Any, args: Any, kwargs: Any) -> Any:
    """The density or its logarithm in standard form, which is `nothing` off the support."""
    shapes, loc, scale = _parameters(self, args, kwargs)
    z = standardized(floats(x), loc, scale)
    low, high = self._get_support(*shapes)
    inside = np.asarray(self._support_mask(z, *shapes))
    rest = np.where(np.isnan(z), self.badvalue, nothing)
    on_edge = inside & ((z == low) | (z == high))
    if np.any(on_edge):
        # A density of 0 or infinity there has no slope, and its formula would give NaN for one.
        plain = stop_gradient((z, tuple(shapes)))
        limits = _where_inside(self, formula, on_edge, plain[0], plain[1], rest)
        flat = on_edge & ((limits == nothing) | ~np.isfinite(limits))
        inside, rest = np.asarray(inside & ~flat), np.where(flat, limits, rest)
    return _where_inside(self, formula, inside, z, shapes, rest), np.where(inside, scale, 1.0)


def pdf(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    values, scale = _density(self, self._pdf, 0.0, x, args, kwargs)
    return constant_where(np.isinf(values), values / scale)


def logpdf(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    values, scale = _density(self, self._logpdf, -np.inf, x, args, kwargs)
    return constant_where(np.isinf(values), values - np.log(scale))


def _tail(name: str, below: float, above: float) -> Method:
    """A function of the probability to one side of a point, with these limits."""

    def tail(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        shapes, loc, scale = _parameters(self, args, kwargs)
        z = standardized(floats(x), loc, scale)
        _, high = self._get_support(*shapes)
        rest = np.where(np.isnan(z), self.badvalue, np.where(z >= high, above, below))
        inside = self._open_support_mask(z, *shapes)
        return _where_inside(self, getattr(self, name), inside, z, shapes, rest)[()]

    return tail


def _quantile(name: str, lowest: float) -> Method:
    """The inverse of a tail, which gives the low end of the support for the chance `lowest`."""

    def quantile(self: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
        shapes, loc, scale = _parameters(self, args, kwargs)
        q = np.where(np.isnan(scale + 0 * np.sign(loc)), np.nan, floats(q))
        low, high = self._get_support(*shapes)
        ends = np.where(q == lowest, low, high)
        z = _where_inside(self, getattr(self, name), (q > 0) & (q < 1), q, shapes, ends)
        return np.where((q >= 0) & (q <= 1), placed(z, loc, scale), self.badvalue)[()]

    return quantile


def _counts(self: Any, k: Any, args: Any, kwargs: Any) -> Any:
    """The shapes, the count from `loc`, where both are valid, and the support."""
    given, loc, _ = _arguments(self, args, kwargs)
    shapes = [np.asarray(shape) for shape in given]
    count = np.asarray(k) - np.asarray(loc)
    valid = np.logical_and(self._argcheck(*shapes), ~np.isnan(count))
    return shapes, count, valid, self._get_support(*shapes)


def _as_probability(values: Any) -> Any:
    # Clipping only undoes rounding, so it must not halve the slope at 0 or 1.
    return values + stop_gradient(np.clip(values, 0, 1) - values)


def _mass(name: str, nothing: float) -> Method:
    def mass(self: Any, k: Any, *args: Any, **kwargs: Any) -> Any:
        shapes, count, valid, (low, high) = _counts(self, k, args, kwargs)
        inside = valid & (count >= low) & (count <= high)
        if not isinstance(self, _Sample):
            inside = inside & self._nonzero(count, *shapes)
        rest = np.where(valid, nothing, self.badvalue)
        values = _where_inside(self, getattr(self, name), inside, count, shapes, rest)
        return scalar_if_single(values if name.startswith("_log") else _as_probability(values))

    return mass


def _count_tail(name: str, below: float, above: float) -> Method:
    def tail(self: Any, k: Any, *args: Any, **kwargs: Any) -> Any:
        shapes, count, valid, (low, high) = _counts(self, k, args, kwargs)
        inside = valid & (count >= low) & (count < high) & np.isfinite(count)
        rest = np.where(valid, np.where(count >= high, above, below), self.badvalue)
        values = _where_inside(self, getattr(self, name), inside, count, shapes, rest)
        return scalar_if_single(values if name.startswith("_log") else _as_probability(values))

    return tail


_TAILS = {
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
    "logcdf": (-np.inf, 0.0),
    "logsf": (0.0, -np.inf),
}
_CONTINUOUS = {"pdf": pdf, "logpdf": logpdf}
_CONTINUOUS |= {"ppf": _quantile("_ppf", 0.0), "isf": _quantile("_isf", 1.0)}
_CONTINUOUS |= {name: _tail(f"_{name}", *limits) for name, limits in _TAILS.items()}
_DISCRETE = {"pmf": _mass("_pmf", 0.0), "logpmf": _mass("_logpmf", -np.inf)}
_DISCRETE |= {name: _count_tail(f"_{name}", *limits) for name, limits in _TAILS.items()}

for _class, _methods in ((_Continuous, _CONTINUOUS), (_Discrete, _DISCRETE)):
    for _name, _method in _methods.items():
        composite(getattr(_class, _name), name=f"scipy.stats.{_class.__name__}.{_name}")(_method)


@composite(_Frozen.__init__, name="scipy.stats.rv_frozen.__init__", effect=Effect.WRITES)
def freeze(self: Any, dist: Any, *args: Any, **kwds: Any) -> None:
    shapes, _, _ = _arguments(dist, args, kwds)
    self.args, self.kwds, self.dist = args, kwds, private_copy(dist)
    self.a, self.b = self.dist._get_support(*shapes)


def _from_source(name: str, leading: tuple[str, ...] = (), options: tuple[str, ...] = ()) -> Method:
    """A method as SciPy wrote it. The tape can follow arrays through its parser, but no scalars."""
    method = without_rule(getattr(_Continuous, name))

    def definition(self: Any, *args: Any, **kwargs: Any) -> Any:
        count = len(_shape_names(self)) + (1 if isinstance(self, _Discrete) else 2)
        first, args = args[: len(leading)], args[len(leading) :]
        others = {key: kwargs[key] for key in kwargs if key in leading + options}
        named = {key: kwargs[key] for key in kwargs if key not in others}
        given, loc, scale = _arguments(self, args[:count], named)
        shapes = [np.asarray(shape) for shape in given]
        arrays = (*shapes, np.asarray(loc), np.asarray(scale))[:count]
        if leading and not first:
            first = (others.pop(leading[0]),)
        result = method(self, *first, *arrays, *args[count:], **others)
        if isinstance(result, tuple):
            return tuple([guarded(each, self, shapes, for_moments=True) for each in result])
        return guarded(result, self, shapes, for_moments=True)

    return definition


for _name, _method in (
    ("stats", _from_source("stats", options=("moments",))),
    ("moment", _from_source("moment", leading=("order",))),
    ("entropy", _from_source("entropy")),
    ("support", _from_source("support")),
):
    composite(getattr(_Continuous, _name), name=f"scipy.stats.rv_continuous.{_name}")(_method)


def _state_kind(seed: Any) -> Opaque:
    return seed if isinstance(seed, Opaque) else Opaque(np.random.RandomState)


zero_gradient(check_random_state, result=_state_kind, effect=Effect.OBSERVABLE)

_NO_SCALE = (
    "cannot differentiate a draw by a scale of 0: SciPy uses no random numbers for it. Use a small "
    "positive scale, or wrap it in srcad.stop_gradient."
)
_DRAW_OPTIONS = ("size", "random_state", "discrete")
_draws_from_source = _from_source("rvs", options=_DRAW_OPTIONS)


@composite(_Continuous.rvs, name="scipy.stats.rv_continuous.rvs", effect=Effect.OBSERVABLE)
def rvs(self: Any, *args: Any, **kwargs: Any) -> Any:
    """The noise is drawn in standard form, and held fixed when `loc` and `scale` move."""
    size, state = kwargs.get("size"), kwargs.get("random_state")
    if isinstance(self, _Discrete) or len(args) > len(_shape_names(self)) + 2:
        return _draws_from_source(self, *args, **kwargs)
    named = {name: kwargs[name] for name in kwargs if name not in _DRAW_OPTIONS}
    given, loc, scale = _arguments(self, args, named)
    shapes, scale = [np.asarray(shape) for shape in given], np.asarray(scale)
    size = () if size is None else as_tuple(size)
    if max([np.ndim(each) for each in (*shapes, loc, scale)]) > len(size):
        values = _draws_from_source(self, *args, **kwargs)
        return values + lost_slope(scale, _NO_SCALE) if np.all(scale == 0) else values
    if not np.all(np.logical_and(self._argcheck(*shapes), scale >= 0)):
        raise ValueError("Domain error in arguments: a shape is out of range, or `scale` negative.")
    if np.all(scale == 0):
        return loc * np.ones(size) + lost_slope(scale, _NO_SCALE)
    state = self._random_state if state is None else check_random_state(state)
    *shapes, loc, scale = np.broadcast_arrays(*shapes, np.asarray(loc), scale)
    np.broadcast_to(loc, size)  # raises if the parameters do not fit `size`
    return guarded(self._rvs(*shapes, size=size, random_state=state), self, shapes) * scale + loc
