"""Roots in a form that compiles together with the loop around them.

The commonest searches are written out here, with the steps that SciPy's take, so that they run as
machine code. They give NaN for whatever is out of the ordinary, and `followed` then sends the call
to the tape, where SciPy itself runs.
"""

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.markers import stop_gradient
from srcad.rules.declare import elementwise
from srcad.runtime import leave

# The compiler recognises `srcad.jvp`, which lives in a layer that rules cannot import.
_srcad: Any = sys.modules["srcad"]
# For more, the tape looks for a sparse Jacobian.
_MOST_UNKNOWNS = 50


def by_brent(f: Any, a: float, b: float, limits: Any) -> float:
    """Brent's method. The root lies between `x` and `far`, and `last` came before `x`."""
    xtol, rtol, maxiter = limits
    last, x, f_last, f_x = a, b, f(a), f(b)
    if f_last == 0 or f_x == 0:
        return math.nan if math.isnan(f_last + f_x) else a if f_last == 0 else b
    if not (f_last < 0 < f_x or f_x < 0 < f_last):
        return math.nan
    far = f_far = step = older_step = 0.0
    for _ in range(maxiter):
        if f_x != 0 and (f_last < 0) != (f_x < 0):
            far, f_far = last, f_last
            step = older_step = x - last
        if abs(f_far) < abs(f_x):
            last, x, far, f_last, f_x, f_far = x, far, x, f_x, f_far, f_x
        least, half = (xtol + rtol * abs(x)) / 2, (far - x) / 2
        if f_x == 0 or abs(half) < least:
            return x
        trial = math.inf
        if abs(older_step) > least and abs(f_x) < abs(f_last):
            if last == far:
                trial = -f_x * (x - last) / (f_x - f_last)
            else:
                to_last, to_far = (f_last - f_x) / (last - x), (f_far - f_x) / (far - x)
                rise = -f_x * (f_far * to_far - f_last * to_last)
                trial = rise / (to_far * to_last * (f_far - f_last))
        if 2 * abs(trial) < abs(older_step) and 2 * abs(trial) < 3 * abs(half) - least:
            older_step, step = step, trial
        else:
            older_step = step = half
        last, f_last = x, f_x
        x += step if abs(step) > least else math.copysign(least, half)
        f_x = f(x)
        if math.isnan(f_x):
            break
    return math.nan


def by_bisection(f: Any, a: float, b: float, limits: Any) -> float:
    xtol, rtol, maxiter = limits
    f_a, f_b, width = f(a), f(b), b - a
    if not (f_a < 0 < f_b or f_b < 0 < f_a):
        return math.nan
    for _ in range(maxiter):
        width *= 0.5
        middle = a + width
        value = f(middle)
        if math.isnan(value):
            break
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle
        if (value < 0) == (f_a < 0):
            a = middle
    return math.nan


def by_newton(f: Any, slope: Any, x: Any, limits: Any) -> Any:
    tol, rtol, maxiter = limits
    for _ in range(maxiter):
        value = f(x)
        if value == 0:
            return x
        rate = slope(x)
        if rate == 0:
            break
        last, x = x, x - value / rate
        if abs(x - last) <= tol + rtol * abs(last):
            return x
    return x * math.nan


def by_secant(f: Any, last: Any, limits: Any) -> Any:
    tol, rtol, maxiter = limits
    x = last * (1 + 1e-4)
    x += 1e-4 if x >= 0 else -1e-4
    f_last, f_x = f(last), f(x)
    if abs(f_x) < abs(f_last):
        last, x, f_last, f_x = x, last, f_x, f_last
    for _ in range(maxiter):
        if f_x == f_last:
            break
        if abs(f_x) > abs(f_last):
            new = (-f_last / f_x * x + last) / (1 - f_last / f_x)
        else:
            new = (-f_x / f_last * last + x) / (1 - f_x / f_last)
        if abs(new - x) <= tol + rtol * abs(x):
            return new
        last, f_last, x = x, f_x, new
        f_x = f(x)
    return x * math.nan


