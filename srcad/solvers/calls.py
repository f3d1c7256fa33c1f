"""One call of a solver under the tape: the plain call gives its value, and a rule the rest."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from srcad.solvers import steps
from srcad.solvers.problems import KEPT, Unrepeatable, Unsolved, refusal_after
from srcad.solvers.rewinding import Start, following
from srcad.tape.levels import Level, Operator
from srcad.tape.operations.opaque import call_opaque, taint
from srcad.tape.refusals import REGISTER_OR_STOP, Refusal, trail
from srcad.tape.steps.basic import Unknown
from srcad.tape.values import structures
from srcad.tape.values.reach import LEAVES, origins_within

_signature = functools.lru_cache(maxsize=256)(inspect.signature)


class Call:
    """What a rule is given. `result` is that of the plain call, and holds no derivative yet."""

    def __init__(self, level: Level, rule: Rule, args: Any, kwargs: dict[str, Any]) -> None:
        self.level, self.solver, self.args, self.kwargs = level, rule.solver, args, kwargs
        self.refusal = Refusal(rule.name, "", REGISTER_OR_STOP, trail())
        self.roots = (*args, *kwargs.values(), *rule.also_reads)
        self.report: Any = None  # what the rule's `run` has to add to the result
        self.start = Start(level, (args, kwargs, rule.also_reads))
        self.snapshot = self.start.snapshot
        # What has to come before each further call, if the solver's first call set something up.
        self.first_call: Callable[..., Any] | None = None
        self.refilled: set[int] = set()  # the ids of what `fill_caches` has put in
        with self.snapshot.noting_draws() as noting:
            self.args = noting(args)
            plain = _PlainCall(self, rule.run)
            plain.at_level(level)
        if self.snapshot.stand_ins:  # every further call is given these
            self.args, values = self.snapshot.with_stand_ins((args, tuple(kwargs.values())))
            self.kwargs = dict(zip(kwargs, values, strict=True))
            for name in ("_bound", "given"):
                vars(self).pop(name, None)
        self.result: Any = plain.result
        self.snapshot.note_changes()
        # The ids of the lists that its function only appends to, as far as is known.
        self.logs: set[int] = set()

    @functools.cached_property
    def _bound(self) -> inspect.BoundArguments:
        bound = _signature(self.solver).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound

    @functools.cached_property
    def given(self) -> Any:
        """The arguments by name, defaults included."""
        return SimpleNamespace(**self._bound.arguments)

    def rewound(self) -> contextlib.AbstractContextManager[None]:
        """In this block the user's functions can be called again, on the tape or off it."""
        return self.start.rewound(self.level)

    def afresh(self, function: Any, after: Any = None) -> Any:
        """`function` for use inside `rewound`, where it leaves the state as it finds it.

        It may read what a call of `after`, with the same arguments, stores.
        """
        if self.snapshot.is_current:
            return function
        for before in (after, self.first_call):
            function = function if before is None else following(before, function)
        return self.start.afresh(function)

    def run_with(self, **changes: Any) -> Any:
        """Calls the solver with other values for these parameters."""
        return self.solver(**self._bound.arguments | changes)

    def unpacked(self, args: Any) -> tuple[Any, ...]:
        """`*args`, which may be an active array."""
        return self.level.call(tuple, args)  # type: ignore[no-any-return]

    def refused(self, value: Any, error: Exception) -> Any:
        """`value`, whose numbers have a derivative that is refused if it is needed."""
        return refused(self.level, value, refusal_after(error, self.refusal), self.roots)

    def refuse_fields(self, report: Any, names: Iterable[Any]) -> None:
        """For the parts of a report that tell of the solver's steps."""
        cause = "it reports on the solver's last steps, and has no derivative"
        way_out = "Compute it from the solution, or wrap it in srcad.stop_gradient."
        names = [name for name in names if report.get(name) is not None]
        marked = self.refused([report[name] for name in names], Unsolved(cause, way_out))
        report.update(zip(names, marked, strict=True))

    def fill_caches(self, function: Callable[..., Any], *point: Any) -> None:
        """Gives a derivative to what `function` computed in its first call, and kept for later.

        That is computed again on the tape, and takes the place of the solver's if it is equal.
        """
        point = tuple(map(copy.copy, point))
        places = [(holder, key) for holder in self.snapshot.changed for key in holder.filled]
        if not places:
            return
        with self.rewound():
            self.level.call(function, *self.refused(point, KEPT))
            again = [holder.read().get(key) for holder, key in places]
        for (holder, key), new in zip(places, again, strict=True):
            items = holder.read()
            pairs = itertools.zip_longest(*map(structures.leaves, (items[key], new)))
            if all(structures.is_plain(a) and np.array_equal(a, b) for a, b in pairs):
                holder.write(items | {key: new})
                self.refilled.update(map(id, structures.leaves(new)))


def refused(level: Level, value: Any, refusal: Refusal, roots: Any) -> Any:
    """`value`, with a mark on each float and object in it in the sweeps that reach `roots`."""
    sweeps = [(sweep, origins_within(sweep, roots)) for sweep in reversed(level.sweeps)]

    def marked(leaf: Any) -> Any:
        for sweep, origins in sweeps:
            own = replace(refusal, origins=origins)
            if origins and structures.holds_floats(leaf):
                leaf, holder = sweep.adopt(leaf, origins, private=False)
                sweep.tape.append(Unknown((holder,), own))
            elif origins and type(leaf) not in LEAVES and type(leaf) is not np.ndarray:
                taint(sweep, leaf, own)
        return leaf

    return structures.map_leaves(marked, value)


class _PlainCall(Operator):
    """Runs the solver unseen. Each sweep marks the numbers that its function leaves behind."""

    def __init__(self, call: Call, run: Callable[[Call], Any]) -> None:
        self.call, self.run, self.result = call, run, None

    def __call__(self) -> None:
        self.result = self.run(self.call)

    def at_level(self, level: Level, /) -> None:
        if not level.sweeps:
            return self()
        call, (cause, way_out) = self.call, KEPT.args
        roots = call.roots, call.args, call.kwargs
        call_opaque(level.sweeps[0], self, (), {}, cause, call.refusal.what, way_out, lambda: roots)


def run_as_given(call: Call) -> Any:
    return call.solver(*call.args, **call.kwargs)


def or_by_steps(call: Call, differentiate: Callable[[Call], Any]) -> Any:
    """For a solver that is written in Python, whose steps serve where its rule cannot."""
    try:
        result = differentiate(call)
    except Unrepeatable as error:
        return steps.by_steps(call, error)
    if not call.snapshot.is_current:
        steps.by_steps_if_needed(call, None, KEPT)  # those numbers keep their marks if this fails
    return result


@dataclass(frozen=True, eq=False)
class Rule(Operator):
    """`run(call)` gives the solver's result, and `differentiate(call)` that with a derivative."""

    solver: Any
    name: str
    differentiate: Callable[[Call], Any]
    run: Callable[[Call], Any] = run_as_given
    also_reads: tuple[Any, ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.solver(*args, **kwargs)

    def at_level(self, level: Level, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(level, self, args, kwargs)
        try:
            return self.differentiate(call)
        except Exception as error:
            # No `except` clause of the user's may see this, and the result may never be used.
            return call.refused(call.result, error)
