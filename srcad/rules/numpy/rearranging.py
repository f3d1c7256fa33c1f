"""New arrays whose entries are picked, repeated or moved from another."""

from typing import Any

import numpy as np

from srcad.kinds import Array, Kind, Scalar
from srcad.rules import layouts, shapes
from srcad.rules.axes import along, as_tuple, checked_axis, laid_along
from srcad.rules.declare import composite, explicit, linear, zero_gradient
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.numpy.reshaping import positions, scattered
from srcad.rules.numpy.trimming import trimmed_to
from srcad.runtime import scatter_add


def _unravelled_kind(indices: Any, shape: Any, order: Any = "C") -> Any:
    kind, count = layouts.numeric(indices), layouts.rank(shape)
    if kind is None or count is None:
        return None
    return (
        Array(np.dtype(np.intp), kind.ndim) if kind.ndim else Scalar(np.dtype(np.intp)),
    ) * count


zero_gradient(np.unravel_index, result=_unravelled_kind)
zero_gradient(np.ravel_multi_index)


@linear(np.roll, shape=shapes.same, complex=Complex.HANDLED)
def roll(g: Any, out: Any, a: Any, shift: Any, axis: Any = None) -> Any:
    back = -int(shift) if np.ndim(shift) == 0 else tuple([-int(step) for step in shift])
    return np.roll(g, back) if axis is None else np.roll(g, back, axis)


def _summed_copies(g: Any, a: Any, lengths: list[Any], copy_axes: list[int]) -> Any:
    summed = np.sum(np.reshape(g, tuple(lengths)), axis=tuple(copy_axes))
    return summed if np.ndim(summed) == np.ndim(a) else np.reshape(summed, np.shape(a))


def _tiled_kind(A: Any, reps: Any) -> Kind | None:
    kind, count = layouts.numeric(A), layouts.rank(reps)
    return None if kind is None or count is None else Array(kind.dtype, max(kind.ndim, count))


@linear(np.tile, result=_tiled_kind, complex=Complex.HANDLED)
def tile(g: Any, out: Any, A: Any, reps: Any) -> Any:
    ndim = np.ndim(g)
    counts = (1,) * (ndim - len(as_tuple(reps))) + as_tuple(reps)
    shape = (1,) * (ndim - np.ndim(A)) + np.shape(A)
    lengths = [n for k in range(ndim) for n in (counts[k], shape[k])]
    return _summed_copies(g, A, lengths, list(range(0, 2 * ndim, 2)))


def _along_axis_kind(a: Any, which: Any, axis: Any = None) -> Kind | None:
    kind = layouts.numeric(a)
    return None if kind is None else layouts.with_rank(a, 1 if axis is None else kind.ndim or None)


@linear(
    np.repeat, np.ndarray.repeat, result=_along_axis_kind, complex=Complex.HANDLED, discards=True
)
def repeat(g: Any, out: Any, a: Any, repeats: Any, axis: int | None = None) -> Any:
    if np.ndim(repeats) > 0:
        return scattered(g, np.repeat(positions(a), repeats, axis), a)
    shape = list(np.shape(a))
    after = len(shape) if axis is None or np.ndim(a) == 0 else axis % a.ndim + 1
    return _summed_copies(g, a, [*shape[:after], int(repeats), *shape[after:]], [after])


def _resized_kind(a: Any, new_shape: Any) -> Kind | None:
    return layouts.with_rank(a, layouts.rank(new_shape), True)


@linear(np.resize, result=_resized_kind, complex=Complex.HANDLED, discards=True)
def resize(g: Any, out: Any, a: Any, new_shape: Any) -> Any:
    if np.size(a) == 0:
        return scattered(np.ravel(g)[:0], np.arange(0), a)
    return scattered(g, np.resize(positions(a), new_shape), a)


def in_range(indices: Any, length: Any, mode: str) -> Any:
    """Indices as `take` and `put` read them."""
    indices = np.asarray(indices, np.intp)
    if mode == "wrap":
        return indices % length
    if mode == "clip":
        return np.clip(indices, 0, length - 1)
    if mode != "raise":
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    return indices


