"""One call of a solver under the tape: the plain call gives its value, and a rule the rest."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from srcad.solvers.problems import Unsolved, refusal_after
from srcad.tape.levels import Level, Operator
from srcad.tape.operations.opaque import call_opaque, taint
from srcad.tape.refusals import REGISTER_OR_STOP, Refusal, trail
from srcad.tape.snapshots import Snapshot
from srcad.tape.steps.basic import Unknown
from srcad.tape.values import structures
from srcad.tape.values.reach import LEAVES, origins_within

_KEPT = "its function kept this number aside, and only the solver's result has a derivative"
_COMPUTE_AGAIN = "Compute it again from the result, or wrap it in srcad.stop_gradient."
_signature = functools.lru_cache(maxsize=256)(inspect.signature)


class Call:
    """What a rule is given. `result` is that of the plain call, and holds no derivative yet."""

    def __init__(self, level: Level, rule: Rule, args: Any, kwargs: dict[str, Any]) -> None:
        self.level, self.solver, self.args, self.kwargs = level, rule.solver, args, kwargs
        self.refusal = Refusal(rule.name, "", REGISTER_OR_STOP, trail())
        self.roots = (*args, *kwargs.values(), *rule.also_reads)
        self.report: Any = None  # what the rule's `run` has to add to the result
        self.snapshot = Snapshot(self.roots)
        plain = _PlainCall(self, rule.run)
        plain.at_level(level)
        self.result: Any = plain.result
        self.snapshot.note_changes()

    @functools.cached_property
    def _bound(self) -> inspect.BoundArguments:
        bound = _signature(self.solver).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound

    @functools.cached_property
    def given(self) -> Any:
        """The arguments by name, defaults included."""
        return SimpleNamespace(**self._bound.arguments)

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """In this block the user's functions can be called again, on the tape or off it."""
        with self.snapshot.installed():
            try:
                yield
            finally:
                for sweep in self.level.sweeps:
                    sweep.saved.copy_all()  # the snapshot puts arrays back where no sweep sees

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
            self.level.call(function, *self.refused(point, Unsolved(_KEPT, _COMPUTE_AGAIN)))
            again = [holder.read().get(key) for holder, key in places]
        for (holder, key), new in zip(places, again, strict=True):
            items = holder.read()
            pairs = itertools.zip_longest(*map(structures.leaves, (items[key], new)))
            if all(structures.is_plain(a) and np.array_equal(a, b) for a, b in pairs):
                holder.write(items | {key: new})

    def require_no_memory(self, function: Callable[..., Any], *point: Any) -> None:
        """Outside a snapshot: the solver's calls must have left `function` as it was."""
        if self.snapshot.is_current:
            return
        values = []
        for rewinds in (True, False):
            with self.snapshot.installed(rewinds):
                values.append(np.array(function(*map(copy.copy, point))))
        scale = np.max(np.abs(values), initial=0, where=np.isfinite(values))
        if not np.allclose(values[0], values[1], 0, 1e-6 * scale, equal_nan=True):
            raise Unsolved(
                "its function gives other values when it is called again, so it has memory or "
                "draws random numbers",
                "Make what it remembers part of the state, or draw before the solve.",
            )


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
        name, roots = self.call.refusal.what, self.call.roots
        call_opaque(level.sweeps[0], self, (), {}, _KEPT, name, _COMPUTE_AGAIN, lambda: roots)


def run_as_given(call: Call) -> Any:
    return call.solver(*call.args, **call.kwargs)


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
