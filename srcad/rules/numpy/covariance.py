"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from srcad.markers import stop_gradient
from srcad.rules import layouts
from srcad.rules.conjugation import conjugated
from srcad.rules.declare import composite


def _variables(m: Any, rowvar: bool, dtype: Any) -> Any:
    """One row of observations for each variable."""
    if np.ndim(m) > 2:
        raise ValueError("the data has more than 2 dimensions")
    rows = np.array(m, dtype, copy=None, ndmin=2)
    return rows if rowvar or np.ndim(m) < 2 else rows.T


def _checked_weights(weights: Any, count: Any) -> Any:
    weights = np.asarray(weights, float)
    if weights.shape != (count,):
        raise RuntimeError("incompatible numbers of samples and weights")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


@composite(np.cov, result=layouts.unknown)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    data = [np.asarray(m)] if y is None else [np.asarray(m), np.asarray(y)]
    if dtype is None:
        dtype = np.result_type(*[part.dtype for part in data], np.float64)
    rows = _variables(data[0], rowvar, dtype)
    if y is not None:
        others = _variables(data[1], rowvar, dtype)
        if not rowvar and data[1].ndim == 2 and len(data[1]) == 1:
            others = others.T  # NumPy reads a single row of `y` as one variable
        rows = np.concatenate((rows, others))
    if ddof is None:
        ddof = 0 if bias else 1
    elif ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if fweights is not None and np.any(np.asarray(fweights) % 1 != 0):
        raise TypeError("fweights must be integer")
    if fweights is None and aweights is None:
        centred = rows - np.mean(rows, axis=1, keepdims=True)
        moments = centred @ conjugated(centred).T / max(rows.shape[1] - ddof, 0)
    else:
        moments = _weighted_moments(rows, ddof, fweights, aweights)
    if y is None and data[0].ndim < 2:
        return np.reshape(moments, ())
    if y is None and len(moments) == 1:
        # The rank of what `squeeze` gives is not known in advance, so only this path is left to
        # the tape. With `reshape` the two paths would disagree, and neither would compile.
        return np.squeeze(moments)
    return moments


def _weighted_moments(rows: Any, ddof: Any, fweights: Any, aweights: Any) -> Any:
    frequency = 1.0 if fweights is None else _checked_weights(fweights, rows.shape[1])
    reliability = 1.0 if aweights is None else _checked_weights(aweights, rows.shape[1])
    weights = frequency * reliability
    total = np.sum(weights)
    if total == 0:
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    centred = rows - np.sum(rows * weights, axis=1, keepdims=True) / total
    freedom = total - ddof * np.sum(weights * reliability) / total
    return centred @ conjugated(centred * weights).T / np.maximum(freedom, 0.0)


@composite(np.corrcoef, result=layouts.unknown)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    moments = np.cov(x, y, rowvar, dtype=dtype)
    if moments.ndim == 0:
        return moments / moments
    spread = np.sqrt(np.real(np.diagonal(moments)))
    ratios = moments / spread[:, None] / spread
    if np.iscomplexobj(ratios):
        return ratios
    # Clipping only undoes rounding, so it must not flatten the curvature at a perfect correlation.
    ratios = np.where(np.isinf(ratios), np.sign(ratios), ratios)
    return ratios + stop_gradient(np.clip(ratios, -1, 1) - ratios)
