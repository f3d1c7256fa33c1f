"""`vjp` and `jvp` in the general form."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad import context
from srcad.api import running
from srcad.api.gradients import without_aux
from srcad.api.options import (
    ArgumentError,
    checked_backend,
    checked_function,
    checked_memory,
    locate,
)
from srcad.budgets import Budget, limiting
from srcad.rules import user
from srcad.tape.arguments import holds_integers
from srcad.tape.levels import PLAIN, Level, Operator
from srcad.tape.recording import Recording
from srcad.tape.values import structures
from srcad.tape.values.saving import restored


class Pullback(Operator):
    """From a cotangent of the result to a tuple with one gradient for each argument."""

    def __init__(self, recording: Recording) -> None:
        recording.keep()
        self._recording, self._caller = recording, context.caller()
        self._like = restored(recording.sweep.saved.save(recording.result, contents=False))

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        with context.called_by(self._caller, None):
            return self.at_level(PLAIN, cotangent)

    def at_level(self, level: Level, /, cotangent: Any) -> tuple[Any, ...]:
        recording = self._recording
        cotangents = running.shadows_for(level, self._like, cotangent, "the cotangent")
        found = running.gradients(level, recording, recording.pull(level, cotangents))
        return tuple(
            gradient if any(leaf.holder for leaf in leaves) else None
            for gradient, (_, leaves) in zip(found, recording.arguments.layouts, strict=True)
        )


def general_vjp(
    level: Level,
    f: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    memory: float | None = None,
) -> tuple[Any, ...]:
    checked_backend(backend)
    size = checked_memory(memory)
    with limiting(Budget(size) if size else None, f, args):
        recording = Recording(level)
    names = _names(checked_function(f, "vjp"), args)
    adopted = [
        recording.arguments.adopt(*pair, integers=False) for pair in zip(names, args, strict=True)
    ]
    with user.overriding(user.as_overrides(overrides)):
        select = functools.partial(without_aux, f) if has_aux else None
        returned = recording.run(f, adopted, {}, select)
    return recording.result, Pullback(recording), *(returned[1:] if has_aux else ())


def general_jvp(
    level: Level,
    /,
    f: Any,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    has_aux: bool = False,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
) -> tuple[Any, ...]:
    checked_backend(backend)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError(
            "jvp takes a tuple of primals and a tuple of tangents, as in (x,), (v,)"
        )
    if len(primals) != len(tangents):
        raise ArgumentError(f"jvp got {len(primals)} primals, but {len(tangents)} tangents")
    with user.overriding(user.as_overrides(overrides)):
        select = functools.partial(without_aux, f) if has_aux else None
        recording, seeds = record_along(
            level, checked_function(f, "jvp"), primals, tangents, {}, select
        )
    tangent = result_tangent(level, recording, recording.push(level, seeds))
    return recording.result, tangent, *(recording.returned[1:] if has_aux else ())


def record_along(
    level: Level,
    f: Any,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    kwargs: dict[str, Any],
    select: Callable[[Any], Any] | None = None,
) -> tuple[Recording, list[Any]]:
    """Records a call in which the primals that have tangents are active, and lists those."""
    names, args = _names(f, primals), list(primals)
    given = {
        k: running.shadows_for(level, primals[k], tangent, f"the tangent of `{names[k]}`")
        for k, tangent in enumerate(tangents)
        if tangent is not None
    }
    moves = {
        k
        for k in given
        if holds_integers(primals[k]) and any(np.any(t) for t in given[k] if t is not None)
    }
    recording, seeds = Recording(level, bool(moves)), []
    for k, parts in given.items():
        args[k] = recording.arguments.adopt(names[k], primals[k], integers=k in moves)
        # The function may overwrite the caller's tangent, which could be the primal itself.
        leaves = recording.arguments.layouts[-1][1]
        seeds += [
            level.copy(t) if type(t) is np.ndarray else t
            for t, leaf in zip(parts, leaves, strict=True)
            if leaf.holder
        ]
    recording.run(f, args, kwargs, select)
    return recording, seeds


def result_tangent(level: Level, recording: Recording, found: Sequence[Any]) -> Any:
    parts = [
        running.owned(level, tangent, output) if structures.is_plain(output) else None
        for output, tangent in zip(recording.outputs, found, strict=True)
    ]
    return structures.with_leaves(recording.result, parts)


def _names(function: Any, args: Sequence[Any]) -> list[str]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        signature = None
    return [slot.name for slot in locate(signature, range(len(args)), list(args), {})]
