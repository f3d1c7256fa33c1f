"""The memory that objects written in C can read, although they show no reference to its array.

A tensor or a ctypes array says where its memory is. A Cython object does not, but each typed
memoryview in it has an object on the heap, whose class tells the package that made it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.kinds import is_heap_type
from srcad.libraries import is_library
from srcad.tape.values.buffers import Array

_IMMUTABLE_TYPE = 1 << 8
_BUFFERS = frozenset({"_ctypes", "ctypes", "array", "mmap"})
# A search of the heap takes tens of milliseconds, so one call of a gradient makes only this many.
_MOST_SEARCHES = 3


def _native_package(kind: type) -> str | None:
    """The package of the C class that `kind` is built on, if that could hold an array unseen."""
    if kind in (bytearray, memoryview):
        return "builtins"
    for base in kind.__mro__[:-1]:
        package = str(base.__module__).partition(".")[0]
        is_python = is_heap_type(base) and not base.__flags__ & _IMMUTABLE_TYPE
        is_python = is_python and ("__dict__" in dir(base) or "__slots__" in vars(base))
        if package in _BUFFERS or not (is_python or is_library(package)):
            return package
    return None


native_package: Callable[[type], str | None] = functools.lru_cache(4096)(_native_package)


class Holders:
    """What one sweep has found out about such objects."""

    def __init__(self) -> None:
        self._lent: dict[int, tuple[Any, list[Array]]] = {}
        self._views: dict[str, list[Array]] = {}
        self._searches, self._epoch = 0, -1

    def note(self, holder: Any, arrays: list[Array]) -> None:
        """`holder` has been seen to keep these."""
        self._lent.setdefault(id(holder), (holder, []))[1].extend(arrays)

    def memory_of(self, item: Any, epoch: int) -> list[Array]:
        """Arrays over what it may read. The heap is searched again only in a new `epoch`."""
        package = native_package(type(item))
        if package is None:
            return []
        if (exposed := _exposed(item)) is not None:
            return [exposed]
        if epoch != self._epoch and self._searches < _MOST_SEARCHES:
            self._views, self._epoch = _typed_memoryviews(), epoch
            self._searches += 1
        return [*self._lent.get(id(item), (None, ()))[1], *self._views.get(package, ())]


def _exposed(item: Any) -> Array | None:
    # Each protocol has errors of its own for memory that it cannot show.
    with contextlib.suppress(Exception):
        return np.frombuffer(item, np.uint8)
    with contextlib.suppress(Exception):
        return np.asarray(memoryview(item))
    with contextlib.suppress(Exception):
        return np.from_dlpack(item.detach() if hasattr(type(item), "detach") else item)
    return None


def _typed_memoryviews() -> dict[str, list[Array]]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if kind.__name__ == "memoryview"}
    kinds.discard(memoryview)
    found: dict[str, list[Array]] = collections.defaultdict(list)
    for view in [item for item in objects if type(item) in kinds] if kinds else ():
        arrays = (each for each in gc.get_referents(view) if isinstance(each, np.ndarray))
        found[str(type(view).__module__).partition(".")[0]] += arrays
    return found
