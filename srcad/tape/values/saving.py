"""Saved operands. An array is only borrowed, and copied when something might overwrite it."""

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


class Loan:
    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


class Nested:
    """A saved container, whose items are saved in turn."""

    __slots__ = ("items", "like")

    def __init__(self, like: Any, items: dict[Any, Any]) -> None:
        self.like, self.items = like, items


class Loans:
    def __init__(self, outer: Level) -> None:
        self.outer = outer
        self.by_owner: dict[int, dict[int, Loan]] = {}
        # Set while a checkpoint is open.
        self.logger: Logger | None = None
        self._checkpoints = 0
        self._replayed: list[Any] = [(None, None)]
        # Loans of active arrays, which most unseen code cannot reach and so need not look through.
        self._out_of_reach: dict[int, list[Loan]] = {}
        self._last_copies: dict[Any, Array] = {}

    def save(self, value: Any, contents: bool = True, depth: int = 0) -> Any:
        """What `restored` turns into `value` as it is now, or without `contents` into its like."""
        if type(value) is np.ndarray:
            if not contents and value.dtype.kind in "biufc":
                return stand_in(value.shape, value.dtype)
            return (self.logger and self.logger.saved(value)) or self._borrow(value)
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

    def _borrow(self, array: Array) -> Loan:
        owner = array if array.base is None else root_of(array)
        loans = self.by_owner.setdefault(id(owner), {})
        loan = loans.get(id(array))
        if loan is None:
            loan = loans[id(array)] = Loan(array)
        return loan

    def overwrite(self, function: Any, array: Array, *args: Any) -> None:
        """Calls `function(array, *args)`, which writes to `array`."""
        if self.logger is not None:
            self.logger.write(self.recall, function, array, *args)
        else:
            self.recall(array)
            self.outer.call(function, array, *args)

    def recall(self, array: Array) -> None:
        """Copies what is borrowed from the memory of `array`, which is about to change."""
        if self.logger is not None:
            self.logger.forget(array)
        owner = id(array if array.base is None else root_of(array))
        if owner in self.by_owner or owner in self._out_of_reach:
            for loan in (
                *self.by_owner.pop(owner, {}).values(),
                *self._out_of_reach.pop(owner, ()),
            ):
                loan.array = self.outer.copy(loan.array)

    def recall_all(self, is_safe: Callable[[Array], bool] | None = None) -> None:
        """Copies what is borrowed, before code runs whose writes cannot be seen.

        `is_safe` tells the arrays that this code cannot reach.
        """
        if self.logger is not None:
            self.logger.forget_all(is_safe)
        while is_safe is None and self._out_of_reach:
            for loan in self._out_of_reach.popitem()[1]:
                loan.array = self.outer.copy(loan.array)
        while self.by_owner:
            owner, loans = self.by_owner.popitem()
            for loan in loans.values():
                if is_safe is None or not is_safe(loan.array):
                    loan.array = self._shared_copy(owner, loan.array)
                else:
                    self._out_of_reach.setdefault(owner, []).append(loan)

    def _shared_copy(self, owner: int, array: Array) -> Array:
        """A constant that is borrowed at each turn of a loop is copied only when it has changed."""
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
            self.logger = Logger(self._borrow, self._replayed)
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
    if type(saved) is Loan:
        return saved.array
    if type(saved) is Recomputed:
        return saved.segment.value_of(saved)
    if type(saved) is not Nested:
        return saved
    if saved.like is list or saved.like is tuple:
        return saved.like([restored(item) for item in saved.items.values()])
    return structures.rebuilt(saved.like, {k: restored(item) for k, item in saved.items.items()})
