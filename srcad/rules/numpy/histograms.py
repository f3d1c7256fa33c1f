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
    edges = np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)
    if np.any(edges[:-1] >= edges[1:]):
        raise ValueError("there are too many bins for the range of the data")
    return edges


def _even_bins(a: Any, edges: Any) -> Any:
    """The bin of each number between the edges, with no search."""
    count = len(edges) - 1
    guess = ((a - edges[0]) / (edges[-1] - edges[0]) * count).astype(np.intp)
    guess = np.minimum(guess, count - 1)
    # Next to an edge, rounding can put it one bin out.
    return np.minimum(guess + (a >= edges[1:][guess]), count - 1) - (a < edges[guess])


@composite(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    a = np.ravel(a)
    edges = _bin_edges(a, bins, range)
    count = len(edges) - 1
    if np.ndim(bins) == 0 and range is None:
        places = _even_bins(a, edges)
    else:
        inside = (a >= edges[0]) & (a <= edges[-1])
        if np.ndim(bins) == 0:
            places = _even_bins(np.where(inside, a, edges[0]), edges)
        else:
            places = np.searchsorted(edges[1:-1], a, side="right")
        places = np.where(inside, places, count)  # a spare bin, which is dropped
    counts: Any
    if weights is None:
        counts = np.bincount(places, minlength=count + 1)[:count]
    else:
        terms = np.ravel(weights)
        sums = np.zeros(count + 1, terms.dtype)
        scatter_add(sums, places, terms)
        counts = sums[:count]
    if density:
        return counts / np.diff(edges).astype(float) / np.sum(counts), edges
    return counts, edges
