"""Between the specialiser's containers and trees."""

from __future__ import annotations

import dataclasses
from types import MemberDescriptorType
from typing import Any

from srcad.compiler.ir.nodes import Value, operand_kind
from srcad.compiler.specialize import Machine, attributes, containers
from srcad.compiler.specialize.abstract import (
    Abstract,
    External,
    Ref,
    describe,
    is_constant,
    is_leaf,
    rebuild_tuple,
)
from srcad.dispatch.trees import Node, Tree
from srcad.errors import NotStatic
from srcad.kinds import is_integer

_MAX_DEPTH = 16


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
        else:
            stored = tuple(_slots(cls))
            if hasattr(value.read.value, "__dict__"):
                stored += machine.inputs.keys(machine.inputs.attribute(value.read, "__dict__"))
        if set(stored) == set(names):
            entries = {name: attributes.get_attribute(machine, value, name) for name in names}
            _require_independent(cls, entries)
            return entries
    raise NotStatic(f"{describe(value)} is differentiated or returned")


def _slots(cls: type) -> list[str]:
    members = (pair for base in cls.__mro__ for pair in vars(base).items())
    return [name for name, member in members if type(member) is MemberDescriptorType]


def _require_independent(cls: Any, entries: dict[str, Abstract]) -> None:
    """Only the general form finds out what a field that is no argument was computed from."""
    for field in dataclasses.fields(cls):
        entry = entries[field.name]
        is_setting = isinstance(entry, str | None) or is_integer(operand_kind(entry))
        if not field.init and not is_setting and not isinstance(entry, bool):
            raise NotStatic(f"the field {field.name} may be computed from the others")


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
