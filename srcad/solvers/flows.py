"""The solution of a smooth ODE at fixed times, as a function of its start and its parameters.

Tangents come from the sensitivity equations, and gradients for many inputs from the adjoint
equation. Each is integrated with error control of its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from srcad.solvers import derivatives
from srcad.solvers.derivatives import Field
from srcad.solvers.problems import Problem, Unsolved
from srcad.solvers.stepping import Attempt, Equations, System, at_one_time
from srcad.tape.refusals import warn
from srcad.tape.values.buffers import Array

_KEPT_SOLUTIONS = 8
# The sensitivities of about this many numbers cost as much as one adjoint without stops.
_WORK_OF_ADJOINT = 1500


class Flow(Problem):
    """From the state at `span[0]` and the parameters to the states at `times`.

    `x` has a row of the two for each block: the ODE itself, and then its sensitivities. `value`
    has a matrix for each block, with a row for each time. `scales` has the size of each block.
    """

    def __init__(
        self,
        system: System,
        span: tuple[float, float],
        times: Array,
        x: Array,
        moves: Array,
        states: Array,
    ) -> None:
        self.system, self.span, self.times, self.x, self.moves = system, span, times, x, moves
        self.states = states  # as the plain solver found them
        self.rate: Field = derivatives.field_of(system.closed)
        self.scales = np.ones(1)
        self.base: Flow | None = None

    def extended(self, directions: Array, are_active: bool) -> Flow:
        x, moves = self.extended_inputs(directions, are_active)
        flow = Flow(self.system, self.span, self.times, x, moves, self.states)
        size = self.scales.size * self.system.atol.size
        flow.rate, flow.base = derivatives.with_tangents(self.rate, len(directions), size), self
        # A tangent is held to the tolerance of the state, for a change as large as the input.
        sizes = np.fmax.reduce(np.abs(directions) / np.maximum(np.abs(self.x), 1), axis=1)
        flow.scales = np.outer([1.0, *np.where(sizes > 0, sizes, 1)], self.scales).ravel()
        return flow

    def prefers_forward(self, count: int) -> bool:
        # The adjoint's integrator starts afresh at each time.
        inputs, adjoints = np.count_nonzero(self.moves), count * (1 + len(self.times) / 10)
        return bool(inputs <= 4 * count or inputs * self.x.size <= _WORK_OF_ADJOINT * adjoints)

    def _split(self) -> tuple[Array, Array]:
        """The start and the parameters."""
        rows, size = self.x.reshape(self.scales.size, -1), self.system.atol.size
        return rows[:, :size].flatten(), rows[:, size:].flatten()

    def _equations(self, system: System, attempt: Attempt) -> Equations:
        closed, theta = system.closed, self._split()[1]
        rate = derivatives.compiled(self.rate, closed, theta) if self.base else closed.function
        atol = np.outer(self.scales, system.atol).ravel()
        return Equations(system, rate, atol, system.slopes, self.scales.size, attempt)

    def _solution(self, system: System, attempt: Attempt) -> Any:
        return self._equations(system, attempt).solution(self._split()[0], *self.span)

    def _integrated(self, system: System, attempt: Attempt) -> Array:
        kept = system.solutions
        if kept is None or self.span[0] == self.span[1]:
            equations = self._equations(system, attempt)
            states = equations.states(self._split()[0], self.span[0], self.times)
        else:
            key = self.span, self.x.tobytes(), attempt
            kept[key] = kept.pop(key, None) or self._solution(system, attempt)
            states = kept[key](self.times).T
            if len(kept) > _KEPT_SOLUTIONS:
                del kept[next(iter(kept))]
        return states.reshape(len(self.times), self.scales.size, -1).swapaxes(0, 1)

    @functools.cached_property
    def value(self) -> Array:  # type: ignore[override]
        if self.base is None:
            return self.states.ravel()
        blocks = self._agreeing(self._integrated, lambda found: found[0])
        return np.concatenate([self.base.value, blocks[self.base.scales.size :].ravel()])

    def _agreeing(self, solve: Callable[[System, Attempt], Any], states_of: Any) -> Any:
        """What `solve` finds. It tries harder if it strays from the plain solver's path."""
        system, sizes = self.system, abs(self.states).max(axis=0)

        def agrees(found: Any, share: float) -> bool:
            errors = abs(states_of(found) - self.states)
            return bool((errors <= min(share, 0.05) * sizes + 1e3 * system.atol).all())

        with system.closed.installed():
            # A later attempt takes short steps, since the first may have stepped over a pulse.
            step = min(system.max_step, abs(self.span[1] - self.span[0]) / 1000)
            for attempt in system.first_attempts:
                with contextlib.suppress(Unsolved):
                    found = solve(system, attempt)
                    if agrees(found, 1e4 * system.rtol if system.is_forced else 1):
                        return found
                system = replace(system, max_step=step)
            found = solve(system, Attempt.LAST)
        if not agrees(found, 1):
            warn(
                f"{system.closed.refusal.what}: a more careful solve gives other values, and the "
                "derivative is that of those. Tighten rtol and atol, or set max_step.",
                system.closed.refusal.trail,
                lasts=True,
            )
        return found

    @functools.cached_property
    def _path(self) -> Any:
        size = self.system.atol.size
        return self._agreeing(self._solution, lambda path: path(self.times)[:size].T)

    def adjoint(self, cotangent: Array) -> Array:
        system, blocks, size = self.system, self.scales.size, self.system.atol.size
        by_time = cotangent.reshape(blocks, len(self.times), size).swapaxes(0, 1)
        kicks, scale = by_time.reshape(len(self.times), -1), float(np.max(np.abs(cotangent)))
        theta, count = self._split()[1], blocks * size
        z = np.zeros(self.x.size)
        if not 0 < scale < np.inf:
            return z + scale * 0
        if self.span[0] == self.span[1]:
            z[:count] = kicks.sum(0) / scale
        else:
            path = at_one_time(self._path)
            with system.closed.installed():
                z = self._backward(path, theta, kicks / scale)
        parts = z[:count].reshape(blocks, -1), z[count:].reshape(blocks, -1)
        return np.asarray(scale * np.hstack(parts).ravel())

    def _backward(self, path: Any, theta: Array, kicks: Array) -> Array:
        """Integrates the adjoint state, followed by the parameters' gradient, back to the start."""
        system, count = self.system, kicks.shape[1]
        pullback = derivatives.compiled(derivatives.pullback_of(self.rate), system.closed)

        def rate(t: Any, z: Array) -> Any:
            return pullback(t, path(t), theta, -z[:count])

        def slopes(t: Any, z: Array) -> Any:
            entries, rows, columns = system.slopes(t, path(t))
            return -entries, columns, rows

        states = np.resize(np.max(np.abs(self.states), axis=0), count)
        sizes = np.maximum(np.abs(np.concatenate([states, theta])), 1)
        equations = Equations(system, rate, np.min(system.atol) / sizes, slopes, self.scales.size)
        z, kicked = np.zeros(self.x.size), np.flatnonzero(kicks.any(axis=1))[::-1]
        for k, until in zip(kicked, [*self.times[kicked[1:]], self.span[0]], strict=True):
            z[:count] += kicks[k]
            stretch = float(self.times[k]), np.array([until])
            for attempt in system.first_attempts:
                with contextlib.suppress(Unsolved):
                    z = replace(equations, attempt=attempt).states(z, *stretch)[0]
                    break
            else:
                z = replace(equations, attempt=Attempt.LAST).states(z, *stretch)[0]
        return z
