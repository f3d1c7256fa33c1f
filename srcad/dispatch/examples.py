"""Remembers what a call's arguments were like, so that its code can be compiled again for a reader.

An example holds no array's memory, and keeps no large object alive.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from srcad import structures
from srcad.compiler.sites import SiteCall
from srcad.datatypes import dataclass

_MOST_PARTS = 20_000
_LONG_LIST = 256
_DEEPEST = 30

Maker = Callable[[], Any]


class _Lost(Exception):
    """A part of the arguments was too large to note, or no longer exists."""


@dataclass(frozen=True)
class Example:
    _make: Maker | None

    @staticmethod
    def of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Example:
        try:
            return Example(_Notes().maker((args, kwargs), 0))
        except _Lost:
            return Example(None)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """Arguments of the same kinds and shapes, in which arrays are zeros."""
        try:
            return self._make() if self._make else None
        except _Lost:
            return None


class _Notes:
    def __init__(self) -> None:
        self.parts_left = _MOST_PARTS
        self.around: set[int] = set()

    def maker(self, value: Any, depth: int) -> Maker:
        self.parts_left -= 1
        if self.parts_left < 0:
            raise _Lost
        cls = type(value)
        if cls is np.ndarray:
            return _blank(value.shape, value.dtype, value.flags.c_contiguous)
        if issubclass(cls, SiteCall):
            return SiteCall
        if cls is list and len(value) > _LONG_LIST and set(map(type, value)) in ({float}, {int}):
            first, count = value[0], len(value)
            return lambda: [first] * count
        parts = _parts(value)
        if parts is None or id(value) in self.around or depth > _DEEPEST:
            return _reference(value)
        self.around.add(id(value))
        makers = {key: self.maker(part, depth + 1) for key, part in parts.items()}
        self.around.remove(id(value))
        return lambda: _assembled(cls, {key: make() for key, make in makers.items()})


def _blank(shape: tuple[int, ...], dtype: Any, is_in_c_order: bool) -> Maker:
    if is_in_c_order:
        return lambda: np.zeros(shape, dtype)
    return lambda: np.zeros((*shape, 2), dtype)[..., 0]


def _parts(value: Any) -> dict[Any, Any] | None:
    cls = type(value)
    if cls is list or cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return dict(enumerate(value))
    if cls is dict or cls is OrderedDict:
        return dict(value)
    is_plain = structures.is_ordinary(cls) and not hasattr(cls, "__del__")
    return structures.stored(value) if is_plain else None


def _assembled(cls: Any, parts: dict[Any, Any]) -> Any:
    if issubclass(cls, dict):
        return cls(parts)
    if cls is list:
        return [*parts.values()]
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts.values())
    return structures.instance_of(cls, parts)


def _reference(value: Any) -> Maker:
    """Weak, unless the object is small or does not allow that."""
    if type(value) is FunctionType and not value.__closure__:
        return lambda: value
    try:
        held = weakref.ref(value)
    except TypeError:
        return lambda: value

    def alive() -> Any:
        if (found := held()) is None:
            raise _Lost
        return found

    return alive
