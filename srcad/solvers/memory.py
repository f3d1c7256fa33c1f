"""Whether a user's function gives the same values after a solve as it did before."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.solvers.problems import Unrepeatable
from srcad.solvers.rewinding import following
from srcad.tape.refusals import warn
from srcad.tape.values.buffers import Array

if TYPE_CHECKING:
    from srcad.solvers.calls import Call

_CAUSE = (
    "its function gives other values when it is called again, so it has memory or draws random "
    "numbers"
)
_WAY_OUT = "Make what it remembers part of the state, or draw before the solve."


def nearby(x: Any) -> Any:
    return x + 0.01 * (abs(x) + (x == 0))


def require_none(call: Call, function: Callable[..., Any], *point: Any) -> None:
    """It is used outside a snapshot, as are the others here."""
    if call.snapshot.is_current:
        return
    pairs = [_first_and_last(call, function, function, point)]
    # At an equilibrium, what the first call stored equals what any other would.
    with contextlib.suppress(Exception):  # the point may lie at the edge of its domain
        pairs.append(_first_and_last(call, function, function, [*map(nearby, point)]))
    if not all(_agree(*pair, 1e-6 * magnitude(pair)) for pair in pairs):
        raise Unrepeatable(_CAUSE, _WAY_OUT)


def allow_for(call: Call, function: Callable[[Array], Any], x: Array, start: Any) -> None:
    """Prepares `call.afresh` for a root or a minimum `x`, which was sought from `start`.

    A function may keep what its first call found, as to scale its later values by it.
    """
    if call.snapshot.is_current or _is_steady(call, function, function, x):
        return
    with contextlib.suppress(Exception):  # `start` may be of another form, or None
        first = call.level.call(np.array, start, float).reshape(-1)[: x.size]

        def first_call(*_: Any) -> Any:
            return function(first.copy())

        if _is_steady(call, following(first_call, function), function, x):
            call.first_call = first_call
            return
    message = f"{call.refusal.what}: {_CAUSE}. The derivative is that of the function as its "
    warn(f"{message}first call found it.", call.refusal.trail, lasts=True)


def require_steady(call: Call, function: Callable[..., Any], *point: Any) -> None:
    """As `require_none`, for a function that is near 0 at the point."""
    if not (call.snapshot.is_current or _is_steady(call, function, function, *point)):
        raise Unrepeatable(_CAUSE, _WAY_OUT)


def _is_steady(call: Call, first: Any, last: Any, *point: Any) -> bool:
    """The value at `point` gives no scale, so its change from there does."""
    try:
        here = _first_and_last(call, first, last, point)
        there = _first_and_last(call, first, last, [*map(nearby, point)])
    except Exception:
        return True  # the point may lie at the edge of its domain
    tolerance = 1e-3 * magnitude(there[1] - here[1]) + 1e-6 * magnitude(here)
    return _agree(*here, tolerance) and _agree(*there, tolerance)


def _first_and_last(call: Call, first: Any, last: Any, point: Any) -> tuple[Array, Array]:
    """The value of one function in the state before the solve, and of another in that after it."""
    with call.snapshot.installed():
        before = np.array(first(*map(copy.copy, point)))
    with call.snapshot.installed(rewinds=False):
        return before, np.array(last(*map(copy.copy, point)))


def magnitude(values: Any) -> Any:
    """The largest size among the finite numbers."""
    return np.max(np.abs(values), initial=0, where=np.isfinite(values))


def _agree(a: Array, b: Array, tolerance: float) -> bool:
    return np.allclose(a, b, 0, tolerance, equal_nan=True)
