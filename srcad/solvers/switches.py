"""Finds where a function of time switches from one formula to another.

A comparison, a rounding or a sign has no derivative, but where its outcome changes the function
may jump, and the time of the jump has one. A sweep that watches for these operations tells which
outcomes a call had, and gives the *margin* whose zero marks each change.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from srcad import runtime
from srcad.compiler.analysis.activity import active_values
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.ir.nodes import Block, Call, all_blocks, calls_in, free_values, inputs_of
from srcad.compiler.specialize import Machine, builtins
from srcad.compiler.specialize.machine import plain_entry
from srcad.errors import NotStatic
from srcad.kinds import is_complex, is_inexact
from srcad.rules import table
from srcad.rules.declare import name_of
from srcad.rules.entry import Effect
from srcad.runtime.scalars import largest, smallest
from srcad.solvers import derivatives
from srcad.solvers.closures import Closed
from srcad.solvers.derivatives import Field
from srcad.solvers.problems import Unsolved
from srcad.tape.arguments import Arguments
from srcad.tape.levels import PLAIN, Level
from srcad.tape.recording import Recording, record_linear
from srcad.tape.sweep import Sweep
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array

SPLIT = "Split the range at the switch and solve each part apart, or smooth the switch."
_CONVERSIONS = ("numpy.array", "numpy.asarray", "numpy.astype", "numpy.ndarray.astype")
_TIME = 2  # the origin of the first argument


def _first(x: Any, *rest: Any) -> Any:
    return np.asarray(x)


def _second(x: Any, y: Any, *rest: Any) -> Any:
    return np.asarray(y)


def _difference(a: Any, b: Any, *rest: Any) -> Any:
    return np.subtract(a, b)


def _quotient(a: Any, b: Any, *rest: Any) -> Any:
    return np.divide(a, b)


def _scaled(x: Any, decimals: Any = None, *rest: Any) -> Any:
    return np.multiply(x, 10.0 ** (decimals or 0))


def _distances(x: Any, edges: Any, *rest: Any) -> Any:
    return np.asarray(x)[..., None] - np.asarray(edges)


def _distances_from(edges: Any, x: Any, *rest: Any) -> Any:
    return _distances(x, edges)


def _gaps(*numbers: Any) -> Any:
    return np.array([a - b for a, b in itertools.combinations(numbers, 2)])


def _at_least(margin: Any) -> Any:
    return margin >= 0


def _above(margin: Any) -> Any:
    return margin > 0


class Kind(NamedTuple):
    margin: Callable[..., Any] | None  # from the call's arguments; None if there is none
    outcome: Callable[..., Any]  # from the margin, or without one from the arguments


def _kinds(*groups: tuple[str, Any, Any]) -> dict[str, Kind]:
    return {name: Kind(*kind) for names, *kind in groups for name in names.split()}


_JUMPS = _kinds(
    ("numpy.less numpy.greater_equal", _difference, _at_least),
    ("numpy.greater numpy.less_equal", _difference, _above),
    ("numpy.sign numpy.signbit numpy.heaviside numpy.arctan2 math.atan2", _first, np.sign),
    ("numpy.copysign math.copysign", _second, np.sign),
    ("numpy.floor math.floor", _first, np.floor),
    ("numpy.ceil math.ceil", _first, np.ceil),
    ("int numpy.trunc numpy.fix math.trunc numpy.modf math.modf", _first, np.trunc),
    ("numpy.int16 numpy.int32 numpy.int64 numpy.longlong", _first, np.trunc),
    ("round numpy.round numpy.ndarray.round numpy.rint", _scaled, np.rint),
    ("numpy.floor_divide numpy.remainder", _quotient, np.floor),
    ("numpy.fmod math.fmod", _quotient, np.trunc),
    ("math.remainder", _quotient, np.rint),
    ("numpy.searchsorted _bisect.bisect_left _bisect.bisect_right", _distances_from, np.sign),
    ("numpy.digitize", _distances, np.sign),
    ("numpy.argmax numpy.nanargmax", None, np.argmax),
    ("numpy.argmin numpy.nanargmin", None, np.argmin),
    ("numpy.argsort numpy.argpartition", None, lambda x, *rest: np.argsort(x)),
    ("numpy.isclose numpy.allclose math.isclose", None, np.isclose),
)
# These only change a slope, which a second derivative sees as a jump.
_KINKS = _kinds(
    ("numpy.maximum numpy.minimum numpy.fmax numpy.fmin", _difference, _above),
    ("numpy.absolute numpy.fabs math.fabs srcad.nn.relu", _first, _above),
    (f"{name_of(largest)} {name_of(smallest)}", _gaps, _above),
    ("numpy.interp", _distances, _above),
    ("numpy.max", None, lambda x, *rest: np.argmax(x)),
    ("numpy.min", None, lambda x, *rest: np.argmin(x)),
)


class Note(NamedTuple):
    name: str
    outcome: Array
    margin: Any
    moves: bool  # whether it depends on more than the time


class Watcher(Sweep):
    """With `follows_margins`, the margins have their derivatives."""

    def __init__(self, outer: Level, kinks: bool, follows_margins: bool) -> None:
        super().__init__(outer, record_linear)
        self.cuts, self.is_simple = [], False
        self.compiles = False  # compiled code would hide its comparisons
        self.kinds = _JUMPS | _KINKS if kinks else _JUMPS
        self.level = self if follows_margins else PLAIN
        self.notes: list[Note] = []
        self.reads_time = False

    def note_cut(self, name: str, values: Sequence[Any]) -> None:
        super().note_cut(name, values)
        if (kind := self.kinds.get(name)) is None:
            return
        origins = 0
        for leaf in structures.leaves(tuple(values)):
            origins |= self.origins_of(leaf)
        if not origins or np.iscomplexobj(values[0]):
            return
        margin = kind.margin and self.level.call(kind.margin, *values)
        outcome = kind.outcome(*values) if margin is None else kind.outcome(margin)
        if margin is not None:
            margin = self.level.call(np.ravel, self.level.call(np.array, margin, float))
        self.notes.append(Note(name, np.ravel(outcome), margin, origins != _TIME))

    def link(self, function: Any) -> Callable[..., Any]:
        """The functions that have rules do not report to `note_cut` by themselves."""
        linked, entry = super().link(function), table.builtin(function)
        if entry is not None and entry.name in _CONVERSIONS:
            return functools.partial(self._converted, linked)
        if entry is None or entry.name not in self.kinds or entry.signature is None:
            return linked

        def noted(*args: Any, **kwargs: Any) -> Any:
            self.note_cut(entry.name, args)
            return linked(*args, **kwargs)

        return linked if function in (operator.mod, operator.imod) else noted

    def _converted(self, convert: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = convert(*args, **kwargs)
        if args and structures.is_plain(result) and np.asarray(result).dtype.kind in "iu":
            self.note_cut("int", args[:1])
        return result

    def mod(self, a: Any, b: Any) -> Any:
        if not isinstance(a, str):
            self.note_cut("numpy.remainder", (a, b))
        return super().mod(a, b)  # type: ignore[misc]

    def imod(self, a: Any, b: Any) -> Any:
        self.note_cut("numpy.remainder", (a, b))
        return super().imod(a, b)  # type: ignore[misc]


class Watched(Recording):
    """One call of a field, with the `notes` of its switches."""

    def __init__(self, level: Level, field: Field, point: Any, kinks: bool, margins: bool) -> None:
        super().__init__(level)
        self.sweep = watcher = Watcher(level, kinks, margins)
        self.arguments, self.notes = Arguments(watcher), watcher.notes
        adopted = [self.arguments.adopt("", each, integers=False) for each in point]

        def call(*args: Any) -> Any:
            self.value = watcher.call(field, *args)
            self.reads_time = bool(watcher.origins_of(self.value) & _TIME or self.notes)
            return [note.margin for note in self.notes] if margins else []

        self.run(None, adopted, {}, through=call)


def _noting(closed: Closed, kinks: bool, t: Any, y: Any) -> Any:
    raise NotImplementedError("only compiled code can do this")


_log: list[Note] = []  # only the thread that has a snapshot installed uses it


def log_note(name: str, *values: Any) -> None:
    kind = _JUMPS.get(name) or _KINKS[name]
    margin = kind.margin and np.array(kind.margin(*values), float)
    outcome = kind.outcome(*values) if margin is None else kind.outcome(margin)
    _log.append(Note(name, np.ravel(outcome), margin, True))


_LOG_NOTE = plain_entry(log_note, Effect.OBSERVABLE)


def _makes_integers(call: Any) -> bool:
    return call.entry.name in _CONVERSIONS and call.results[0].kind.dtype.kind in "iu"


def _compiled_noting(machine: Machine, closed: Any, kinks: bool, t: Any, y: Any) -> Any:
    """Calls the field, and logs the switches that can move. The compiler sees every path.

    It also tells whether there are any, and whether the field reads the time.
    """
    theta = machine.inputs.load(machine.inputs.attribute(closed.read, "theta"))
    with machine.inside(Block()) as block:
        rate = derivatives.inline_evaluate(machine, closed, theta, t, y)
    kinds, calls = _JUMPS | _KINKS if kinks else _JUMPS, list(calls_in(block))
    suspects = [
        call
        for call in calls
        if call.entry.name in kinds or (call.results and not is_inexact(call.results[0].kind))
        if call.function is not runtime.dim
    ]
    operands = [value for call in suspects for value in inputs_of(call)]
    moving = active_values(block, Memory(block), [theta, y], operands)
    switches = [call for call in suspects if not moving.isdisjoint(inputs_of(call))]
    names = {c: "int" if _makes_integers(c) else c.entry.name for c in switches}
    is_known = all(name in kinds for name in names.values()) and not any(
        is_complex(value.kind) for call in switches for value in inputs_of(call)
    )
    if not is_known or any(call.function is runtime.leave for call in calls):
        raise NotStatic("only the tape can tell where it switches")
    reads_time = any(t in free_values(statement) for statement in block.body)
    for inner in all_blocks(block):
        for call in [each for each in inner.body if each in switches]:
            note = Call(log_note, _LOG_NOTE, (names[call], *call.args), {}, [], call.origin)
            inner.body.insert(inner.body.index(call), note)
    if switches:
        machine.block.body += block.body
    return rate if switches else None, reads_time


builtins._handles(_noting)(_compiled_noting)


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

        def noting(t: Any, y: Any) -> Any:
            return _noting(closed, kinks, t, y)

        self._noting: Any = derivatives.Repeated(noting, closed, "python")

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
        _log.clear()
        if found is not None:
            return found[0] is not None, found[2]
        self._noting, watched = None, self.watch(t, y)
        return bool(watched.notes), watched.reads_time

    def point(self, t: float, y: Array) -> Point:
        if self._noting is None:
            watched = self.watch(t, y)
            return Point(float(t), y.copy(), watched.value, watched.notes)
        _log.clear()
        return Point(float(t), y.copy(), self._noting(float(t), y.copy())[0], _log.copy())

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
