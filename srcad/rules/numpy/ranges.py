"""Evenly spaced numbers, and grids of coordinates."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.axes import laid_along
from srcad.rules.declare import composite, explicit, linear
from srcad.rules.entry import Complex
from srcad.rules.variants import unusual_calls
from srcad.runtime import chain, unbroadcast


def _arange_tangent(tangents: Any, out: Any, *bounds: Any, dtype: Any = None) -> Any:
    tangent = np.zeros(out.shape, out.dtype)
    if len(bounds) > 1 and tangents[0] is not None:
        tangent = tangent + tangents[0]
    if len(bounds) > 2 and tangents[2] is not None:
        tangent = tangent + tangents[2] * np.arange(out.shape[0])
    return tangent


@explicit(
    np.arange, jvp=_arange_tangent, operands=None, shape=layouts.counted, complex=Complex.HANDLED
)
def arange(g: Any, out: Any, *bounds: Any, dtype: Any = None) -> Any:
    # The stop only decides how many entries there are.
    if len(bounds) == 1:
        return (None,)
    if len(bounds) == 2:
        return np.sum(g), None
    if len(bounds) == 3:
        return np.sum(g), None, g @ np.arange(g.shape[0])
    return np.sum(g), None, g @ np.arange(g.shape[0]), None


@unusual_calls(np.arange)
def arange_by_keyword(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        return np.arange(0, start, step, dtype=dtype)
    return np.arange(start, stop, step, dtype=dtype)


def _fractions(out: Any, num: Any, endpoint: bool, axis: int) -> Any:
    """How far each entry of `out` is from the start to the stop."""
    return laid_along(np.linspace(0.0, 1.0, num, endpoint), axis, out.ndim)


def _summed(g: Any, bound: Any, axis: int) -> Any:
    return np.sum(g) if np.ndim(bound) == 0 else unbroadcast(np.sum(g, axis=axis), bound.shape)


@linear(np.linspace, operands=2, complex=Complex.HANDLED)
def linspace(
    g: Any,
    out: Any,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    t = _fractions(out, num, endpoint, axis)
    return _summed(g * (1 - t), start, axis), _summed(g * t, stop, axis)


@unusual_calls(np.linspace)
def linspace_and_step(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    points = np.linspace(start, stop, num, endpoint, dtype=dtype, axis=axis)
    if not retstep:
        return points
    intervals = num - 1 if endpoint else num
    return points, (np.subtract(stop, start) / intervals if intervals > 0 else np.nan)


@composite(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if np.ndim(base) > 0:
        ndim = max(np.ndim(start), np.ndim(stop), np.ndim(base))
        start, stop = np.array(start, ndmin=ndim), np.array(stop, ndmin=ndim)
        base = np.expand_dims(np.array(base, ndmin=ndim), axis)
    powers = np.power(base, np.linspace(start, stop, num, endpoint, axis=axis))
    return np.asarray(powers, dtype)


def _geomspace_tangent(
    tangents: Any,
    out: Any,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    first = np.zeros(np.shape(start)) if tangents[0] is None else tangents[0] / start
    last = np.zeros(np.shape(stop)) if tangents[1] is None else tangents[1] / stop
    return chain(np.linspace(first, last, num, endpoint, axis=axis), out)


@explicit(np.geomspace, jvp=_geomspace_tangent, operands=2, complex=Complex.HOLOMORPHIC)
def geomspace(
    g: Any,
    out: Any,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    d_log_start, d_log_stop = linspace(chain(g, out), out, start, stop, num, endpoint, axis=axis)
    return d_log_start / start, d_log_stop / stop


@composite(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing != "xy" and indexing != "ij":
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    n = len(xi)
    axes = [1 - k if indexing == "xy" and n > 1 and k < 2 else k for k in range(n)]
    grids: Any = [
        np.reshape(xi[k], (1,) * axes[k] + (-1,) + (1,) * (n - 1 - axes[k])) for k in range(n)
    ]
    if not sparse:
        shape = tuple([grids[axes[k]].shape[k] for k in range(n)])
        grids = tuple([np.broadcast_to(grid, shape) for grid in grids])
    return tuple([grid.copy() for grid in grids]) if copy else grids
