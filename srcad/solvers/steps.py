"""The last resort: a solver that is written in Python runs again, with its steps on the tape.

That gives a derivative to a solve whose function has memory, and to the numbers that a function
keeps aside. It has no error control, so it comes with a warning.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.solvers import derivatives
from srcad.solvers.closures import Closed, as_complex, as_real, may_hide_values
from srcad.solvers.derivatives import Field
from srcad.solvers.problems import KEPT, Problem, Unsolved, joined, solved, with_value
from srcad.tape import levels
from srcad.tape.levels import PLAIN, Level
from srcad.tape.refusals import Refusal, warn
from srcad.tape.snapshots import Sealed, Snapshot
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array, root_of

if TYPE_CHECKING:
    from srcad.solvers.calls import Call


def warn_of_steps(refusal: Refusal, why: Unsolved) -> None:
    cause, way_out = why.args
    message = f"{refusal.what}: {cause}. So its steps are differentiated, which is slow, has no "
    message += f"error control, and misses the term for a switch that moves. {way_out}"
    warn(message, refusal.trail, lasts=True)


def stepped(level: Level, solver: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls the solver from its source, without its rule."""
    if not level.sweeps:
        return solver(*args, **kwargs)
    sweep = level.sweeps[0]
    before, sweep.has_warned_of_steps = sweep.has_warned_of_steps, True
    try:
        return sweep.run_source(solver, args, kwargs)
    finally:
        sweep.has_warned_of_steps = before


class _Outputs(Sealed):
    """The numbers and arrays that a solve made, and where another run leaves its own."""

    def __init__(self, call: Call, result: Any, why: Unsolved) -> None:
        self.solver, self.why, before = call.solver, why, call.snapshot
        root = result, call.args, call.kwargs
        old = {id(root_of(each)) for each in before.nodes.values() if type(each) is np.ndarray}
        written = {id(array) for array, _ in before.written}
        numbers, known = {id(root): 0}, call.refilled | {*map(id, before.drawn)}
        self._route: list[tuple[int, Any]] = []  # each object by its parent's number and its key
        self._wanted: list[int] = []
        self.items: list[Any] = []
        for parent, key, child in Snapshot(root).edges:
            if key is None or parent not in numbers or id(child) in numbers:
                continue
            self._route.append((numbers[parent], key))
            numbers[id(child)] = len(self._route)
            if structures.holds_floats(child) and id(child) not in known:
                is_array = type(child) is np.ndarray
                is_new = (
                    id(root_of(child)) not in old if is_array else id(child) not in before.nodes
                )
                if is_new or id(child) in written:
                    self._wanted.append(len(self._route))
                    self.items.append(child)
        self.value = _as_vector(PLAIN, self.items)

    def again(self, level: Level, args: Any, kwargs: dict[str, Any]) -> Array:
        """`value`, from a new run."""
        objects: list[Any] = [(stepped(level, self.solver, args, kwargs), args, kwargs)]
        children = {(parent, key): child for parent, key, child in Snapshot(objects[0]).edges}
        for parent, key in self._route:
            objects.append(children.get((id(objects[parent]), key)))
        found = [objects[k] for k in self._wanted]
        for new, old in zip(found, self.items, strict=True):
            if not structures.holds_floats(new) or np.shape(new) != np.shape(old):
                raise self.why
        vector = _as_vector(level, found)
        scale = np.max(np.abs(self.value), initial=0, where=np.isfinite(self.value))
        if not np.allclose(vector, self.value, 1e-6, 1e-12 * scale, equal_nan=True):
            raise self.why
        return vector

    def link(self, level: Level, vector: Array) -> None:
        """Gives each item the derivative of its part of `vector`, which equals `value`."""
        start = 0
        for item in self.items:
            is_complex = np.iscomplexobj(item)
            part = vector[start : start + np.size(item) * (1 + is_complex)]
            start += part.size
            part = level.call(as_complex, part) if is_complex else part
            if type(item) is np.ndarray:
                level.call(operator.setitem, item, ..., part.reshape(item.shape))
            else:
                number = level.call(operator.getitem, part, 0)
                level.alias(
                    item, number if isinstance(item, float) else level.call(type(item), number)
                )


def _as_vector(level: Level, items: list[Any]) -> Array:
    flat = [item if isinstance(item, float) else level.call(np.ravel, item) for item in items]
    return joined(level, [level.call(as_real, x) if np.iscomplexobj(x) else x for x in flat])


def _run_again(outputs: _Outputs, args: Any, kwargs: dict[str, Any]) -> Array:
    return outputs.again(PLAIN, args, kwargs)


levels.at_level[_run_again] = lambda level, outputs, *given: outputs.again(level, *given)


def by_steps(call: Call, why: Unsolved) -> Any:
    """The call's result, with the derivative of its steps. What it kept aside gets that too."""
    outputs, level = _Outputs(call, call.result, why), call.level
    with call.rewound():
        vector = outputs.again(level, call.args, call.kwargs)
    outputs.link(level, with_value(level, outputs.value, vector))
    warn_of_steps(call.refusal, why)
    return call.result


def follow_what_is_kept(call: Call) -> None:
    """Most such numbers are only logged. So the steps are taken when a derivative needs them."""
    outputs, (args, kwargs) = _Outputs(call, None, KEPT), (call.args, call.kwargs)
    if not outputs.items:
        return

    def solve(t: Any, y: Any) -> Any:
        return _run_again(outputs, args, kwargs)

    with call.rewound():
        closed = Closed(call, solve, call.solver)
    closed.is_installed = False
    if not may_hide_values(call.level, closed.snapshot):
        problem = _Steps(derivatives.field_of(closed), closed.theta, closed.moves, 1, call.refusal)
        problem.value = outputs.value
        outputs.link(call.level, solved(call.level, problem, closed.active_theta, call.refusal))


class _Steps(Problem):
    """The value of a field that depends on its parameters alone, in `blocks` equal parts."""

    is_last_resort = True

    def __init__(self, field: Field, x: Array, moves: Array, blocks: int, refusal: Refusal) -> None:
        self.field, self.x, self.moves = field, x, moves
        self.blocks, self.refusal = blocks, refusal

    def extended(self, directions: Array, are_active: bool) -> _Steps:
        count = len(directions)
        field = derivatives.with_tangents(self.field, count, self.value.size)
        x, moves = self.extended_inputs(directions, are_active)
        extended = _Steps(field, x, moves, self.blocks * (count + 1), self.refusal)
        extended.value = field(0.0, np.zeros(extended.blocks), x)
        warn_of_steps(self.refusal, KEPT)
        return extended

    def prefers_forward(self, count: int) -> bool:
        return bool(np.count_nonzero(self.moves) <= 4 * count)

    def adjoint(self, cotangent: Array) -> Array:
        pullback = derivatives.pullback_of(self.field)
        found = pullback(0.0, np.zeros(self.blocks), self.x, cotangent.copy())
        warn_of_steps(self.refusal, KEPT)
        return np.asarray(found[self.blocks :])
