"""Nested arguments and results, as the specialiser holds them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from srcad.errors import NotStatic
from srcad.frontend.specialize import Machine, attributes, containers
from srcad.frontend.specialize.abstract import (
    Abstract,
    External,
    Ref,
    describe,
    is_constant,
    is_leaf,
    rebuild_tuple,
)
from srcad.ir.nodes import Value

_MAX_DEPTH = 16


@dataclass(frozen=True)
class Node:
    """A container of class `cls`. `keys` is None for a sequence."""

    cls: type
    keys: tuple[Any, ...] | None
    children: tuple[Tree, ...]


Tree = Any  # a Node, or a leaf


def tree_of(machine: Machine, value: Abstract, depth: int = 0) -> Tree:
    is_whole = type(value) is Value or is_leaf(value) or is_constant(value)
    if is_whole and not isinstance(value, tuple):
        return value
    if depth > _MAX_DEPTH:
        raise NotStatic("a structure is nested too deeply")
    cls, keys = containers.class_of(value), None
    if containers.is_sequence(value):
        items = containers.items_of(machine, value)
    else:
        entries = _entries(machine, value, cls)
        keys, items = tuple(entries), tuple(entries.values())
    return Node(cls, keys, tuple(tree_of(machine, item, depth + 1) for item in items))


def _entries(machine: Machine, value: Abstract, cls: type) -> dict[Any, Abstract]:
    if cls is dict:
        return containers.entries_of(machine, value)
    if isinstance(value, Ref | External) and dataclasses.is_dataclass(cls):
        names = tuple(field.name for field in dataclasses.fields(cls))
        if isinstance(value, Ref):
            stored = tuple(machine.contents(value))
        elif hasattr(value.read.value, "__dict__"):
            stored = machine.inputs.keys(machine.inputs.attribute(value.read, "__dict__"))
        else:
            stored = names
        if set(stored) == set(names):
            return {name: attributes.get_attribute(machine, value, name) for name in names}
    raise NotStatic(f"{describe(value)} is differentiated or returned")


def leaves(tree: Tree) -> Iterator[Abstract]:
    if isinstance(tree, Node):
        for child in tree.children:
            yield from leaves(child)
    else:
        yield tree


def map_leaves(tree: Tree, function: Callable[[Abstract], Abstract]) -> Tree:
    if not isinstance(tree, Node):
        return function(tree)
    return Node(tree.cls, tree.keys, tuple(map_leaves(each, function) for each in tree.children))


def with_leaves(tree: Tree, new: list[Abstract]) -> Tree:
    remaining = iter(new)
    return map_leaves(tree, lambda _: next(remaining))


def matching_leaves(tree: Tree, other: Tree) -> Iterator[Abstract]:
    """The leaf of `other` that stands for each leaf of `tree`."""
    if not isinstance(tree, Node) and not isinstance(other, Node):
        yield other
        return
    alike = isinstance(tree, Node) and isinstance(other, Node) and tree.keys == other.keys
    if not alike or len(tree.children) != len(other.children):
        raise NotStatic("two structures do not match")
    for pair in zip(tree.children, other.children, strict=True):
        yield from matching_leaves(*pair)


def abstract_of(machine: Machine, tree: Tree, frozen: bool = False) -> Abstract:
    if not isinstance(tree, Node):
        return tree
    items = [abstract_of(machine, child, frozen) for child in tree.children]
    if issubclass(tree.cls, tuple):
        return rebuild_tuple(tuple.__new__(tree.cls), items)
    contents = tuple(items) if tree.keys is None else dict(zip(tree.keys, items, strict=True))
    ref = machine.new_ref(tree.cls, contents)
    ref.frozen = frozen
    return ref


def plain(tree: Tree) -> Any:
    """As an operand: a namedtuple becomes a tuple, and a dataclass a dict."""
    if not isinstance(tree, Node):
        return tree
    items = [plain(child) for child in tree.children]
    if tree.keys is not None:
        return dict(zip(tree.keys, items, strict=True))
    return items if tree.cls is list else tuple(items)


def is_plain(tree: Tree) -> bool:
    if not isinstance(tree, Node):
        return True
    return tree.cls in (tuple, list, dict) and all(map(is_plain, tree.children))


def restored(tree: Tree, value: Any) -> Any:
    """Undoes `plain` on a run-time value."""
    if is_plain(tree):
        return value
    parts = value if tree.keys is None else value.values()
    items = [restored(*pair) for pair in zip(tree.children, parts, strict=True)]
    if tree.keys is None:
        return items if tree.cls is list else tuple.__new__(tree.cls, items)
    if tree.cls is dict:
        return dict(zip(tree.keys, items, strict=True))
    instance = object.__new__(tree.cls)
    for name, item in zip(tree.keys, items, strict=True):
        object.__setattr__(instance, name, item)
    return instance


def paths(tree: Tree, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """For each leaf, the keys that lead to it in `plain(tree)`."""
    if not isinstance(tree, Node):
        yield prefix
        return
    for key, child in zip(tree.keys or range(len(tree.children)), tree.children, strict=True):
        yield from paths(child, (*prefix, key))
