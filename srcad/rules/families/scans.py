"""Running sums and products, differences, and quadrature."""

from typing import Any

import numpy as np

from srcad.rules.axes import along, laid_along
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


def _part(a: Any, axis: Any, start: Any, stop: Any) -> Any:
    return a[along(axis, a.ndim, slice(start, stop))]


def _as_edge(edge: Any, a: Any, axis: int) -> Any:
    edge = np.asarray(edge)
    if edge.ndim > 0:
        return edge
    return np.broadcast_to(edge, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))


@composite(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    a = np.asarray(a)
    if n < 0 or not -a.ndim <= axis < a.ndim:
        raise ValueError("diff needs an order that is not negative, and an axis of its input")
    if prepend is not None:
        a = np.concatenate([_as_edge(prepend, a, axis % a.ndim), a], axis=axis)
    if append is not None:
        a = np.concatenate([a, _as_edge(append, a, axis % a.ndim)], axis=axis)
    for _ in range(n):
        later, earlier = _part(a, axis, 1, None), _part(a, axis, None, -1)
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@composite(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(ary)
    steps = flat[1:] - flat[:-1]
    if to_begin is not None:
        steps = np.concatenate([np.ravel(to_begin).astype(flat.dtype), steps])
    if to_end is not None:
        steps = np.concatenate([steps, np.ravel(to_end).astype(flat.dtype)])
    return steps


@composite(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    if x is None:
        widths = dx
    elif np.ndim(x) == 1:
        widths = laid_along(np.diff(x), axis, y.ndim)
    else:
        widths = np.diff(x, axis=axis)
    return np.sum(widths * (_part(y, axis, 1, None) + _part(y, axis, None, -1)) / 2.0, axis)


def _slope_along(f: Any, spacing: Any, axis: Any, edge_order: Any) -> Any:
    """The slope of the parabola through each point and its neighbours."""
    if f.shape[axis] < edge_order + 1:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if np.ndim(spacing) == 0:
        chords = np.diff(f, axis=axis) / spacing
        inner = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2.0 * spacing)
    else:
        if np.ndim(spacing) != 1 or len(spacing) != f.shape[axis]:
            raise ValueError("distances must be scalars, or match the length of their dimension")
        steps = laid_along(np.diff(np.asarray(spacing) * 1.0), axis, f.ndim)
        left, right = steps[:-1], steps[1:]
        chords = np.diff(f, axis=axis) / steps
        before, after = _part(chords, axis, None, -1), _part(chords, axis, 1, None)
        inner = (right * before + left * after) / (left + right)
    first, last = _part(chords, axis, None, 1), _part(chords, axis, -1, None)
    if edge_order == 2:
        # A chord's slope is the mean of the parabola's slopes at its ends.
        first = 2 * first - _part(inner, axis, None, 1)
        last = 2 * last - _part(inner, axis, -1, None)
    return np.concatenate([first, inner, last], axis=axis).astype(f.dtype)


@composite(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    if f.dtype.kind not in "fc":
        f = f.astype(float)
    if axis is None:
        axis = tuple(range(f.ndim))
    axes = tuple(axis) if isinstance(axis, (tuple, list)) else (axis,)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = [_slope_along(f, spacings[k], axes[k], edge_order) for k in range(len(axes))]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def unwrap_tangent(tangents: Any, out: Any, p: Any, *args: Any, **kwargs: Any) -> Any:
    return tangents[0]


@explicit(np.unwrap, jvp=unwrap_tangent)
def unwrap(
    g: Any, out: Any, p: Any, discont: Any = None, axis: Any = -1, *, period: Any = None
) -> Any:
    return g
