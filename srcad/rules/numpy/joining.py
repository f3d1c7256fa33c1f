"""Joining arrays."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.axes import along
from srcad.rules.declare import composite, linear
from srcad.rules.entry import Complex
from srcad.rules.shapes import Lengths, shape_of


def _joined_lengths(arrays: Any, axis: Any = 0, **kwargs: Any) -> Lengths:
    if axis is None:
        return (None,)
    first = shape_of(arrays)[1:]
    if not layouts.is_constant(axis):
        return (None,) * len(first)
    if not isinstance(arrays, list | tuple):
        return layouts.with_length(first, axis, None)
    parts: Any = [shape_of(array)[axis] for array in arrays]
    return layouts.with_length(first, axis, sum(parts) if layouts.is_constant(*parts) else None)


def _joined_kind(arrays: Any, axis: Any = 0, *, dtype: Any = None, **kwargs: Any) -> Any:
    """Samples would not fit beside a constant of another length."""
    is_list = isinstance(arrays, list | tuple)
    kinds = [layouts.numeric(array) for array in (arrays if is_list else [arrays])]
    known = [kind for kind in kinds if kind is not None]
    if not known or len(known) < len(kinds) or (axis is None and any(k.ndim == 0 for k in known)):
        return None
    ndim = 1 if axis is None else known[0].ndim - (not is_list)
    if dtype is None:
        dtype = np.result_type(*(kind.dtype for kind in known))
    return layouts.of_dtype(dtype, ndim or None, ndim == 1)


@linear(
    np.concatenate,
    sequence=True,
    result=_joined_kind,
    shape=_joined_lengths,
    complex=Complex.HANDLED,
)
def concatenate(
    g: Any,
    out: Any,
    arrays: Any,
    axis: int | None = 0,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if isinstance(arrays, np.ndarray):
        if axis is None:
            return np.reshape(g, arrays.shape)
        axis, lengths = axis % g.ndim, arrays.shape[1:]
        split = np.reshape(g, lengths[:axis] + arrays.shape[:1] + lengths[axis:])
        return np.moveaxis(split, axis, 0)
    parts, start = [], 0
    for array in arrays:
        if axis is None:
            stop = start + np.size(array)
            parts.append(np.reshape(g[start:stop], np.shape(array)))
        else:
            stop = start + np.shape(array)[axis]
            parts.append(g[along(axis, g.ndim, slice(start, stop))])
        start = stop
    return (parts,)


def _stacked_lengths(arrays: Any, axis: Any = 0, **kwargs: Any) -> Lengths:
    if not layouts.is_constant(axis):
        return layouts.unknown_lengths(arrays)
    count, *lengths = shape_of(arrays)
    lengths.insert(axis % (len(lengths) + 1), count)
    return tuple(lengths)


@linear(np.stack, sequence=True, shape=_stacked_lengths, complex=Complex.HANDLED)
def stack(
    g: Any, out: Any, arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    return g if axis % g.ndim == 0 else np.moveaxis(g, axis, 0)


@composite(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    arrays = [np.atleast_1d(array) for array in tup]
    return np.concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, **options)


@composite(np.vstack)
def vstack(tup: Any, **options: Any) -> Any:
    return np.concatenate([np.atleast_2d(array) for array in tup], **options)


@composite(np.dstack)
def dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(array) for array in tup], 2)


@composite(np.column_stack)
def column_stack(tup: Any) -> Any:
    arrays = [np.atleast_1d(array) for array in tup]
    return np.concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], 1)


@composite(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    if axis is None:
        return np.concatenate((np.ravel(arr), np.ravel(values)))
    return np.concatenate((arr, values), axis)


def _nesting(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise TypeError("Only lists can be used to arrange blocks, not tuples.")
    if not isinstance(blocks, list):
        return 0
    depths = [_nesting(block) for block in blocks]
    if len(depths) == 0 or min(depths) != max(depths):
        raise ValueError("Lists of blocks must be equally deep, and not empty.")
    return depths[0] + 1


def _most_axes(blocks: Any) -> int:
    if isinstance(blocks, list):
        return max([_most_axes(block) for block in blocks])
    return np.ndim(blocks)


def _assembled(blocks: Any, depth: int, ndim: int) -> Any:
    if depth == 0:
        return np.array(blocks, copy=None, subok=True, ndmin=ndim)
    return np.concatenate([_assembled(block, depth - 1, ndim) for block in blocks], ndim - depth)


@composite(np.block)
def block(arrays: Any) -> Any:
    depth = _nesting(arrays)
    if depth == 0:
        return np.array(arrays)
    return _assembled(arrays, depth, max(depth, _most_axes(arrays)))
