"""The root finders, and `implicit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from srcad.solvers.calls import Call
from srcad.solvers.unknowns import root_of

# These methods stop at an absolute residual of about 6e-6, however small the root is.
_SLACK = 1e-5


def as_arguments(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def _bound(f: Any, args: Any, returns_slopes: bool = False) -> Callable[[Any], Any]:
    def residual(x: Any) -> Any:
        value = f(x, *args)
        return value[0] if returns_slopes else value

    return residual


def is_flag(slope: Any) -> bool:
    """Whether this argument says that the function returns its slope beside its value."""
    return not (callable(slope) or isinstance(slope, str)) and bool(slope)


def _with_root(result: Any, root: Callable[[Any], Any]) -> Any:
    """A solver's result, which is the root or a tuple that starts with it."""
    if not isinstance(result, tuple):
        return root(result)
    found = root(result[0])
    if isinstance(result[1], optimize.RootResults):
        result[1].root = found
    return (found, *result[1:]) if type(result) is tuple else type(result)(found, *result[1:])


def bracketed(call: Call) -> Any:
    given = call.given
    residual, guesses = _bound(given.f, as_arguments(given.args)), (given.a, given.b)
    return _with_root(call.result, lambda x: root_of(call, residual, given.f, x, guesses, True))


def newton(call: Call) -> Any:
    given = call.given
    residual, slack = _bound(given.func, call.unpacked(given.args)), 10 * given.tol
    return _with_root(
        call.result, lambda x: root_of(call, residual, given.func, x, given.x0, True, slack)
    )


def root_scalar(call: Call) -> Any:
    given, result = call.given, call.result
    residual = _bound(
        given.f, as_arguments(given.args), is_flag(given.fprime) or is_flag(given.fprime2)
    )
    guesses = given.x0 if given.bracket is None else given.bracket
    result.root = root_of(call, residual, given.f, result.root, guesses, True, 1e-7)
    return result


def fsolve(call: Call) -> Any:
    given = call.given
    residual = _bound(given.func, as_arguments(given.args))
    result = _with_root(call.result, lambda x: root_of(call, residual, given.func, x, given.x0))
    if given.full_output:
        call.refuse_fields(result[1], ("fjac", "r", "qtf"))
    return result


def root(call: Call) -> Any:
    given, result = call.given, call.result
    residual = _bound(given.fun, as_arguments(given.args), is_flag(given.jac))
    if given.method.lower() == "lm" and np.size(result.fun) > np.size(result.x):
        from srcad.solvers import fitting

        result["x"], result["fun"], _ = fitting.fitted(call, residual, given.fun, result, given.x0)
    else:
        slack = 0.0 if given.method.lower() in ("hybr", "lm") else _SLACK
        result["x"] = root_of(call, residual, given.fun, result.x, given.x0, slack=slack)
    call.refuse_fields(result, ("fjac", "r", "qtf", "cov_x"))
    return result


def fixed_point(call: Call) -> Any:
    given = call.given
    func, args = given.func, call.unpacked(given.args)

    def residual(x: Any) -> Any:
        return np.asarray(func(x, *args)) - x

    return root_of(call, residual, func, call.result, given.x0, slack=10 * given.xtol)


def large_scale(call: Call) -> Any:
    """`newton_krylov`, `broyden1` and their kin."""
    given = call.given
    return root_of(call, given.F, given.F, call.result, given.xin, slack=_SLACK)
