"""Counts what a tape holds, and keeps that within the budget, or else the machine's memory."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from srcad import capacity, context
from srcad.budgets import LARGE, Budget, OutOfMemory, OverBudget
from srcad.libraries import is_library
from srcad.tape.rewriting import is_general
from srcad.tape.rewriting.regions import regions
from srcad.tape.values.buffers import Array, root_of
from srcad.tape.values.reach import reachable

# About what one step takes in Python objects, without its arrays.
_STEP_BYTES = 1200
# Shares of the budget: what is saved before checkpoints begin, and what one segment may replay.
_FREE_SHARE, _SEGMENT_SHARE = 1 / 8, 3 / 8
# Without a budget, the system is asked for its free memory after this many bytes of new arrays.
_LOOK_EVERY = 64 << 20
_RESERVE = 256 << 20


class Meter:
    """`given` are the objects that the caller holds. `release` drops all that has been saved."""

    def __init__(self, budget: Budget, given: Any, release: Callable[[], None]) -> None:
        self.budget, self._release = budget, release
        arrays = (item for item in reachable(given) if isinstance(item, np.ndarray))
        self._given = {id(root): root for root in map(root_of, arrays)}
        self.tape: list[Any] = []
        # The arrays that the tape holds, and the most that one step of the backward sweep adds.
        self._kept = self._passing = 0.0
        self._dropped_steps = self._dropped_bytes = 0
        # Where the budget ran out, if it has.
        self._over: tuple[str, str] | None = None

    @property
    def segment_size(self) -> float:
        return self.budget.size * _SEGMENT_SHARE

    @property
    def needs_checkpoints(self) -> bool:
        return self._kept > self.budget.size * _FREE_SHARE

    @property
    def _held(self) -> float:
        return self._kept + _STEP_BYTES * (len(self.tape) + self._dropped_steps)

    def is_given(self, owner: Array) -> bool:
        return id(owner) in self._given

    def keep(self, size: int) -> None:
        self._kept += size

    def reserve(self, size: float) -> None:
        self._passing = max(self._passing, size)

    def check(self) -> None:
        """Past the budget the function runs on with nothing saved, to find how much it needs."""
        if self._held + self._passing - self._dropped_bytes > self.budget.size:
            self._over, self._dropped_bytes = self._over or _running_loop(), int(self._held)
            self._dropped_steps += len(self.tape)
            self.tape.clear()
            self._release()

    def finish(self) -> None:
        """Raised only after the function has returned, where none of its handlers can catch it."""
        self.check()
        if self._over:
            place, what = self._over
            # With a larger budget, checkpoints begin later and segments are longer.
            needed = max(self._held / (1 / 2 - _FREE_SHARE), self._held + self._passing)
            raise self.budget.exceeded(place, f"{what}, which runs on the tape,", needed)


class Lookout:
    """Where the system lends memory that it does not have, it would kill the process instead."""

    def __init__(self) -> None:
        self.next_look = _LOOK_EVERY
        self._first: float | None = None

    def look(self, bytes_made: int) -> None:
        self.next_look = bytes_made + _LOOK_EVERY
        resident = capacity.resident()
        self._first = resident if self._first is None else self._first
        if resident - self._first > 2 * _RESERVE and capacity.available() < _RESERVE:
            raise OutOfMemory.at(*_running_loop())


def blame_tape(error: MemoryError, tape: list[Any], bytes_made: int) -> MemoryError:
    """An allocation has failed. If the tape is small, the error is the function's own."""
    if isinstance(error, OutOfMemory | OverBudget) or bytes_made + _STEP_BYTES * len(tape) < LARGE:
        return error
    tape.clear()
    return OutOfMemory.at(*_outermost_loop([*traceback.walk_tb(error.__traceback__)]))


def _running_loop() -> tuple[str, str]:
    return _outermost_loop([*traceback.walk_stack(sys._getframe())][::-1])


def _outermost_loop(frames: list[tuple[FrameType, int]]) -> tuple[str, str]:
    """The place of the first loop that these frames of the user's are in, and a word for it."""
    for frame, line in frames:
        filename = frame.f_code.co_filename
        if line and is_general(frame.f_code) and not is_library(frame.f_globals.get("__name__")):
            nodes = (r.node for r in regions if r.is_loop and r.source.filename == filename)
            if starts := [node.lineno for node in nodes if node.lineno <= line <= node.end_lineno]:
                return f"{filename}:{min(starts)}", "this loop"
    filename, line = context.account().function[:2]
    return filename and f"{filename}:{line}", "the function"
