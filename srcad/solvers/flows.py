"""The solution of a smooth ODE at fixed times, as a function of its start and its parameters.

Tangents come from the sensitivity equations, and gradients for many inputs from the adjoint
equation. Each is integrated with error control of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import integrate, sparse

from srcad.api.jacobians import jacobian
from srcad.solvers import derivatives
from srcad.solvers.closures import Closed
from srcad.solvers.derivatives import Field
from srcad.solvers.problems import Problem, Unsolved
from srcad.tape.refusals import Refusal, warn
from srcad.tape.snapshots import Sealed
from srcad.tape.values.buffers import Array

# LSODA finds out whether a system is stiff, and has the least overhead. It keeps a dense Jacobian,
# so a system of more equations than this is given to the user's own kind of method.
_SMALL = 500
_EXPLICIT = (integrate.RK23, integrate.RK45, integrate.DOP853)
_EPS = float(np.finfo(float).eps)
_KEPT_SOLUTIONS = 8

Rate = Callable[[Any, Array], Array]


def failure(message: Any) -> Unsolved:
    return Unsolved(
        f"the equations for its derivative could not be integrated ({message})",
        "Check that the right-hand side has a finite slope all along the solution.",
    )


@dataclass(frozen=True)
class System(Sealed):
    """An ODE, and how the user asked for it to be solved. `atol` has an entry for each state."""

    closed: Closed
    refusal: Refusal
    method: Any
    rtol: float
    atol: Array
    max_step: float
    # Solutions that are asked for again and again, by the problem's inputs; None to keep none.
    solutions: dict[Any, Any] | None = field(default=None, compare=False)

    def options(self, atol: Array, slopes: Callable[[Any, Array], Any], own: bool) -> Any:
        """For `solve_ivp`. `slopes` gives a sparse matrix near the Jacobian."""
        if atol.size <= _SMALL and not own:
            # LSODA's global error is some ten times that of the other methods.
            margin = 1 if self.method is integrate.LSODA else 10
            rtol = max(min(self.rtol / margin, 1e-6), 500 * _EPS)
            chosen = {"method": integrate.LSODA, "rtol": rtol, "atol": atol * rtol / self.rtol}
        elif issubclass(self.method, _EXPLICIT):
            chosen = {"method": self.method, "rtol": min(self.rtol, 1e-4), "atol": atol}
        else:
            method = integrate.Radau if self.method is integrate.Radau else integrate.BDF
            chosen = {"method": method, "rtol": min(self.rtol, 1e-5), "atol": atol, "jac": slopes}
        return chosen | {"max_step": self.max_step}

    def slopes(self, blocks: int) -> Callable[[Any, Array], Any]:
        """The diagonal blocks of the Jacobian of the sensitivity equations.

        The rest lies below them, and only delays Newton's iteration by a step.
        """
        size, of_rate = self.atol.size, jacobian(self.closed.function, 1)

        def diagonal(t: Any, z: Array) -> Any:
            block = derivatives.derivative_at(of_rate, self.closed.owner, float(t), z[:size].copy())
            return sparse.block_diag([sparse.csc_matrix(block)] * blocks, "csc")

        return diagonal


def has_succeeded(report: dict[str, Any]) -> bool:
    """For the full output of `odeint`, which has no status but its message."""
    return bool(report["message"].startswith(("Integration successful", "Nothing was done")))


def marched(rate: Rate, z: Array, start: float, times: Array, options: dict[str, Any]) -> Array:
    """The states at `times`, which are in order and may repeat."""
    states = np.tile(z, (len(times), 1))
    later = np.abs(times - start) > 8 * _EPS * np.abs(times)
    if not later.any():
        return states
    end = times[-1]
    if options["method"] is integrate.LSODA:
        found, report = integrate.odeint(
            rate,
            z,
            np.concatenate([[start], times[later]]),
            rtol=options["rtol"],
            atol=options["atol"],
            hmax=options["max_step"] if options["max_step"] < np.inf else 0.0,
            tcrit=[end],
            mxstep=1_000_000,
            tfirst=True,
            full_output=True,
        )
        if not has_succeeded(report):
            raise failure(report["message"])
        states[later] = found[1:]
    else:
        sign = np.sign(end - start)
        distinct, positions = np.unique(sign * times[later], return_inverse=True)
        states[later] = _checked(rate, z, start, end, t_eval=sign * distinct, **options).y.T[
            positions
        ]
    if not np.isfinite(states).all():
        raise failure("they gave NaN or infinity")
    return states


def _checked(rate: Rate, z: Array, start: float, end: float, **options: Any) -> Any:
    def finite(t: Any, state: Array) -> Array:
        return rate(float(t), state)

    if not np.isfinite(rate(start, z)).all():
        raise failure("they start with NaN or infinity")
    solution = integrate.solve_ivp(finite, (start, end), z, **options)
    if not solution.success:
        raise failure(solution.message)
    return solution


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
        inputs = np.count_nonzero(self.moves)
        size = self.scales.size * self.system.atol.size
        return bool(inputs <= 4 * count or (inputs <= 16 * count and inputs * size < _SMALL))

    def _equations(self, system: System, own: bool) -> tuple[Rate, Array, Array, Any]:
        """The rate, the start, the parameters, and the options of the integrator."""
        rows, size, closed = self.x.reshape(self.scales.size, -1), system.atol.size, system.closed
        start, theta = rows[:, :size].flatten(), rows[:, size:].flatten()
        field = derivatives.compiled(self.rate, closed.owner) if self.base else self.rate
        atol = np.outer(self.scales, system.atol).ravel()
        options = system.options(atol, system.slopes(self.scales.size), own)
        return lambda t, z: field(t, z, theta), start, theta, options

    def _solution(self, system: System, own: bool = False) -> Any:
        """The state as a function of time."""
        rate, start, _, options = self._equations(system, own)
        return _checked(rate, start, *self.span, dense_output=True, **options).sol

    def _integrated(self, system: System, own: bool) -> Array:
        kept = system.solutions
        if kept is None or self.span[0] == self.span[1]:
            rate, start, _, options = self._equations(system, own)
            states = marched(rate, start, self.span[0], self.times, options)
        else:
            key = self.span, self.x.tobytes(), own
            kept[key] = kept.pop(key, None) or self._solution(system, own)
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

    def _agreeing(self, solve: Callable[[System, bool], Any], states_of: Any) -> Any:
        """What `solve` finds. It tries harder if it strays from the plain solver's path."""
        system = self.system
        allowed = 0.05 * np.max(np.abs(self.states), axis=0) + 1e3 * system.atol
        with system.closed.installed():
            try:
                found = solve(system, False)
                if np.all(np.abs(states_of(found) - self.states) <= allowed):
                    return found
            except Unsolved:
                pass
            # It may have stepped over a short pulse.
            step = min(system.max_step, abs(self.span[1] - self.span[0]) / 1000)
            found = solve(replace(system, max_step=step), True)
        if not np.all(np.abs(states_of(found) - self.states) <= allowed):
            warn(
                f"{system.refusal.what}: a more careful solve gives other values, and the "
                "derivative is that of those. Tighten rtol and atol, or set max_step.",
                system.refusal.trail,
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
        rows = self.x.reshape(blocks, -1)
        theta, count = rows[:, size:].flatten(), blocks * size
        z = np.zeros(self.x.size)
        if not 0 < scale < np.inf:
            return z + scale * 0
        if self.span[0] == self.span[1]:
            z[:count] = kicks.sum(0) / scale
        else:
            path = self._path
            with system.closed.installed():
                z = self._backward(path, theta, kicks / scale)
        parts = z[:count].reshape(blocks, -1), z[count:].reshape(blocks, -1)
        return np.asarray(scale * np.hstack(parts).ravel())

    def _backward(self, path: Any, theta: Array, kicks: Array) -> Array:
        """Integrates the adjoint state, followed by the parameters' gradient, back to the start."""
        system, count = self.system, kicks.shape[1]
        pullback = derivatives.compiled(derivatives.pullback_of(self.rate), system.closed.owner)
        forward_slopes = system.slopes(self.scales.size)

        def rate(t: Any, z: Array) -> Any:
            return pullback(t, np.ascontiguousarray(path(t)), theta, -z[:count])

        def slopes(t: Any, z: Array) -> Any:
            rest = sparse.csc_matrix((theta.size, theta.size))
            return sparse.block_diag([-forward_slopes(t, path(t)).T, rest], "csc")

        states = np.resize(np.max(np.abs(self.states), axis=0), count)
        sizes = np.maximum(np.abs(np.concatenate([states, theta])), 1)
        options = system.options(np.min(system.atol) / sizes, slopes, False)
        z, kicked = np.zeros(self.x.size), np.flatnonzero(kicks.any(axis=1))[::-1]
        for k, until in zip(kicked, [*self.times[kicked[1:]], self.span[0]], strict=True):
            z[:count] += kicks[k]
            z = marched(rate, z, float(self.times[k]), np.array([until]), options)[0]
        return z
