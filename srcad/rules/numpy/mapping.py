"""Functions that build an array by calling the user's function."""

import itertools
from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.axes import as_tuple, checked_axis
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument


@composite(np.vectorize.__call__, name="numpy.vectorize.__call__", result=layouts.unknown)
def vectorized(self: Any, *args: Any, **kwargs: Any) -> Any:
    if self.signature is not None:
        raise UnhandledArgument("np.vectorize with a signature is not supported")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = [key for key in given if not len(self.excluded) or key not in self.excluded]
    arrays = np.broadcast_arrays(*[given[key] for key in mapped])
    shape, count = (arrays[0].shape, arrays[0].size) if arrays else ((), 1)
    columns = [np.ravel(array) for array in arrays]

    def call(entries: Any) -> Any:
        values = {**given, **dict(zip(mapped, entries, strict=True))}
        positional = [values[position] for position in range(len(args))]
        return self.pyfunc(*positional, **{name: values[name] for name in kwargs})

    dtypes = self.otypes
    if dtypes is None:
        if count == 0:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        # NumPy learns the dtypes from one more call, whose result it keeps only if told to.
        first = call([column[0] for column in columns])
        dtypes = [np.asarray(x).dtype for x in (first if isinstance(first, tuple) else (first,))]
    results = [_room_for(count, dtype) for dtype in dtypes]
    keeps_first = self.otypes is None and self.cache
    if keeps_first:
        _store(results, 0, first)
    for position in range(1 if keeps_first else 0, count):
        _store(results, position, call([_python_number(column, position) for column in columns]))
    shaped = [np.reshape(result, shape) for result in results]
    return shaped[0] if len(shaped) == 1 else tuple(shaped)


def _room_for(count: int, dtype: Any) -> Any:
    room = np.empty(count, dtype)
    if room.dtype.kind == "O":
        raise UnhandledArgument("results of dtype object are not supported")
    return room


def _python_number(column: Any, position: int) -> Any:
    return column[position] if column.dtype.kind == "O" else column[position].item()


def _store(results: list[Any], position: int, found: Any) -> None:
    for result, part in zip(results, (found,) if len(results) == 1 else found, strict=True):
        result[position] = part


@composite(np.apply_along_axis, result=layouts.unknown)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = np.asanyarray(arr)
    axis = checked_axis(axis, arr.ndim)
    lanes = np.moveaxis(arr, axis, -1)
    if 0 in lanes.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    places = list(np.ndindex(lanes.shape[:-1]))
    first = np.asanyarray(func1d(lanes[places[0]], *args, **kwargs))
    results = np.zeros(lanes.shape[:-1] + first.shape, first.dtype)
    results[places[0]] = first
    for place in places[1:]:
        results[place] = func1d(lanes[place], *args, **kwargs)
    added = list(range(arr.ndim - 1, results.ndim))
    return np.moveaxis(results, added, list(range(axis, axis + first.ndim)))


@composite(np.apply_over_axes, result=layouts.unknown)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    a = np.asarray(a)
    for axis in as_tuple(axes):
        result = func(a, checked_axis(axis, a.ndim))
        if result.ndim != a.ndim and result.ndim != a.ndim - 1:
            raise ValueError("function is not returning an array of the correct shape")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


@composite(np.piecewise, result=layouts.unknown)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asanyarray(x)
    if np.isscalar(condlist) or (x.ndim > 0 and np.ndim(condlist[0]) == 0):
        condlist = [condlist]
    conditions = [np.asarray(condition, bool) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions = [*conditions, ~np.any(np.array(conditions), axis=0)]
    if len(funclist) != len(conditions):
        raise ValueError("there must be a function for each condition, and at most one more")
    y = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            y[condition] = piece
        elif np.any(condition):
            y[condition] = piece(x[condition], *args, **kw)
    return y


@composite(np.fromiter, result=layouts.unknown)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    if np.dtype(dtype).kind not in "biufc":
        raise UnhandledArgument("only a dtype of plain numbers is supported")
    items = [item for item in (iter if count < 0 else itertools.islice(iter, count))]
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype)


@composite(np.fromfunction, result=layouts.unknown)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    grids = np.indices(shape, dtype)
    return function(*[grids[axis] for axis in range(len(shape))], **kwargs)
