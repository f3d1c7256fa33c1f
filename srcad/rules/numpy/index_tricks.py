"""The objects that build an array from a subscript: `np.r_`, `np.c_`, `np.mgrid`, `np.ogrid`."""

import math
from typing import Any

import numpy as np

from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument

_Rows, _Columns = type(np.r_), type(np.c_)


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


def _are_arrays(items: tuple[Any, ...]) -> bool:
    return all([type(item) is np.ndarray and item.ndim > 0 for item in items])


# `np.r_` and `np.c_` share this one method.
@composite(_Rows.__getitem__, name="numpy.r_, numpy.c_")
def concatenator(self: Any, key: Any) -> Any:
    if type(self) is _Rows and isinstance(key, tuple) and _are_arrays(key):
        return np.concatenate(key)
    if type(self) is _Rows:
        return _concatenated(key, 0, 1, -1)
    if type(self) is _Columns:
        return _concatenated(key, -1, 2, 0)
    raise UnhandledArgument("only np.r_ and np.c_ are supported")


def _grid_line(span: slice, dtype: Any) -> Any:
    """Counts and rounds as a grid does, which is not quite as `np.arange` and `np.linspace` do."""
    start = 0 if span.start is None else span.start
    step = 1 if span.step is None else span.step
    if np.iscomplexobj(step):
        count = int(abs(step))
        step = (span.stop - start) / (count - 1 + (count == 1))
    else:
        count = math.ceil((span.stop - start) / step)
    return np.arange(count, dtype=dtype) * step + start


@composite(type(np.mgrid).__getitem__, name="numpy.mgrid, numpy.ogrid")
def grid(self: Any, key: Any) -> Any:
    if isinstance(key, slice) and not np.iscomplexobj(key.step):
        return _slice_points(key)
    spans = (key,) if isinstance(key, slice) else key
    bounds = [n for span in spans for n in (span.start, span.stop, span.step) if n is not None]
    dtype = np.result_type(0, *[abs(n) if np.iscomplexobj(n) else n for n in bounds])
    lines = [_grid_line(span, dtype) for span in spans]
    if isinstance(key, slice):
        return lines[0]
    if self.sparse:
        return np.meshgrid(*lines, indexing="ij", sparse=True)
    return np.stack(np.meshgrid(*lines, indexing="ij", copy=False))
