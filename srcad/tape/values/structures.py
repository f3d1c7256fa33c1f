"""Nested arguments and results: containers, dataclasses, and objects that hold floats.

An object that is held in two places is visited in both, and so has its leaves twice. The exception
is an object on a cycle: it is visited once, and every later reference to it is a `Link`.
"""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.structures import (
    cached_properties,
    contains_floats,
    instance_of,
    is_dataclass,
    is_ordinary,
    is_structure,
    slots,
    store,
)
from srcad.structures import stored as stored
from srcad.tape.values.classes import find

FLOATS = frozenset(
    {float, complex, np.float16, np.float32, np.float64, np.longdouble}
    | {np.complex64, np.complex128, np.clongdouble}
)
INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
NUMBERS = FLOATS | INTEGERS | {bool, np.bool_}

MAX_DEPTH = 100
CONTAINERS = (list, tuple, deque, dict)


def holds_floats(value: Any) -> bool:
    """Whether this is a plain number or array of a type that can carry a derivative."""
    return value.dtype.kind in "fc" if type(value) is np.ndarray else type(value) in FLOATS


def is_plain(value: Any) -> bool:
    """Whether this is a number or a numeric array, and no subclass of one."""
    return value.dtype.kind in "biufc" if type(value) is np.ndarray else type(value) in NUMBERS


def children(node: Any) -> dict[Any, Any] | None:
    """A container's items by key, position or field name; None for anything else."""
    if type(node) is np.ndarray or type(node) in NUMBERS:
        return None
    if isinstance(node, list | tuple | deque):
        return dict(enumerate(node))
    if isinstance(node, dict):
        return dict(node)
    if is_dataclass(type(node)):
        names = (field.name for field in dataclasses.fields(node))
        return {name: getattr(node, name) for name in names if hasattr(node, name)}
    return None


@dataclasses.dataclass(slots=True, eq=False)
class Branch:
    """A container or object, with each of its parts as a `Branch`, a `Link` or a leaf."""

    node: Any
    parts: dict[Any, Any]


@dataclasses.dataclass(slots=True, eq=False)
class Link:
    target: Branch


def parse(value: Any) -> Any:
    """The `Branch` for a structure; a leaf stands for itself."""
    return value if is_plain(value) else _Parser().parse(value, 0, False)


class _Parser:
    def __init__(self) -> None:
        # The branches that are open, and those that have a link inside.
        self.known: dict[int, Branch] = {}
        self.links = 0

    def parse(self, node: Any, depth: int, in_object: bool) -> Any:
        if type(node) is np.ndarray or type(node) in NUMBERS:
            return node
        if in_object and id(node) in self.known:
            self.links += 1
            return Link(self.known[id(node)])
        parts = parts_of(node)
        if parts is None or (in_object and depth > MAX_DEPTH):
            return node
        check_depth(depth)
        branch, links = Branch(node, parts), self.links
        is_object = not isinstance(node, CONTAINERS)
        has_fields = not is_object or is_dataclass(type(node))
        if not isinstance(node, tuple):
            self.known[id(node)] = branch
        for key, part in parts.items():
            if has_fields or contains_floats(part):
                parts[key] = self.parse(part, depth + 1, in_object or is_object)
        if self.links == links:
            self.known.pop(id(node), None)
        return branch


def parts_of(node: Any) -> dict[Any, Any] | None:
    """The `children` of a container, or the attributes of an object that is a structure.

    What a cached property holds is no part: it follows from the others.
    """
    items = children(node)
    if isinstance(node, CONTAINERS) or (items is None and not is_structure(node)):
        return items
    cached = cached_properties(type(node))
    attributes = {name: value for name, value in stored(node).items() if name not in cached}
    if items is None:
        return attributes
    if not _computed_fields(node).isdisjoint(items):  # the other attributes may be their storage
        return items
    return items | {k: v for k, v in attributes.items() if k not in items and contains_floats(v)}


def _computed_fields(node: Any) -> set[str]:
    """The fields of a dataclass that a property or another descriptor keeps."""
    cls = type(node)
    fields = getattr(cls, "__dataclass_fields__", {}).keys() - slots(cls).keys()
    return {name for name in fields if hasattr(find(cls.__mro__, name), "__set__")}


def shallow_copy(node: Any) -> Any:
    if is_ordinary(type(node)):
        return instance_of(type(node), stored(node))
    made = copy.copy(node)
    if isinstance(node, dict) and getattr(node, "__dict__", None) is node:
        made.__dict__ = made  # its items are its attributes
    return made


