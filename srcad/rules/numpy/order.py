"""Sorting, and the statistics that are read off a sorted array."""

from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.axes import from_lanes, lanes, reduced_axes
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import Complex, Effect


def _ranks(a: Any, axis: Any) -> Any:
    return np.argsort(np.argsort(a, axis=axis, kind="stable"), axis=axis)


def _rearranged(values: Any, source: Any, target: Any, axis: Any) -> Any:
    """`values` under the permutation along `axis` that turns `source` into `target`."""
    order = np.argsort(source, axis=axis, kind="stable")
    return np.take_along_axis(values, np.take_along_axis(order, _ranks(target, axis), axis), axis)


def sort_tangent(tangents: Any, out: Any, a: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> Any:
    order = np.argsort(a, axis=axis, kind="stable")
    return np.take_along_axis(tangents[0], order, axis)


def _sorted_shape(a: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> Any:
    return (None,) if axis is None else shapes.same(a)


@explicit(np.sort, jvp=sort_tangent, shape=_sorted_shape, complex=Complex.HANDLED)
def sort(g: Any, out: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    if axis is None:
        return np.reshape(g[_ranks(np.ravel(a), 0)], a.shape)
    return np.take_along_axis(g, _ranks(a, axis), axis)


@composite(np.sort_complex)
def sort_complex(a: Any) -> Any:
    ordered = np.sort(a)
    return ordered if np.iscomplexobj(ordered) else ordered.astype(complex)


@composite(np.ndarray.sort, effect=Effect.WRITES)
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, axis, kind, stable=stable)


def partition_tangent(
    tangents: Any, out: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = None
) -> Any:
    if axis is None:
        return _rearranged(np.ravel(tangents[0]), np.ravel(a), out, 0)
    return _rearranged(tangents[0], a, out, axis)


# `np.argpartition` may arrange the entries differently, so the order is read off the result.
@explicit(np.partition, jvp=partition_tangent, complex=Complex.HANDLED)
def partition(g: Any, out: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Any:
    if axis is None:
        return np.reshape(_rearranged(g, out, np.ravel(a), 0), a.shape)
    return _rearranged(g, out, a, axis)


@composite(np.ndarray.partition, effect=Effect.WRITES)
def partition_in_place(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> None:
    a[...] = np.partition(a, kth, axis, kind)


def _shares(statistic: Any, a: Any, axis: Any, options: Any) -> Any:
    """Each entry's weight in an order statistic, after any leading axes of the quantiles.

    The same statistic of the ranks says between which two ranks it falls, for every method.
    """
    ranks = np.where(np.isnan(a), np.nan, from_lanes(_ranks(lanes(a, axis), -1), a, axis))
    position = statistic(ranks, axis=axis, keepdims=True, **options)
    distance = np.abs(ranks - position)
    return np.where(distance < 1, 1 - distance, 0).astype(a.dtype)


def _statistic_tangent(tangent: Any, out: Any, shares: Any, a: Any, axis: Any) -> Any:
    axes = tuple([k - a.ndim for k in reduced_axes(a, axis)])
    terms = shares * np.where(shares > 0, tangent, 0)
    return np.sum(terms, axis=axes, keepdims=np.ndim(out) == shares.ndim)


def _statistic_gradient(g: Any, shares: Any, a: Any, axis: Any) -> Any:
    if np.ndim(g) < shares.ndim:
        g = np.expand_dims(g, tuple([k - a.ndim for k in reduced_axes(a, axis)]))
    terms = shares * np.where(shares > 0, g, 0)
    return terms if terms.ndim == a.ndim else np.sum(terms, axis=tuple(range(terms.ndim - a.ndim)))


def _declare_median(statistic: Any) -> None:
    def tangent(tangents: Any, out: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        return _statistic_tangent(tangents[0], out, _shares(statistic, a, axis, {}), a, axis)

    @explicit(statistic, jvp=tangent, shape=shapes.reduced, discards=True)
    def median(g: Any, out: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        return _statistic_gradient(g, _shares(statistic, a, axis, {}), a, axis)


def _quantile_shape(a: Any, q: Any, axis: Any = None, **options: Any) -> shapes.Lengths:
    return (*shapes.shape_of(q), *shapes.reduced(a, axis, **options))


def _declare_quantile(statistic: Any) -> None:
    def tangent(tangents: Any, out: Any, a: Any, q: Any, axis: Any = None, **options: Any) -> Any:
        method, weights = options.get("method", "linear"), options.get("weights")
        shares = _shares(statistic, a, axis, {"q": q, "method": method, "weights": weights})
        return _statistic_tangent(tangents[0], out, shares, a, axis)

    @explicit(statistic, jvp=tangent, shape=_quantile_shape, discards=True)
    def quantile(
        g: Any,
        out: Any,
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        method: Any = "linear",
        keepdims: Any = False,
        weights: Any = None,
    ) -> Any:
        shares = _shares(statistic, a, axis, {"q": q, "method": method, "weights": weights})
        return _statistic_gradient(g, shares, a, axis)


_declare_median(np.median)
_declare_median(np.nanmedian)
for _statistic in (np.quantile, np.nanquantile, np.percentile, np.nanpercentile):
    _declare_quantile(_statistic)
