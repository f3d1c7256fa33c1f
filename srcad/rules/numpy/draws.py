"""Random draws. Each happens once, and leaves the generator as the plain call would.

A draw from a location and scale family is differentiated with its underlying noise held fixed.
A discrete draw has no derivative, and a derivative in any other parameter is refused.
Rules take the generator first; the functions of `np.random` are methods of one `RandomState`.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from srcad.kinds import BOOL, FLOAT, Array, Kind, Opaque, Scalar
from srcad.rules import layouts
from srcad.rules.axes import along, as_tuple
from srcad.rules.declare import composite, declare, explicit, zero_gradient
from srcad.rules.entry import Effect, Form, Rule
from srcad.rules.python.intrinsics import plainly
from srcad.rules.variants import unusual_calls
from srcad.runtime import chain

# The number of parameters that come before `size`.
_DISCRETE = {
    "binomial": 2,
    "geometric": 1,
    "hypergeometric": 3,
    "integers": 2,
    "logseries": 1,
    "negative_binomial": 2,
    "poisson": 1,
    "randint": 2,
    "zipf": 1,
}
_CONTINUOUS = {
    "beta": 2,
    "chisquare": 1,
    "f": 2,
    "noncentral_chisquare": 2,
    "noncentral_f": 3,
    "pareto": 1,
    "power": 1,
    "random": 0,
    "random_sample": 0,
    "standard_cauchy": 0,
    "standard_exponential": 0,
    "standard_gamma": 1,
    "standard_normal": 0,
    "standard_t": 1,
    "triangular": 3,
    "vonmises": 2,
    "wald": 2,
    "weibull": 1,
}
_INDEFINITE = "covariance is not symmetric positive-semidefinite."
_SETTINGS = ("size", "dtype", "endpoint", "method")


def _methods(name: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The generators' methods of this name, each with the facts that every draw has."""
    for owner in (Generator, RandomState):
        if hasattr(owner, name):
            full_name = f"numpy.random.{owner.__name__}.{name}"
            yield getattr(owner, name), {"name": full_name, "effect": Effect.OBSERVABLE}
    if hasattr(RandomState, name) and hasattr(np.random, name):
        _declare_function(name)


def _declare_function(name: str) -> None:
    method, state = getattr(RandomState, name), getattr(np.random.rand, "__self__")  # noqa: B009

    def on_global_state(*args: Any, **kwargs: Any) -> Any:
        return method(state, *args, **kwargs)

    facts = {"name": f"numpy.random.{name}", "effect": Effect.OBSERVABLE}
    composite(getattr(np.random, name), **facts)(on_global_state)


def _define(*definitions: Rule) -> None:
    """Each is named after the method that it defines."""
    for definition in definitions:
        for method, facts in _methods(definition.__name__):
            composite(method, **facts)(definition)


def _drawn_kind(count: int, scalar: Scalar) -> Rule:
    """The `result` fact of a draw with `count` parameters, one of whose values is `scalar`."""

    def result(self: Any, *args: Any, **kwargs: Any) -> Kind | None:
        size = args[count] if len(args) > count else kwargs.get("size")
        dtype = args[count + 1] if len(args) > count + 1 else kwargs.get("dtype")
        named = [value for name, value in kwargs.items() if name not in _SETTINGS]
        kinds = [layouts.numeric(p) for p in (*args[:count], *named) if p is not None]
        if size is None:
            ndim = None if None in kinds else max((k.ndim for k in kinds if k), default=0)
            if ndim == 0:
                return scalar if dtype is None else None
        else:
            ndim = layouts.rank(size)
        return None if ndim is None else Array(np.dtype(dtype or scalar.dtype), ndim, True)

    return result


def _index_dtype(generator: Any) -> np.dtype[Any]:
    return np.dtype("long" if generator == Opaque(RandomState) else np.int64)


def _vectors_kind(dtype: Any, parameters: Any, size: Any) -> Kind | None:
    """Of a draw that gives one vector, or `size` of them, from a vector of parameters."""
    kind, ndim = layouts.numeric(parameters), 0 if size is None else layouts.rank(size)
    return Array(dtype, ndim + 1, True) if kind and kind.ndim == 1 and ndim is not None else None


def _counts_kind(self: Any, n: Any, pvals: Any, size: Any = None) -> Kind | None:
    is_single = isinstance(layouts.numeric(n), Scalar)
    return _vectors_kind(_index_dtype(self), pvals, size) if is_single else None


def _shares_kind(self: Any, alpha: Any, size: Any = None) -> Kind | None:
    return _vectors_kind(FLOAT.dtype, alpha, size)


def _lengths_kind(self: Any, *lengths: Any) -> Kind:
    return Array(FLOAT.dtype, len(lengths), True) if lengths else FLOAT


def _generator_kind(seed: Any = None) -> Kind:
    return Opaque(Generator)


