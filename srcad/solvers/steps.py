"""The last resort: a solver that is written in Python runs again, with its steps on the tape.

That gives a derivative to a solve whose function has memory, and to the numbers that a function
keeps aside. It has no error control, so it comes with a warning.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.solvers import derivatives
from srcad.solvers.closures import Closed, may_hide_values
from srcad.solvers.derivatives import Field
from srcad.solvers.outputs import Outputs, as_vector, link
from srcad.solvers.problems import KEPT, Problem, Unsolved, solved
from srcad.tape import levels
from srcad.tape.levels import PLAIN, Level
from srcad.tape.refusals import Refusal, warn
from srcad.tape.values.buffers import Array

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


def _again(level: Level, outputs: Outputs, why: Any, solver: Any, args: Any, kwargs: Any) -> Array:
    """The outputs of a new run as one vector. `why` has the arguments of a refusal."""
    twins = outputs.twins((stepped(level, solver, args, kwargs), args, kwargs))
    if any(twin is None for twin in twins):
        raise Unsolved(*why)
    return as_vector(level, twins)


def _run_again(*args: Any) -> Array:
    return _again(PLAIN, *args)


levels.at_level[_run_again] = _again


def by_steps(call: Call, why: Unsolved) -> Any:
    """The call's result, with the derivative of its steps. What it kept aside gets that too."""
    outputs = Outputs(call, (call.result, call.args, call.kwargs))
    with call.rewound():
        vector = _again(call.level, outputs, why.args, call.solver, call.args, call.kwargs)
    link(call.level, outputs.items, vector)
    warn_of_steps(call.refusal, why)
    return call.result


def follow_what_is_kept(call: Call) -> None:
    """Most such numbers are only logged. So the steps are taken when a derivative needs them."""
    level, solver, args, kwargs = call.level, call.solver, call.args, call.kwargs
    outputs = Outputs(call, (None, args, kwargs))
    if not outputs.items:
        return

    def solve(t: Any, y: Any) -> Any:
        return _run_again(outputs, KEPT.args, solver, args, kwargs)

    with call.rewound():
        closed = Closed(call, solve, solver)
    closed.is_installed = False
    if not may_hide_values(level, closed.snapshot):
        problem = _Steps(derivatives.field_of(closed), closed.theta, closed.moves, 1, call.refusal)
        problem.value = as_vector(PLAIN, outputs.items)
        link(level, outputs.items, solved(level, problem, closed.active_theta, call.refusal))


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
