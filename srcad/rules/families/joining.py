"""Joining arrays, and splitting them into views."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.axes import along, checked_axis
from srcad.rules.declare import composite, linear
from srcad.rules.entry import Complex, UnhandledArgument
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


def _slice_points(span: slice) -> Any:
    """The numbers that a slice stands for in `np.r_`; an imaginary step is a count."""
    start = 0 if span.start is None else span.start
    step = 1 if span.step is None else span.step
    if np.iscomplexobj(step):
        return np.linspace(start, span.stop, int(abs(step)))
    return np.arange(start, span.stop, step)


def _directive(text: str, ndmin: int, placement: int) -> tuple[int, int, int]:
    """Reads "axis", "axis,ndmin" or "axis,ndmin,placement"."""
    if text == "r" or text == "c":
        raise UnhandledArgument("it would make an np.matrix")
    fields = [int(field) for field in text.split(",")]
    return (
        fields[0],
        fields[1] if len(fields) > 1 else ndmin,
        fields[2] if len(fields) > 2 else placement,
    )


def _piece(item: Any, ndmin: int, placement: int) -> Any:
    """`item` with at least `ndmin` axes, of which its own start at axis `placement`."""
    if isinstance(item, slice):
        points = np.array(_slice_points(item), copy=None, ndmin=ndmin)
        return points if placement == -1 or ndmin < 2 else np.swapaxes(points, -1, placement)
    array = np.asanyarray(item)
    added = ndmin - array.ndim
    if added <= 0:
        return array
    before = placement + added + 1 if placement < 0 else placement
    return array[(None,) * before + (slice(None),) * array.ndim + (None,) * (added - before)]


def _concatenated(key: Any, axis: int, ndmin: int, placement: int) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    if isinstance(items[0], str):
        axis, ndmin, placement = _directive(items[0], ndmin, placement)
        items = items[1:]
    pieces = [_piece(item, ndmin, placement) for item in items]
    # Python numbers adapt to the arrays beside them, so float32 stays float32.
    types = [
        type(items[k])(0) if type(items[k]) in (int, float, complex) else pieces[k].dtype
        for k in range(len(items))
    ]
    dtype = np.result_type(*types)
    return np.concatenate([np.asarray(piece, dtype) for piece in pieces], axis)


# `np.r_` and `np.c_` share this one method.
@composite(type(np.r_).__getitem__, name="numpy.r_, numpy.c_")
def concatenator(self: Any, key: Any) -> Any:
    if self is np.r_:
        return _concatenated(key, 0, 1, -1)
    if self is np.c_:
        return _concatenated(key, -1, 2, 0)
    raise UnhandledArgument("only np.r_ and np.c_ are supported")


@composite(type(np.mgrid).__getitem__, name="numpy.mgrid, numpy.ogrid")
def grid(self: Any, key: Any) -> Any:
    spans = (key,) if isinstance(key, slice) else key
    bounds = [n for span in spans for n in (span.start, span.stop, span.step) if n is not None]
    dtype = np.result_type(0, *[abs(n) for n in bounds])
    lines = [np.asarray(_slice_points(span), dtype) for span in spans]
    if isinstance(key, slice):
        return lines[0]
    if self is np.ogrid:
        return np.meshgrid(*lines, indexing="ij", sparse=True)
    return np.stack(np.meshgrid(*lines, indexing="ij", copy=False))


@composite(np.array_split, result=layouts.unknown)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = np.asanyarray(ary)
    axis = checked_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections) > 0:
        cuts = [None, *indices_or_sections, None]
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = ary.shape[axis] // sections, ary.shape[axis] % sections
        cuts = [None, *[k * each + min(k, extra) for k in range(1, sections)], None]
    return [ary[along(axis, ary.ndim, slice(cuts[k], cuts[k + 1]))] for k in range(len(cuts) - 1)]


@composite(np.split, result=layouts.unknown)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) > 0 or indices_or_sections <= 0:
        return array_split(ary, indices_or_sections, axis)
    if ary.shape[axis] % indices_or_sections != 0:
        raise ValueError("array split does not result in an equal division")
    sections = int(indices_or_sections)
    each = ary.shape[axis] // sections
    return array_split(ary, [k * each for k in range(1, sections)], axis)


@composite(np.hsplit, result=layouts.unknown)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@composite(np.vsplit, result=layouts.unknown)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if ary.ndim < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return np.split(ary, indices_or_sections, 0)


@composite(np.dsplit, result=layouts.unknown)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    if ary.ndim < 3:
        raise ValueError("dsplit only works on arrays of 3 or more dimensions")
    return np.split(ary, indices_or_sections, 2)


if hasattr(np, "unstack"):

    @composite(np.unstack, result=layouts.unknown)
    def unstack(x: Any, /, *, axis: int = 0) -> Any:
        return tuple([part for part in np.moveaxis(x, axis, 0)])
