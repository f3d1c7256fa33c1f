"""Nested arguments and results: dicts, lists, tuples, namedtuples and dataclasses."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from types import MemberDescriptorType
from typing import Any

import numpy as np

from srcad.errors import SrcadError

FLOATS = frozenset(
    {float, complex, np.float16, np.float32, np.float64, np.longdouble}
    | {np.complex64, np.complex128, np.clongdouble}
)
INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
NUMBERS = FLOATS | INTEGERS | {bool, np.bool_}

MAX_DEPTH = 100


def holds_floats(value: Any) -> bool:
    """Whether this is a plain number or array of a type that can carry a derivative."""
    return value.dtype.kind in "fc" if type(value) is np.ndarray else type(value) in FLOATS


def is_plain(value: Any) -> bool:
    """Whether this is a number or a numeric array, and no subclass of one."""
    return value.dtype.kind in "biufc" if type(value) is np.ndarray else type(value) in NUMBERS


def children(node: Any) -> dict[Any, Any] | None:
    """A container's items by key, position or field name; None for a leaf."""
    if type(node) is np.ndarray or type(node) in NUMBERS:
        return None
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if isinstance(node, dict):
        return dict(node)
    if hasattr(type(node), "__dataclass_fields__"):
        names = (field.name for field in dataclasses.fields(node))
        return {name: getattr(node, name) for name in names if hasattr(node, name)}
    return None


def stored(instance: Any) -> dict[str, Any]:
    """The attributes in an instance's dict and slots."""
    found = dict(getattr(instance, "__dict__", {}))
    for cls in type(instance).__mro__:
        for name, member in vars(cls).items():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(instance)
    return found


def rebuilt(node: Any, items: dict[Any, Any]) -> Any:
    """A new container like `node`, with other items."""
    if isinstance(node, tuple):
        made = tuple.__new__(type(node), items.values())
        if hasattr(node, "__dict__"):
            vars(made).update(vars(node))
        return made
    return refilled(copy.copy(node), items)


def refilled(made: Any, items: dict[Any, Any]) -> Any:
    """Puts `items` into a mutable container."""
    if isinstance(made, list):
        made[:] = items.values()
    elif isinstance(made, dict):
        for key, item in items.items():
            made[key] = item
    else:
        for name, item in items.items():
            object.__setattr__(made, name, item)
    return made


def leaves(node: Any, depth: int = 0) -> Iterator[Any]:
    items = children(node)
    if items is None:
        yield node
        return
    check_depth(depth)
    for item in items.values():
        yield from leaves(item, depth + 1)


def paths(node: Any) -> Iterator[str]:
    """How each leaf is reached, as in `['layers'][0].weights`."""
    items = children(node)
    if items is None:
        yield ""
        return
    for key, item in items.items():
        step = f"[{key!r}]" if isinstance(node, list | tuple | dict) else f".{key}"
        yield from (step + rest for rest in paths(item))


def map_leaves(function: Callable[[Any], Any], node: Any, depth: int = 0) -> Any:
    items = children(node)
    if items is None:
        return function(node)
    check_depth(depth)
    return rebuilt(node, {k: map_leaves(function, item, depth + 1) for k, item in items.items()})


def with_leaves(node: Any, new_leaves: Any) -> Any:
    """The structure of `node` around other leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), node)


def matching_leaves(node: Any, other: Any, what: str, error: type[Exception]) -> Iterator[Any]:
    """The part of `other` that stands for each leaf of `node`. None stands for any structure."""
    items = children(node)
    if items is None:
        yield other
        return
    if isinstance(other, np.ndarray) and other.ndim and isinstance(node, list | tuple):
        other = list(other)
    given = dict.fromkeys(items) if other is None else children(other)
    if given is None or given.keys() != items.keys():
        came = type(other).__name__ + ("" if given is None else f" with entries {list(given)}")
        raise error(
            f"{what} must be a {type(node).__name__} with entries {list(items)}, but is a {came}"
        )
    for key, item in items.items():
        yield from matching_leaves(item, given[key], f"{what}[{key!r}]", error)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise SrcadError(
            f"cannot differentiate a structure that contains itself, or is nested more than "
            f"{MAX_DEPTH} deep. Pass its numbers in a flatter one."
        )
