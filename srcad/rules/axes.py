"""Axis arguments, and what the rules of reductions and scans need to know about their axes."""

from typing import Any

import numpy as np


def checked_axis(axis: int, ndim: int) -> int:
    if axis < -ndim or axis >= ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def as_tuple(axes: Any) -> tuple[Any, ...]:
    return (axes,) if np.ndim(axes) == 0 else tuple(axes)


def reduced_axes(a: Any, axis: Any) -> Any:
    """The axes that `axis` names, counted from the front."""
    ndim = np.ndim(a)
    if axis is None or ndim == 0:
        return tuple(range(ndim))
    if isinstance(axis, (tuple, list)):
        return tuple([k % ndim for k in axis])
    return (axis % ndim,)


def aligned(reduced: Any, a: Any, axis: Any) -> Any:
    """A reduction of `a`, with or without `keepdims`, shaped to broadcast against `a`."""
    if np.ndim(reduced) == 0 or np.ndim(reduced) == np.ndim(a):
        return reduced
    return np.expand_dims(reduced, axis)


def term_count(a: Any, axis: Any, where: Any = True) -> Any:
    """How many entries go into each result, shaped to broadcast against `a`."""
    if where is not True:
        included = np.broadcast_to(where, np.shape(a))
        return np.sum(included, axis=axis, dtype=np.finfo(np.result_type(a)).dtype, keepdims=True)
    if axis is None or np.ndim(a) == 0:
        return np.size(a)
    if isinstance(axis, (tuple, list)):
        return _size_along(a, axis)
    return a.shape[axis]


def masked(values: Any, where: Any, fill: Any = 0) -> Any:
    """`values`, with `fill` for the entries that a reduction's `where` leaves out."""
    return values if where is True else np.where(where, values, fill)


def _size_along(a: Any, axes: Any) -> Any:
    size = 1
    for axis in axes:
        size = size * a.shape[axis]
    return size


def lanes(a: Any, axis: Any) -> Any:
    """`a` with the axes that are reduced together merged into a last one."""
    axes = reduced_axes(a, axis)
    if np.ndim(a) == 0:
        return np.reshape(a, (1,))
    if len(axes) == 1:
        return a if axes[0] == a.ndim - 1 else np.moveaxis(a, axes[0], -1)
    kept = [k for k in range(a.ndim) if k not in axes]
    shape = [a.shape[k] for k in kept]
    return np.reshape(np.transpose(a, (*kept, *axes)), (*shape, _size_along(a, axes)))


def from_lanes(values: Any, a: Any, axis: Any) -> Any:
    """Undoes `lanes(a, axis)` on an array of its shape."""
    axes = reduced_axes(a, axis)
    if np.ndim(a) == 0:
        return values[0]
    if len(axes) == 1:
        return values if axes[0] == a.ndim - 1 else np.moveaxis(values, -1, axes[0])
    order = [k for k in range(a.ndim) if k not in axes] + list(axes)
    unmerged = np.reshape(values, tuple([a.shape[k] for k in order]))
    return np.transpose(unmerged, tuple([order.index(k) for k in range(a.ndim)]))


def along(axis: Any, ndim: int, index: Any) -> Any:
    """The subscript that applies `index` to one axis."""
    return (slice(None),) * (axis % ndim) + (index,)


def laid_along(vector: Any, axis: Any, ndim: int) -> Any:
    """`vector`, shaped to broadcast along one axis of an array that has `ndim`."""
    trailing = ndim - 1 - axis % ndim
    return vector[(slice(None),) + (None,) * trailing] if trailing else vector
