"""Which memory an array refers to, and where in it.

An array's *root* is the array at the end of its chain of bases. A sweep keeps one `Buffer` for
each root that holds a derivative. `rerooted` starts a new chain on the same memory, which is how
an array gets an identity of its own without being copied.
"""

from __future__ import annotations

import functools
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

Array = np.ndarray[Any, Any]

_NOTHING = bytes(64)


class Cell:
    """An active scalar. It keeps the number alive, so that no other object takes its id."""

    __slots__ = ("dtype", "number", "origins")
    shape: tuple[int, ...] = ()

    def __init__(self, number: Any, dtype: np.dtype[Any], origins: int) -> None:
        self.number = number
        self.dtype = dtype
        self.origins = origins  # a bit for each differentiated argument that it depends on

    @property
    def holder(self) -> Cell:
        return self


class Buffer:
    """An active root array. Its shadow stands for the bytes from `start`, `size` of them."""

    __slots__ = ("dtype", "offset", "origins", "root", "shape", "size", "start", "strides")

    def __init__(self, root: Array, origins: int) -> None:
        self.shape, self.strides, self.dtype = root.shape, root.strides, root.dtype
        self.origins = origins
        self.root: Any = None  # a weak reference, set by the sweep
        self.start: int | None = None
        self.offset, self.size = 0, root.nbytes

    @property
    def holder(self) -> Buffer:
        return self

    def frame(self, root: Array, owner: Array) -> int:
        """Lays the shadow out like the memory of `owner`, and returns where that starts."""
        self.start, end = byte_bounds(owner)
        self.offset, self.size = address(root) - self.start, end - self.start
        return self.start


class BufferView:
    """Part of a buffer, by the offset and strides that the primal array really has."""

    __slots__ = ("dtype", "holder", "offset", "shape", "strides")

    def __init__(self, buffer: Buffer, array: Array, root: Array) -> None:
        start = buffer.frame(root, root) if buffer.start is None else buffer.start
        self.holder = buffer
        self.offset = address(array) - start
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype


Region = Buffer | BufferView
Ref = Cell | Buffer | BufferView


class _Boundary:
    """The base of a rerooted array. Only the sweeps with one of the `keys` see a new root."""

    def __init__(self, array: Array, keys: Container[object]) -> None:
        self.__array_interface__ = array.__array_interface__
        self.base = array
        self.keys = keys


def rerooted(array: Array, keys: Container[object]) -> Array:
    return np.asarray(_Boundary(array, keys))


def root_of(array: Array, key: object = None) -> Array:
    """The root as the sweep with this key sees it; without a key, the memory's real owner."""
    base: Any = array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        elif type(base) is _Boundary and key in base.keys:
            break
        beneath = base.obj if type(base) is memoryview else getattr(base, "base", None)
        base = None if beneath is base else beneath
    return array


def address(array: Array) -> int:
    found: int = array.__array_interface__["data"][0]
    return found


def overlaps_itself(array: Array | Region) -> bool:
    """Whether two entries may be the same memory, as in a broadcast or a sliding window."""
    extent = array.dtype.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1:
            if stride < extent:
                return 0 not in array.shape
            extent += stride * (length - 1)
    return False


def shares_memory(a: Array, b: Array) -> bool:
    """Exact where that is quick to find out, and otherwise True."""
    return bool(np.may_share_memory(a, b, max_work=1000))  # type: ignore[arg-type]


def part_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The real dtype that a float or complex dtype is made of."""
    return dtype if dtype.kind != "c" else np.dtype(dtype.char.lower())


@functools.lru_cache(maxsize=1024)
def stand_in(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array of zeros that takes no memory."""
    return np.ndarray(shape, dtype, _NOTHING, 0, (0,) * len(shape))
