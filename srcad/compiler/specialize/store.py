"""The state of the program being specialised: variables, contents and control flags."""

from __future__ import annotations

from srcad.compiler.specialize.abstract import UNBOUND, Location, Stored, clock

_Slot = tuple[Stored, int]
_EMPTY: _Slot = (UNBOUND, 0)


class Store:
    """Keeps a journal, so that a branch or a trial pass of a loop can be taken back."""

    def __init__(self) -> None:
        self._slots: dict[Location, _Slot] = {}
        self._journal: list[tuple[Location, _Slot]] = []
        # For each location read, when the oldest value seen there was written.
        self.oldest_reads: dict[Location, int] = {}

    def __getitem__(self, location: Location) -> Stored:
        value, written = self._slots.get(location, _EMPTY)
        if written < self.oldest_reads.get(location, written + 1):
            self.oldest_reads[location] = written
        return value

    def __setitem__(self, location: Location, value: Stored) -> None:
        self._journal.append((location, self._slots.get(location, _EMPTY)))
        self._slots[location] = value, next(clock)

    def begin_with(self, location: Location, value: Stored) -> None:
        """Gives a location that was never written the value that it has had from the start."""
        self._slots[location] = value, 0

    def peek(self, location: Location) -> Stored:
        """Reads without counting as a use by the program."""
        return self._slots.get(location, _EMPTY)[0]

    def mark(self) -> int:
        return len(self._journal)

    def roll_back(self, mark: int) -> dict[Location, Stored]:
        """Undoes the writes since `mark`, and returns the values that they had left."""
        undone = self._journal[mark:]
        changes = {location: self._slots[location][0] for location, _ in undone}
        self._slots.update(reversed(undone))
        del self._journal[mark:]
        return changes
