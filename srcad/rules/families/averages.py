"""Weighted averages and counts, and the reductions that skip NaN."""

from typing import Any

import numpy as np

from srcad.rules.axes import reduced_axes
from srcad.rules.declare import composite, explicit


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
    return None, g[x]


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
