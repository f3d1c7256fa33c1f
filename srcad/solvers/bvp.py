"""`solve_bvp`: the sensitivities solve a boundary value problem too, on a mesh of their own.

The interval is mapped to [0, 1], so that its ends are parameters like any other. A vector of
unknowns has the states at all the points, and then the problem's own parameters `p`.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import integrate

from srcad.solvers import derivatives, memory, shifts
from srcad.solvers.calls import Call
from srcad.solvers.closures import Closed, closing, require_no_other_values
from srcad.solvers.dense import DenseOutput, Interpolant
from srcad.solvers.derivatives import Field
from srcad.solvers.problems import Problem, Unsolved, is_active, solved, with_value
from srcad.solvers.stepping import failure
from srcad.solvers.switches import Scanner
from srcad.tape.levels import Level
from srcad.tape.snapshots import Sealed
from srcad.tape.values.buffers import Array

# The solver's work grows with the square of the number of equations, so directions go in groups.
_GROUP = 3
_MOST_NODES = 50_000


@dataclass(frozen=True, eq=False)
class Solved(Sealed):
    """What the plain solver found, with `mesh` in [0, 1]."""

    closed: Closed
    mesh: Array
    y: Array
    p: Array
    singular: Array | None
    tol: float
    solutions: dict[bytes, Any] = field(default_factory=dict)

    def solution(self, counts: tuple[int, ...], theta: Array, scales: Array) -> Any:
        """Of the equations extended by these numbers of directions in turn, each block scaled."""
        key = np.concatenate([counts, theta]).tobytes()
        if key not in self.solutions:
            with self.closed.installed():
                self.solutions[key] = self._solve(counts, theta, scales[:, None])
        return self.solutions[key]

    def _solve(self, counts: tuple[int, ...], theta: Array, scales: Array) -> Any:
        blocks, (size, nodes) = len(scales), self.y.shape

        @functools.cache
        def extended(width: int, count_of_points: int | None) -> Any:
            found: Field = derivatives.field_of(self.closed)
            for count in counts:
                found, width = derivatives.with_tangents(found, count, width), width * (count + 1)
            return derivatives.compiled(found, self.closed)

        def scaled(s: Any, y: Array, p: Array, width: int) -> Any:
            z = scales * np.hstack([y.reshape(blocks, -1), p.reshape(blocks, -1)])
            field = extended(width, None if s is None else s.size)
            return field(s, z.ravel(), theta).reshape(blocks, -1) / scales

        def rate(s: Array, y: Array, p: Array = self.p) -> Any:
            return scaled(s.copy(), y, p, size * s.size).reshape(y.shape)

        def ends(ya: Array, yb: Array, p: Array = self.p) -> Any:
            return scaled(None, np.stack([ya, yb], 1), p, size + self.p.size).ravel()

        y = np.vstack([self.y, np.zeros(((blocks - 1) * size, nodes))])
        p = np.pad(self.p, (0, (blocks - 1) * self.p.size)) if self.p.size else None
        singular = None if self.singular is None else np.kron(np.eye(blocks), self.singular)
        options = {"tol": min(self.tol, 1e-6), "max_nodes": max(_MOST_NODES, 4 * nodes)}
        found = integrate.solve_bvp(rate, ends, self.mesh, y, p, singular, **options)
        if not found.success:
            raise failure(found.message)
        return found


class Boundary(Problem):
    """From the parameters to the unknowns at the fixed points `s`."""

    def __init__(self, plain: Solved, s: Array, x: Array, moves: Array, value: Array) -> None:
        self.plain, self.s, self.x, self.moves, self.value = plain, s, x, moves, value
        self.counts: tuple[int, ...] = ()
        self.scales = np.ones(1)

    def extended(self, directions: Array, are_active: bool) -> Boundary:
        sizes = np.max(np.abs(directions) / np.maximum(np.abs(self.x), 1), axis=1)
        sizes, parts = np.where(sizes > 0, sizes, 1), [self.value]
        for start in range(0, len(directions), _GROUP):
            group = directions[start : start + _GROUP]
            scales = np.outer([1, *sizes[start : start + _GROUP]], self.scales).ravel()
            theta = np.concatenate([self.x, group.ravel()])
            found = self.plain.solution((*self.counts, len(group)), theta, scales)
            p = np.zeros(0) if found.p is None else found.p
            rows = np.hstack([each.reshape(len(scales), -1) for each in (found.sol(self.s), p)])
            parts.append((scales[:, None] * rows)[self.scales.size :].ravel())
        x, moves = self.extended_inputs(directions, are_active)
        extended = Boundary(self.plain, self.s, x, moves, np.concatenate(parts))
        extended.counts = *self.counts, len(directions)
        extended.scales = np.outer([1, *sizes], self.scales).ravel()
        return extended


def _on_unit_interval(
    fun: Any, bc: Any, a: Any, b: Any, size: int, count: int, is_shared: bool
) -> Any:
    """If state `is_shared`, the boundary conditions may read what the right-hand side stores."""
    has_parameters = count > 0

    def equations(s: Any, z: Any) -> Any:
        """The rates at the points `s`, or without any the boundary conditions."""
        y = z[: len(z) - count].reshape(size, -1).copy()
        more = (z[len(z) - count :].copy(),) if has_parameters else ()
        if s is None:
            if is_shared:
                fun(np.array([a, b]) * 1.0, y.copy(), *more)
            return np.asarray(bc(y[:, 0], y[:, 1], *more)) * 1.0
        return (b - a) * np.asarray(fun(a + s * (b - a), y, *more)).reshape(-1)

    return equations


def solve_bvp(call: Call) -> Any:
    given, level, result = call.given, call.level, call.result
    if not result.success:
        raise Unsolved(f"the solve failed ({result.message})", "Make it succeed.")
    singular = None if given.S is None else level.call(np.array, given.S)
    if np.iscomplexobj(result.y) or is_active(level, singular):
        raise Unsolved(
            "it has no rule for complex states, or for a derivative in S",
            "Solve for the real and imaginary parts, and keep S constant.",
        )
    a, b = (level.call(operator.getitem, given.x, k) for k in (0, -1))
    mesh = (result.x - result.x[0]) / (result.x[-1] - result.x[0])
    p = np.zeros(0) if result.p is None else result.p.copy()
    is_shared = not call.snapshot.is_current
    function = _on_unit_interval(given.fun, given.bc, a, b, len(result.y), p.size, is_shared)
    points = (mesh, result.y), (None, result.y[:, [0, -1]])
    memory.require_none(call, functools.partial(function, mesh), np.append(result.y, p))
    with closing(call, function, given.fun) as closed:
        for s, y in points:
            require_no_other_values(level, closed, s, np.concatenate([y.ravel(), p]))
        plain = Solved(closed, mesh, result.y.copy(), p, singular, given.tol)
        _require_smooth(plain, len(level.sweeps))
    inputs = closed.active_theta, a, b
    y, found = _unknowns(level, plain, closed.active_theta, mesh, plain.y)
    result["x"] = with_value(level, result.x, level.call(_mapped, a, b, mesh))
    result["yp"] = with_value(level, result.yp, level.call(_slopes, plain, inputs, mesh, y, found))
    result["y"] = with_value(level, result.y, y)
    result["sol"] = DenseOutput(_Spline(result.sol, plain), inputs)
    if result.p is not None:
        result["p"] = with_value(level, result.p, found)
    call.refuse_fields(result, ("rms_residuals",))
    return result


def _require_smooth(plain: Solved, order: int) -> None:
    mesh = plain.mesh
    scanner = Scanner(plain.closed, order, True)
    for note in scanner.watch(mesh.copy(), np.concatenate([plain.y.ravel(), plain.p])).notes:
        is_pointwise = note.outcome.size % mesh.size == 0
        if note.moves and is_pointwise and np.any(np.diff(note.outcome.reshape(-1, mesh.size) * 1)):
            raise Unsolved(
                f"its right-hand side switches, by {note.name}, at a point that can move",
                "Solve for the parts on either side together, or smooth the switch.",
            )


def _mapped(a: Any, b: Any, s: Any) -> Any:
    return a + s * (b - a)


def _unknowns(level: Level, plain: Solved, theta: Any, s: Array, y: Array) -> tuple[Any, Any]:
    closed = plain.closed
    problem = Boundary(plain, s, closed.theta, closed.moves, np.concatenate([y.ravel(), plain.p]))
    found = solved(level, problem, level.copy(theta), closed.refusal)
    return found[: y.size].reshape(y.shape), found[y.size :]


def _rates(plain: Solved, p: Any, s: Any, y: Any, theta: Any) -> Any:
    """The slopes in `s`, with the singular term, whose limit at 0 is that which SciPy takes."""
    z = np.concatenate([y.reshape(-1), p])
    rates = derivatives.field_of(plain.closed)(s, z, theta).reshape(y.shape)
    if plain.singular is None:
        return rates
    at_start = np.linalg.pinv(np.eye(len(y)) - plain.singular) @ rates
    return np.where(s == 0, at_start, rates + plain.singular @ y / np.where(s == 0, 1, s))


def _slopes(plain: Solved, inputs: Any, s: Any, y: Any, p: Any) -> Any:
    theta, a, b = inputs
    return _rates(plain, p, s, y, theta) / (b - a)


def _position(x: Any, a: Any, b: Any) -> Any:
    return (np.asarray(x, float).reshape(-1) - a) / (b - a)


class _Spline(Interpolant):
    def __init__(self, plain: Any, found: Solved) -> None:
        self.plain, self.found, self.refusal = plain, found, found.closed.refusal

    def differentiated(
        self, level: Level, inputs: Any, values: Any, x: Any, nu: int = 0, extrapolate: Any = None
    ) -> Any:
        found, (theta, a, b) = self.found, inputs
        s = level.call(_position, x, a, b)
        if nu > 1 or np.any(np.abs(s - 0.5) > 0.5 + 1e-9):
            raise Unsolved(
                "its spline is read outside its interval, or for more than its first slope",
                "Add the higher slopes to the states, and stay inside the interval.",
            )
        y, p = _unknowns(level, found, theta, s.copy(), self.plain(np.ravel(x)))
        if is_active(level, s):
            rates, shift = functools.partial(_rates, found, p), with_value(level, 0 * s, s)
            y = shifts.advanced(level, rates, s.copy(), y, theta, shift)
        return with_value(level, values, level.call(_slopes, found, inputs, s, y, p) if nu else y)
