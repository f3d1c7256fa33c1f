"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import integrate

from srcad.api.general_products import general_jvp
from srcad.solvers import memory, shifts, steps
from srcad.solvers.calls import Call, or_by_steps
from srcad.solvers.closures import Closed, as_complex, as_real, closing
from srcad.solvers.dense import DenseOutput, Interpolant
from srcad.solvers.paths import Path
from srcad.solvers.problems import Unrepeatable, Unsolved, is_active, joined, with_value
from srcad.solvers.rewinding import following
from srcad.solvers.stepping import System, has_succeeded
from srcad.solvers.switches import Scanner
from srcad.tape.levels import PLAIN, Level
from srcad.tape.refusals import warn
from srcad.tape.values.buffers import Array

_ODEINT_TOLERANCE = 1.49012e-8
_WRITES_STATE = (
    "its function writes to the state that it is given, so the solution does not follow the ODE",
    "Let it work on a copy, and keep the state right by its rate.",
)


def _failed(message: str) -> Unsolved:
    return Unsolved(f"the solve failed ({message})", "Make it succeed, or do not use its result.")


def _real_rate(fun: Any, args: Any, size: int, **form: bool) -> Any:
    """The right-hand side as a function from `t` and a real vector to a real vector."""
    is_complex, vectorized, tfirst = form["is_complex"], form["vectorized"], form["tfirst"]
    zeros = np.zeros(size)

    def rate(t: Any, x: Any) -> Any:
        y = as_complex(x) if is_complex else x.copy()
        y = y[:, None] if vectorized else y
        found = fun(t, y, *args) if tfirst else fun(y, t, *args)
        # The sum spreads a single number over all the states, and copies a buffer that is reused.
        flat = np.asarray(found)
        flat = (flat if flat.ndim == 1 else flat.reshape(-1)) + zeros
        return as_real(flat) if is_complex else flat

    return rate


def _ends(level: Level, times: Any) -> list[Any]:
    """The first and the last, each with its own derivative."""
    if isinstance(times, np.ndarray) and is_active(level, times):
        return [level.call(operator.getitem, times, k) for k in (0, -1)]
    return [times[0], times[-1]]


def _sequence(times: Any) -> Any:
    return times if type(times) is np.ndarray else list(times)


