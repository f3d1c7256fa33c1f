"""The solution of an ODE as a whole: smooth flows, joined across the switches between them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from srcad.solvers import derivatives, shifts
from srcad.solvers.flows import Flow
from srcad.solvers.problems import Unsolved, constant, is_active, joined, solved, with_value
from srcad.solvers.stepping import Equations, System, failure
from srcad.solvers.switches import SPLIT, Point, Scanner, Switch
from srcad.tape.levels import Level
from srcad.tape.snapshots import Sealed
from srcad.tape.values.buffers import Array

_MOST_SWITCHES_AT_ONCE = 20


class Piece(NamedTuple):
    span: tuple[float, float]
    moves: Array


class Path(Sealed):
    """`starts` has the inputs of each piece's flow. Its keeper passes it to `states`."""

    def __init__(self, level: Level, system: System, span: Any, y0: Any, moves: Array) -> None:
        """`span` and `y0` may be active."""
        closed, probe, (start, end) = system.closed, system.probe, map(constant, span)
        self.rate, self.sign = derivatives.field_of(closed), 1.0 if end >= start else -1.0
        self.scanner = Scanner(closed, len(level.sweeps), True)
        theta, (may_switch, reads_time) = closed.active_theta, self.scanner.survey(level, *probe)
        if reads_time and start != end:
            # From an equilibrium the steps grow without bound, and could miss a forcing.
            system = replace(system, max_step=min(system.max_step, abs(end - start) / 101))
        self.system = replace(system, is_forced=True) if reads_time else system
        self.switches = self._scan(start, end, np.array(y0)) if may_switch and start != end else []
        y = y0
        if is_active(level, span[0]):
            y = shifts.returned(level, self.rate, start, y, theta, shifts.shift_of(level, span[0]))
            moves = np.ones_like(moves)
        self.pieces: list[Piece] = []
        self.starts: list[Any] = []
        for switch in [*self.switches, None]:
            until = end if switch is None else switch.before.t
            self.pieces.append(Piece((start, until), np.concatenate([moves, closed.moves])))
            self.starts.append(joined(level, [y, theta]))
            if switch is not None:
                y = self._flow(
                    level,
                    self.starts,
                    len(self.pieces) - 1,
                    np.array([until]),
                    switch.before.y[None],
                )[0]
                y = shifts.across(level, self.scanner, self.rate, switch, y, theta)
                start, moves = switch.after.t, np.ones_like(moves)

    def _scan(self, start: float, end: float, y: Array) -> list[Switch]:
        switches: list[Switch] = []
        point = self.scanner.point(start, y)
        while point.t != end and (switch := self._next_switch(point, end)):
            switches.append(switch)
            point, earlier = switch.after, switches[-_MOST_SWITCHES_AT_ONCE:][0].before
            is_stuck = abs(point.t - earlier.t) < 1e-6 * abs(end - start)
            if is_stuck and len(switches) >= _MOST_SWITCHES_AT_ONCE:
                raise Unsolved("its solution slides along a switch, or chatters", SPLIT)
        return switches

    def _next_switch(self, point: Point, end: float) -> Switch | None:
        system, function = self.system, self.system.closed.function
        if abs(end - point.t) <= 1e-14 * abs(end):
            return None
        options = Equations(system, function, system.atol, system.slopes).options()
        solver = options.pop("method")(function, point.t, point.y.copy(), end, **options)
        while solver.status == "running":
            if (message := solver.step()) is not None:
                raise failure(message)
            reached = self.scanner.point(solver.t, solver.y)
            while point.outcomes != reached.outcomes:
                point, switch = self.scanner.first_change(point, reached, solver.dense_output())
                if switch is not None:
                    return switch
            point = reached
        return None

    def _flow(self, level: Level, starts: Any, k: int, times: Array, states: Array) -> Array:
        (start, until), x = self.pieces[k].span, starts[k]
        # A dense output may be read beyond either end, where the solution goes on.
        is_early = k == 0 and self.sign * (times[-1] - start) < 0
        if is_early or (k == len(self.pieces) - 1 and self.sign * (times[-1] - until) > 0):
            until = float(times[-1])
        # A time may lie in the narrow gap before the next piece.
        times = np.minimum(np.maximum(times, min(start, until)), max(start, until))
        flow = Flow(self.system, (start, until), times, x.copy(), self.pieces[k].moves, states)
        return solved(level, flow, x, self.system.closed.refusal).reshape(states.shape)

    def states(self, level: Level, starts: Any, times: Array, values: Array) -> Any:
        """`values`, the states at these fixed times in any order, with their derivative."""
        ahead, start = self.sign * times, self.sign * self.pieces[0].span[0]
        if not self.switches and ahead[0] >= start and (ahead[1:] >= ahead[:-1]).all():
            return self._flow(level, starts, 0, times, values.copy())
        order = np.argsort(ahead, kind="stable")
        edges = [start, *(self.sign * switch.after.t for switch in self.switches)]
        earlier, *within = np.split(order, np.searchsorted(ahead[order], edges))
        groups = [(0, earlier[::-1]), *enumerate(within)]
        parts = [
            self._flow(level, starts, k, times[group], values[group])
            for k, group in groups
            if group.size
        ]
        places = np.argsort(np.concatenate([group for _, group in groups]))
        return level.call(np.take, level.call(np.concatenate, parts), places, 0)

    def theta(self, starts: Any) -> Any:
        return starts[0][self.system.atol.size :]

    def moved(self, level: Level, starts: Any, times: Any, states: Any) -> Any:
        """`states`, where each is taken at a time that may be active."""
        if not is_active(level, times):
            return states
        theta, moving = self.theta(starts), level.call(np.array, times, float)
        fixed = moving.tolist()
        shift = with_value(level, np.zeros((len(fixed), 1)), moving)

        def rates(t: Any, ys: Any, theta: Any) -> Any:
            return np.array([self.rate(t[k, 0], ys[k], theta) for k in range(len(fixed))])

        with self.system.closed.installed():
            return shifts.advanced(level, rates, np.c_[fixed], states, theta, shift)

    def near_switch(self, t: float, y: Array) -> tuple[float, Array]:
        """The point, or the last one before a switch that rounding may put on either side of it."""
        length = abs(self.pieces[-1].span[1] - self.pieces[0].span[0])
        for switch in self.switches:
            if abs(switch.before.t - t) <= min(100 * self.system.rtol, 1e-3) * length:
                return switch.before.t, switch.before.y
        return t, y
