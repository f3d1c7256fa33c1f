"""Parts of a solver's outcome that are seldom used, and whose derivative is found on demand."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.solvers import derivatives
from srcad.solvers.closures import Closed, as_vector, may_hide_values
from srcad.solvers.derivatives import Field
from srcad.solvers.outputs import link
from srcad.solvers.problems import Problem, Unsolved, solved
from srcad.tape.levels import PLAIN
from srcad.tape.values.buffers import Array

if TYPE_CHECKING:
    from srcad.solvers.calls import Call


def defer(
    call: Call,
    items: list[Any],
    compute: Callable[[], Array],
    warn: Callable[[], None] | None = None,
) -> bool:
    """Gives the items, if it can, the derivative of `compute()`, which is their `as_vector`."""

    def function(t: Any, y: Any) -> Any:
        return compute()

    with contextlib.suppress(Unsolved):
        is_as_found = call.snapshot.is_current and not call.snapshot.stand_ins
        with contextlib.nullcontext() if is_as_found else call.rewound():
            closed = Closed(call, function, call.solver)
        closed.is_installed = False
        if not may_hide_values(call.level, closed.snapshot):
            problem = _Deferred(derivatives.field_of(closed), closed.theta, closed.moves, 1, warn)
            problem.value = as_vector(PLAIN, items)
            link(call.level, items, solved(call.level, problem, closed.active_theta, call.refusal))
            return True
    return False


class _Deferred(Problem):
    """The value of a field that depends on its parameters alone, in `blocks` equal parts."""

    is_deferred = True

    def __init__(self, field: Field, x: Array, moves: Array, blocks: int, warn: Any) -> None:
        self.field, self.x, self.moves = field, x, moves
        self.blocks, self.warn = blocks, warn or (lambda: None)

    def extended(self, directions: Array, are_active: bool) -> _Deferred:
        count = len(directions)
        field = derivatives.with_tangents(self.field, count, self.value.size)
        x, moves = self.extended_inputs(directions, are_active)
        extended = _Deferred(field, x, moves, self.blocks * (count + 1), self.warn)
        extended.value = field(0.0, np.zeros(extended.blocks), x)
        self.warn()
        return extended

    def prefers_forward(self, count: int) -> bool:
        return bool(np.count_nonzero(self.moves) <= 4 * count)

    def adjoint(self, cotangent: Array) -> Array:
        pullback = derivatives.pullback_of(self.field)
        found = pullback(0.0, np.zeros(self.blocks), self.x, cotangent.copy())
        self.warn()
        return np.asarray(found[self.blocks :])
