"""Saved operands. An array is only borrowed, and copied when something might overwrite it."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.linker import structures
from srcad.linker.levels import Level
from srcad.linker.memory import Array, root_of, stand_in
from srcad.linker.reach import LEAVES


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

    def save(self, value: Any, contents: bool = True, depth: int = 0) -> Any:
        """What `restored` turns into `value` as it is now, or without `contents` into its like."""
        if type(value) is np.ndarray:
            if not contents and value.dtype.kind in "biufc":
                return stand_in(value.shape, value.dtype)
            owner = value if value.base is None else root_of(value)
            loans = self.by_owner.setdefault(id(owner), {})
            loan = loans.get(id(value))
            if loan is None:
                loan = loans[id(value)] = Loan(value)
            return loan
        if type(value) in LEAVES:
            return value
        items = structures.children(value)
        if items is None or depth > structures.MAX_DEPTH:
            return value.copy() if isinstance(value, np.ndarray) else value
        saved = {key: self.save(item, contents, depth + 1) for key, item in items.items()}
        if type(value) in (list, tuple):
            return Nested(type(value), saved)
        return Nested(structures.rebuilt(value, dict.fromkeys(items)), saved)

    def recall(self, array: Array) -> None:
        """Copies what is borrowed from the memory of `array`, which is about to change."""
        loans = self.by_owner.pop(id(array if array.base is None else root_of(array)), None)
        if loans:
            self._copy(loans)

    def recall_all(self) -> None:
        """Copies all that is borrowed, before code runs whose writes cannot be seen."""
        while self.by_owner:
            self._copy(self.by_owner.popitem()[1])

    def _copy(self, loans: dict[int, Loan]) -> None:
        for loan in loans.values():
            loan.array = self.outer.copy(loan.array)


def restored(saved: Any) -> Any:
    if type(saved) is Loan:
        return saved.array
    if type(saved) is not Nested:
        return saved
    if saved.like is list or saved.like is tuple:
        return saved.like([restored(item) for item in saved.items.values()])
    return structures.rebuilt(saved.like, {k: restored(item) for k, item in saved.items.items()})