def _path(
    call: Call, rate: Any, owner: Any, span: Any, y0: Any, points: Any, **options: Any
) -> Path:
    """`points` has the times and states of the plain solution."""
    level, is_complex, last = call.level, np.iscomplexobj(y0), len(points[0]) - 1
    # A delay, for one, shows only late in the solve.
    for k in {last * k // 4 for k in (0, 1, 3, 4)}:
        memory.require_none(call, rate, float(points[0][k]), points[1][k])
    probe = points[0][(last + 1) // 2], points[1][(last + 1) // 2].copy()
    with closing(call, rate, owner, float(probe[0]), probe[1]) as closed:
        if isinstance(y0, list | tuple) and all(isinstance(item, float | int) for item in y0):
            start, moves = joined(level, [*y0]), np.array([is_active(level, item) for item in y0])
        else:
            start = level.call(np.array, y0, complex if is_complex else float).reshape(-1)
            moves = np.full(start.size, is_active(level, start))
        rtol = max(float(np.min(options["rtol"])), 100 * sys.float_info.epsilon)
        atol = np.zeros(start.size) + options["atol"]
        if is_complex:
            start, moves, atol = level.call(as_real, start), np.tile(moves, 2), np.tile(atol, 2)
        if not atol.all():
            # A sensitivity starts from 0, where a purely relative tolerance cannot be met.
            atol = np.where(atol > 0, atol, 1e-3 * rtol * np.where(probe[1], abs(probe[1]), 1))
        options.update(rtol=rtol, atol=atol, probe=probe)
        system = System(closed, **options)
        return Path(level, system, span, start, moves)


def _changes_state(call: Call, name: str, is_time_first: bool, t: float, y: Array) -> bool:
    """Whether the function writes to the solver's own state, so that the ODE is not the whole."""
    function, is_changed = getattr(call.given, name), False

    def checked(*args: Any) -> Any:
        nonlocal is_changed
        before = args[is_time_first].copy()
        rate = function(*args)
        if not is_changed and (after := args[is_time_first]).tobytes() != before.tobytes():
            is_changed = not np.allclose(after, before, 1e-9, 1e-12)
        return rate

    state = memory.nearby(y)[:, None] if getattr(call.given, "vectorized", 0) else memory.nearby(y)
    with call.snapshot.installed(), contextlib.suppress(Exception):
        checked(*((t, state) if is_time_first else (state, t)), *(call.given.args or ()))
    if is_changed:  # such a write may still change nothing along the solution
        is_changed = False
        with call.snapshot.installed():
            call.run_with(**{name: checked, "y0": np.array(call.given.y0)})
    return is_changed


def _warn_of_writes(call: Call) -> None:
    warn(f"{call.refusal.what}: {'. '.join(_WRITES_STATE)}", call.refusal.trail, lasts=True)


def run_odeint(call: Call) -> Any:
    """Only the full output tells of a failure."""
    states, call.report = call.run_with(full_output=True)
    return (states, call.report) if call.given.full_output else states


def odeint(call: Call) -> Any:
    given, level, result = call.given, call.level, call.result
    states = result[0] if given.full_output else result
    times = _sequence(given.t)
    fixed = np.array(times, float)
    if not has_succeeded(call.report):
        raise _failed(call.report["message"])
    if _changes_state(call, "func", bool(given.tfirst), fixed[0], states[0]):
        _warn_of_writes(call)
    form = {"is_complex": False, "vectorized": False, "tfirst": bool(given.tfirst)}
    path = _path(
        call,
        _real_rate(given.func, given.args, states.shape[1], **form),
        given.func,
        _ends(level, times),
        given.y0,
        (fixed, states),
        method=integrate.LSODA,
        evaluations=int(call.report["nfe"].max(initial=0)),
        is_stiff=bool(call.report["nje"].any()),
        rtol=_ODEINT_TOLERANCE if given.rtol is None else given.rtol,
        atol=_ODEINT_TOLERANCE if given.atol is None else given.atol,
        max_step=float(given.hmax) or np.inf,
    )
    found = path.states(level, path.starts, fixed, states)
    if is_active(level, times):
        found = with_value(level, states, path.moved(level, path.starts, times, found))
    return (found, result[1]) if given.full_output else found


def solve_ivp(call: Call) -> Any:
    return _solve_ivp(call) if _is_compiled(call) else or_by_steps(call, _solve_ivp)


def _is_compiled(call: Call) -> bool:
    return call.given.method in ("LSODA", integrate.LSODA)


def _solve_ivp(call: Call) -> Any:
    given, level, result = call.given, call.level, call.result
    # Up to the times that were asked for and reached, a solve that failed is as good as any.
    if not (result.success or (given.t_eval is not None and len(result.t))):
        return _before_failure(call)
    if _changes_state(call, "fun", True, float(_sequence(given.t_span)[0]), np.asarray(given.y0)):
        if not _is_compiled(call):
            raise Unrepeatable(*_WRITES_STATE)
        _warn_of_writes(call)
    solution = _Solution(call)
    times = solution.times
    if len(times):
        result["y"] = solution.in_form(result.y, solution.states)
        if is_active(level, times):
            result["t"] = with_value(level, result.t, times)
    for k, events in enumerate(solution.events):
        if events:
            result.t_events[k] = with_value(level, result.t_events[k], [t for t, _ in events])
            states = level.call(np.array, [y for _, y in events])
            result.y_events[k] = solution.in_form(result.y_events[k].T, states).T
    if given.dense_output:
        result["sol"] = solution.dense(result.sol)
    return result


def _before_failure(call: Call) -> Any:
    """No sensitivity can be integrated up to a failure, and the state there means nothing."""
    result, why = call.result, _failed(call.result.message)
    if _is_compiled(call) or not len(result.t) or not steps.by_steps_if_needed(call, result, why):
        raise why
    last = call.refused(np.array(result.y[:, -1]), why)
    call.level.call(operator.setitem, result.y, (slice(None), -1), last)
    return result


class _Solution:
    """The times and states that `solve_ivp` reports, as rows of real numbers with derivatives."""

    def __init__(self, call: Call) -> None:
        self.call, self.level = call, call.level
        given, level, result = call.given, call.level, call.result
        self.is_complex = np.iscomplexobj(given.y0)
        self.args, size = () if given.args is None else call.unpacked(given.args), len(given.y0)
        self.span = _ends(level, _sequence(given.t_span))
        self.fixed = np.array(result.t, float)
        if not result.success:
            self.span[1] = float(self.fixed[-1])
        values = self._rows(np.reshape(result.y, (size, -1)).T)
        found = [
            (k, float(t), self._rows(y))
            for k, pairs in enumerate(
                zip(result.t_events or (), result.y_events or (), strict=True)
            )
            for t, y in zip(*pairs, strict=True)
        ]
        sign = np.sign(float(self.span[1]) - float(self.span[0]))
        last = max(range(len(found)), key=lambda k: sign * found[k][1], default=None)
        terminal = last if result.status == 1 else None
        end = self.span[1] if terminal is None else found[terminal][1]
        self.path = path = self._path((self.span[0], end), values)
        # All the states come from one solve.
        points = [path.near_switch(t, y) for _, t, y in found]
        times = np.array([*self.fixed, *(t for t, _ in points)])
        rows = np.vstack([values, *(y for _, y in points)])
        states = path.states(level, path.starts, times, rows) if len(times) else rows
        self.events: list[list[tuple[Any, Any]]] = [[] for _ in result.t_events or ()]
        for j, (k, t, y) in enumerate(found):
            self.events[k].append(self._event(k, (t, y), points[j][0], states[len(values) + j]))
            if j == terminal:
                self.span[1] = self.events[k][-1][0]
        self.states = states[: len(values)]
        if given.t_eval is not None:
            self.times = _sequence(given.t_eval)[: len(values)]
        else:
            self.times = [self.span[0], *self.fixed[1:-1], self.span[1]][: len(values)]
        if terminal is None or given.t_eval is not None:
            self.states = path.moved(level, path.starts, self.times, self.states)
        else:
            earlier = path.moved(level, path.starts, self.times[:-1], self.states[:-1])
            final = self.events[found[terminal][0]][-1][1]
            self.states = level.call(np.concatenate, [earlier, final[None]])

    def _rows(self, states: Any) -> Array:
        return np.array(as_real(states) if self.is_complex else states, float)

    def _path(self, span: Any, values: Array) -> Path:
        given = self.call.given
        form = {"is_complex": self.is_complex, "vectorized": bool(given.vectorized), "tfirst": True}
        start = [float(span[0])], [self._rows(np.asarray(given.y0))]
        points, method = (self.fixed, values) if len(values) else start, given.method
        return _path(
            self.call,
            _real_rate(given.fun, self.args, len(given.y0), **form),
            given.fun,
            span,
            given.y0,
            points,
            method=getattr(integrate, method) if isinstance(method, str) else method,
            evaluations=self.call.result.nfev,
            is_stiff=self.call.result.njev > 0,
            rtol=given.options.get("rtol", 1e-3),
            atol=given.options.get("atol", 1e-6),
            max_step=float(given.options.get("max_step", np.inf)),
        )

    def _event(self, k: int, found: tuple[float, Array], t: float, y: Any) -> tuple[Any, Any]:
        """The time and state that the solver `found`, from the state `y` at the fixed time `t`."""
        call, level, path, args = self.call, self.level, self.path, self.args
        events, is_complex = call.given.events, self.is_complex
        event = events if callable(events) else events[k]

        def margin(t: Any, y: Any) -> Any:
            return np.sum(event(t, as_complex(y) if is_complex else y.copy(), *args)) * 1.0

        rate = path.system.closed.function
        memory.require_steady(call, following(rate, margin), t, y)
        margin = call.afresh(margin, rate)
        try:
            with call.rewound(), path.system.closed.installed():
                pace = call.afresh(rate)(t, y.copy())
                value, slope = general_jvp(PLAIN, margin, (t, y.copy()), (1.0, pace))
                length = abs(path.pieces[-1].span[1] - path.pieces[0].span[0])
                if slope == 0 and not _may_switch(margin, t, y, call):
                    return found[0], with_value(level, found[1], y)  # it jumps at a fixed time
                if not (0 < abs(slope) < np.inf and abs(value / slope) <= 1e-2 * length):
                    raise Unsolved(
                        "the solution does not cross the zero of an event's function",
                        "Write the event as a continuous function that changes sign.",
                    )
                point = t, y, path.theta(path.starts)
                at_level = functools.partial(level.call, margin)
                shift, y = shifts.crossing(level, path.rate, point, at_level, float(slope))
            return with_value(level, found[0], shift), with_value(level, found[1], y)
        except Exception as error:
            return call.refused(found, error)  # type: ignore[no-any-return]

    def in_form(self, plain: Array, rows: Any) -> Any:
        """`plain`, which has a column for each time, with the derivative of `rows`."""
        rows = self.level.call(as_complex, rows) if self.is_complex else rows
        return with_value(self.level, plain, rows.T)

    def dense(self, plain: Any) -> DenseSolution:
        level, path = self.level, self.path
        path.system = replace(path.system, solutions={})
        ends = self.span if plain.ascending else self.span[::-1]
        dense = DenseSolution(_Interpolant(plain, path, self.is_complex), path.starts)
        dense.t_min, dense.t_max = (with_value(level, np.float64(t), t) for t in ends)
        dense.ts = with_value(level, plain.ts, [self.span[0], *plain.ts[1:-1], self.span[1]])
        return dense


def _may_switch(margin: Any, t: float, y: Array, call: Call) -> bool:
    """Whether an event's value here, or a test that it makes, can move with anything but time."""
    closed = Closed(call, margin, margin)
    watched = Scanner(closed, 1, False).watch(t, y)
    return watched.is_active or any(note.moves for note in watched.notes)


class DenseSolution(DenseOutput, integrate.OdeSolution):  # type: ignore[misc]
    pass


class _Interpolant(Interpolant):
    def __init__(self, plain: Any, path: Path, is_complex: bool) -> None:
        self.plain, self.path, self.is_complex = plain, path, is_complex
        self.refusal = path.system.closed.refusal

    def parts(self) -> list[Interpolant]:
        return [_Interpolant(each, self.path, self.is_complex) for each in self.plain.interpolants]

    def differentiated(self, level: Level, starts: Any, values: Any, t: Any) -> Any:
        times = level.call(np.ravel, level.call(np.array, t, float))
        path, fixed = self.path, np.array(times, float)
        rows = values.reshape(len(values), -1).T
        rows = np.array(as_real(rows) if self.is_complex else rows)
        rows = path.moved(level, starts, times, path.states(level, starts, fixed, rows))
        rows = level.call(as_complex, rows) if self.is_complex else rows
        return with_value(level, values, rows.T)
