"""The Jacobian of a residual at one point, in a form that linear systems can be solved with."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.api.jacobians import jacobian
from srcad.solvers import derivatives
from srcad.solvers.calls import Call
from srcad.solvers.problems import Problem, Unsolved, solved
from srcad.tape.levels import PLAIN
from srcad.tape.recording import Recording
from srcad.tape.snapshots import Sealed
from srcad.tape.values.buffers import Array

# Beyond this condition number, after scaling, no digit of a derivative would be sure.
_SINGULAR = 1e13
# For up to this many unknowns the matrix is dense whatever its pattern, and for more it never is.
SMALL, _LARGEST_DENSE = 200, 2000


class Slopes(Sealed):
    is_singular = False

    def solve(self, value: Array, transposed: bool = False) -> Array:
        """NaN if there is no solution."""
        raise NotImplementedError

    def solved(self, call: Call, value: Any) -> Any:
        """An array with the derivative of `solve(value)`."""
        problem = _Inverse(self, np.zeros((1, value.size)))
        return solved(call.level, problem, call.level.copy(value), call.refusal)


class _Inverse(Problem):
    """A solve for each row."""

    def __init__(self, slopes: Slopes, rows: Array) -> None:
        self.slopes, self.rows, self.x = slopes, rows, rows.ravel()
        self.moves, self.value = np.ones(rows.size, bool), self._each(self.x, False)

    def _each(self, values: Array, transposed: bool) -> Array:
        rows = values.reshape(self.rows.shape)
        found = np.ravel([self.slopes.solve(row, transposed) if row.any() else row for row in rows])
        if np.isnan(found).any() and np.isfinite(rows).all():
            raise Unsolved("the system for its derivative did not converge", "Scale the unknowns.")
        return found

    def extended(self, directions: Array, are_active: bool) -> Problem:
        rows = np.vstack([self.rows, directions.reshape(-1, self.rows.shape[1])])
        return _Inverse(self.slopes, rows)

    def adjoint(self, cotangent: Array) -> Array:
        return self._each(cotangent, True)

    def prefers_forward(self, count: int) -> bool:
        return False


class Diagonal(Slopes):
    def __init__(self, entries: Array) -> None:
        self.entries = np.where(np.isfinite(entries), entries, np.nan)

    def solve(self, value: Array, transposed: bool = False) -> Array:
        return np.asarray(value / self.entries)

    def solved(self, call: Call, value: Any) -> Any:
        return call.level.call(operator.truediv, value, self.entries)


class Dense(Slopes):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        if not np.isfinite(matrix).all():
            self.inverse = np.full_like(matrix, np.nan)
            return
        # Scaling makes the condition number independent of the units.
        rows = _reciprocal(abs(matrix).max(axis=1))[:, None]
        columns = _reciprocal(abs(rows * matrix).max(axis=0))
        scaled = rows * matrix * columns
        try:
            inverse = np.linalg.inv(scaled)
            condition = abs(scaled).sum(axis=0).max() * abs(inverse).sum(axis=0).max()
        except np.linalg.LinAlgError:
            condition = np.inf
        self.is_singular = not condition < _SINGULAR
        if self.is_singular:
            inverse = np.linalg.pinv(scaled, 1 / _SINGULAR)
        self.inverse = columns[:, None] * inverse * rows.T

    def solve(self, value: Array, transposed: bool = False) -> Array:
        step: Array = self.inverse @ value
        misses = self.is_singular and not _is_near(self.matrix @ step, value, 1e-2)
        return step * np.nan if misses else step

    def solved(self, call: Call, value: Any) -> Any:
        return call.level.call(np.matmul, self.inverse, value)


class Factored(Slopes):
    """Raises `RuntimeError` for a matrix that is singular."""

    def __init__(self, matrix: Any) -> None:
        from scipy.sparse import linalg

        self.factors = linalg.splu(matrix.tocsc())
        sizes = abs(matrix) @ _probe(matrix.shape[0])
        if not np.max(np.abs(self.solve(sizes))) < _SINGULAR / 10:
            raise RuntimeError("nearly singular")

    def solve(self, value: Array, transposed: bool = False) -> Array:
        return np.asarray(self.factors.solve(value, "T" if transposed else "N"))


class Iterated(Slopes):
    """Only products with the matrix are made, from one recording of the residual."""

    def __init__(self, residual: Any, owner: Any, x: Array) -> None:
        self.recording = recording = Recording(PLAIN)
        call = functools.partial(derivatives.as_piece, recording.sweep, residual, owner)
        recording.run(None, [recording.arguments.adopt("", x, integers=False)], {}, through=call)
        recording.keep()
        self.probe = _probe(x.size) - 1.5
        self.is_symmetric = _is_near(
            self._times(self.probe, False), self._times(self.probe, True), 1e-10
        )

    def _times(self, vector: Array, transposed: bool) -> Array:
        sweep = self.recording.pull if transposed else self.recording.push
        (found,) = sweep(PLAIN, [np.array(vector, float)])
        return np.zeros(vector.size) if found is None else np.array(found)

    def solve(self, value: Array, transposed: bool = False) -> Array:
        from scipy.sparse import linalg

        times = functools.partial(self._times, transposed=transposed)
        matrix = linalg.LinearOperator((value.size, value.size), times, dtype=float)
        methods = [functools.partial(linalg.cg, maxiter=5000)] * self.is_symmetric
        for method in [*methods, functools.partial(linalg.gmres, restart=200, maxiter=10)]:
            step: Array = method(matrix, value, rtol=1e-10)[0]
            if _is_near(times(step), value, 1e-8):
                return step
        return step * np.nan

    @functools.cached_property
    def is_singular(self) -> bool:  # type: ignore[override]
        return bool(np.isnan(self.solve(self.probe)).any())


def _is_near(found: Array, wanted: Array, tolerance: float) -> bool:
    return bool(np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted))


def _reciprocal(sizes: Array) -> Array:
    return 1 / np.where(sizes > 0, sizes, 1)


def _probe(size: int) -> Array:
    return np.random.default_rng(0).uniform(1, 2, size)


def matrix_of(function: Any, owner: Any, x: Array, is_sparse: bool = False) -> Any:
    return derivatives.filed(jacobian(function, sparse=is_sparse), owner)(x.copy())


def slopes_of(residual: Callable[[Array], Any], owner: Any, x: Array, are_separate: bool) -> Slopes:
    def along(direction: Array) -> Array:
        return derivatives.tangent_at(residual, owner, x.copy(), direction)

    if are_separate or x.size > SMALL:
        entries, probe = along(np.ones(x.size)), _probe(x.size)
        # Only a diagonal matrix acts on a random vector as its row sums do.
        if are_separate or np.allclose(along(probe), entries * probe, 1e-12, 0):
            return Diagonal(entries)
    if x.size <= SMALL or importlib.util.find_spec("scipy") is None:
        return Dense(matrix_of(residual, owner, x))
    samples = np.arange(x.size) % (x.size // 3) == x.size // 7
    if np.count_nonzero(along(1.0 * samples)) < x.size / 10:
        with contextlib.suppress(RuntimeError):
            return Factored(matrix_of(residual, owner, x, True))
    if x.size <= _LARGEST_DENSE:
        return Dense(matrix_of(residual, owner, x))
    return Iterated(residual, owner, x.copy())
