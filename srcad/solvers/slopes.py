"""The Jacobian of a residual at one point, in a form that linear systems can be solved with."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.api.jacobians import jacobian
from srcad.solvers import derivatives
from srcad.tape.levels import Level
from srcad.tape.values.buffers import Array

# Beyond this condition number, after scaling, no digit of a derivative would be sure.
_SINGULAR = 1e13
_SMALL = 50


class Slopes:
    is_singular = False

    def solve(self, value: Array) -> Array:
        raise NotImplementedError

    def solved(self, level: Level, value: Any) -> Any:
        """As `solve`, for a value that has a derivative."""
        raise NotImplementedError

    def explains(self, step: Array, value: Array) -> bool:
        """Whether `step` solves the system, as it may not if that is singular."""
        return True


class Diagonal(Slopes):
    def __init__(self, entries: Array) -> None:
        self.entries = np.where(np.isfinite(entries), entries, np.nan)

    def solve(self, value: Array) -> Array:
        return np.asarray(value / self.entries)

    def solved(self, level: Level, value: Any) -> Any:
        return level.call(operator.truediv, value, self.entries)


class Dense(Slopes):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        if not np.isfinite(matrix).all():
            self.inverse = np.full_like(matrix, np.nan)
            return
        # Scaling makes the condition number independent of the units.
        rows = _reciprocal(np.max(np.abs(matrix), axis=1))[:, None]
        columns = _reciprocal(np.max(np.abs(rows * matrix), axis=0))
        scaled = rows * matrix * columns
        try:
            inverse = np.linalg.inv(scaled)
            condition = float(np.linalg.norm(scaled, 1) * np.linalg.norm(inverse, 1))
        except np.linalg.LinAlgError:
            condition = np.inf
        self.is_singular = not condition < _SINGULAR
        if self.is_singular:
            inverse = np.linalg.pinv(scaled, 1 / _SINGULAR)
        self.inverse = columns[:, None] * inverse * rows.T

    def solve(self, value: Array) -> Array:
        return np.asarray(self.inverse @ value)

    def solved(self, level: Level, value: Any) -> Any:
        return level.call(np.matmul, self.inverse, value)

    def explains(self, step: Array, value: Array) -> bool:
        if not self.is_singular:
            return True
        return bool(np.linalg.norm(self.matrix @ step - value) <= 1e-2 * np.linalg.norm(value))


def _reciprocal(sizes: Array) -> Array:
    return 1 / np.where(sizes > 0, sizes, 1)


def slopes_of(residual: Callable[[Array], Any], owner: Any, x: Array, are_separate: bool) -> Slopes:
    def along(direction: Array) -> Array:
        return derivatives.tangent_at(residual, owner, x.copy(), direction)

    if are_separate or x.size > _SMALL:
        entries = along(np.ones(x.size))
        if are_separate:
            return Diagonal(entries)
        # Only a diagonal matrix acts on a random vector as its row sums do.
        probe = np.random.default_rng(0).uniform(1, 2, x.size)
        if np.allclose(along(probe), entries * probe, 1e-12, 0):
            return Diagonal(entries)
    return Dense(derivatives.derivative_at(jacobian(residual), owner, x.copy()))