def _no_derivative(g: Any, out: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    """With no operands, a derivative in any argument is refused."""


def _noise_only(g: Any, out: Any, self: Any, size: Any = None, dtype: Any = None) -> None:
    """As `_no_derivative`, for a draw whose `out=` needs a definition of its own."""


for _name, _count in _DISCRETE.items():
    for _method, _facts in _methods(_name):
        _integer = np.dtype("long" if "RandomState" in _facts["name"] else np.int64)
        _result = _drawn_kind(_count, Scalar(_integer, None))
        declare(_method, form=Form.ZERO, result=_result, **_facts)

for _name in ("multivariate_hypergeometric", "bytes", "seed", "spawn"):
    for _method, _facts in _methods(_name):
        declare(_method, form=Form.ZERO, result=layouts.unknown, **_facts)

for _method, _facts in _methods("multinomial"):
    declare(_method, form=Form.ZERO, result=_counts_kind, **_facts)

for _name in ("rand", "randn"):
    for _method, _facts in _methods(_name):
        declare(_method, form=Form.ZERO, result=_lengths_kind, **_facts)

zero_gradient(
    np.random.default_rng,
    name="numpy.random.default_rng",
    result=_generator_kind,
    effect=Effect.OBSERVABLE,
)

_FILLERS = (Generator.random, Generator.standard_normal, Generator.standard_exponential)

for _name in (*_CONTINUOUS, "dirichlet"):
    for _method, _facts in _methods(_name):
        _rule = _noise_only if _method in _FILLERS else _no_derivative
        _result = _drawn_kind(_CONTINUOUS[_name], FLOAT) if _name in _CONTINUOUS else _shares_kind
        explicit(_method, jvp=_rule, operands=0, result=_result, **_facts)(_rule)


def _filling(method: Any) -> Rule:
    def fill(self: Any, *args: Any, out: Any = None, **options: Any) -> Any:
        if out is None:
            return plainly(method, self, *args, **options)
        out[...] = plainly(method, self, *args, out=np.empty_like(out), **options)
        return out

    return fill


for _method in _FILLERS:
    unusual_calls(_method)(_filling(_method))


def _shape_of_draw(size: Any, *parameters: Any) -> Any:
    shapes = [np.shape(p) for p in parameters if np.ndim(p) > 0]
    if size is None:
        return None if not shapes else np.broadcast_shapes(*shapes)
    if shapes and np.broadcast_shapes(as_tuple(size), *shapes) != as_tuple(size):
        raise ValueError("Output size is not compatible with broadcast dimensions of inputs")
    return size


def _parameter(value: Any) -> Any:
    """As the generator reads it, in double precision."""
    return float(value) if np.ndim(value) == 0 else np.asarray(value, float)


def _scale(value: Any) -> Any:
    scale = _parameter(value)
    if np.any(scale < 0) if np.ndim(scale) else scale < 0:
        raise ValueError("scale < 0")
    return scale


def normal(self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _parameter(loc) + _scale(scale) * self.standard_normal(_shape_of_draw(size, loc, scale))


def exponential(self: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _scale(scale) * self.standard_exponential(_shape_of_draw(size, scale))


def gamma(self: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _scale(scale) * self.standard_gamma(shape, _shape_of_draw(size, shape, scale))


def warn_of_indefinite_covariance() -> bool:
    """A primitive, so that the draw compiles. A result fact cannot say that there is no result."""
    warnings.warn(_INDEFINITE, RuntimeWarning, 2)
    return True


zero_gradient(warn_of_indefinite_covariance, result=lambda: BOOL, effect=Effect.OBSERVABLE)


def _multivariate_normal(is_legacy: bool) -> Rule:
    def multivariate_normal(
        self: Any,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        mean, cov = np.asarray(mean, float), np.asarray(cov, float)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError("mean must be 1 dimensional, and cov square and of the same length")
        shape = (() if size is None else as_tuple(size)) + mean.shape
        noise = np.reshape(self.standard_normal(shape), (-1, mean.shape[0]))
        factor = _square_root(cov, method, is_legacy)
        if check_valid != "ignore" and not np.allclose(factor.T @ factor, cov, tol, tol):
            if check_valid == "raise":
                raise ValueError(_INDEFINITE)
            warn_of_indefinite_covariance()
        return np.reshape(mean + noise @ factor, shape)

    return multivariate_normal


def _square_root(cov: Any, method: str, is_legacy: bool) -> Any:
    """The factor that NumPy multiplies rows of noise by."""
    if method == "cholesky":
        return np.linalg.cholesky(cov).T
    if method == "eigh":
        values, vectors = np.linalg.eigh(cov)
        return (vectors * np.sqrt(np.abs(values))).T
    if method != "svd":
        raise ValueError("method must be one of {'eigh', 'svd', 'cholesky'}")
    left, values, right = np.linalg.svd(cov)
    return np.sqrt(values)[:, None] * right if is_legacy else (left * np.sqrt(values)).T


_define(normal, exponential, gamma)


# The other families keep NumPy's own rounding, and recover the noise from the value drawn.


def _location_scale(out: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return 1.0, np.divide(out - loc, scale)


def _lognormal(out: Any, mean: Any = 0.0, sigma: Any = 1.0) -> Any:
    return out, out * (np.log(out) - mean) / sigma


def _uniform(out: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
    share = np.divide(out - low, high - low)
    return 1 - share, share


def _rayleigh(out: Any, scale: Any = 1.0) -> Any:
    return (np.divide(out, scale),)


def _declare_reparameterised(name: str, partials: Rule) -> None:
    """`partials(out, *parameters)` gives the slope of each value drawn in each parameter."""
    parameters = partials.__code__.co_varnames[1 : partials.__code__.co_argcount]
    count = len(parameters)

    def gradient(g: Any, out: Any, self: Any, *args: Any, size: Any = None) -> Any:
        slopes = partials(out, *args[:count])
        return (None, *[chain(g, slopes[k]) for k in range(len(args[:count]))])

    def tangent(tangents: Any, out: Any, self: Any, *args: Any, size: Any = None) -> Any:
        slopes, total = partials(out, *args[:count]), np.zeros(np.shape(out))[()]
        for k in range(len(args[:count])):
            if tangents[k + 1] is not None:
                total = total + chain(tangents[k + 1], slopes[k])
        return total

    for method, facts in _methods(name):
        result = _drawn_kind(count, FLOAT)
        explicit(method, jvp=tangent, operands=count + 1, result=result, **facts)(gradient)
        unusual_calls(method)(_by_position(method, parameters, partials.__defaults__))


def _by_position(method: Any, names: tuple[str, ...], defaults: Any) -> Rule:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if [name for name in kwargs if name not in (*names[len(args) :], "size")]:
            raise TypeError("got an unexpected or repeated keyword argument")
        rest = [kwargs.get(names[k], defaults[k]) for k in range(len(args), len(names))]
        return method(self, *args, *rest, size=kwargs.get("size"))

    return call


for _name in ("laplace", "logistic", "gumbel"):
    _declare_reparameterised(_name, _location_scale)
_declare_reparameterised("lognormal", _lognormal)
_declare_reparameterised("uniform", _uniform)
_declare_reparameterised("rayleigh", _rayleigh)


# Drawing the indices uses the generator exactly as drawing the entries does.


def drawn_order(generator: Any, count: Any) -> Any:
    return generator.permutation(count)


def drawn_places(
    generator: Any, count: Any, size: Any, replace: Any, p: Any, **options: Any
) -> Any:
    return generator.choice(count, size, replace, p, **options)


def _order_kind(generator: Any, count: Any) -> Kind:
    return Array(_index_dtype(generator), 1, True)


def _places_kind(generator: Any, count: Any, size: Any, *args: Any, **options: Any) -> Kind | None:
    if size is None:
        return Scalar(_index_dtype(generator), None)
    return layouts.of_dtype(_index_dtype(generator), layouts.rank(size) or None)


zero_gradient(drawn_order, result=_order_kind, effect=Effect.OBSERVABLE)
zero_gradient(drawn_places, result=_places_kind, effect=Effect.OBSERVABLE)


def permutation(self: Any, x: Any, axis: int = 0) -> Any:
    if np.ndim(x) == 0:
        return drawn_order(self, x)
    return np.take(x, drawn_order(self, np.shape(x)[axis]), axis)


def shuffle(self: Any, x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        x[...] = permutation(self, x, axis)
    else:
        x[:] = [x[k] for k in permutation(self, len(x))]


def permuted(self: Any, x: Any, *, axis: int | None = None) -> Any:
    places = np.reshape(np.arange(np.size(x)), np.shape(x))
    return np.take(x, plainly(Generator.permuted, self, places, axis=axis))


def _choice(is_legacy: bool) -> Rule:
    def choice(
        self: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, **options: Any
    ) -> Any:
        if np.ndim(a) == 0:
            return drawn_places(self, a, size, replace, p, **options)
        a, axis = np.asarray(a), options.get("axis", 0)
        if a.ndim > 1 and is_legacy:
            raise ValueError("a must be 1-dimensional")
        options = {name: value for name, value in options.items() if name != "axis"}
        picks = drawn_places(self, a.shape[axis], size, replace, p, **options)
        return a[along(axis, a.ndim, np.asarray(picks))]

    return choice


_define(permutation, shuffle, permuted)
for _name, _make in (("multivariate_normal", _multivariate_normal), ("choice", _choice)):
    for _method, _facts in _methods(_name):
        composite(_method, **_facts)(_make("RandomState" in _facts["name"]))
