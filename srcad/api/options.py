"""Checks of the operators' options, and finding the arguments that `wrt` names."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.errors import SrcadError

Selector = int | str


class OptionError(SrcadError, ValueError):
    """An option has a value that it cannot have."""


class ArgumentError(SrcadError, TypeError):
    """A call does not have the arguments that the options name, or they are of the wrong type."""


def one_of(option: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise OptionError(f"{option} must be {' or '.join(map(repr, allowed))}, not {value!r}")
    return value


def checked_backend(backend: str) -> str:
    return one_of("backend", backend, "python", "native")


def checked_unconnected(unconnected: str) -> str:
    return one_of("unconnected", unconnected, "zero", "none", "error")


def checked_memory(memory: Any) -> int | None:
    """In bytes. None and infinity set no budget."""
    is_number = isinstance(memory, numbers.Real) and not isinstance(memory, bool)
    if memory is None or (is_number and memory == math.inf):
        return None
    if not (is_number and memory >= 1):
        raise OptionError(f"memory must be a number of bytes, such as 100e6, not {memory!r}")
    return int(memory)


def checked_function(function: Any, operator: str) -> Callable[..., Any]:
    if not callable(function):
        raise ArgumentError(f"{operator} takes a function, not a {type(function).__name__}")
    return function  # type: ignore[no-any-return]


def either(wrt: Any, argnums: Any) -> Any:
    """`argnums` is another name for `wrt`."""
    if argnums is not None and wrt != 0:
        raise ArgumentError("give either wrt or argnums, not both")
    return wrt if argnums is None else argnums


def selectors(wrt: Any) -> tuple[tuple[Selector, ...], bool]:
    """`wrt` as a tuple, and whether it was one."""
    is_tuple = isinstance(wrt, tuple | list | range)
    found = tuple(int(w) if isinstance(w, np.integer) else w for w in (wrt if is_tuple else (wrt,)))
    if not all(type(each) in (int, str) for each in found):
        raise ArgumentError(
            f"wrt must be a position, a parameter name or a tuple of them, not {wrt!r}"
        )
    return found, is_tuple


@dataclass(frozen=True)
class Slot:
    """Where one argument is in a call: `key` is its position or its keyword."""

    key: Selector
    name: str


def locate(
    signature: inspect.Signature | None,
    wrt: Sequence[Selector],
    args: list[Any],
    kwargs: dict[str, Any],
) -> list[Slot]:
    """Finds each of `wrt`. One that was left to its default is added to the call."""
    parameters = dict(signature.parameters) if signature else {}
    positional = [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [p.name for p in positional]
    return [_locate(selector, parameters, names, args, kwargs) for selector in wrt]


def _locate(
    selector: Selector,
    parameters: dict[str, inspect.Parameter],
    names: list[str],
    args: list[Any],
    kwargs: dict[str, Any],
) -> Slot:
    name: str | None
    if isinstance(selector, str):
        position, name = (names.index(selector) if selector in names else None), selector
    else:
        position = selector + len(args) if selector < 0 else selector
        name = names[position] if 0 <= position < len(names) else None
    if position is not None and 0 <= position < len(args):
        return Slot(position, name or f"#{position}")
    if name is not None and name in kwargs:
        return Slot(name, name)
    parameter = parameters.get(name or "")
    if parameter is not None and parameter.default is not parameter.empty:
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            kwargs[parameter.name] = parameter.default
            return Slot(parameter.name, parameter.name)
        assert position is not None
        args += [parameters[each].default for each in names[len(args) : position + 1]]
        return Slot(position, parameter.name)
    known = f"; its parameters are {', '.join(parameters)}" if parameters else ""
    if isinstance(selector, str) and parameter is None:
        raise ArgumentError(f"wrt names {selector!r}, which the function does not have{known}")
    raise ArgumentError(
        f"wrt={selector!r} names an argument that was not given: the call has {len(args)} "
        f"positional argument{'s' * (len(args) != 1)}{known}"
    )
