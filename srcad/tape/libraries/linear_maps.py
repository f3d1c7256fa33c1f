"""A constant linear map that is known only by its action, such as the inverse of a matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.errors import SrcadError
from srcad.tape.levels import Level
from srcad.tape.refusals import Refusal, Trail, trail
from srcad.tape.steps.basic import Holder, Step
from srcad.tape.steps.shadows import Refused, Shadows
from srcad.tape.values.buffers import Array, Ref


class NoSolution(SrcadError):
    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(cause)
        self.way_out = way_out


class LinearMap:
    """`apply(x, transposed)` is plain code on constants. Its transpose is not conjugated."""

    def __init__(self, apply: Callable[[Array, bool], Any], shape: tuple[int, ...]) -> None:
        self.apply, self.shape = apply, shape

    def __call__(self, x: Array, adjoint: bool = False) -> Array:
        shape = (self.shape[adjoint], *x.shape[1:])
        if not x.any():
            return np.zeros(shape, x.dtype)
        if not np.isfinite(x).all():  # an iteration would spend all its steps on it
            return np.full(shape, np.nan, x.dtype)
        found = np.conj(self.apply(np.conj(x), True)) if adjoint else self.apply(x.copy(), False)
        return np.array(np.reshape(found, shape), x.dtype)


def applied(
    level: Level, linear_map: LinearMap, x: Array, adjoint: bool = False, where: Trail | None = None
) -> Array:
    """`linear_map(x, adjoint)`, as one step on the tape of each sweep in which `x` is active."""
    found = linear_map(x, adjoint)
    for sweep in level.sweeps:
        if (source := sweep.ref(x)) is not None:
            result = sweep.activate(found, source.holder.origins)
            where = trail() if where is None else where
            sweep.tape.append(Solve(result, source, linear_map, adjoint, where))
    return found


@dataclass(slots=True, eq=False)
class Solve(Step):
    """It saves nothing, and its derivatives of every order are steps of the same kind."""

    result: Holder
    source: Ref
    linear_map: LinearMap
    adjoint: bool
    where: Trail

    def _of(self, shadows: Shadows, shadow: Any, adjoint: bool) -> Any:
        def one(given: list[Any]) -> list[Any]:
            return [applied(shadows.level, self.linear_map, given[0], adjoint, self.where)]

        return shadows.each(one, [shadow])[0]

    def _refusal(self, error: SrcadError) -> Refusal:
        way_out = error.way_out if isinstance(error, NoSolution) else ""
        return Refusal("this solve", str(error), way_out, self.where, self.source.holder.origins)

    def backward(self, shadows: Shadows) -> None:
        g = shadows.take(self.result)
        if g is not None and self.source.holder.origins & shadows.origins:
            try:
                shadows.contribute(self.source, self._of(shadows, g, not self.adjoint))
            except SrcadError as error:
                raise Refused(self._refusal(error)) from None

    def forward(self, shadows: Shadows) -> None:
        if (tangent := shadows.get(self.source)) is not None:
            try:
                shadows.define(self.result, self._of(shadows, tangent, self.adjoint))
            except SrcadError as error:  # the tangent may never be used
                shadows.unknown([self.result], self._refusal(error))
