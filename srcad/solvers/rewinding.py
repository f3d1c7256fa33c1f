"""Makes each further call of a user's function start from the state of the solver's first.

Otherwise one call would leave numbers for the next without their derivative, in a cache or as a
warm start.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from srcad.solvers.problems import is_active
from srcad.tape import levels
from srcad.tape.levels import PLAIN, Level
from srcad.tape.snapshots import Sealed, Snapshot
from srcad.tape.values.buffers import Array


class Start(Sealed):
    """The state within reach of `roots` before the solver runs, with its derivative."""

    def __init__(self, level: Level, roots: Any) -> None:
        self.snapshot = Snapshot(roots)
        self._active = {
            id(array): level.copy(array)
            for array, _ in self.snapshot.arrays
            if is_active(level, array)
        }

    @property
    def changes_only_variables(self) -> bool:
        return not (self.snapshot.written or self.snapshot.generators)

    def _arrays(self) -> list[tuple[Array, Array]]:
        """The arrays of floats that the solver's calls wrote to, each with what it held."""
        written = [pair for pair in self.snapshot.written if pair[0].dtype.kind in "fc"]
        return [(array, self._active.get(id(array), kept)) for array, kept in written]

    @contextlib.contextmanager
    def rewound(self, level: Level) -> Iterator[None]:
        present = [(array, level.copy(array)) for array, _ in self._arrays()]
        with self.snapshot.installed():
            try:
                _write(level, self._arrays())
                yield
            finally:
                _write(level, present)

    def rewind(self, level: Level) -> None:
        """Inside `rewound`."""
        _write(level, self._arrays())
        self.snapshot.rewind()

    def afresh(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def again(*args: Any) -> Any:
            return call_and_rewind(self, function, *args)

        return again


def following(before: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    def both(*args: Any) -> Any:
        before(*args)
        return function(*args)

    return both


def _write(level: Level, contents: list[tuple[Array, Array]]) -> None:
    for sweep in level.sweeps:
        sweep.saved.copy_all()  # the snapshot puts arrays back where no sweep sees
    for array, values in contents:
        level.call(operator.setitem, array, ..., values)


def call_and_rewind(start: Start, function: Any, *args: Any) -> Any:
    return _call_and_rewind(PLAIN, start, function, *args)


def _call_and_rewind(level: Level, start: Start, function: Any, *args: Any) -> Any:
    try:
        result = level.call(function, *args)
        # It may be a buffer that is about to be put back.
        return level.copy(result) if type(result) is np.ndarray else result
    finally:
        start.rewind(level)


levels.at_level[call_and_rewind] = _call_and_rewind
