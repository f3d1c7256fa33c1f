"""The implicit function theorem, for a residual from real vectors to real vectors.

The solver's answer is first checked, and refined, by Newton's method. Then a Newton step on the
tape, less its own value, leaves it as it is and makes one more order of its derivative right.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srcad.api.general_products import general_jvp
from srcad.solvers import derivatives
from srcad.solvers.calls import Call
from srcad.solvers.closures import Closed, evaluate
from srcad.solvers.problems import Unsolved, with_value
from srcad.solvers.slopes import Slopes, slopes_of
from srcad.tape.levels import PLAIN
from srcad.tape.values.buffers import Array

# A result is near enough if the root is within this part of the problem's scale from it.
_NEAR = 1e-2
# Near a simple root, each Newton step is at most this part of the one before.
_CONTRACTION = 0.2
# A step of this part of the scale changes no slope that matters, and may be rounding error.
_SETTLED = 1e-7
_MOST_STEPS, _MOST_SLOW_STEPS = 8, 60

NO_ROOT = Unsolved(
    "it did not stop at a simple root of its function",
    "Tighten its tolerance or start it nearer, or wrap its result in srcad.stop_gradient.",
)


@dataclass
class Equations:
    """`residual(x) == 0`, near `x`. It is used while the call's snapshot is installed.

    `owner` is the user's own function. Lengths are judged against `scale`, and an error of `slack`
    is always small. Both are for the entries in `measured`. Where the equations `are_separate`,
    each depends on its own unknown alone.
    """

    residual: Callable[[Array], Any]
    owner: Any
    x: Array
    scale: float
    slack: float = 0.0
    are_separate: bool = False
    measured: Any = ...
    failure: Unsolved = NO_ROOT
    plain: Callable[[Array], Any] | None = None  # a quicker `residual`, for use off the tape

    def value(self, x: Array) -> Array:
        found = np.array((self.plain or self.residual)(x.copy()), float)
        if found.shape != x.shape:
            raise Unsolved(
                f"it has {found.size} equations for {x.size} unknowns",
                "Give one equation for each unknown, or minimise a sum of squares.",
            )
        return found

    def length(self, step: Array) -> Any:
        part = np.abs(step[self.measured])
        return part if self.are_separate else np.max(part, initial=0)

    def refine(self) -> Slopes:
        """Moves `x` to the root, and returns the slopes there."""
        start, value = self.x, self.value(self.x)
        scale = np.maximum(self.scale, self.length(start))
        for _ in range(_MOST_STEPS):
            slopes = self.slopes()
            step = slopes.solve(value)
            size = self.length(step)
            if not np.isfinite(step).all():
                break
            is_exact = size <= 1e-14 * self.length(self.x)
            if np.all(is_exact):
                return slopes
            step = np.where(is_exact, 0, step)
            after = self.value(self.x - step)
            following = self.length(slopes.solve(after))
            shrinks = is_exact | (following <= _CONTRACTION * size)
            if not np.all(shrinks):
                is_tiny = size <= np.maximum(_SETTLED * scale, 1e-12)
                if np.all(shrinks | is_tiny) and np.all(shrinks | self._is_noise(slopes, step)):
                    return slopes
                break
            self.x, value = self.x - step, after
            moved = self.length(self.x - start)
            if np.any(moved > np.maximum(_NEAR * scale, self.slack)):
                break
            # How much the step shrinks is how much the slopes change over it.
            is_settled = (following <= _SETTLED * size) | (following <= 1e-14 * scale)
            if np.all(is_exact | is_settled) and self._is_straight(slopes, step):
                return slopes
        raise self.failure

    def _is_straight(self, slopes: Slopes, step: Array) -> bool:
        """Near a multiple root the residual may round to 0 while the slopes still change."""
        try:
            seen = slopes.solve(self.value(self.x + 100 * step)) / 100
        except (ArithmeticError, ValueError):  # that point lies outside the domain
            return False
        return bool(np.all(self.length(seen - step) <= 0.1 * self.length(step)))

    def refine_any(self, call: Call) -> Slopes:
        """As `refine`, but a multiple root will do if it stays one when the parameters move."""
        start = self.x
        try:
            return self.refine()
        except Unsolved:
            self.x = start
            with contextlib.suppress(ArithmeticError, ValueError):
                if slopes := self._near_multiple_root(call):
                    return slopes
            raise

    def _near_multiple_root(self, call: Call) -> Slopes | None:
        """There the implicit function theorem gives 0 / 0, whose limit is the derivative.

        Newton's method nears such a root slowly, until rounding stops it. Where the root would
        split, as that of `x**2 - a` at 0, the quotient grows without bound instead.
        """
        start, slopes = self.x, self.slopes()
        scale, step = np.maximum(self.scale, self.length(start)), slopes.solve(self.value(start))
        for _ in range(_MOST_SLOW_STEPS):
            if not np.isfinite(step).all() or np.all(self.length(step) <= 1e-10 * scale):
                break
            nearer = replace(self, x=self.x - step)
            new_slopes = nearer.slopes()
            new_step = new_slopes.solve(nearer.value(nearer.x))
            if not 0.3 <= np.max(self.length(new_step)) / np.max(self.length(step)) <= 0.95:
                break
            self.x, slopes, step = nearer.x, new_slopes, new_step
        size, moved = self.length(step), self.length(self.x - start)
        if not np.all((size <= 1e-5 * scale) & (moved <= np.maximum(_NEAR * scale, self.slack))):
            return None
        far = replace(self, x=self.x + 10 * step)
        far_slopes = far.slopes()
        # The slope changes quickly here, as it also does where the tangent is vertical.
        far_size = self.length(far_slopes.solve(self.value(self.x)))
        if not np.all((far_size <= 0.7 * size) | (far_size >= 2 * size) | (size <= 1e-14 * scale)):
            return None  # it jumps across zero
        closed = Closed(call, self.residual, self.owner)
        here, there = slopes.solve(_pull(closed, self.x)), far_slopes.solve(_pull(closed, far.x))
        allowed = 1e-3 * self.length(here) + 1e-4 * scale
        return slopes if np.all(self.length(there - here) <= allowed) else None

    def slopes(self) -> Slopes:
        return slopes_of(self.residual, self.owner, self.x, self.are_separate)

    def _is_noise(self, slopes: Slopes, step: Array) -> Any:
        """Whether the residual follows its slopes over a distance far longer than `step`."""
        far = 1e3 * step
        seen = slopes.solve(self.value(self.x + far) - self.value(self.x - far)) / 2
        bend = slopes.solve(self.value(self.x + far) + self.value(self.x - far)) / 2
        return self.length(np.abs(seen - far) + np.abs(bend)) <= 0.1 * self.length(far)

    def followed(self, call: Call, slopes: Slopes) -> Any:
        """`x`, with the derivative that keeps the residual at zero."""
        level, x = call.level, self.x.copy()
        if slopes.is_singular:
            raise Unsolved(
                "its equations are singular at the solution, which is not unique or not smooth",
                "Remove the redundant unknowns or constraints, or regularise the problem.",
            )
        for _ in level.sweeps:
            value = derivatives.as_piece(level, self.residual, self.owner, level.copy(x))
            x = with_value(level, self.x, level.call(operator.sub, x, slopes.solved(call, value)))
        return x

    def root(self, call: Call) -> Any:
        return self.followed(call, self.refine_any(call))


def _pull(closed: Closed, x: Array) -> Array:
    """The slope of the residual as each parameter changes by about its own size."""
    sizes = np.where(closed.theta, abs(closed.theta), 1)
    direction = sizes * np.random.default_rng(0).uniform(0.5, 1, sizes.size)

    def residual(theta: Array) -> Any:
        return evaluate(closed, theta, x.copy())

    return np.asarray(general_jvp(PLAIN, residual, (closed.theta,), (direction,))[1])
