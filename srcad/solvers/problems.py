"""A solve as one step on the tape, with derivatives of every order.

A `Problem` maps a vector of inputs to a vector of results. Its derivative along some directions is
a larger problem of the same kind, so an outer sweep differentiates that in turn.
"""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.tape.levels import Level
from srcad.tape.refusals import Refusal
from srcad.tape.snapshots import Sealed
from srcad.tape.steps.basic import Holder, Rename, Step
from srcad.tape.steps.shadows import Refused, Shadows
from srcad.tape.values.buffers import Array, Ref


class Unsolved(Exception):
    """The mathematics gives no derivative here. The arguments are the cause and a way out."""


class Unrepeatable(Unsolved):
    """The fault lies in how the user's function is written, and not in the solution."""


KEPT = Unsolved(
    "its function kept this number aside, and only the solver's result follows from its equations",
    "Compute it again from the result, or wrap it in srcad.stop_gradient.",
)


def refusal_after(error: Exception, base: Refusal) -> Refusal:
    """`base`, for the reason that `error` gives."""
    if isinstance(error, Unsolved):
        return replace(base, cause=error.args[0], way_out=error.args[1])
    if isinstance(error, SrcadError):
        return replace(base, cause=f"its function cannot be differentiated:\n{error}", way_out="")
    return replace(base, cause=f"finding its derivative raised {error!r}")


class Problem(Sealed):
    """`moves` marks the entries of `x` that may have a derivative."""

    x: Array
    moves: Array
    value: Array
    # Its derivative is costly and seldom used, so it is found only if it is needed.
    is_deferred = False

    def extended(self, directions: Array, are_active: bool) -> Problem:
        """The problem from `x` followed by `directions` to `value` followed by its tangents."""
        raise Unsolved("this order of derivative is too high", "Take it in forward mode.")

    def adjoint(self, cotangent: Array) -> Array:
        raise NotImplementedError

    def prefers_forward(self, count: int) -> bool:
        """Whether the whole Jacobian costs less than `count` adjoints."""
        return True

    def extended_inputs(self, directions: Array, are_active: bool) -> tuple[Array, Array]:
        """`x` and `moves` of the extended problem."""
        own = np.tile(self.moves & are_active, len(directions))
        return np.concatenate([self.x, directions.ravel()]), np.concatenate([self.moves, own])

    @functools.cached_property
    def basis(self) -> Array:
        columns = np.flatnonzero(self.moves)
        return np.asarray(columns[:, None] == np.arange(self.x.size), float)

    @functools.cached_property
    def along_basis(self) -> Problem:
        return self.extended(self.basis, False)

    def _tangents_in(self, extended: Problem, count: int) -> Array:
        return extended.value[self.value.size :].reshape(count, self.value.size)

    def push(self, directions: Array) -> Array:
        if len(directions) <= np.count_nonzero(self.moves):
            return self._tangents_in(self.extended(directions, False), len(directions))
        tangents = self._tangents_in(self.along_basis, len(self.basis))
        return np.asarray(directions[:, self.moves] @ tangents)

    def pull(self, cotangents: Array) -> Array:
        if not self.prefers_forward(len(cotangents)):
            return np.array([self.adjoint(g) for g in cotangents])
        tangents = self._tangents_in(self.along_basis, len(self.basis))
        gradients = np.zeros((len(cotangents), self.x.size))
        gradients[:, self.moves] = cotangents @ tangents.T
        return gradients


class Pulled(Problem):
    """From a problem's inputs, followed by a cotangent, to its gradient."""

    def __init__(self, base: Problem, cotangent: Array) -> None:
        self.base, self.cotangent = base, cotangent.copy()
        self.x = np.concatenate([base.x, cotangent])
        self.moves = np.concatenate([base.moves, np.ones(cotangent.size, bool)])
        self.value = base.pull(cotangent[None])[0]

    def _curvature(self, direction: Array) -> tuple[Problem, Array]:
        """The Hessian of `cotangent @ value` is symmetric, so this serves both modes."""
        extended = self.base.extended(direction[None], False)
        seed = np.concatenate([np.zeros_like(self.cotangent), self.cotangent])
        return extended, extended.pull(seed[None])[0, : direction.size]

    def push(self, directions: Array) -> Array:
        moved, changed = np.split(directions, [self.base.x.size], axis=1)
        return np.asarray([self._curvature(v)[1] for v in moved] + self.base.pull(changed))

    def pull(self, cotangents: Array) -> Array:
        found = (self._curvature(u * self.base.moves) for u in cotangents)
        size = self.cotangent.size
        return np.array([np.concatenate([part, each.value[size:]]) for each, part in found])


def is_active(level: Level, value: Any) -> bool:
    """Whether any sweep has a derivative for this number or array, or for an item of this list."""
    if type(value) is list:
        return any(sweep.origins_of(item) for sweep in level.sweeps for item in value)
    return any(sweep.origins_of(value) for sweep in level.sweeps)


def constant(number: Any) -> float:
    """`float` alone would return an active float itself."""
    return float(number) * 1.0


