"""Nested arguments and results, whose leaves are operands."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.structures import instance_of


@dataclass(frozen=True)
class Node:
    """A container of class `cls`. `keys` is None for a sequence."""

    cls: Any  # a class, or `Rows`
    keys: tuple[Any, ...] | None
    children: tuple[Tree, ...]


@dataclass(frozen=True)
class Rows:
    """A list or tuple of `count` items like `item`. Each child holds one leaf of every item."""

    cls: type
    count: int
    item: Tree


Tree = Any  # a Node, or a leaf


def leaves(tree: Tree) -> Iterator[Any]:
    if isinstance(tree, Node):
        for child in tree.children:
            yield from leaves(child)
    else:
        yield tree


def map_leaves(tree: Tree, function: Callable[[Any], Any]) -> Tree:
    if not isinstance(tree, Node):
        return function(tree)
    return Node(tree.cls, tree.keys, tuple(map_leaves(each, function) for each in tree.children))


def with_leaves(tree: Tree, new: list[Any]) -> Tree:
    remaining = iter(new)
    return map_leaves(tree, lambda _: next(remaining))


def matching_leaves(tree: Tree, other: Tree) -> Iterator[Any]:
    """The leaf of `other` that stands for each leaf of `tree`."""
    if not isinstance(tree, Node) and not isinstance(other, Node):
        yield other
        return
    alike = isinstance(tree, Node) and isinstance(other, Node) and tree.keys == other.keys
    if not alike or len(tree.children) != len(other.children):
        raise NotStatic("two structures do not match")
    for pair in zip(tree.children, other.children, strict=True):
        yield from matching_leaves(*pair)


def plain(tree: Tree) -> Any:
    """As an operand: a namedtuple becomes a tuple, and an object a dict."""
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
    if isinstance(rows := tree.cls, Rows):
        fields = itertools.islice(zip(*value.values(), strict=False), rows.count)
        return rows.cls([_filled(rows.item, iter(each)) for each in fields])
    parts = value if tree.keys is None else value.values()
    items = [restored(*pair) for pair in zip(tree.children, parts, strict=True)]
    return _instance(tree, items)


def _filled(tree: Tree, leaves: Iterator[Any]) -> Any:
    if not isinstance(tree, Node):
        return next(leaves)
    return _instance(
        tree, [next(leaves) if c is None else _filled(c, leaves) for c in tree.children]
    )


def _instance(tree: Node, items: list[Any]) -> Any:
    if tree.keys is None:
        return items if tree.cls is list else tuple.__new__(tree.cls, items)
    entries = dict(zip(tree.keys, items, strict=True))
    return tree.cls(entries) if issubclass(tree.cls, dict) else instance_of(tree.cls, entries)


def paths(tree: Tree, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """For each leaf, the keys that lead to it in `plain(tree)`."""
    if not isinstance(tree, Node):
        yield prefix
        return
    for key, child in zip(tree.keys or range(len(tree.children)), tree.children, strict=True):
        yield from paths(child, (*prefix, key))
