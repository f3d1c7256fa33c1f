"""The memory that objects written in C can read, although they show no reference to its array.

A tensor or a ctypes array says where its memory is. A Cython object does not, but each typed
memoryview in it has an object on the heap, whose class tells the package that made it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.kinds import is_heap_type
from srcad.libraries import is_library
from srcad.tape.values.buffers import Array, shares_memory

_IMMUTABLE_TYPE = 1 << 8
_BUFFERS = frozenset({"_ctypes", "ctypes", "array", "mmap"})
# A search of the heap takes tens of milliseconds, so one call of a gradient makes only this many.
_MOST_SEARCHES = 3
_MOST_REMEMBERED = 64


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
        # The owners of memory that had no derivative until one was written to it, in that order;
        # and those of them whose memory is another object's.
        self.filled: list[weakref.ref[Array]] = []
        self.foreign: list[weakref.ref[Array]] = []
        self._lent: dict[int, tuple[Any, list[Array]]] = {}
        self._views: dict[str, list[Array]] = {}
        self._searches, self._searched_at = 0, -1
        # For each object, how many of `filled` it is known not to overlap. The last few are kept.
        self._clear: dict[int, tuple[Any, int]] = {}

    def note_filled(self, owner: Array) -> None:
        self.filled.append(weakref.ref(owner))
        self.foreign += self.filled[-1:] * (owner.base is not None)

    def note_kept(self, holder: Any, arrays: list[Array]) -> None:
        self._lent.setdefault(id(holder), (holder, []))[1].extend(arrays)
        self._clear.pop(id(holder), None)

    def filled_in(self, item: Any) -> list[Array]:
        """The filled arrays that this object may read."""
        return self._overlapping(item, lambda: self.memory_of(item))

    def twins_of(self, owner: Array) -> list[Array]:
        """The other filled arrays that lie on the memory of this one."""
        if owner.base is not None:
            return self._overlapping(owner, lambda: [owner])
        self.foreign = [each for each in self.foreign if each() is not None]
        return _sharing(self.foreign, [owner], owner)

    def memory_of(self, item: Any) -> list[Array]:
        """Arrays over what it may read."""
        package = native_package(type(item))
        if package is None:
            return []
        if (exposed := _exposed(item)) is not None:
            return [exposed]
        if self._searched_at != len(self.filled) and self._searches < _MOST_SEARCHES:
            self._views, self._searched_at = _typed_memoryviews(), len(self.filled)
            self._searches += 1
        return [*self._lent.get(id(item), (None, ()))[1], *self._views.get(package, ())]

    def _overlapping(self, item: Any, memory: Callable[[], list[Array]]) -> list[Array]:
        new = self.filled[self._clear.get(id(item), (None, 0))[1] :]
        found = _sharing(new, memory(), item) if new else []
        if not found:
            if len(self._clear) >= _MOST_REMEMBERED:
                del self._clear[next(iter(self._clear))]
            self._clear[id(item)] = item, len(self.filled)
        return found


def _sharing(owners: list[weakref.ref[Array]], arrays: list[Array], besides: Any) -> list[Array]:
    alive = (owner for each in owners if (owner := each()) is not None and owner is not besides)
    return [owner for owner in alive if any(shares_memory(owner, array) for array in arrays)]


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
