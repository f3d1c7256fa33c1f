"""Sums, products, extremes and moments along axes."""

from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.axes import aligned, from_lanes, lanes, masked, term_count
from srcad.rules.declare import composite, explicit, linear
from srcad.rules.entry import Complex
from srcad.rules.higher_order import at_zero, kinked
from srcad.rules.variants import unusual_calls
from srcad.runtime import chain


@linear(np.sum, np.ndarray.sum, shape=shapes.reduced, complex=Complex.HANDLED, total=True)
def sum_transpose(
    g: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    where: Any = True,
) -> Any:
    return masked(np.broadcast_to(aligned(g, a, axis), np.shape(a)), where)


@unusual_calls(np.sum)
def sum_from(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = 0,
    where: Any = True,
) -> Any:
    total = np.sum(a, axis, dtype, keepdims=keepdims, where=where)
    total = total + np.asarray(initial, dtype=total.dtype)
    if out is None:
        return total
    out[...] = total
    return out


@linear(np.mean, np.ndarray.mean, shape=shapes.reduced, complex=Complex.HANDLED, total=True)
def mean_transpose(
    g: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    where: Any = True,
) -> Any:
    share = aligned(g, a, axis) / term_count(a, axis, where)
    return masked(np.broadcast_to(share, np.shape(a)), where)


def _summed_like(out: Any, terms: Any, axis: Any) -> Any:
    """The sum of `terms` along `axis`, with the axes that `out` has."""
    return np.sum(terms, axis=axis, keepdims=np.ndim(out) == np.ndim(terms))


def products_of_others(rows: Any) -> Any:
    """For each entry, the product of the rest of its row. Nothing is divided, so zeros are safe."""
    ones = np.ones((*rows.shape[:-1], 1), rows.dtype)
    before = np.cumprod(np.concatenate([ones, rows], axis=-1), axis=-1)[..., :-1]
    after = np.cumprod(np.concatenate([ones, rows[..., ::-1]], axis=-1), axis=-1)[..., :-1]
    return before * after[..., ::-1]


def _product_slopes(a: Any, axis: Any, initial: Any, where: Any) -> Any:
    others = from_lanes(products_of_others(lanes(masked(a, where, 1), axis)), a, axis)
    return others if initial is None else others * initial


def prod_tangent(
    tangents: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    terms = chain(tangents[0], _product_slopes(a, axis, initial, where))
    return _summed_like(out, masked(terms, where), axis)


@explicit(
    np.prod, np.ndarray.prod, jvp=prod_tangent, shape=shapes.reduced, complex=Complex.HOLOMORPHIC
)
def prod(
    g: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return masked(chain(aligned(g, a, axis), _product_slopes(a, axis, initial, where)), where)


def _winners(out: Any, a: Any, axis: Any, initial: Any, where: Any) -> Any:
    """Which entries equal the extreme, and how many values share it."""
    best = aligned(out, a, axis)
    wins = a == best if where is True else (a == best) & where
    count = np.sum(wins, axis=axis, dtype=np.result_type(a), keepdims=np.ndim(best) > 0)
    return wins, count if initial is None else count + (best == initial)


def extreme_tangent(
    tangents: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    wins, count = _winners(out, a, axis, initial, where)
    return _summed_like(out, np.where(wins, tangents[0] / count, 0), axis)


_EXTREME: dict[str, Any] = {"jvp": extreme_tangent, "shape": shapes.reduced, "discards": True}


@explicit(np.nanmin, **_EXTREME)
@explicit(np.nanmax, **_EXTREME)
@explicit(np.min, np.amin, np.ndarray.min, **_EXTREME)
@explicit(np.max, np.amax, np.ndarray.max, **_EXTREME)
def extreme(
    g: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    wins, count = _winners(out, a, axis, initial, where)
    return np.where(wins, aligned(g, a, axis) / count, 0)


@composite(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _deviations(a: Any, axis: Any, ddof: Any, correction: Any, where: Any) -> Any:
    """The entries less their mean, and the degrees of freedom."""
    if where is True:
        mean = np.mean(a, axis=axis, keepdims=axis is not None)
    else:
        mean = np.mean(a, axis=axis, keepdims=True, where=where)
    return a - mean, term_count(a, axis, where) - (ddof if correction is None else correction)


def var_tangent(
    tangents: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    deviations, freedom = _deviations(a, axis, ddof, correction, where)
    if np.iscomplexobj(a):
        terms = np.real(chain(tangents[0], np.conj(deviations)))
    else:
        terms = chain(tangents[0], deviations)
    return _summed_like(out, masked(terms * (2 / freedom), where), axis)


_MOMENT: dict[str, Any] = {"shape": shapes.reduced, "complex": Complex.HANDLED, "total": True}


@explicit(np.var, np.ndarray.var, jvp=var_tangent, **_MOMENT)
def var(
    g: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    deviations, freedom = _deviations(a, axis, ddof, correction, where)
    return masked(chain(2 * aligned(g, a, axis) / freedom, deviations), where)


def _root_slope(std: Any) -> Any:
    # Like a norm, the deviation of equal values has slope 0.
    return 0.5 / (std + (std == 0))


def std_tangent(tangents: Any, out: Any, a: Any, *args: Any, **options: Any) -> Any:
    return chain(var_tangent(tangents, out, a, *args, **options), _root_slope(out))


@explicit(np.std, np.ndarray.std, jvp=std_tangent, **_MOMENT)
def std(
    g: Any,
    out: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    by_variance = chain(g, _root_slope(out))
    return var(by_variance, out, a, axis, ddof=ddof, where=where, correction=correction)


def _variance(out: Any, *args: Any, **options: Any) -> Any:
    return np.var(*args, **options)


kinked(np.std, at=at_zero, square=_variance)
