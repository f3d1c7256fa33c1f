"""Weighted averages and counts, and the reductions that skip NaN."""

from typing import Any

import numpy as np

from srcad.rules.axes import reduced_axes
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import UnhandledArgument
from srcad.runtime import scatter_add


def _weights_for(a: Any, weights: Any, axis: Any) -> Any:
    """Weights that were given for the reduced axes alone, shaped to broadcast against `a`."""
    if weights.ndim == a.ndim and (axis is None or a.ndim == 1 or np.ndim(axis) == 0):
        if weights.shape != a.shape:
            raise TypeError("Shape of weights must be consistent with the shape of a.")
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.ndim == a.ndim and weights.shape == a.shape:
        return weights
    axes = reduced_axes(a, axis)
    if weights.shape != tuple([a.shape[k] for k in axes]):
        raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
    ordered = np.transpose(weights, tuple([axes.index(k) for k in range(a.ndim) if k in axes]))
    return ordered[tuple([slice(None) if k in axes else None for k in range(a.ndim)])]


@composite(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        total = np.asarray(a.size / np.size(mean), dtype=mean.dtype)
    else:
        weights = _weights_for(a, np.asarray(weights), axis)
        dtype = np.result_type(a.dtype, weights.dtype, a.dtype if a.dtype.kind in "fc" else float)
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = np.sum(a * weights, axis, dtype, keepdims=keepdims) / total
    if returned:
        return mean, np.broadcast_to(total, np.shape(mean)).copy()[()]
    return mean


def bincount_tangent(
    tangents: Any, out: Any, x: Any, weights: Any = None, minlength: Any = 0
) -> Any:
    return np.bincount(x, tangents[1], minlength)


@explicit(np.bincount, jvp=bincount_tangent, operands=2)
def bincount(g: Any, out: Any, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    return None, np.take(g, x)  # a subscript would read booleans as a mask


def _bin_edges(a: Any, bins: Any, bounds: Any) -> Any:
    if isinstance(bins, str):
        raise UnhandledArgument("bins must be a number or the edges, not the name of a method")
    if np.ndim(bins) == 1:
        edges = np.asarray(bins)
        if np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must increase monotonically, when an array")
        return edges
    low, high = (np.min(a), np.max(a)) if bounds is None else bounds
    if bins < 1 or not (low <= high and np.isfinite(high - low)):
        raise ValueError("a histogram needs at least one bin, over a finite range")
    margin = 0.5 if low == high else 0.0
    dtype = np.result_type(low, high, a, 1.0)
    return np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)


@composite(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    a = np.ravel(a)
    edges = _bin_edges(a, bins, range)
    inside = (a >= edges[0]) & (a <= edges[-1])
    places = np.searchsorted(edges[1:-1], a[inside], side="right")
    if weights is None:
        counts = np.bincount(places, minlength=len(edges) - 1)
    else:
        kept = np.ravel(weights)[inside]
        counts = np.zeros(len(edges) - 1, kept.dtype)
        scatter_add(counts, places, kept)
    if density:
        return counts / np.diff(edges).astype(float) / np.sum(counts), edges
    return counts, edges


def _nan_as(a: Any, fill: int) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), fill, a) if a.dtype.kind in "fc" else a


@composite(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sum(_nan_as(a, 0), axis, dtype, **options)


@composite(np.nanprod)
def nanprod(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.prod(_nan_as(a, 1), axis, dtype, **options)


@composite(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(_nan_as(a, 0), axis, dtype)


@composite(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumprod(_nan_as(a, 1), axis, dtype)


def _over_numbers(reduce: Any, a: Any, axis: Any, dtype: Any, where: Any, options: Any) -> Any:
    present = ~np.isnan(a)
    included = present if where is True else present & where
    return reduce(_nan_as(a, 0), axis, dtype, where=included, **options)


@composite(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Any:
    return _over_numbers(np.mean, a, axis, dtype, where, options)


@composite(np.nanvar)
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Any:
    return _over_numbers(np.var, a, axis, dtype, where, options)


@composite(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Any:
    return _over_numbers(np.std, a, axis, dtype, where, options)
