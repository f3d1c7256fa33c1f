"""Library functions whose own source cannot be followed, and plain Python that does the same."""

from __future__ import annotations

import copyreg
import functools
import math
import operator
import statistics
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.tape.levels import new_scalar
from srcad.tape.values.classes import python_method
from srcad.tape.values.structures import FLOATS, leaves

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def _mean(data: list[Any]) -> Any:
    return sum(data) / len(data)


def _deviations(data: list[Any], centre: Any) -> list[Any]:
    centre = _mean(data) if centre is None else centre
    return [item - centre for item in data]


def _variance(data: list[Any], xbar: Any = None) -> Any:
    return sum([d * d for d in _deviations(data, xbar)]) / (len(data) - 1)


def _pvariance(data: list[Any], mu: Any = None) -> Any:
    return _mean([d * d for d in _deviations(data, mu)])


def _stdev(data: list[Any], xbar: Any = None) -> Any:
    return np.linalg.norm(_deviations(data, xbar)) / math.sqrt(len(data) - 1)


def _pstdev(data: list[Any], mu: Any = None) -> Any:
    return np.linalg.norm(_deviations(data, mu)) / math.sqrt(len(data))


def _harmonic_mean(data: list[Any], weights: Any = None) -> Any:
    weights = [1] * len(data) if weights is None else weights
    pairs = [(w, item) for w, item in zip(weights, data, strict=True) if w or item]
    # Scaled by the least item, so that one that is 0 divides nothing.
    weight, least = pairs.pop(int(np.argmin([item if w else np.inf for w, item in pairs])))
    return sum(weights) * least / (weight + sum([w * least / item for w, item in pairs]))


def _exact(function: Any, formula: Any, sweep: Sweep, /, data: Any, *args: Any, **more: Any) -> Any:
    """The value of `function`, which computes in fractions, with the derivative of `formula`."""

    def listed(value: Any) -> Any:
        return list(sweep.iterate(value)) if np.iterable(value) else value

    args, more = tuple(map(listed, (data, *args))), {k: listed(v) for k, v in more.items()}
    value = function(*args, **more)
    if not any(each.origins_of(x) for each in sweep.sweeps for x in leaves((args, more))):
        return value
    close = sweep.call(formula, *args, **more)
    exact = new_scalar(value if type(value) in FLOATS else float(value))
    return sweep.alias(exact, sweep.call(type(exact), close))


_FORMULAS = {
    statistics.mean: _mean,
    statistics.variance: _variance,
    statistics.pvariance: _pvariance,
    statistics.stdev: _stdev,
    statistics.pstdev: _pstdev,
    statistics.harmonic_mean: _harmonic_mean,
}


def _numbered(sweep: Sweep, arr: Any) -> Iterator[tuple[Any, Any]]:
    array = sweep.call(np.asarray, arr)
    return map(functools.partial(_with_index, sweep, array), list(np.ndindex(array.shape)))


def _with_index(sweep: Sweep, array: Any, index: Any) -> tuple[Any, Any]:
    return index, sweep.item(array, index)


def _reduced(sweep: Sweep, instance: Any, protocol: int, /) -> Any:
    """`object.__reduce_ex__`, which would run the class's own hooks unseen."""
    cls = type(instance)
    if python_method(cls, "__reduce__"):
        return sweep.call(instance.__reduce__)
    hooks = ("__getstate__", "__getnewargs__", "__getnewargs_ex__")
    if protocol < 2 or not any(python_method(cls, name) for name in hooks):
        return object.__reduce_ex__(instance, protocol)
    args, kwargs = (), {}
    if hasattr(cls, "__getnewargs_ex__"):
        args, kwargs = sweep.call(instance.__getnewargs_ex__)
    elif hasattr(cls, "__getnewargs__"):
        args = sweep.call(instance.__getnewargs__)
    makers = vars(copyreg)
    return (
        makers["__newobj_ex__" if kwargs else "__newobj__"],
        (cls, args, kwargs) if kwargs else (cls, *args),
        sweep.call(instance.__getstate__),
        iter(instance) if isinstance(instance, list) else None,
        iter(instance.items()) if isinstance(instance, dict) else None,
    )


def _call(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return sweep.call(function, *args, **kwargs)


# Each takes the sweep, and then the function's own arguments.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **{key: functools.partial(_exact, key, formula) for key, formula in _FORMULAS.items()},
    np.ndenumerate: _numbered,
    object.__reduce_ex__: _reduced,
    operator.call: _call,
}
