"""`implicit`: the derivative of a solver of the user's, from the equation that it solves."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from srcad.api.options import checked_function
from srcad.rules.solvers.implicit import call_implicit

P = ParamSpec("P")
T = TypeVar("T")


def implicit(residual: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Decorates `solve(*params)`, which returns an `x` for which `residual(x, *params) == 0`.

    `solve` runs as plain code, and `x` has the derivatives that the equation implies. It may be a
    number, an array, or a tuple, list or dict of them, with one equation for each entry.
    Parameters of `solve` beyond those of `residual`, such as a first guess, have no effect on the
    derivative. If `x` is not a simple root, its derivative is refused.
    """
    taken = inspect.signature(checked_function(residual, "implicit")).parameters.values()
    room: int | None = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in taken) - 1
    if any(each.kind is each.VAR_POSITIONAL for each in taken):
        room = None
    elif room == -1:
        raise TypeError("implicit needs a residual whose first parameter is the solution")

    def decorate(solve: Callable[P, T]) -> Callable[P, T]:
        checked_function(solve, "implicit")

        @functools.wraps(solve)
        def solved(*args: P.args, **kwargs: P.kwargs) -> T:
            return call_implicit(solve, residual, room, args, kwargs)  # type: ignore[no-any-return]

        return solved

    return decorate