def solved(level: Level, problem: Problem, x: Array, refusal: Refusal) -> Array:
    """`problem.value`, as a function of `x`: its inputs, in an array that nothing else writes."""
    out = problem.value.copy()
    for sweep in reversed(level.sweeps):
        if (ref := sweep.ref(x)) is not None:
            out, result = sweep.adopt(out, ref.holder.origins)
            own = replace(refusal, origins=ref.holder.origins)
            sweep.tape.append(Solve(problem, x, ref, result, own))
    return out


def with_value(level: Level, value: Any, like: Any) -> Any:
    """A copy of `value`, a number or an array, that has the derivative of `like`."""
    if type(value) in (float, np.float64) and isinstance(like, float):
        return level.alias(value * 1.0, like)
    out = np.array(value, ndmin=1)
    if out.dtype.kind not in "fc":
        out = out.astype(float)
    like = level.call(np.array, like, out.dtype)  # a copy, since the two will share a tangent
    like = like if like.shape == out.shape else level.call(np.reshape, like, out.shape)
    for sweep in reversed(level.sweeps):
        if (ref := sweep.ref(like)) is not None:
            out, result = sweep.adopt(out, ref.holder.origins)
            sweep.tape.append(Rename(result, ref))
    if isinstance(value, np.ndarray):
        return out if value.ndim else out.reshape(())
    number = level.call(operator.getitem, out, 0)
    return level.call(type(number.item()), number) if not isinstance(value, np.generic) else number


def joined(level: Level, parts: list[Any]) -> Array:
    """Real numbers and vectors as one vector of floats: `np.hstack`, with less work on the tape."""
    ends = [0, *itertools.accumulate(getattr(part, "size", 1) for part in parts)]
    out = np.empty(ends[-1])
    for part, (start, stop) in zip(parts, itertools.pairwise(ends), strict=True):
        out[start:stop] = part
    for sweep in reversed(level.sweeps):
        refs = [sweep.ref(part) for part in parts]
        if origins := functools.reduce(int.__or__, (r.holder.origins for r in refs if r), 0):
            out, result = sweep.adopt(out, origins)
            sweep.tape.append(Join(refs, ends, result))
    return out


@dataclass(slots=True, eq=False)
class Join(Step):
    sources: list[Ref | None]
    ends: list[int]
    result: Holder

    def forward(self, shadows: Shadows) -> None:
        call, parts = shadows.level.call, []
        tangents = [ref and shadows.get(ref) for ref in self.sources]
        if any(tangent is not None for tangent in tangents):
            for tangent, size in zip(tangents, np.diff(self.ends).tolist(), strict=True):
                shape = size, *shadows.tail
                parts.append(
                    np.zeros(shape) if tangent is None else call(np.reshape, tangent, shape)
                )
            shadows.define(self.result, call(np.concatenate, parts))

    def backward(self, shadows: Shadows) -> None:
        if (g := shadows.take(self.result)) is not None:
            for ref, (start, stop) in zip(self.sources, itertools.pairwise(self.ends), strict=True):
                if ref is not None:
                    index = slice(start, stop) if ref.shape else start
                    shadows.contribute(ref, shadows.level.call(operator.getitem, g, index))


@dataclass(slots=True, eq=False)
class Solve(Step):
    problem: Problem
    x: Array
    source: Ref
    result: Holder
    refusal: Refusal

    def forward(self, shadows: Shadows) -> None:
        if (tangent := shadows.get(self.source)) is None:
            return
        if self.problem.is_deferred and not shadows.is_thorough:
            shadows.has_put_off = True
            shadows.unknown([self.result], refusal_after(KEPT, self.refusal))
            return
        try:
            found = self._pushed(shadows.level, tangent.reshape(self.x.size, -1).T)
        except Exception as error:
            # The tangent may never be used, so the refusal must wait.
            shadows.unknown([self.result], refusal_after(error, self.refusal))
        else:
            shadows.define(self.result, found.T if shadows.tail else found[0])

    def backward(self, shadows: Shadows) -> None:
        g = shadows.take(self.result)
        if not (self.refusal.origins & shadows.origins and shadows.matters(g)):
            return
        try:
            found = self._pulled(shadows.level, g.reshape(len(g), -1).T)
        except Exception as error:
            raise Refused(refusal_after(error, self.refusal)) from None
        shadows.contribute(self.source, found.T if shadows.tail else found[0])

    def _tangents(self, level: Level, extended: Problem, directions: Array) -> Array:
        x = level.call(np.concatenate, [self.x, level.call(np.ravel, directions)])
        size = self.problem.value.size
        return solved(level, extended, x, self.refusal)[size:].reshape(len(directions), size)

    def _pushed(self, level: Level, directions: Array) -> Array:
        if not level.sweeps:
            return self.problem.push(directions)
        extended = self.problem.extended(directions, is_active(level, directions))
        return self._tangents(level, extended, directions)

    def _pulled(self, level: Level, cotangents: Array) -> Any:
        problem, call = self.problem, level.call
        if not level.sweeps:
            return problem.pull(cotangents)
        if len(level.sweeps) > 1 or problem.prefers_forward(len(cotangents)):
            tangents = self._tangents(level, problem.along_basis, problem.basis)
            return call(np.matmul, call(np.matmul, cotangents, tangents.T), problem.basis)
        rows = [
            solved(level, Pulled(problem, g), call(np.concatenate, [self.x, g]), self.refusal)
            for g in cotangents
        ]
        return call(np.array, rows)
