"""Functions of neighbouring entries: differences, slopes, trapezoids and unwrapped phases."""

from typing import Any

import numpy as np

from srcad.markers import stop_gradient
from srcad.rules.axes import along, laid_along
from srcad.rules.declare import composite, explicit
from srcad.rules.python.library_values import with_value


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


def _weighted(f: Any, axis: Any, start: Any, stop: Any, a: Any, b: Any, c: Any) -> Any:
    """Three neighbouring parts of `f`, of which the first is `[start:stop]`, with these weights."""
    third = _part(f, axis, start + 2, stop + 2 or None)
    return a * _part(f, axis, start, stop) + b * _part(f, axis, start + 1, stop + 1) + c * third


def _even_slopes(f: Any, step: Any, axis: Any, edge_order: Any) -> Any:
    inner = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2.0 * step)
    if edge_order == 1:
        return _first_chord(f, step, axis), inner, _last_chord(f, step, axis)
    first = _weighted(f, axis, 0, 1, -1.5 / step, 2.0 / step, -0.5 / step)
    return first, inner, _weighted(f, axis, -3, -2, 0.5 / step, -2.0 / step, 1.5 / step)


def _uneven_slopes(f: Any, steps: Any, axis: Any, edge_order: Any) -> Any:
    h, k = laid_along(steps[:-1], axis, f.ndim), laid_along(steps[1:], axis, f.ndim)
    inner = _weighted(f, axis, 0, -2, -k / (h * (h + k)), (k - h) / (h * k), h / (k * (h + k)))
    if edge_order == 1:
        return _first_chord(f, steps[0], axis), inner, _last_chord(f, steps[-1], axis)
    h, k = steps[0], steps[1]
    a, b, c = -(2.0 * h + k) / (h * (h + k)), (h + k) / (h * k), -h / (k * (h + k))
    first = _weighted(f, axis, 0, 1, a, b, c)
    h, k = steps[-2], steps[-1]
    a, b, c = k / (h * (h + k)), -(k + h) / (h * k), (2.0 * k + h) / (k * (h + k))
    return first, inner, _weighted(f, axis, -3, -2, a, b, c)


def _first_chord(f: Any, step: Any, axis: Any) -> Any:
    return (_part(f, axis, 1, 2) - _part(f, axis, 0, 1)) / step


def _last_chord(f: Any, step: Any, axis: Any) -> Any:
    return (_part(f, axis, -1, None) - _part(f, axis, -2, -1)) / step


def _slope_along(f: Any, spacing: Any, axis: Any, edge_order: Any) -> Any:
    """The slope of the parabola through each point and its neighbours."""
    if f.shape[axis] < edge_order + 1:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if np.ndim(spacing) == 0:
        return np.concatenate(_even_slopes(f, spacing, axis, edge_order), axis).astype(f.dtype)
    if np.ndim(spacing) != 1 or len(spacing) != f.shape[axis]:
        raise ValueError("distances must be scalars, or match the length of their dimension")
    steps = np.diff(np.asarray(spacing) * 1.0)
    slopes = np.concatenate(_uneven_slopes(f, steps, axis, edge_order), axis).astype(f.dtype)
    if np.all(steps == steps[0]):
        # NumPy then does not read the middle point, which may be NaN. Each step still has a slope.
        even = _even_slopes(stop_gradient(f), stop_gradient(steps[0]), axis, edge_order)
        return with_value(slopes, np.concatenate(even, axis).astype(f.dtype))
    return slopes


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
