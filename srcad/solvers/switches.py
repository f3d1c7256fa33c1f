"""Finds the times at which a function switches its formula, and how those times move."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from srcad.solvers import derivatives
from srcad.solvers.closures import Closed
from srcad.solvers.problems import Unsolved
from srcad.solvers.watching import Note, Watched, logged, noting
from srcad.tape.levels import PLAIN, Level
from srcad.tape.values.buffers import Array

SPLIT = "Split the range at the switch and solve each part apart, or smooth the switch."


class Point(NamedTuple):
    t: float
    y: Array
    rate: Array
    notes: list[Note]

    @property
    def outcomes(self) -> list[tuple[str, bytes]]:
        """Of the switches that can move. Adding 0 makes the two zeros one."""
        return [(note.name, (note.outcome + 0.0).tobytes()) for note in self.notes if note.moves]

    @property
    def ties(self) -> int:
        return sum(int(np.sum(n.margin == 0)) for n in self.notes if n.margin is not None)


@dataclass(frozen=True)
class Switch:
    """The last point before a switch and the first after it, and which margin marks it."""

    before: Point
    after: Point
    note: int
    entry: int
    slope: float  # of the margin, in time


class Scanner:
    """`order` is that of the derivative. `has_state` says whether the field is the rate of `y`.

    It is used while `closed` is installed.
    """

    def __init__(self, closed: Closed, order: int, has_state: bool) -> None:
        self.closed, self.order, self.has_state = closed, order, has_state
        self.field, self.theta, kinks = derivatives.field_of(closed), closed.theta, order > 1

        def call(t: Any, y: Any) -> Any:
            return noting(closed, kinks, t, y)

        self._noting: Any = derivatives.Repeated(call, closed, "python")

    def watch(self, t: Any, y: Array, margins: bool = False) -> Watched:
        point = t if np.ndim(t) else float(t), y.copy(), self.theta
        return Watched(PLAIN, self.field, point, self.order > 1, margins)

    def survey(self, level: Level, t: float, y: Array) -> tuple[bool, bool]:
        """Whether the field may have a switch that moves, and whether it reads the time.

        If one call meets nothing that could switch, every other call takes the same path.
        """
        if any(sweep.cuts is not None for sweep in level.sweeps):
            level.call(self.field, float(t), y, self.closed.active_theta)  # an outer solve watches
        found = self._noting(float(t), y.copy())
        logged.clear()
        if found is not None:
            return found[0] is not None, found[2]
        self._noting, watched = None, self.watch(t, y)
        return bool(watched.notes), watched.reads_time

    def point(self, t: float, y: Array) -> Point:
        if self._noting is None:
            watched = self.watch(t, y)
            return Point(float(t), y.copy(), watched.value, watched.notes)
        logged.clear()
        return Point(float(t), y.copy(), self._noting(float(t), y.copy())[0], logged.copy())

    def margin(self, level: Level, switch: Switch, *point: Any) -> Any:
        notes = Watched(level, self.field, point, self.order > 1, True).notes
        return notes[switch.note].margin[switch.entry : switch.entry + 1]

    def first_change(self, start: Point, end: Point, path: Any) -> tuple[Point, Switch | None]:
        """The point just past the first change of outcome, and the switch if it matters.

        `path(t)` is the state between the two points.
        """
        before, after = start, end
        while abs(after.t - before.t) > 1e-11 * abs(end.t - start.t):
            t = before.t + (after.t - before.t) / 2
            if t in (before.t, after.t):
                break
            middle = self.point(t, path(t))
            before, after = (
                (middle, after) if middle.outcomes == start.outcomes else (before, middle)
            )
        before, after = self._off_ties(before, start, path), self._off_ties(after, end, path)
        change = np.abs(after.rate - before.rate)
        usual = 1e-6 * np.abs(end.rate - start.rate) + 1e-9 * np.abs(before.rate)
        jumps = bool(np.any(~(change <= usual)))
        return after, self._switch(before, after, jumps) if jumps or self.order > 1 else None

    def _off_ties(self, point: Point, towards: Point, path: Any) -> Point:
        """At a margin of exactly 0, `np.sign` and the slope of `np.maximum` are on neither side."""
        moved, usual = point, towards.ties
        for part in (1e-11, 1e-9, 1e-7, 1e-5, 1e-3):
            if moved.ties <= usual:
                return moved
            t = point.t + part * (towards.t - point.t)
            moved = self.point(t, path(t))
        return point

    def _switch(self, before: Point, after: Point, jumps: bool) -> Switch | None:
        watched = self.watch(before.t, before.y, margins=True)
        before = before._replace(notes=watched.notes)
        after = after._replace(notes=self.watch(after.t, after.y).notes)
        pace = before.rate if self.has_state else np.zeros_like(before.y)
        rng = np.random.default_rng(0)
        # The first direction is that of time; the second stands for any change of the inputs.
        seeds = [
            np.array([1.0, 0.0]),
            np.stack([pace, rng.normal(size=pace.size)], 1),
            np.stack([np.zeros(self.theta.size), rng.normal(size=self.theta.size)], 1),
        ]
        slopes = watched.push(PLAIN, seeds, 2)
        found: list[tuple[Switch, float]] = []
        for k, (old, new) in enumerate(zip(before.notes, after.notes, strict=False)):
            if old.name != new.name or old.outcome.shape != new.outcome.shape:
                break
            for entry in np.flatnonzero(old.outcome != new.outcome).tolist():
                if old.margin is None:
                    if found:
                        continue
                    raise Unsolved(f"its function switches on the result of {old.name}", SPLIT)
                slope, drift = (0.0, 0.0) if slopes[k] is None else slopes[k][entry]
                step = abs(new.margin[entry] - old.margin[entry])
                allowed = 100 * abs(slope * (after.t - before.t)) + 1e-9 * (abs(drift) + abs(slope))
                if found and step > allowed:
                    continue  # it is changed by the jump, and is not its cause
                if slope == 0 or not np.isfinite(slope):
                    if jumps and drift != 0:
                        raise Unsolved("its solution touches a switch without crossing it", SPLIT)
                    return None
                found.append((Switch(before, after, k, entry, float(slope)), drift / slope))
        if not (found or jumps):
            return None
        if not found:
            raise Unsolved("its function switches for a reason that srcad cannot see", SPLIT)
        if not np.allclose([drift for _, drift in found], found[0][1], 1e-6, 0):
            raise Unsolved("two switches of its function coincide, and can move apart", SPLIT)
        return found[0][0] if found[0][1] != 0 else None
