"""Weighted averages."""

from typing import Any

import numpy as np

from srcad.rules.axes import reduced_axes
from srcad.rules.declare import composite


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
