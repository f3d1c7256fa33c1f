"""Iterators that a solver's function draws from. They cannot be put back, so they are replayed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.tape.values.classes import MISSING, find, python_method

# A derivative may need this many times as many items as the solver did.
_MOST_ROUNDS = 1000


def cannot_go_back(kind: type) -> bool:
    """An iterator written in Python keeps its place in attributes, which can be put back."""
    # `hasattr` would run a descriptor. A mock's makes a new mock, so a snapshot would never end.
    is_only_iterator = issubclass(kind, Iterator) and find(kind.__mro__, "__getitem__") is MISSING
    return is_only_iterator and not python_method(kind, "__next__")


class Noting:
    """Gives the items of `source` during the solver's own call, and keeps them."""

    def __init__(self, source: Iterator[Any], replay: Replay) -> None:
        self._source, self._replay = source, replay

    def __iter__(self) -> Noting:
        return self

    def __next__(self) -> Any:
        try:
            item = next(self._source)
        except StopIteration:
            self._replay.rounds = 1
            raise
        self._replay.items.append(item)
        return item

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


class Replay:
    """Gives the same items again, and then from the start unless their source had ended."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.position, self.rounds = 0, _MOST_ROUNDS

    def __iter__(self) -> Replay:
        return self

    def __next__(self) -> Any:
        position, count = self.position, len(self.items)
        if position >= count * self.rounds:
            raise StopIteration
        self.position = position + 1
        return self.items[position % count]

    def first_change(self) -> int:
        """Where it starts to give other items. A function that depends on them shows it there."""
        first = self.items[:1]
        differs = (
            item is not first[0] and not np.array_equal(item, first[0]) for item in self.items
        )
        return next((k for k, found in enumerate(differs) if found), 0)
