"""Running sums and products."""

from typing import Any

import numpy as np

from srcad.rules.axes import along
from srcad.rules.declare import composite, explicit, linear
from srcad.rules.entry import Complex
from srcad.rules.shapes import shape_of
from srcad.runtime import chain


def _scanned(a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    shape = shape_of(a)
    return shape if len(shape) == 1 or (shape and axis is not None) else (None,)


def _reversed(a: Any, axis: Any) -> Any:
    return a[along(axis, a.ndim, slice(None, None, -1))]


def _shaped_like(flat: Any, a: Any) -> Any:
    return flat if flat.ndim == np.ndim(a) else np.reshape(flat, np.shape(a))


@linear(np.cumsum, np.ndarray.cumsum, shape=_scanned, complex=Complex.HANDLED, total=True)
def cumsum(g: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    k = 0 if axis is None else axis
    return _shaped_like(_reversed(np.cumsum(_reversed(g, k), axis=k), k), a)


def _scan_axis_first(a: Any, axis: Any) -> Any:
    return np.ravel(a) if axis is None or np.ndim(a) == 0 else np.moveaxis(a, axis, 0)


def _can_divide(out: Any) -> Any:
    """Whether no running product is zero or infinite, nor so near that a slope would be."""
    size = np.abs(out)
    limit = np.finfo(out.dtype).max ** 0.25
    return np.all((size > 1 / limit) & (size < limit))


def cumprod_tangent(tangents: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    k = 0 if axis is None else axis
    if _can_divide(out):
        return out * np.cumsum(tangents[0] / a, axis=axis)
    factors, products = _scan_axis_first(a, axis), np.moveaxis(out, k, 0)
    total = _scan_axis_first(tangents[0], axis).astype(out.dtype)
    for i in range(1, len(total)):
        total[i] = chain(total[i], products[i - 1]) + chain(total[i - 1], factors[i])
    return np.moveaxis(total, 0, k)


@explicit(
    np.cumprod, np.ndarray.cumprod, jvp=cumprod_tangent, shape=_scanned, complex=Complex.HOLOMORPHIC
)
def cumprod(g: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    k = 0 if axis is None else axis
    if _can_divide(out):
        return cumsum(g * out, out, a, axis) / a
    factors, products = _scan_axis_first(a, axis), np.moveaxis(out, k, 0)
    total = np.moveaxis(g, k, 0).astype(np.result_type(g, out, a))
    for i in range(len(total) - 1, 0, -1):
        total[i - 1] += chain(total[i], factors[i])
        total[i] = chain(total[i], products[i - 1])
    return _shaped_like(np.moveaxis(total, 0, k), a)


def _cumulative(scan: Any, first: int, x: Any, axis: Any, dtype: Any, with_first: Any) -> Any:
    x = np.atleast_1d(x)
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` is required.")
    k = 0 if axis is None else axis % x.ndim
    result = scan(x, k, dtype)
    if not with_first:
        return result
    edge = np.full((*x.shape[:k], 1, *x.shape[k + 1 :]), first, result.dtype)
    return np.concatenate([edge, result], axis=k)


def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Any:
    return _cumulative(np.cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Any:
    return _cumulative(np.cumprod, 1, x, axis, dtype, include_initial)


if hasattr(np, "cumulative_sum"):
    composite(np.cumulative_sum)(cumulative_sum)
    composite(np.cumulative_prod)(cumulative_prod)