def followed(f: Any, found: Any, scale: Any) -> Any:
    """The root that was `found`, a float or a vector, with its first two derivatives."""
    found = stop_gradient(found)
    x, inverse = _refined(f, found, scale) if isinstance(found, float) else _refined_all(f, found)
    times = operator.mul if isinstance(found, float) else operator.matmul
    # Each Newton step makes one more order of the derivative right.
    change = _without_value(times(inverse, f(x)))
    change = change + _without_value(times(inverse, f(x - change)))
    root = found - change + zero_to_order(change, 2)
    return type(found)(root) if isinstance(found, float) else root


def lowest(f: Any, found: Any, bounds: Any) -> tuple[Any, Any]:
    """The minimum that was `found` strictly inside any `bounds`, and the value there."""

    def slope(x: Any) -> Any:
        return _srcad.jvp(f, (x,), (1.0,))[1]

    # A minimiser's tolerance is wide, so Newton's method first takes the result to the minimum.
    x = stop_gradient(found)
    for _ in range(2):
        value, bend = stop_gradient(_srcad.jvp(slope, (x,), (1.0,)))
        x = x - value / bend
    require(bend > 0 and abs(x - found) <= 1e-3 * max(abs(x), 1.0))
    require(bounds is None or bounds[0] < x < bounds[1])
    x = followed(slope, x, abs(found))
    return stop_gradient(found) + _without_value(x), stop_gradient(f(found)) + _without_value(f(x))


def require(condition: Any) -> None:
    """Compiled code leaves the call to the tape unless this holds."""
    if not condition:
        leave("a solver's call or result is out of the ordinary")


def _refined(f: Any, found: Any, scale: Any) -> tuple[Any, Any]:
    """The root after a Newton step, and the inverse of the slope."""
    value, slope = stop_gradient(_srcad.jvp(f, (found,), (1.0,)))
    step = value / slope
    x = found - step
    # The function is straight over that step, and ends at zero.
    rest, new_slope = stop_gradient(_srcad.jvp(f, (x,), (1.0,)))
    scale = stop_gradient(max(scale, abs(x)))
    is_simple = abs(new_slope - slope) < 1e-3 * abs(slope) and abs(step) <= 1e-2 * scale
    require(is_simple and abs(rest / slope) <= 1e-6 * abs(step) + 1e-12 * scale)
    return x, 1 / new_slope


def _refined_all(f: Any, found: Any) -> tuple[Any, Any]:
    require(len(found) <= _MOST_UNKNOWNS)
    slopes = stop_gradient(_srcad.jacobian(f, mode="forward")(found))
    inverse = np.linalg.inv(slopes)
    step = inverse @ stop_gradient(f(found))
    x = found - step
    # The function is straight over that step, and ends at zero. All sizes are squared.
    value, change = stop_gradient(_srcad.jvp(f, (x,), (step,)))
    rest, bend, size, scale = inverse @ value, inverse @ change - step, step @ step, x @ x
    is_regular = np.trace(np.abs(inverse) @ np.abs(slopes)) < 1e10 and bend @ bend <= 1e-10 * size
    require(is_regular and size <= 1e-8 * scale and rest @ rest <= 1e-12 * size + 1e-24 * scale)
    return x, inverse


def _without_value(x: Any) -> Any:
    return x - stop_gradient(x)


def zero_to_order(x: Any, order: int) -> Any:
    """0, with that many derivatives of 0. A higher one does not compile."""
    return x * 0


@elementwise(zero_to_order, operands=1, total=True)
def zero_to_order_partials(out: Any, x: Any, order: int) -> Any:
    if order == 0:
        raise SrcadError("a compiled root has only two derivatives")
    return zero_to_order(x, order - 1)


def highest_order(calls: Iterable[Any]) -> float:
    """How many derivatives can be taken of compiled code that makes these calls."""
    orders = (call.args[1] for call in calls if call.function is zero_to_order)
    return min(orders, default=math.inf)
