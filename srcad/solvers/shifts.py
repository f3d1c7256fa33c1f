"""How a state changes when the time at which it is taken moves.

A *shift* is a number whose value is 0, but which has a derivative. A Runge-Kutta step of that
length never leaves its point, and so stays on one side of any switch, yet it has the derivatives
of the true solution up to the method's order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.solvers.derivatives import Field
from srcad.solvers.problems import Unsolved, is_active, with_value
from srcad.solvers.switches import Scanner, Switch
from srcad.tape.levels import Level


def _runge_kutta(rate: Field, t: Any, y: Any, theta: Any, h: Any) -> Any:
    a = rate(t, y, theta)
    b = rate(t + h / 2, y + h / 2 * a, theta)
    c = rate(t + h / 2, y + h / 2 * b, theta)
    d = rate(t + h, y + h * c, theta)
    return y + h / 6 * (a + 2 * b + 2 * c + d)


def shift_of(level: Level, time: Any) -> Any:
    return with_value(level, 0.0, time) if is_active(level, time) else 0.0


def advanced(level: Level, rate: Field, t: Any, y: Any, theta: Any, shift: Any) -> Any:
    """The state at `t + shift`, from the state `y` at `t`."""
    if not is_active(level, shift):
        return y
    if len(level.sweeps) > 4:
        raise Unsolved("a time that moves has derivatives up to the fourth", "Fix the time.")
    if len(level.sweeps) > 1:
        return level.call(_runge_kutta, rate, t, y, theta, shift)
    # The rate's own derivative would be multiplied by the shift's value, which is 0.
    pace = rate(t * 1.0, y.copy(), theta.copy())
    return level.call(operator.add, y, level.call(operator.mul, shift, pace))


def returned(level: Level, rate: Field, t: float, y: Any, theta: Any, shift: Any) -> Any:
    """The state at `t`, from the state `y` at `t + shift`."""
    moved, back = level.call(operator.add, t, shift), level.call(operator.neg, shift)
    return advanced(level, rate, moved, y, theta, back)


def crossing(
    level: Level,
    rate: Field,
    point: tuple[float, Any, Any],
    margin: Callable[[Any, Any], Any],
    slope: float,
) -> tuple[Any, Any]:
    """The shift that keeps `margin(t, y)` as it is, and the state there.

    Each Newton step makes one more order of the derivative right.
    """
    (t, y, theta), shift, moved = point, 0.0, point[1]
    for _ in level.sweeps:
        value = level.call(np.sum, margin(level.call(operator.add, t, shift), moved))
        step = level.call(operator.truediv, value, slope)
        shift = with_value(level, 0.0, level.call(operator.sub, shift, step))
        moved = advanced(level, rate, t, y, theta, shift)
    return shift, moved


def across(level: Level, scanner: Scanner, rate: Field, switch: Switch, y: Any, theta: Any) -> Any:
    """The state just after a switch, from `y` just before it."""

    def margin(t: Any, state: Any) -> Any:
        seen = state if scanner.has_state else switch.before.y
        return scanner.margin(level, switch, t, seen, theta)

    if scanner.has_state:
        y = with_value(level, switch.before.y, y)
    shift, y = crossing(level, rate, (switch.before.t, y, theta), margin, switch.slope)
    if scanner.has_state:
        y = with_value(level, switch.after.y, y)
    return returned(level, rate, switch.after.t, y, theta, shift)
