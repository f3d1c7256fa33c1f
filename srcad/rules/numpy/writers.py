"""Functions and methods that write to an array, defined by item assignment."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.rules.declare import composite
from srcad.rules.entry import Effect
from srcad.rules.numpy.rearranging import common_dtype, in_range, index_along_axis


def _assign_flat(a: Any, places: Any, values: Any) -> None:
    """Writes at flat indices that are not negative, repeating `values` if there are too few."""
    if np.ndim(values) > 0:
        if np.size(values) == 0:
            return
        values = np.resize(values, places.shape)
    if a.ndim < 2:
        (a if a.ndim else a[None])[places] = values
    else:
        a[np.unravel_index(places, a.shape)] = values


@composite(np.put, effect=Effect.WRITES)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places = np.ravel(in_range(ind, a.size, mode))
    if np.any((places < -a.size) | (places >= a.size)):
        raise IndexError("index is out of bounds for the flattened array")
    _assign_flat(a, places % a.size, v)


@composite(np.ndarray.put, effect=Effect.WRITES)
def put_method(a: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    np.put(a, indices, values, mode)


@composite(np.put_along_axis, effect=Effect.WRITES)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        np.put(arr, indices, np.broadcast_to(values, indices.shape))
    else:
        arr[index_along_axis(arr, indices, axis)] = values


def _masked_places(a: Any, mask: Any) -> Any:
    if np.size(mask) != a.size:
        raise ValueError("mask and data must be the same size")
    return np.flatnonzero(mask)


@composite(np.place, effect=Effect.WRITES)
def place(arr: Any, mask: Any, vals: Any) -> None:
    places = _masked_places(arr, mask)
    if np.size(vals) == 0 and places.size > 0:
        raise ValueError("Cannot insert from an empty array!")
    _assign_flat(arr, places, vals)


@composite(np.putmask, effect=Effect.WRITES)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    places = _masked_places(a, mask)
    if np.ndim(values) == 0:
        _assign_flat(a, places, values)
    elif np.size(values) > 0:
        _assign_flat(a, places, np.ravel(values)[places % np.size(values)])


@composite(np.copyto, effect=Effect.WRITES)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    adapts = type(src) in (int, float, complex)
    if not np.can_cast(common_dtype([src, dst] if adapts else [src]), dst.dtype, casting):
        raise TypeError("cannot cast the source to the dtype of the destination")
    dst[...] = src if where is True else np.where(where, np.asarray(src, dst.dtype), dst)


@composite(np.ndarray.fill, effect=Effect.WRITES)
def fill(a: Any, value: Any, /) -> None:
    if np.ndim(value) > 0:
        raise ValueError("setting an array element with a sequence.")
    a[...] = value


@composite(np.fill_diagonal, effect=Effect.WRITES)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim == 2 and wrap:
        _assign_flat(a, np.arange(0, a.size, a.shape[1] + 1), val)
        return
    if a.ndim > 2 and a.shape != a.shape[:1] * a.ndim:
        raise ValueError("All dimensions of input must be of equal length")
    steps = np.arange(min(a.shape[0], a.shape[1]))
    if np.ndim(val) == 0:
        a[(steps,) * a.ndim] = val
    elif np.size(val) > 0:
        a[(steps,) * a.ndim] = np.ravel(val)[steps % np.size(val)]


@composite(np.ndarray.__setitem__, effect=Effect.WRITES)
def setitem_method(a: Any, key: Any, value: Any, /) -> None:
    a[key] = value


def _flat_places(a: Any, key: Any) -> Any:
    return range(a.size)[key] if isinstance(key, (int, np.integer)) else np.arange(a.size)[key]


@composite(np.flatiter.__setitem__, effect=Effect.WRITES)
def flat_setitem(flat: Any, key: Any, value: Any, /) -> None:
    _assign_flat(flat.base, np.ravel(_flat_places(flat.base, key)), value)


class FlatEntries:
    """Stands for `a.flat`, whose own methods read and write memory where no sweep can follow."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0

    def __len__(self) -> int:
        return int(self.base.size)

    def __getitem__(self, key: Any) -> Any:
        places = _flat_places(self.base, key)
        entries = np.atleast_1d(self.base)
        return entries[np.unravel_index(places, entries.shape)]

    def __setitem__(self, key: Any, value: Any) -> None:
        flat_setitem(self, key, value)

    def __iter__(self) -> Iterator[Any]:
        while self.index < self.base.size:
            yield self.__next__()

    def __next__(self) -> Any:
        if self.index >= self.base.size:
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def copy(self) -> Any:
        return self.base.flatten()


@composite(np.ndarray.flat)
def flat(a: Any) -> FlatEntries:
    return FlatEntries(np.asarray(a))