def rebuilt(node: Any, items: dict[Any, Any]) -> Any:
    """A new container like `node`, with other items."""
    if isinstance(node, tuple):
        made = tuple.__new__(type(node), items.values())
        if hasattr(node, "__dict__"):
            vars(made).update(vars(node))
        return made
    return refilled(shallow_copy(node), items)


def refilled(made: Any, items: dict[Any, Any]) -> Any:
    """Puts `items` into a mutable container."""
    if isinstance(made, list):
        made[:] = items.values()
    elif isinstance(made, dict | deque):
        for key, item in items.items():
            made[key] = item
    else:
        computed = _computed_fields(made)
        for name, item in items.items():
            (object.__setattr__ if name in computed else store)(made, name, item)
    return made


def leaves(node: Any) -> Iterator[Any]:
    return iter((node,)) if is_plain(node) else leaves_in(parse(node))


def leaves_in(tree: Any) -> Iterator[Any]:
    """The leaves of what `parse` returned."""
    if type(tree) is Branch:
        for part in tree.parts.values():
            yield from leaves_in(part)
    elif type(tree) is not Link:
        yield tree


def paths(node: Any) -> Iterator[str]:
    """How each leaf is reached, as in `['layers'][0].weights`."""
    return _paths(parse(node), "")


def _paths(tree: Any, prefix: str) -> Iterator[str]:
    if type(tree) is Branch:
        for key, part in tree.parts.items():
            yield from _paths(part, prefix + step_to(tree.node, key))
    elif type(tree) is not Link:
        yield prefix


def step_to(node: Any, key: Any) -> str:
    return f"[{key!r}]" if isinstance(node, CONTAINERS) else f".{key}"


def map_leaves(function: Callable[[Any], Any], node: Any) -> Any:
    return _mapped(function, parse(node), {})


def _mapped(function: Callable[[Any], Any], tree: Any, made: dict[Branch, Any]) -> Any:
    if type(tree) is Link:
        return made[tree.target]
    if type(tree) is not Branch:
        return function(tree)
    node = tree.node
    if not isinstance(node, tuple):
        made[tree] = shallow_copy(node)
    items = {key: _mapped(function, part, made) for key, part in tree.parts.items()}
    new = rebuilt(node, items) if isinstance(node, tuple) else refilled(made[tree], items)
    for name in cached_properties(type(node)):
        getattr(new, "__dict__", {}).pop(name, None)
    return new


def with_leaves(node: Any, new_leaves: Any) -> Any:
    """The structure of `node` around other leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), node)


def matching_leaves(node: Any, other: Any, what: str, error: type[Exception]) -> Iterator[Any]:
    """The part of `other` that stands for each leaf of `node`. None stands for any structure."""
    return _matching(parse(node), other, what, error)


def _matching(tree: Any, other: Any, what: str, error: type[Exception]) -> Iterator[Any]:
    if type(tree) is not Branch:
        yield from () if type(tree) is Link else (other,)
        return
    node, parts = tree.node, tree.parts
    if isinstance(other, np.ndarray) and other.ndim and isinstance(node, list | tuple):
        other = list(other)
    given = dict.fromkeys(parts) if other is None else children(other)
    if not isinstance(node, CONTAINERS) and isinstance(other, type(node)):
        # A call may add attributes to one object, such as an input that a layer keeps.
        attributes = stored(other) | (given or {})
        given = {name: attributes.get(name) for name in parts}
        given |= dict.fromkeys(_constants_of_both(node, given))
    elif given and is_dataclass(type(node)) and given.keys() == (children(node) or {}).keys():
        given = dict.fromkeys(parts) | given
    if given is None or given.keys() != parts.keys():
        came = type(other).__name__ + ("" if given is None else f" with entries {list(given)}")
        raise error(
            f"{what} must be a {type(node).__name__} with entries {list(parts)}, but is a {came}"
        )
    for key, part in parts.items():
        yield from _matching(part, given[key], what + step_to(node, key), error)


def _constants_of_both(node: Any, given: dict[str, Any]) -> Iterator[str]:
    """A tangent that a dataclass's constructor made has the constants that this sets, too."""
    fields = children(node)
    if fields is not None and contains_floats(fields):
        for name, value in stored(node).items():
            if name in given and name not in fields:
                ours, theirs = list(leaves(value)), list(leaves(given[name]))
                if len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs)):
                    yield name


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise SrcadError(
            f"cannot differentiate a structure that contains itself, or is nested more than "
            f"{MAX_DEPTH} deep. Pass its numbers in a flatter one."
        )
