"""Saved operands. An array is saved by reference, and copied before anything may overwrite it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from srcad.tape.levels import Level
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array, root_of, stand_in
from srcad.tape.values.reach import LEAVES
from srcad.tape.values.replay import Logger, Recomputed

# A smaller copy is not worth comparing with the one before it.
_LEAST_SHARED_BYTES = 1024


class Reference:
    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


class Nested:
    """A saved container, whose items are saved in turn."""

    __slots__ = ("items", "like")

    def __init__(self, like: Any, items: dict[Any, Any]) -> None:
        self.like, self.items = like, items


class SavedArrays:
    def __init__(self, outer: Level) -> None:
        self.outer = outer
        self.by_owner: dict[int, dict[int, Reference]] = {}
        # Set while a checkpoint is open.
        self.logger: Logger | None = None
        self._checkpoints = 0
        self._replayed: list[Any] = [(None, None)]
        # Active arrays, which most unseen code cannot reach and so need not look through.
        self._out_of_reach: dict[int, list[Reference]] = {}
        self._last_copies: dict[Any, Array] = {}

    def save(self, value: Any, contents: bool = True, depth: int = 0) -> Any:
        """What `restored` turns into `value` as it is now, or without `contents` into its like."""
        if type(value) is np.ndarray:
            if not contents and value.dtype.kind in "biufc":
                return stand_in(value.shape, value.dtype)
            return (self.logger and self.logger.saved(value)) or self._refer_to(value)
        if type(value) in LEAVES:
            return value
        items = structures.children(value)
        if items is None or depth > structures.MAX_DEPTH:
            return value.copy() if isinstance(value, np.ndarray) else value
        saved = {key: self.save(item, contents, depth + 1) for key, item in items.items()}
        if type(value) in (list, tuple):
            return Nested(type(value), saved)
        return Nested(structures.rebuilt(value, dict.fromkeys(items)), saved)

    @property
    def is_empty(self) -> bool:
        return not (self.by_owner or self._out_of_reach or self.logger)

    def _refer_to(self, array: Array) -> Reference:
        owner = array if array.base is None else root_of(array)
        references = self.by_owner.setdefault(id(owner), {})
        reference = references.get(id(array))
        if reference is None:
            reference = references[id(array)] = Reference(array)
        return reference

    def overwrite(self, function: Any, array: Array, *args: Any) -> None:
        """Calls `function(array, *args)`, which writes to `array`."""
        if self.logger is not None:
            self.logger.write(self.copy_before_write, function, array, *args)
        else:
            self.copy_before_write(array)
            self.outer.call(function, array, *args)

    def copy_before_write(self, array: Array) -> None:
        """Copies what is saved of the memory of `array`, which is about to change."""
        if self.logger is not None:
            self.logger.forget(array)
        owner = id(array if array.base is None else root_of(array))
        if owner in self.by_owner or owner in self._out_of_reach:
            for reference in (
                *self.by_owner.pop(owner, {}).values(),
                *self._out_of_reach.pop(owner, ()),
            ):
                reference.array = self.outer.copy(reference.array)

    def copy_all(self, is_safe: Callable[[Array], bool] | None = None) -> None:
        """Copies all that is saved by reference, before code runs whose writes cannot be seen.

        `is_safe` tells the arrays that this code cannot reach.
        """
        if self.logger is not None:
            self.logger.forget_all(is_safe)
        while is_safe is None and self._out_of_reach:
            for reference in self._out_of_reach.popitem()[1]:
                reference.array = self.outer.copy(reference.array)
        while self.by_owner:
            owner, references = self.by_owner.popitem()
            for reference in references.values():
                if is_safe is None or not is_safe(reference.array):
                    reference.array = self._shared_copy(owner, reference.array)
                else:
                    self._out_of_reach.setdefault(owner, []).append(reference)

    def _shared_copy(self, owner: int, array: Array) -> Array:
        """A constant that is saved at each turn of a loop is copied only when it has changed."""
        if self.outer.sweeps or array.nbytes < _LEAST_SHARED_BYTES:
            return self.outer.copy(array)  # type: ignore[no-any-return]
        key = owner, array.shape, array.dtype
        last = self._last_copies.get(key)
        if last is None or not np.array_equal(last, array):
            last = self._last_copies[key] = array.copy(order="K")
        return last

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        """A checkpoint. An inner derivative keeps its arrays, which the outer one knows by name."""
        if not self._checkpoints and not self.outer.sweeps:
            self.logger = Logger(self._refer_to, self._replayed)
        self._checkpoints += 1
        try:
            yield
        finally:
            self._checkpoints -= 1
            if not self._checkpoints:
                self.cut()
                self.logger = None

    def cut(self) -> None:
        if self.logger is not None:
            self.logger.cut()


def restored(saved: Any) -> Any:
    if type(saved) is Reference:
        return saved.array
    if type(saved) is Recomputed:
        return saved.segment.value_of(saved)
    if type(saved) is not Nested:
        return saved
    if saved.like is list or saved.like is tuple:
        return saved.like([restored(item) for item in saved.items.values()])
    return structures.rebuilt(saved.like, {k: restored(item) for k, item in saved.items.items()})
