"""Between the specialiser's containers and trees."""

from __future__ import annotations

import dataclasses
import inspect
import keyword
from collections import deque
from typing import Any

from srcad import structures
from srcad.compiler.ir.nodes import Value, operand_kind
from srcad.compiler.specialize import Machine, attributes, builtins, containers
from srcad.compiler.specialize.abstract import (
    UNBOUND,
    Abstract,
    External,
    Ref,
    describe,
    is_constant,
    is_leaf,
    rebuild_tuple,
)
from srcad.compiler.specialize.inputs import Read
from srcad.compiler.specialize.machine import Handler
from srcad.compiler.specialize.outside import Access
from srcad.dispatch.trees import Node, Tree, leaves, map_leaves, matching_leaves
from srcad.errors import NotStatic
from srcad.kinds import is_inexact, is_integer
from srcad.markers import stop_gradient

_MAX_DEPTH = 16


def tree_of(machine: Machine, value: Abstract, settings: bool = False) -> Tree:
    """With `settings`, a function or an object that holds no floats is a leaf, as it is.

    Only an argument may have those: compiled code cannot return them.
    """

    def flatten(value: Abstract, depth: int, is_attribute: bool) -> Tree:
        is_whole = type(value) is Value or is_leaf(value) or is_constant(value)
        if is_whole and not isinstance(value, tuple):
            return value
        if depth > _MAX_DEPTH:
            raise NotStatic("a structure is nested too deeply, or holds itself")
        cls, keys = containers.class_of(value), None
        is_container = issubclass(cls, tuple | list | dict | deque) or structures.is_dataclass(cls)
        if settings and (is_attribute or not is_container) and not contains_floats(machine, value):
            return value
        if containers.is_sequence(value):
            items = containers.items_of(machine, value)
        else:
            entries = _entries(machine, value, cls)
            keys, items = tuple(entries), tuple(entries.values())
        return Node(cls, keys, tuple(flatten(item, depth + 1, not is_container) for item in items))

    return flatten(value, 0, False)


def contains_floats(machine: Machine, value: Abstract, depth: int = 0) -> bool:
    """As `structures.contains_floats`. A guard checks each answer that is no."""
    if depth > _MAX_DEPTH:
        raise NotStatic("a structure is nested too deeply, or holds itself")
    if isinstance(value, External):
        read = value.read
        if structures.contains_floats(read.value):
            return True
        if structures.may_gain_floats(type(read.value)):
            _require_same_layout(machine)
            machine.inputs.fact(read, "{1}({0})", structures.contains_floats, False)
        return False
    if isinstance(value, Ref):
        contents = machine.contents(value)
        value = tuple(contents.values()) if isinstance(contents, dict) else contents
    if isinstance(value, tuple):
        return any(contains_floats(machine, item, depth + 1) for item in value)
    return is_inexact(operand_kind(value))


def _entries(machine: Machine, value: Abstract, cls: type) -> dict[Any, Abstract]:
    if containers.is_dict(value):
        return containers.entries_of(machine, value)
    is_object = structures.is_ordinary(cls) and not hasattr(cls, "__del__")
    if not isinstance(value, Ref | External) or not is_object:
        raise NotStatic(f"{describe(value)} is differentiated or returned")
    names = _stored_names(machine, value)
    if isinstance(value, External) and not names and structures.is_foreign_array(value.read.value):
        raise NotStatic(f"the numbers of {describe(value)} cannot be followed")
    for name in names:
        member = inspect.getattr_static(cls, name, None)
        is_computed = hasattr(member, "__set__") and name not in structures.slots(cls)
        if is_computed or name in structures.cached_properties(cls):
            raise NotStatic(f"the attribute {name} of {describe(value)} is computed")
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise NotStatic(f"{describe(value)} has an attribute named {name!r}")
    entries = {name: attributes.get_attribute(machine, value, name) for name in names}
    if isinstance(value, External) and cls.__dictoffset__ and machine.outside is None:
        _join_with_dict(machine, value, entries)
    return _fields_first(machine, cls, entries) if structures.is_dataclass(cls) else entries


def _stored_names(machine: Machine, value: Ref | External) -> tuple[str, ...]:
    if isinstance(value, Ref):
        return tuple(machine.contents(value))
    _require_same_layout(machine)
    inputs, read = machine.inputs, value.read
    cls = type(read.value)
    names = inputs.keys(inputs.attribute(read, "__dict__")) if cls.__dictoffset__ else ()
    slots = structures.slots(cls)
    is_set = {n: inputs.fact(read, "hasattr({0}, {1})", n, hasattr(read.value, n)) for n in slots}
    return (*names, *(name for name in slots if is_set[name]))


def _require_same_layout(machine: Machine) -> None:
    """The real objects do not yet show what a piece has added to them."""
    if machine.outside is None:
        return
    places = (p for p in machine.outside.places.values() if p.access is Access.ATTRIBUTE)
    stored = (p for p in places if machine.store[p.location] is not UNBOUND)
    is_new = any(not structures.contains_floats(getattr(p.owner.value, p.name, 0)) for p in stored)
    if is_new or any(twin.access for twin in machine.outside.twins.values()):
        raise NotStatic("a structure is taken apart after the code may have added to it")


