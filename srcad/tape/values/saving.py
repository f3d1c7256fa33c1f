"""Saved operands. An array is saved by reference, and copied before anything may overwrite it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from srcad import budgets
from srcad.tape.levels import Level
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array, root_of, stand_in
from srcad.tape.values.meter import Meter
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
        limit = budgets.in_force.get()
        self.meter = Meter(*limit, self._release) if limit else None

    def _release(self) -> None:
        for held in (self.by_owner, self._out_of_reach, self._last_copies):
            held.clear()

    def save(self, value: Any, contents: bool = True, depth: int = 0) -> Any:
        """What `restored` turns into `value` as it is now, or without `contents` into its like."""
        if type(value) is np.ndarray:
            if not contents and value.dtype.kind in "biufc":
                return stand_in(value.shape, value.dtype)
            if self.logger is not None:
                self._close_log()
            if self.meter and not self._checkpoints and self.meter.needs_checkpoints:
                self._open_checkpoint()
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
        if self.meter and id(owner) not in self.by_owner and id(owner) not in self._out_of_reach:
            self.meter.keep(0 if self.meter.is_given(owner) else owner.nbytes)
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
            references = (
                *self.by_owner.pop(owner, {}).values(),
                *self._out_of_reach.pop(owner, ()),
            )
            self._let_go(array)
            for reference in references:
                reference.array = self._copy(reference.array)

    def _let_go(self, array: Array) -> None:
        """Copies of its saved parts take the place of the array's owner."""
        if self.meter and not self.meter.is_given(owner := root_of(array)):
            self.meter.keep(-owner.nbytes)

    def _copy(self, array: Array) -> Array:
        if self.meter:
            self.meter.keep(array.nbytes)
        return self.outer.copy(array)  # type: ignore[no-any-return]

    def copy_all(self, is_safe: Callable[[Array], bool] | None = None) -> None:
        """Copies all that is saved by reference, before code runs whose writes cannot be seen.

        `is_safe` tells the arrays that this code cannot reach.
        """
        if self.logger is not None:
            self.logger.forget_all(is_safe)
        while is_safe is None and self._out_of_reach:
            hidden = self._out_of_reach.popitem()[1]
            self._let_go(hidden[0].array)
            for reference in hidden:
                reference.array = self._copy(reference.array)
        while self.by_owner:
            owner, references = self.by_owner.popitem()
            first = next(iter(references.values())).array
            for reference in references.values():
                if is_safe is None or not is_safe(reference.array):
                    reference.array = self._shared_copy(owner, reference.array)
                else:
                    self._out_of_reach.setdefault(owner, []).append(reference)
            if owner not in self._out_of_reach:
                self._let_go(first)

    def _shared_copy(self, owner: int, array: Array) -> Array:
        """A constant that is saved at each turn of a loop is copied only when it has changed."""
        if self.outer.sweeps or array.nbytes < _LEAST_SHARED_BYTES:
            return self._copy(array)
        key = owner, array.shape, array.dtype
        last = self._last_copies.get(key)
        if last is None or not np.array_equal(last, array):
            last = self._last_copies[key] = array.copy(order="K")
            if self.meter:
                self.meter.keep(last.nbytes)
        return last

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        """A checkpoint. An inner derivative keeps its arrays, which the outer one knows by name."""
        self._open_checkpoint()
        try:
            yield
        finally:
            self._checkpoints -= 1
        # The collector may end an abandoned loop in the middle of a change to the log. So after an
        # exception, the log is closed when the next array is saved.
        self._close_log()

    def _close_log(self) -> None:
        if not self._checkpoints:
            self.cut()
            self.logger = None

    def _open_checkpoint(self) -> None:
        self._close_log()
        if not self._checkpoints and not self.outer.sweeps:
            self.logger = Logger(self._refer_to, self._replayed, self.meter)
        self._checkpoints += 1

    def finish(self) -> None:
        """The function has returned. A checkpoint that the budget opened ends here."""
        if self.meter:
            self.cut()
            self.logger = None
            self.meter.finish()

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