def _taken_kind(a: Any, indices: Any, axis: Any = None, mode: Any = "raise") -> Kind | None:
    source, picks = layouts.numeric(a), layouts.numeric(indices)
    if source is None or picks is None:
        return None
    ndim = picks.ndim + (0 if axis is None else max(source.ndim - 1, 0))
    return layouts.with_rank(a, ndim, True) if ndim else Scalar(source.dtype)


@linear(np.take, np.ndarray.take, result=_taken_kind, complex=Complex.HANDLED, discards=True)
def take(
    g: Any, out: Any, a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise"
) -> Any:
    if axis is None or np.ndim(a) < 2:
        return scattered(g, in_range(indices, np.size(a), mode), a)
    total = np.zeros(a.shape, g.dtype)
    scatter_add(total, along(axis, a.ndim, in_range(indices, a.shape[axis], mode)), g)
    return total


def index_along_axis(a: Any, indices: Any, axis: int) -> Any:
    """The subscript with which `take_along_axis` reads and `put_along_axis` writes."""
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = checked_axis(axis, a.ndim)
    return tuple([indices if k == axis else _steps(a, k) for k in range(a.ndim)])


def _steps(a: Any, axis: int) -> Any:
    return laid_along(np.arange(a.shape[axis]), axis, a.ndim)


@composite(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    if axis is None:
        arr, axis = np.ravel(arr), 0
    return arr[index_along_axis(arr, indices, axis)]


@composite(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(condition), axis)


@composite(np.ndarray.compress)
def compress_method(a: Any, condition: Any, axis: int | None = None) -> Any:
    return np.compress(condition, a, axis)


@composite(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


@composite(np.trim_zeros, result=layouts.unknown)
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    if np.ndim(filt) != 1:
        raise UnhandledArgument("only one-dimensional input is supported")
    kept = np.flatnonzero(filt)
    if kept.size == 0:
        return trimmed_to(filt, 0, 0)
    start = kept[0] if "f" in trim.lower() else 0
    stop = kept[-1] + 1 if "b" in trim.lower() else len(filt)
    return trimmed_to(filt, start, stop)


@linear(np.delete, result=_along_axis_kind, complex=Complex.HANDLED, discards=True)
def delete(g: Any, out: Any, arr: Any, obj: Any, axis: int | None = None) -> Any:
    return scattered(g, np.delete(positions(arr), obj, axis), arr)


def _inserted_kind(arr: Any, obj: Any, values: Any, axis: Any = None) -> Kind | None:
    return _along_axis_kind(arr, obj, axis)


def _insert_tangent(
    tangents: Any, out: Any, arr: Any, obj: Any, values: Any, axis: int | None = None
) -> Any:
    inserted = np.zeros(np.shape(values)) if tangents[2] is None else tangents[2]
    return np.insert(tangents[0], obj, inserted, axis)


@explicit(
    np.insert, jvp=_insert_tangent, operands=3, result=_inserted_kind, complex=Complex.HANDLED
)
def insert(g: Any, out: Any, arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    count = np.size(arr)
    sources = np.insert(positions(arr), obj, positions(values) + count, axis)
    total = np.zeros(count + np.size(values), g.dtype)
    scatter_add(total, sources, g)
    return (
        np.reshape(total[:count], np.shape(arr)),
        None,
        np.reshape(total[count:], np.shape(values)),
    )


def common_dtype(values: Any) -> Any:
    """The dtype that holds all of them. Python numbers adapt to the rest, as in a ufunc."""
    return np.result_type(*[np.asarray(v) if isinstance(v, (list, tuple)) else v for v in values])


@composite(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    chosen = np.asarray(default, common_dtype([*choicelist, default]))
    for k in range(len(condlist) - 1, -1, -1):
        if np.asarray(condlist[k]).dtype != np.bool_:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        chosen = np.where(condlist[k], choicelist[k], chosen)
    return chosen


@composite(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    picks = in_range(a, len(choices), mode)
    if mode == "raise" and np.any((picks < 0) | (picks >= len(choices))):
        raise ValueError("invalid entry in choice array")
    chosen = np.zeros((), common_dtype(choices))
    for k in range(len(choices)):
        chosen = np.where(picks == k, choices[k], chosen)
    return chosen if chosen.ndim else chosen[()]


@composite(np.ndarray.choose)
def choose_method(a: Any, *choices: Any, mode: Any = "raise") -> Any:
    return np.choose(a, choices[0] if len(choices) == 1 else choices, mode=mode)
