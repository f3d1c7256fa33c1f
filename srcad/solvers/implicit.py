"""The rule behind `srcad.implicit`. It needs no SciPy."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from srcad.solvers.calls import Call, Rule
from srcad.solvers.memory import magnitude
from srcad.solvers.newton import Equations
from srcad.solvers.problems import Unsolved
from srcad.solvers.unknowns import Unknowns
from srcad.tape.values import structures

# Where neither the root nor the parameters have a size, a solver's tolerance is likely absolute.
_SLACK = 1e-6


def rule_for(solve: Any, residual: Any, room: int | None) -> Rule:
    def differentiate(call: Call) -> Any:
        params, named = _parameters(call, residual, room)
        unknowns = Unknowns(call.result)
        with call.rewound():
            on_vectors = unknowns.on_vectors(lambda x: residual(x, *params, **named))
            equations = Equations(call.afresh(on_vectors), residual, unknowns.vector, 0.0)
            try:
                slopes = equations.refine()
            except Unsolved:
                # A root near 0 is no measure of its own error.
                equations.x = unknowns.vector
                equations.scale = _reach(call, equations, unknowns, residual, params, named)
                equations.slack = 0.0 if equations.scale else _SLACK
                slopes = equations.refine_any(call)
            x = equations.followed(call, slopes)
        return unknowns.restored(call, x)

    name = getattr(solve, "__qualname__", type(solve).__name__)
    return Rule(solve, name, differentiate, also_reads=(solve, residual))


def _parameters(call: Call, residual: Any, room: int | None) -> tuple[Any, dict[str, Any]]:
    """The residual is given the leading parameters that it has room for, and its keywords."""
    bound = inspect.signature(call.solver).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    taken = inspect.signature(residual).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    named = {name: value for name, value in bound.kwargs.items() if takes_any or name in taken}
    return bound.args[:room], named


def _reach(
    call: Call, equations: Equations, unknowns: Unknowns, residual: Any, params: Any, named: Any
) -> float:
    """About how far the root would move if each parameter changed by its own size."""
    rng, change = np.random.default_rng(0), 1e-6

    def changed(leaf: Any) -> Any:
        if not structures.holds_floats(leaf):
            return leaf
        return leaf * (1 + change * rng.uniform(-1, 1, np.shape(leaf) or None))

    params, named = structures.map_leaves(changed, (params, named))
    moved = call.afresh(unknowns.on_vectors(lambda x: residual(x, *params, **named)))(equations.x)
    step = equations.slopes().solve(moved - equations.value(equations.x))
    return float(magnitude(step)) / change
