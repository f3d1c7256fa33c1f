"""`vjp` and `jvp`: products with the Jacobian."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from srcad import context
from srcad.api.options import checked_backend
from srcad.dispatch import jobs
from srcad.dispatch.outcomes import Outcome, latest
from srcad.dispatch.pools import dispatcher_for
from srcad.rules import user
from srcad.tape import levels
from srcad.tape.levels import PLAIN, Level


def vjp(
    f: Callable[..., Any],
    /,
    *args: Any,
    has_aux: bool = False,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    memory: float | None = None,
) -> tuple[Any, ...]:
    """Calls `f(*args)` and returns `(result, pullback)`.

    `pullback(cotangent)` returns one gradient for each argument, None for one that holds no
    floats. It can be called many times, and later changes to the arguments do not affect it.
    With `has_aux`, `f` returns `(result, aux)`, and this `(result, pullback, aux)`.
    `memory` is as for `grad`.
    """
    with context.called_by(context.caller_of(f, checked_backend(backend)), f):
        return levels.at_level[vjp](  # type: ignore[no-any-return]
            PLAIN, f, *args, has_aux=has_aux, backend=backend, overrides=overrides, memory=memory
        )


def jvp(
    f: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    has_aux: bool = False,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
) -> tuple[Any, ...]:
    """Calls `f(*primals)` and returns `(result, tangent)`, its derivative along `tangents`.

    Each tangent has the structure and shapes of its primal. None holds a primal constant.
    With `has_aux`, `f` returns `(result, aux)`, and this `(result, tangent, aux)`.
    """
    if _are_paired(primals, tangents):
        rules = user.as_overrides(overrides) if overrides is not None else {}
        dispatcher = dispatcher_for(
            f, jobs.Tangent(bool(has_aux)), checked_backend(backend), rules, "jvp"
        )
        result = dispatcher.call(f, (*primals, *tangents), {})
        if type(result) is not Outcome:
            return result  # type: ignore[no-any-return]
    with context.called_by(context.caller_of(f, checked_backend(backend)), f, latest.declined):
        return levels.at_level[jvp](  # type: ignore[no-any-return]
            PLAIN, f, primals, tangents, has_aux=has_aux, backend=backend, overrides=overrides
        )


def _are_paired(primals: Any, tangents: Any) -> bool:
    are_sequences = isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)
    return are_sequences and len(primals) == len(tangents)


def _in_general_form(name: str, level: Level, /, *args: Any, **kwargs: Any) -> Any:
    from srcad.api import general_products

    return getattr(general_products, name)(level, *args, **kwargs)


levels.at_level[vjp] = functools.partial(_in_general_form, "general_vjp")
levels.at_level[jvp] = functools.partial(_in_general_form, "general_jvp")
