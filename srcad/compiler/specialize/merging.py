"""Joins the abstract values that two paths, or two passes of a loop, leave in one place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any

from srcad.compiler.ir.nodes import UNDEFINED, Operand, Value, operand_kind
from srcad.compiler.specialize.abstract import (
    DEAD,
    UNBOUND,
    Abstract,
    Conflict,
    Either,
    External,
    Growing,
    Handle,
    Location,
    MaybeBound,
    Nested,
    Packed,
    Ref,
    Stored,
    is_constant,
    is_leaf,
    is_option,
    rebuild_tuple,
)
from srcad.compiler.specialize.machine import Machine
from srcad.datatypes import dataclass
from srcad.kinds import BOOL, INT, Kind, Scalar, join


@dataclass(frozen=True)
class Slot:
    """A number or array that differs between the paths."""

    kind: Kind


@dataclass(frozen=True)
class Same:
    """Something that all paths agree on."""

    value: Abstract

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and _identical(self.value, other.value)


@dataclass(frozen=True)
class Group:
    """A tuple, a dict of contents, a `Ref` or a `MaybeBound`, joined part by part."""

    cls: type
    keys: tuple[Any, ...] | None
    parts: tuple[Template, ...]


@dataclass(frozen=True)
class Clash:
    reason: str


Template = Slot | Same | Group | Clash


def _identical(a: Abstract, b: Abstract) -> bool:
    return a is b or (type(a) is type(b) and is_constant(a) and repr(a) == repr(b) and a == b)


@dataclass
class Path:
    """The state at the end of a region that began at time `start`."""

    machine: Machine
    changes: dict[Location, Stored]
    start: int
    _handed_on: set[Ref] = field(default_factory=set)

    def __getitem__(self, location: Location) -> Stored:
        if location in self.changes:
            return self.changes[location]
        return self.machine.store.peek(location)

    def take_apart(self, value: Nested) -> tuple[type, Any, list[Stored]] | None:
        if isinstance(value, tuple):
            return type(value), None, list(value)
        if isinstance(value, dict):
            return dict, tuple(value), list(value.values())
        if isinstance(value, Handle):
            return Handle, None, [value.number]
        if isinstance(value, Ref):
            value.frozen = True
            return Ref, (value.cls,), [self[value.location]]
        return None

    def template(self, value: Abstract, depth: int = 0) -> Template:
        """Describes a value in terms that are valid outside the region."""
        if isinstance(value, Conflict):
            return Clash(value.reason)
        if isinstance(value, MaybeBound):
            return Group(MaybeBound, None, (self.template(value.value), self.template(value.bound)))
        if isinstance(value, Either):
            return self._either(self.template(value.value), value.options)
        if value is UNBOUND or value is DEAD or is_constant(value):
            return Same(value)
        if isinstance(value, Value):
            return Slot(value.kind)
        if isinstance(value, Ref) and value.birth < self.start:
            return Same(value)
        if depth < _MAX_DEPTH and (pieces := self.take_apart(value)):
            cls, keys, parts = pieces
            return Group(cls, keys, tuple(self.template(part, depth + 1) for part in parts))
        if isinstance(value, External) or getattr(value, "birth", self.start) < self.start:
            return Same(value)
        return Clash("holds an object that was made inside a branch or loop")

    def widen(self, template: Template, value: Abstract, other: Path) -> Template:
        """The template that fits `value` too. `other` is the path that `template` came from."""
        if isinstance(template, Clash) or value is DEAD:
            return template
        if isinstance(template, Same):
            if _identical(template.value, value):
                return template
            if template.value is DEAD:
                return self.template(value)
            template = other.opened(template.value)
        if isinstance(value, Conflict):
            return Clash(value.reason)
        optional = isinstance(template, Group) and template.cls is MaybeBound
        if optional or value is UNBOUND or isinstance(value, MaybeBound):
            inner = template.parts[0] if isinstance(template, Group) and optional else template
            return Group(MaybeBound, None, (self.widen(inner, _bound_part(value), other), _FLAG))
        is_either = isinstance(template, Group) and template.cls is Either
        if is_either or is_option(value) or isinstance(value, Either):
            group: Any = template if is_either else Group(Either, (), (template, _TAG))
            part, _, options = self._as_either(value)
            return self._either(self.widen(group.parts[0], part, other), (*group.keys, *options))
        if isinstance(template, Slot) and is_leaf(value):
            kind = operand_kind(value)
            assert kind is not None
            joined = join(template.kind, kind)
            return Slot(joined) if joined else Clash(f"is a {template.kind} or a {kind}")
        if isinstance(template, Group) and (pieces := self.take_apart(value)):
            cls, keys, parts = pieces
            if (cls, keys, len(parts)) == (template.cls, template.keys, len(template.parts)):
                pairs = zip(template.parts, parts, strict=True)
                return Group(cls, keys, tuple(self.widen(t, part, other) for t, part in pairs))
            return Clash("changes its length or keys at run time")
        return Clash("holds different kinds of thing on different paths")

    def _either(self, inner: Template, options: tuple[Any, ...]) -> Template:
        numbers = sorted(set(map(self.machine.number_of, options)))
        keys = tuple(self.machine.options[number - 1] for number in numbers)
        if isinstance(inner, Same) and inner.value is not DEAD:
            inner = self.opened(inner.value)
        if isinstance(inner, Clash) or len(keys) > _MOST_OPTIONS:
            return Clash("holds different kinds of thing on different paths")
        return Group(Either, keys, (inner, _TAG))

    def _as_either(self, value: Abstract) -> tuple[Abstract, Abstract, tuple[Any, ...]]:
        if isinstance(value, Either):
            return value.value, value.tag, value.options
        return (
            (DEAD, self.machine.number_of(value), (value,)) if is_option(value) else (value, 0, ())
        )

    def opened(self, value: Abstract) -> Template:
        """The narrowest template for `value` that another value could fit."""
        if value is UNBOUND:
            return Group(MaybeBound, None, (Same(DEAD), _FLAG))
        if isinstance(value, MaybeBound):
            return Group(MaybeBound, None, (Same(value.value), _FLAG))
        if is_option(value) or isinstance(value, Either):
            inner, _, options = self._as_either(value)
            return self._either(Same(inner), options)
        if kind := operand_kind(value):
            return Slot(kind)
        if pieces := self.take_apart(value):
            cls, keys, parts = pieces
            return Group(cls, keys, tuple(map(Same, parts)))
        if isinstance(value, Conflict):
            return Clash(value.reason)
        return Clash("holds different objects on different paths")

    def operands(self, template: Template, value: Stored) -> list[Operand]:
        """What this path hands on, one operand for each slot of the template."""
        if isinstance(template, Slot):
            return [UNDEFINED if value is DEAD else _coerced(self.machine, value, template.kind)]
        if not isinstance(template, Group):
            return []
        parts: list[Abstract]
        if value is DEAD:
            parts = [DEAD] * len(template.parts)
        elif template.cls is MaybeBound:
            bound = value.bound if isinstance(value, MaybeBound) else value is not UNBOUND
            parts = [_bound_part(value), bound]
        elif template.cls is Either:
            parts = [*self._as_either(value)[:2]]
        else:
            pieces = self.take_apart(value)
            assert pieces is not None
            parts = pieces[2]
            if isinstance(value, Ref):
                # If it is copied already, the object that stands for it here is a second one.
                self.machine.has_doubled_refs |= value.is_copied and not value.is_joined
                self.machine.has_doubled_refs |= value in self._handed_on
                self._handed_on.add(value)
                value.is_copied = value.is_joined = True
        pairs = zip(template.parts, parts, strict=True)
        return [operand for inner, part in pairs for operand in self.operands(inner, part)]


_MAX_DEPTH = 12
_MOST_OPTIONS = 16
_FLAG, _TAG = Slot(BOOL), Slot(INT)


def _bound_part(value: Abstract) -> Abstract:
    return value.value if isinstance(value, MaybeBound) else DEAD if value is UNBOUND else value


def _coerced(machine: Machine, value: Operand, kind: Kind) -> Operand:
    if type(value) is int and isinstance(kind, Scalar) and kind.dtype.kind in "fc":
        coerced = float(value)
        return machine.were_integers.setdefault(id(coerced), coerced)
    return value


def instantiate(
    machine: Machine, template: Template, name: str | None, new: Callable[[Value], None]
) -> Stored:
    """An abstract value with a fresh IR value, passed to `new`, in each slot."""
    if isinstance(template, Same):
        return template.value
    if isinstance(template, Clash):
        return Conflict(template.reason)
    if isinstance(template, Slot):
        value = Value(template.kind, name)
        new(value)
        return value
    names = _part_names(template, name)
    parts = [instantiate(machine, t, n, new) for t, n in zip(template.parts, names, strict=True)]
    if template.cls in (MaybeBound, Handle):
        return template.cls(*parts)
    if template.cls is Either:
        return Either(parts[0], parts[1], template.keys or ())
    if template.cls is dict:
        return dict(zip(template.keys or (), parts, strict=True))
    if template.cls is Ref:
        assert template.keys is not None
        ref = machine.new_ref(template.keys[0], parts[0])
        ref.frozen = True
        return ref
    joined = rebuild_tuple(tuple.__new__(template.cls), parts)
    if isinstance(joined, Growing | Packed) and not _is_one_layout(joined):
        return Conflict("is laid out differently on different paths")
    return joined


def _is_one_layout(contents: Growing | Packed) -> bool:
    if isinstance(contents, Growing):
        return not isinstance(contents.pile, Conflict)
    flags = contents.is_nested, contents.owns_rows
    return isinstance(contents.array, Value) and is_constant(flags)


def _part_names(group: Group, name: str | None) -> list[str | None]:
    if group.cls is MaybeBound:
        return [name, name and f"{name}_is_set"]
    if group.cls is Either:
        return [name, name and f"{name}_case"]
    if group.cls in (Ref, Handle):
        return [name]
    if group.cls is Packed:
        return [name, *[None] * (len(group.parts) - 1)]
    fields: Any = getattr(group.cls, "_fields", range(len(group.parts)))
    keys = group.keys or fields
    names = (f"{name}_{key}" if name else str(key) for key in keys)
    return [each if each.isidentifier() else None for each in names]


def variable_name(location: Location) -> str | None:
    """What to call the IR values that carry a location's contents."""
    owner, key = location
    return None if isinstance(owner, Ref) else _FLAG_NAMES.get(key, key)


_FLAG_NAMES = {
    "$skip": "skipped",
    "$returned": "returned",
    "$result": "result",
    "$running": "running",
    "$test": "running",
    "$consumed": None,
}
