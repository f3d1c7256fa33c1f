"""Weighted counts."""

from typing import Any

import numpy as np

from srcad.rules.declare import composite, explicit
from srcad.rules.entry import UnhandledArgument
from srcad.runtime import scatter_add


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
