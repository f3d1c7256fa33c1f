"""`scipy.integrate.quad`.

SciPy finds the value, as plain Python. The derivative is that of a Gauss rule on the intervals that
it settled on, for which the integrand is called again.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy import integrate

from srcad.markers import stop_gradient
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument
from srcad.rules.python.intrinsics import plainly, refused

# SciPy only halves an interval down to this part of the range to close in on a jump or a pole.
_NARROW = 1e-6
_UNRESOLVED = (
    "cannot differentiate scipy.integrate.quad of an integrand with a jump or a singularity. "
    "Split the range there, or change the variable to make the integrand smooth."
)


@cache
def _gauss_rule() -> list[tuple[float, float]]:
    nodes, weights = np.polynomial.legendre.leggauss(21)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


def _integrate(func: Any, a: Any, b: Any, args: Any, full_output: Any, options: Any) -> Any:
    """What `quad` returns, and the inner edges of its intervals."""
    result = integrate.quad(func, a, b, args, 1, **options)
    edges = sorted(result[2]["alist"][: result[2]["last"]].tolist())[1:]
    if len(result) > 3 and not full_output:
        # Only a call without the report warns of its trouble.
        return integrate.quad(func, a, b, args, **options), edges
    return result if full_output else result[:2], edges


def _gauss_sum(integrand: Any, edges: Any) -> Any:
    total = 0.0
    for k in range(len(edges) - 1):
        width = edges[k + 1] - edges[k]
        for node, weight in plainly(_gauss_rule):
            total = total + weight * width * integrand(edges[k] + node * width)
    return total


def _finite_form(func: Any, args: Any, low: Any, high: Any) -> Any:
    """The integrand and its range, after the change of variable that SciPy makes for infinity."""

    def plain(x: Any) -> Any:
        return float(func(x, *args))

    def mapped(t: Any) -> Any:
        far = (1 - t) / t
        if low == -np.inf and high == np.inf:
            return (plain(far) + plain(-far)) / (t * t)
        return plain(high - far if low == -np.inf else low + far) / (t * t)

    return (mapped, 0.0, 1.0) if low == -np.inf or high == np.inf else (plain, low, high)


def _has_inner_spike(edges: Any) -> bool:
    widths = np.diff(edges)
    narrowest = np.min(widths)
    at_an_end = min(widths[0], widths[-1]) <= 2 * narrowest
    return bool(narrowest < _NARROW * (edges[-1] - edges[0]) and not at_an_end)


@composite(integrate.quad, name="scipy.integrate.quad")
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-08,
    epsrel: Any = 1.49e-08,
    limit: Any = 50,
    points: Any = None,
) -> Any:
    if not callable(func):
        raise UnhandledArgument("the integrand must be a Python function")
    options = {"epsabs": epsabs, "epsrel": epsrel, "limit": limit, "points": points}
    result, inner = plainly(_integrate, func, a, b, args, full_output, options)
    low, high = (float(a), float(b)) if a <= b else (float(b), float(a))
    args = args if isinstance(args, tuple) else (args,)
    integrand, low, high = _finite_form(func, args, low, high)
    # A break point that is itself a variable moves its edge with it.
    breaks = {plainly(float, point): point for point in (() if points is None else points)}
    edges = [low, *[breaks.get(edge, edge) for edge in inner], high]
    total = _gauss_sum(integrand, edges) * (1 if a <= b else -1)
    agrees = abs(total - result[0]) <= 1e-6 * abs(result[0]) + 10 * result[1]
    if not agrees or plainly(_has_inner_spike, edges):
        total = refused(total, _UNRESOLVED)
    change = float(total - stop_gradient(total)) if np.isfinite(total) else 0.0
    return (result[0] + change, *result[1:])