def _join_with_dict(machine: Machine, value: External, entries: dict[str, Abstract]) -> None:
    """Makes `vars(instance)[name]` the same input as the attribute, with the same gradient."""
    namespace = machine.inputs.attribute(value.read, "__dict__")
    for name in namespace.value:
        read = machine.inputs.item(namespace, name)
        if read.loaded and read.abstract is not entries[name]:
            raise NotStatic(f"the attribute {name} is also read through __dict__")
        read.abstract, read.loaded = entries[name], True


def _fields_first(machine: Machine, cls: Any, entries: dict[str, Abstract]) -> dict[str, Abstract]:
    """Only the tape finds out whether an attribute was computed from a dataclass's fields."""
    fields = dataclasses.fields(cls)
    given = {field.name for field in fields if field.init}
    if not entries.keys() >= {field.name for field in fields}:
        raise NotStatic(f"a field of a {cls.__name__} is not set")
    has_sources = any(contains_floats(machine, entries[name]) for name in given)
    for name in entries.keys() - given:
        entry = entries[name]
        is_setting = isinstance(entry, str | bool | None) or is_integer(operand_kind(entry))
        if has_sources and not is_setting:
            raise NotStatic(f"the attribute {name} may be computed from the fields")
        if name not in cls.__dataclass_fields__ and not contains_floats(machine, entry):
            raise NotStatic(f"the attribute {name} of a {cls.__name__} is no field")
    return {field.name: entries[field.name] for field in fields} | entries


def abstract_of(machine: Machine, tree: Tree, frozen: bool = False) -> Abstract:
    if not isinstance(tree, Node):
        leaf: Abstract = tree
        return leaf
    items = [abstract_of(machine, child, frozen) for child in tree.children]
    if issubclass(tree.cls, tuple):
        return rebuild_tuple(tuple.__new__(tree.cls), items)
    contents = tuple(items) if tree.keys is None else dict(zip(tree.keys, items, strict=True))
    ref = machine.new_ref(tree.cls, contents)
    ref.frozen = frozen
    return ref


def stopped(machine: Machine, x: Abstract) -> Abstract:
    """`stop_gradient` of any structure. A plain call returns `x`, so neither may change."""
    tree = tree_of(machine, x, settings=True)
    _freeze(machine, x)

    def cut(leaf: Abstract) -> Abstract:
        if type(leaf) is not Value or not is_inexact(leaf.kind):
            return leaf
        return machine.emit(stop_gradient, (leaf,), leaf.kind, entry=builtins.STOP_GRADIENT)

    return abstract_of(machine, map_leaves(tree, cut), frozen=True)


def attributes_of(machine: Machine, value: Abstract) -> Abstract:
    """`vars(value)`, as a layer's `parameters()` reads it. It is a copy, so neither may change."""
    cls = containers.class_of(value) if isinstance(value, Ref | External) else type
    is_fixed = value.frozen if isinstance(value, Ref) else machine.outside is None
    if (
        not (isinstance(value, Ref | External) and is_fixed)
        or not structures.is_ordinary(cls)
        or structures.slots(cls)
    ):
        raise NotStatic(f"it reads all the attributes of {describe(value)}, which may change")
    entries = _entries(machine, value, cls)
    ref = machine.new_ref(dict, {name: entries[name] for name in _stored_names(machine, value)})
    ref.frozen = ref.is_copied = True
    return ref


def _freeze(machine: Machine, value: Abstract) -> None:
    if isinstance(value, Ref):
        value.frozen, contents = True, machine.contents(value)
        value = tuple(contents.values()) if isinstance(contents, dict) else contents
    for item in value if isinstance(value, tuple) else ():
        _freeze(machine, item)


def _float_leaves(machine: Machine, tree: Abstract) -> Abstract:
    found = leaves(tree_of(machine, tree, settings=True))
    return machine.new_ref(list, tuple(filter(_is_float, found)))


def _with_float_leaves(
    machine: Machine, tree: Abstract, new: Ref | External | tuple[Abstract, ...]
) -> Abstract:
    remaining = iter(containers.items_of(machine, new))
    like = tree_of(machine, tree, settings=True)
    return abstract_of(machine, map_leaves(like, lambda x: next(remaining) if _is_float(x) else x))


def _counterparts(machine: Machine, tree: Abstract, other: Abstract) -> Abstract:
    """Only for structures that are alike; the tape decides what to do with any others."""
    own, given = (tree_of(machine, each, settings=True) for each in (tree, other))
    pairs = zip(leaves(own), matching_leaves(own, given), strict=True)
    found = [match for leaf, match in pairs if _is_float(leaf)]
    if not all(map(is_leaf, found)):
        raise NotStatic("two structures do not match")
    return machine.new_ref(list, tuple((match,) for match in found))


def _is_float(leaf: Abstract) -> bool:
    return is_inexact(operand_kind(leaf))


# By name, what the specialiser does for the functions that the rest of `srcad.tree` is written in.
TREE_FUNCTIONS: dict[str, Handler] = {
    "leaves": _float_leaves,
    "_with_leaves": _with_float_leaves,
    "_counterparts": _counterparts,
}


def spelled(read: Read) -> str:
    """How the user would write an input, as in `model.layers[0].w`."""
    if read.parent is None or read.parent.parent is None:
        return read.label
    return read.path.format(spelled(read.parent), repr(read.key))
