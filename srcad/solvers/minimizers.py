"""Minimisers: the implicit function theorem, on the conditions for an optimum.

The bounds and constraints that hold the solution are equations with multipliers. The optimum is
then a stationary point of the Lagrangian, whose value is the minimum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from srcad.api.gradients import grad
from srcad.solvers import derivatives, memory
from srcad.solvers.calls import Call
from srcad.solvers.newton import Equations
from srcad.solvers.outputs import follow_last_call
from srcad.solvers.problems import Unsolved, with_value
from srcad.solvers.roots import as_arguments, is_flag
from srcad.solvers.slopes import SMALL, Slopes, matrix_of
from srcad.solvers.unknowns import size_of
from srcad.tape.values.buffers import Array

# SciPy's minimisers have absolute tolerances, of up to 1e-4 in the solution.
_SLACK = 1e-3
_NO_MINIMUM = Unsolved(
    "it did not stop at a smooth, isolated minimum",
    "Tighten its tolerance, smooth its objective, or wrap its result in srcad.stop_gradient.",
)


class Limit(NamedTuple):
    """`low <= function(x) <= high`, entry by entry. The ends may be active or infinite."""

    function: Callable[[Any], Any]
    low: Any
    high: Any


def _itself(x: Any) -> Any:
    return x


def box(low: Any, high: Any) -> list[Limit]:
    is_open = np.all(np.isneginf(np.array(low, float))) and np.all(
        np.isposinf(np.array(high, float))
    )
    return [] if is_open else [Limit(_itself, low, high)]


def _margins_of(limits: Sequence[Limit]) -> Callable[[Any], Any]:
    """A function that gives how far inside each low end, and then each high end, a point is."""
    parts = tuple(map(tuple, limits))

    def margins(x: Any) -> Any:
        values = [np.asarray(function(x.copy())).reshape(-1) for function, _, _ in parts]
        above = [values[k] - np.asarray(parts[k][1]) for k in range(len(parts))]
        below = [np.asarray(parts[k][2]) - values[k] for k in range(len(parts))]
        return np.concatenate(above + below)

    return margins


def _total_of(objective: Any) -> Callable[[Any], Any]:
    """SciPy takes any result of size 1, and lets the objective write to its argument."""

    def total(x: Any) -> Any:
        return np.sum(objective(x.copy()))

    return total


class Optimum:
    """The point that a solver `found`, from `start`. It is used while the call is rewound."""

    def __init__(
        self,
        call: Call,
        objective: Any,
        owner: Any,
        found: Any,
        start: Any,
        limits: Sequence[Limit],
    ) -> None:
        self.call, self.objective, self.owner = call, objective, owner
        self.found = np.array(found, float).reshape(-1)
        self.scale = max(size_of(start), size_of(found))
        self.margins = _margins_of(limits) if limits else None
        self.lagrangian, self.equations, self.slopes = (
            self._constrained() if limits else self._stationary(np.zeros(0, int), np.zeros(0))
        )

    def _stationary(self, held: Array, multipliers: Array) -> tuple[Any, Equations, Slopes]:
        objective, margins, size = self.objective, self.margins, self.found.size

        def bound(z: Any) -> Any:
            return np.sum(objective(z[:size].copy())) - np.dot(z[size:], margins(z[:size])[held])  # type: ignore[misc]

        lagrangian = bound if held.size else _total_of(objective)
        z = np.concatenate([self.found, multipliers])
        equations = Equations(
            derivatives.gradient_of(lagrangian), self.owner, z, self.scale, _SLACK
        )
        equations.measured, equations.failure = slice(size), _NO_MINIMUM
        equations.plain = derivatives.filed(grad(lagrangian), self.owner)
        return lagrangian, equations, equations.refine_any(self.call)

    def _constrained(self) -> tuple[Any, Equations, Slopes]:
        margins, x = self.margins, self.found
        assert margins is not None
        values = margins(x)
        half = len(values) // 2
        normals = matrix_of(margins, self.owner, x, x.size > SMALL)
        lengths = np.sqrt((normals * normals).sum(axis=1))
        is_equality = np.tile(values[:half] + values[half:] == 0, 2)
        is_near = np.isfinite(values) & (values <= lengths * _SLACK * max(self.scale, 1e-3))
        is_held = np.where(is_equality, np.arange(len(values)) < half, is_near) & (lengths > 0)
        slope = derivatives.filed(grad(_total_of(self.objective)), self.owner)(x)
        tolerance = 1e-9 * lengths * max(self.scale, 1e-3)
        for _ in range(4):
            held, multipliers = _pushing(normals, lengths, slope, is_held, is_equality)
            lagrangian, equations, slopes = self._stationary(held, multipliers)
            pulls = held[(equations.x[x.size :] < 0) & ~is_equality[held]]
            crossed = (margins(equations.x[: x.size]) < -tolerance) & ~is_equality
            if not pulls.size and not crossed.any():
                return lagrangian, equations, slopes
            is_held = np.isin(np.arange(len(values)), np.setdiff1d(held, pulls)) | crossed
        raise _NO_MINIMUM

    def solution(self) -> tuple[Any, Any]:
        """The point and the minimum, each with its derivative or with a refusal."""
        call = self.call
        try:
            z = self.equations.followed(call, self.slopes)
        except Unsolved as error:
            z = call.refused(self.equations.x.copy(), error)
        # The minimum does not change with the point at first order.
        at = self.equations.x.copy() if len(call.level.sweeps) == 1 else z
        return z[: self.found.size], derivatives.as_piece(
            call.level, self.lagrangian, self.owner, at
        )


def _pushing(
    normals: Any, lengths: Array, slope: Array, is_near: Array, is_equality: Array
) -> tuple[Array, Array]:
    """The nearby limits that hold the solution, and their multipliers. A bound can only push."""
    near = np.flatnonzero(is_near)
    rows, lengths = normals[near], lengths[near]
    if np.all((rows != 0).sum(axis=0) <= 1):
        pushes = rows @ slope / lengths  # they are at right angles, as bounds are
    else:
        columns = (rows.toarray() if sparse.issparse(rows) else rows).T / lengths
        lowest, unit = np.where(is_equality[near], -np.inf, 0), np.max(np.abs(slope)) or 1.0
        pushes = unit * optimize.lsq_linear(columns, slope / unit, (lowest, np.inf), "bvls").x
    kept = is_equality[near] | (pushes > 0)
    return near[kept], (pushes / lengths)[kept]


def minimum(
    call: Call, objective: Any, owner: Any, found: Any, start: Any, limits: Sequence[Limit] = ()
) -> tuple[Any, Any]:
    """As `Optimum.solution`, where the point has the value and form of `found`."""
    point = np.array(found, float).reshape(-1)
    memory.allow_for(call, objective, point, start)
    call.fill_caches(objective, point)
    with call.rewound():
        after = _total_of(objective)
        limits = [
            each
            if each.function is _itself
            else each._replace(function=call.afresh(each.function, after))
            for each in limits
        ]
        x, value = Optimum(call, call.afresh(objective), owner, found, start, limits).solution()
    follow_last_call(call, objective, x)
    return with_value(call.level, found, x), value


def _limits_of(bounds: Any, constraints: Any) -> list[Limit]:
    limits = []
    if isinstance(bounds, optimize.Bounds):
        limits += box(bounds.lb, bounds.ub)
    elif bounds is not None:
        limits += _box_of_pairs(bounds)
    is_one = isinstance(
        constraints, dict | optimize.LinearConstraint | optimize.NonlinearConstraint
    )
    return limits + [_limit_of(each) for each in ([constraints] if is_one else constraints or ())]


def _box_of_pairs(pairs: Any) -> list[Limit]:
    if isinstance(pairs, np.ndarray) and pairs.dtype != object:
        return box(pairs[:, 0], pairs[:, 1])
    # The first entry of a row would be a new number, so a row of an array is sliced.
    rows = [
        (row[0:1].reshape(()), row[1:].reshape(())) if _is_floats(row) else row for row in pairs
    ]
    low = [-np.inf if row[0] is None else row[0] for row in rows]
    return box(low, [np.inf if row[1] is None else row[1] for row in rows])


def _is_floats(row: Any) -> bool:
    return isinstance(row, np.ndarray) and row.dtype != object


def _limit_of(constraint: Any) -> Limit:
    if isinstance(constraint, optimize.NonlinearConstraint):
        return Limit(constraint.fun, constraint.lb, constraint.ub)
    if isinstance(constraint, optimize.LinearConstraint):
        matrix = constraint.A
        return Limit(lambda x: matrix @ x, constraint.lb, constraint.ub)
    fun, args = constraint["fun"], constraint.get("args", ())
    return Limit(
        lambda x: fun(x, *args), 0.0, 0.0 if constraint["type"].lower() == "eq" else np.inf
    )


# These methods warn that they ignore what they cannot handle.
_UNBOUNDED = ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact")
_UNCONSTRAINED = (*_UNBOUNDED, "nelder-mead", "powell", "l-bfgs-b", "tnc")
_STEP_FIELDS = (
    *("jac", "hess", "hess_inv", "grad", "lagrangian_grad", "constr", "v", "multipliers"),
    *("final_simplex", "direc", "allvecs"),
)


def minimize(call: Call) -> Any:
    given, result = call.given, call.result
    fun, args, returns_slope = given.fun, as_arguments(given.args), is_flag(given.jac)
    method = given.method.lower() if isinstance(given.method, str) else ""

    def objective(x: Any) -> Any:
        value = fun(x, *args)
        return value[0] if returns_slope else value

    limits = _limits_of(
        None if method in _UNBOUNDED else given.bounds,
        () if method in _UNCONSTRAINED else given.constraints,
    )
    result["x"], value = minimum(call, objective, fun, result.x, given.x0, limits)
    result["fun"] = with_value(call.level, result.fun, value)
    call.refuse_fields(result, _STEP_FIELDS)
    return result


def _scalar_minimum(call: Call, fun: Any, found: Any, guesses: Any, bounds: Any) -> tuple[Any, Any]:
    args = as_arguments(call.given.args)
    limits = [] if bounds is None else _box_of_pairs([bounds])
    return minimum(call, lambda x: fun(x[0], *args), fun, found, guesses, limits)


def minimize_scalar(call: Call) -> Any:
    given, result = call.given, call.result
    guesses = given.bracket if given.bounds is None else given.bounds
    result["x"], value = _scalar_minimum(call, given.fun, result.x, guesses, given.bounds)
    result["fun"] = with_value(call.level, result.fun, value)
    return result


def older_scalar(call: Call) -> Any:
    """`fminbound`, `brent` and `golden`, whose full output starts with the point and the value."""
    given, result = call.given, call.result
    bounds = (given.x1, given.x2) if hasattr(given, "x1") else None
    found = result[0] if given.full_output else result
    x, value = _scalar_minimum(call, given.func, found, bounds or given.brack, bounds)
    return (x, with_value(call.level, result[1], value), *result[2:]) if given.full_output else x
