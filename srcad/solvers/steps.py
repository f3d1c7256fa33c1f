"""The last resort: a solver that is written in Python runs again, with its steps on the tape.

That gives a derivative to a solve whose function has memory, and to the numbers that a function
keeps aside. It has no error control, so it comes with a warning.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from srcad.solvers.closures import as_vector
from srcad.solvers.deferring import defer
from srcad.solvers.outputs import Outputs, link
from srcad.solvers.problems import Unsolved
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


def by_steps_if_needed(call: Call, result: Any, why: Unsolved, solver: Any = None) -> bool:
    """Gives `result`, and what the function kept aside, the derivative of the steps, if it can.

    Most such numbers are only logged. So the steps are taken when a derivative needs them.
    `solver` stands in for one that is not written in Python.
    """
    solver, args, kwargs = solver or call.solver, call.args, call.kwargs
    outputs = Outputs(call, (result, args, kwargs))

    def solve() -> Any:
        return _run_again(outputs, why.args, solver, args, kwargs)

    warning = functools.partial(warn_of_steps, call.refusal, why)
    return bool(outputs.items) and defer(call, outputs.items, solve, warning)
