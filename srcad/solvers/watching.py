"""Notes the operations at which a function may switch from one formula to another.

A comparison, a rounding or a sign has no derivative, but where its outcome changes the function
may jump. A sweep, or compiled code, tells which outcomes a call had, and gives the *margin* whose
zero marks each change.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from srcad import runtime
from srcad.compiler.analysis.activity import active_values
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    all_blocks,
    as_value,
    calls_in,
    free_values,
    inputs_of,
)
from srcad.compiler.specialize import Machine, builtins
from srcad.compiler.specialize.machine import plain_entry
from srcad.errors import NotStatic
from srcad.kinds import is_complex, is_inexact
from srcad.rules import table
from srcad.rules.declare import name_of
from srcad.rules.entry import Effect
from srcad.runtime.scalars import largest, smallest
from srcad.solvers.closures import Closed
from srcad.solvers.derivatives import Field
from srcad.solvers.inlining import inline_evaluate
from srcad.tape.arguments import Arguments
from srcad.tape.levels import PLAIN, Level
from srcad.tape.recording import Recording, record_linear
from srcad.tape.sweep import Sweep
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array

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
            self.is_active = bool(watcher.origins_of(self.value))
            self.reads_time = bool(watcher.origins_of(self.value) & _TIME or self.notes)
            return [note.margin for note in self.notes] if margins else []

        self.run(None, adopted, {}, through=call)


def noting(closed: Closed, kinks: bool, t: Any, y: Any) -> Any:
    raise NotImplementedError("only compiled code can do this")


logged: list[Note] = []  # only the thread that has a snapshot installed uses it


def log_note(name: str, *values: Any) -> None:
    kind = _JUMPS.get(name) or _KINKS[name]
    margin = kind.margin and np.array(kind.margin(*values), float)
    outcome = kind.outcome(*values) if margin is None else kind.outcome(margin)
    logged.append(Note(name, np.ravel(outcome), margin, True))


_LOG_NOTE = plain_entry(log_note, Effect.OBSERVABLE)


def _makes_integers(call: Any) -> bool:
    return call.entry.name in _CONVERSIONS and call.results[0].kind.dtype.kind in "iu"


def _compiled_noting(machine: Machine, closed: Any, kinks: bool, t: Any, y: Any) -> Any:
    """Calls the field, and logs the switches that can move. The compiler sees every path.

    It also tells whether there are any, and whether the field reads the time.
    """
    theta = machine.inputs.load(machine.inputs.attribute(closed.read, "theta"))
    with machine.inside(Block()) as block:
        rate = inline_evaluate(machine, closed, theta, t, y)
    kinds, calls = _JUMPS | _KINKS if kinks else _JUMPS, list(calls_in(block))
    suspects = [
        call
        for call in calls
        if call.entry.name in kinds or (call.results and not is_inexact(call.results[0].kind))
        if call.function is not runtime.dim
    ]
    operands = [value for call in suspects for value in inputs_of(call)]
    moving = active_values(block, Memory(block), [as_value(theta), y], operands)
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


builtins._handles(noting)(_compiled_noting)
