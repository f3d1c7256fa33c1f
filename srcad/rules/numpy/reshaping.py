"""The same entries under another shape or order of axes. Nearly all of these return views."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from srcad.kinds import Array, Kind
from srcad.rules import layouts, shapes
from srcad.rules.axes import along, as_tuple, checked_axis
from srcad.rules.declare import composite, linear
from srcad.rules.entry import Complex, UnhandledArgument, View
from srcad.rules.shapes import Lengths, shape_of
from srcad.rules.variants import unusual_calls
from srcad.runtime import scatter_add, unbroadcast

_VIEW: dict[str, Any] = {"view": View.ALWAYS, "complex": Complex.HANDLED}
# The same call on a shadow would be read-only and could name an entry twice.
_READ_ONLY_VIEW: dict[str, Any] = {"view": View.MAYBE, "complex": Complex.HANDLED}


def _reshaped_kind(a: Any, shape: Any) -> Kind | None:
    kind, ndim = layouts.numeric(a), layouts.rank(shape)
    if not isinstance(kind, Array):
        return layouts.with_rank(a, ndim or None, True)
    return layouts.with_rank(a, ndim, kind.contiguous)


def _reshaped_lengths(a: Any, shape: Any) -> Lengths:
    lengths, before = shapes.given(shape), shape_of(a)
    known: Any = [n for n in lengths if n is not None]
    if len(known) == len(lengths) - 1 and layouts.is_constant(*known) and 0 not in known:
        if layouts.is_constant(*before):
            missing: Any = math.prod(before) // math.prod(known)  # type: ignore[arg-type]
        else:
            missing = before[0] if len(before) == 1 and math.prod(known) == 1 else None
        return tuple(missing if n is None else n for n in lengths)
    return tuple(map(shapes.Asked, lengths))


@linear(
    np.reshape,
    view=View.IF_CONTIGUOUS,
    result=_reshaped_kind,
    shape=_reshaped_lengths,
    complex=Complex.HANDLED,
)
def reshape(g: Any, out: Any, a: Any, shape: Any, /) -> Any:
    return np.reshape(g, np.shape(a))


@unusual_calls(np.reshape)
def reshape_in_order(
    a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: bool | None = None
) -> Any:
    if copy is False:
        raise UnhandledArgument("copy=False is not supported")
    shape = newshape if shape is None else shape
    if _is_fortran(a, order):
        a = np.transpose(a)
        return np.reshape(a.copy() if copy else a, as_tuple(shape)[::-1]).T
    return np.reshape(np.array(a, order="C") if copy else a, shape)


def _is_fortran(a: Any, order: Any) -> Any:
    if order is None or order == "C" or order == "c":
        return False
    if order == "F" or order == "f":
        return True
    if order == "A" or order == "a":
        return np.isfortran(np.asarray(a))
    raise ValueError(f"order {order!r} is not permitted here")


@composite(np.ndarray.reshape, result=layouts.unknown)
def reshape_method(a: Any, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    return reshape_in_order(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _flat_length(a: Any) -> Lengths:
    return (shapes.Product(shape_of(a)),)


@linear(
    np.ravel,
    np.ndarray.ravel,
    view=View.IF_CONTIGUOUS,
    shape=_flat_length,
    complex=Complex.HANDLED,
    total=True,
)
def ravel(g: Any, out: Any, a: Any) -> Any:
    return g if np.ndim(a) == 1 else np.reshape(g, np.shape(a))


@unusual_calls(np.ravel)
def ravel_in_order(a: Any, order: Any = "C") -> Any:
    if order != "K" and order != "k":
        return np.ravel(np.transpose(a) if _is_fortran(a, order) else a)
    a = np.asarray(a)
    if a.flags.c_contiguous:
        return np.ravel(a)
    if 0 in a.strides:
        raise UnhandledArgument('order="K" is not supported for a broadcast array')
    return np.ravel(np.transpose(a, np.argsort(-np.abs(a.strides), kind="stable").tolist()))


@composite(np.ndarray.flatten)
def flatten(a: Any, order: Any = "C") -> Any:
    return np.ravel(a.copy()) if order == "C" else ravel_in_order(a, order).copy()


def _transposed_lengths(a: Any, axes: Any = None) -> Lengths:
    if axes is None:
        return shape_of(a)[::-1]
    if isinstance(axes, list | tuple) and layouts.is_constant(*axes):
        return tuple(shape_of(a)[axis] for axis in axes)
    return layouts.unknown_lengths(a)


@linear(np.transpose, np.ndarray.T, shape=_transposed_lengths, **_VIEW)
def transpose(g: Any, out: Any, a: Any, axes: Any = None) -> Any:
    if np.ndim(a) < 2:
        return g
    if axes is None:
        return g.T
    order = [axis % a.ndim for axis in axes]
    return np.transpose(g, tuple([order.index(axis) for axis in range(a.ndim)]))


@composite(np.ndarray.transpose)
def transpose_method(a: Any, *axes: Any) -> Any:
    if len(axes) == 0:
        return a.T
    return np.transpose(a, axes[0] if len(axes) == 1 else axes)


def permuted(a: Any, order: Any) -> Any:
    """`np.transpose(a, order)`, spelled as simply as it can be; `a` itself if nothing moves."""
    if list(order) == list(range(a.ndim)):
        return a
    return a.T if a.ndim == 2 else np.transpose(a, tuple(order))


def _swapped_lengths(a: Any, axis1: Any, axis2: Any) -> Lengths:
    if not layouts.is_constant(axis1, axis2):
        return layouts.unknown_lengths(a)
    lengths = list(shape_of(a))
    lengths[axis1], lengths[axis2] = lengths[axis2], lengths[axis1]
    return tuple(lengths)


@linear(np.swapaxes, np.ndarray.swapaxes, shape=_swapped_lengths, **_VIEW)
def swapaxes(g: Any, out: Any, a: Any, axis1: int, axis2: int) -> Any:
    return np.swapaxes(g, axis1, axis2)


@composite(np.matrix_transpose, np.ndarray.mT)
def matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(x, -1, -2)


@composite(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    ndim = np.ndim(a)
    sources = [checked_axis(axis, ndim) for axis in as_tuple(source)]
    targets = [checked_axis(axis, ndim) for axis in as_tuple(destination)]
    if len(sources) != len(targets):
        raise ValueError("`source` and `destination` must have the same number of elements")
    order = [axis for axis in range(ndim) if axis not in sources]
    for target in range(ndim):
        if target in targets:
            order = [*order[:target], sources[targets.index(target)], *order[target:]]
    return np.transpose(a, tuple(order))


@composite(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis = checked_axis(axis, a.ndim)
    if start != a.ndim:
        start = checked_axis(start, a.ndim)
    return np.moveaxis(a, axis, start - 1 if axis < start else start)


def _expanded_lengths(a: Any, axis: Any) -> Lengths:
    axes = axis if isinstance(axis, list | tuple) else (axis,)
    lengths = list(shape_of(a))
    ndim = len(lengths) + len(axes)
    if not layouts.is_constant(*axes):
        return (None,) * ndim
    for position in sorted(k % ndim for k in axes):
        lengths.insert(position, 1)
    return tuple(lengths)


@linear(np.expand_dims, shape=_expanded_lengths, **_VIEW)
def expand_dims(g: Any, out: Any, a: Any, axis: Any) -> Any:
    return g[along(axis, g.ndim, 0)] if np.ndim(axis) == 0 else np.squeeze(g, tuple(axis))


def _squeezed_kind(a: Any, axis: Any = None) -> Kind | None:
    kind, removed = layouts.numeric(a), layouts.rank(axis)
    if not isinstance(kind, Array) or removed is None or removed > kind.ndim:
        return None
    return Array(kind.dtype, kind.ndim - removed, kind.contiguous)


def _squeezed_lengths(a: Any, axis: Any = None) -> Lengths | None:
    if axis is None:
        return None
    axes = axis if isinstance(axis, tuple) else (axis,)
    if layouts.is_constant(*axes):
        return shapes.reduced(a, axes)
    return layouts.unknown_lengths(a)[len(axes) :]


@linear(np.squeeze, np.ndarray.squeeze, result=_squeezed_kind, shape=_squeezed_lengths, **_VIEW)
def squeeze(g: Any, out: Any, a: Any, axis: Any = None) -> Any:
    return (
        np.reshape(g, np.shape(a)) if axis is None or np.ndim(a) == 0 else np.expand_dims(g, axis)
    )


def _one_or_all(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@composite(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _one_or_all([np.array(a, copy=None, subok=True, ndmin=1) for a in arys])


@composite(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _one_or_all([np.array(a, copy=None, subok=True, ndmin=2) for a in arys])


@composite(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    matrices = [np.atleast_2d(a) for a in arys]
    return _one_or_all([a[:, :, None] if a.ndim == 2 else a for a in matrices])


def _broadcast_kind(array: Any, shape: Any, subok: bool = False) -> Kind | None:
    return layouts.with_rank(array, layouts.rank(shape))


@linear(np.broadcast_to, result=_broadcast_kind, shape=shapes.second_given, **_READ_ONLY_VIEW)
def broadcast_to(g: Any, out: Any, array: Any, shape: Any, subok: bool = False) -> Any:
    return np.sum(g) if np.ndim(array) == 0 else unbroadcast(g, array.shape)


@composite(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [np.asanyarray(a) if subok else np.asarray(a) for a in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple([a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays])


@composite(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = np.asanyarray(m)
    axes = range(m.ndim) if axis is None else [checked_axis(k, m.ndim) for k in as_tuple(axis)]
    return m[tuple([slice(None, None, -1) if k in axes else slice(None) for k in range(m.ndim)])]


@composite(np.flipud)
def flipud(m: Any) -> Any:
    return np.flip(m, 0)


@composite(np.fliplr)
def fliplr(m: Any) -> Any:
    return np.flip(m, 1)


@composite(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    m = np.asanyarray(m)
    first, second = axes
    if checked_axis(first, m.ndim) == checked_axis(second, m.ndim):
        raise ValueError("Axes must be different.")
    if k % 4 == 0:
        return m[:]
    if k % 4 == 2:
        return np.flip(m, (first, second))
    return np.swapaxes(np.flip(m, second if k % 4 == 1 else first), first, second)


@composite(np.ndarray.__getitem__)
def getitem_method(a: Any, key: Any, /) -> Any:
    return a[key]


@composite(np.ndarray.view)
def view(a: Any, dtype: Any = np.ndarray, type: Any = np.ndarray) -> Any:
    if type is not np.ndarray or (dtype is not np.ndarray and a.dtype != dtype):
        raise UnhandledArgument("a view as another dtype or class is not supported")
    return a[...] if isinstance(a, np.ndarray) else a


def positions(a: Any) -> Any:
    """An array shaped like `a`, in which each entry is its own flat index."""
    return np.reshape(np.arange(np.size(a)), np.shape(a))


def scattered(g: Any, sources: Any, a: Any) -> Any:
    """The transpose of any rearrangement of `a`, given what it makes of `positions(a)`."""
    total = np.zeros(np.size(a), np.asarray(g).dtype)
    scatter_add(total, sources, g)
    return total if np.ndim(a) == 1 else np.reshape(total, np.shape(a))


def _windows_kind(x: Any, window_shape: Any, axis: Any = None, **kwargs: Any) -> Kind | None:
    kind, added = layouts.numeric(x), layouts.rank(window_shape)
    return None if kind is None or added is None else Array(kind.dtype, kind.ndim + added)


@linear(
    sliding_window_view,
    name="numpy.lib.stride_tricks.sliding_window_view",
    result=_windows_kind,
    **_READ_ONLY_VIEW,
)
def sliding_windows(g: Any, out: Any, x: Any, window_shape: Any, axis: Any = None) -> Any:
    return scattered(g, sliding_window_view(positions(x), window_shape, axis), x)


# Its entries are named by address, so only a sweep that follows memory itself can differentiate it.
@linear(
    as_strided, name="numpy.lib.stride_tricks.as_strided", result=layouts.unknown, **_READ_ONLY_VIEW
)
def strided(
    g: Any,
    out: Any,
    x: Any,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
) -> Any:
    raise UnhandledArgument("its first argument must be an array")
