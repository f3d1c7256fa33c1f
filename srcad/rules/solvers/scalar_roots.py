"""Roots of one real unknown, in a form that compiles together with the loop around them.

Compiled code cannot hand the user's function to SciPy, so these searches take the steps that
SciPy's take. They give NaN for whatever is out of the ordinary, and `followed` then sends the call
to the tape, where SciPy itself runs.
"""

import math
import sys
from collections.abc import Iterable
from typing import Any

from srcad.errors import SrcadError
from srcad.markers import stop_gradient
from srcad.rules.declare import elementwise
from srcad.rules.python.intrinsics import plainly

# The compiler recognises `srcad.jvp`, which lives in a layer that rules cannot import.
_srcad: Any = sys.modules["srcad"]


def by_brent(f: Any, a: float, b: float, limits: Any, is_hyperbolic: bool) -> float:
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
                if is_hyperbolic:
                    trial = -f_x * (f_far - f_last) / (f_far * to_last - f_last * to_far)
                else:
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
    """The root that was `found`, with its first two derivatives."""
    found = stop_gradient(found)
    value, slope = _value_and_slope(f, found)
    step = value / slope
    x = found - step
    # The function is straight over that step, and ends at zero.
    rest, new_slope = _value_and_slope(f, x)
    scale = stop_gradient(max(scale, abs(x)))
    is_simple = abs(new_slope - slope) < 1e-3 * abs(slope) and abs(step) <= 1e-2 * scale
    if not (is_simple and abs(rest / slope) <= 1e-6 * abs(step) + 1e-12 * scale):
        plainly(str, "it is no simple root")  # compiled code leaves here
    # Each Newton step makes one more order of the derivative right.
    change = _without_value(f(x) / new_slope)
    change = change + _without_value(f(x - change) / new_slope)
    return type(found)(found - change + zero_to_order(change, 2))


def _value_and_slope(f: Any, x: Any) -> tuple[Any, Any]:
    value, slope = _srcad.jvp(f, (x,), (1.0,))
    return stop_gradient(value), stop_gradient(slope)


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
    return min(orders, default=math.inf)  # type: ignore[no-any-return]
