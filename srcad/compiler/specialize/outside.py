"""Variables, attributes, lists and dicts from outside, which a piece may change.

Changes wait in the store, like those to a local variable, and the tape commits them once the piece
has succeeded. A whole unit has no `Outside`, and may only read such objects.
"""

from __future__ import annotations

import enum
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import field
from types import CellType
from typing import Any, TypeVar

from srcad.compiler.specialize import containers, lists, regions
from srcad.compiler.specialize.abstract import (
    DICTS,
    UNBOUND,
    Abstract,
    Conflict,
    External,
    Location,
    MaybeBound,
    Owner,
    Packed,
    Ref,
    Stored,
)
from srcad.compiler.specialize.inputs import Read
from srcad.compiler.specialize.machine import Machine
from srcad.datatypes import dataclass
from srcad.errors import NotStatic

_Given = TypeVar("_Given", bound=Abstract)

_CONTAINERS = (list, deque, *DICTS)
_USED_OTHERWISE = "a dict gets keys that are known only at run time, and is used otherwise too"


class Access(enum.Enum):
    ATTRIBUTE = "attribute"
    GLOBAL = "global"
    CELL = "cell"
    APPEND = "append"
    UPDATE = "update"
    CONTENTS = "contents"


@dataclass(eq=False)
class Place(Owner):
    """One variable or attribute. The store holds UNBOUND for it while it is unchanged."""

    access: Access
    name: str
    owner: Read
    initial: Abstract = UNBOUND
    is_written: bool = False

    @property
    def location(self) -> Location:
        return self, self.name


@dataclass(eq=False)
class Twin:
    """A list or dict. `ref` holds all its contents, or only what is added: items, or pairs."""

    owner: Read
    ref: Ref
    access: Access | None = None  # None while it is unchanged

    @property
    def cls(self) -> type:
        return dict if isinstance(self.owner.value, dict) else list


@dataclass
class Outside:
    places: dict[tuple[int, Access, str], Place] = field(default_factory=dict)
    twins: dict[int, Twin] = field(default_factory=dict)
    # The ways to objects that could turn out to be one object, by what is used of them.
    rivals: dict[Any, dict[Read, None]] = field(default_factory=lambda: defaultdict(dict))
    # The objects whose state the code has taken to be fixed while it runs.
    relied_on: list[tuple[Read, str]] = field(default_factory=list)
    # Those that only a library's inlined code has read, which may change them as it likes.
    read_by_libraries: list[tuple[Read, str]] = field(default_factory=list)
    # Whether a loop reads a list that it appends to, which then needs a copy of all its items.
    reads_appended: bool = False
    copies_lists: bool = False
    # The variables that the outlined loop assigns.
    loop_variables: frozenset[str] = frozenset()

    def counts_up(self, value: Abstract, regions: int) -> str | None:
        """The name of the place that starts with this input, if it differs on every entry."""
        for place in self.places.values():
            is_variable = place.access is Access.CELL and place.name in self.loop_variables
            if place.initial is value and (is_variable or (place.is_written and regions)):
                return place.name
        return None

    def place(self, owner: Read, access: Access, name: str) -> Place:
        self.rivals[access, name][owner] = None
        key = id(owner.value), access, name
        if key not in self.places:
            self.places[key] = Place(access, name, owner)
            self.places[key].birth = 0
        return self.places[key]

    def twin(self, owner: Read) -> Twin:
        cls = dict if isinstance(owner.value, dict) else list
        self.rivals[cls][owner] = None
        if id(owner.value) not in self.twins:
            ref = Ref(cls, 0, is_kept=True)
            ref.birth = 0
            self.twins[id(owner.value)] = Twin(owner, ref)
        return self.twins[id(owner.value)]


def _changeable(machine: Machine, what: str) -> Outside:
    if machine.outside is None or machine.frame.is_sealed:
        raise NotStatic(f"it changes {what}, which outlives the call")
    return machine.outside


def _rely_on(machine: Machine, owner: Read, name: str = "") -> None:
    if machine.outside is not None and not machine.frame.is_sealed:
        machine.outside.relied_on.append((owner, name))
    elif machine.outside is not None and not isinstance(owner.value, dict | CellType | type):
        machine.outside.read_by_libraries.append((owner, name))


def load(
    machine: Machine, owner: Read, access: Access, name: str, fetch: Callable[[], Abstract]
) -> Abstract:
    """What the piece last stored in the place, or else what `fetch` reads from outside."""
    if machine.outside is None:
        return fetch()
    place = machine.outside.place(owner, access, name)
    _rely_on(machine, owner, name)
    value: Abstract = machine.store[place.location]
    if value is UNBOUND:
        place.initial = value = fetch()
    elif isinstance(value, MaybeBound):
        stored = value.value
        value = regions.branch(machine, value.bound, lambda: stored, fetch)
    if isinstance(value, Conflict):
        raise NotStatic(f"`{name}` {value.reason}")
    return value


def is_stored(machine: Machine, owner: Read, access: Access, name: str) -> bool:
    """Whether the piece has certainly assigned to the place."""
    if machine.outside is None:
        return False
    value = machine.store[machine.outside.place(owner, access, name).location]
    if isinstance(value, MaybeBound):
        raise NotStatic(f"whether `{name}` is set is known only at run time")
    return value is not UNBOUND


def store(machine: Machine, owner: Read, access: Access, name: str, value: Abstract) -> None:
    place = _changeable(machine, f"`{name}`").place(owner, access, name)
    if not place.is_written and place.initial is not UNBOUND:
        # A loop that reads it before this write carries it from its first value.
        machine.store.begin_with(place.location, place.initial)
    place.is_written = True
    if isinstance(value, Ref):
        value.is_kept = True
    machine.store[place.location] = value


def _twin_of(machine: Machine, value: Abstract) -> Twin | None:
    if machine.outside is None or not isinstance(value, External):
        return None
    if type(value.read.value) not in _CONTAINERS:
        return None
    twin = machine.outside.twin(value.read)
    machine.store[twin.ref.location]  # a loop that changes it later has to know of this read
    return twin


def changes_to(machine: Machine, value: Abstract) -> Ref | None:
    """Where the store would keep the changes to an outside list."""
    twin = _twin_of(machine, value)
    return twin.ref if twin else None


def appended(machine: Machine, value: Abstract) -> Ref | None:
    """The items that have been added to an outside list, if that is all that was done to it."""
    twin = _twin_of(machine, value)
    return twin.ref if twin and twin.access is Access.APPEND else None


def current(machine: Machine, value: _Given) -> _Given | Ref:
    """What to read in place of `value`, which may be a list or dict that has been changed."""
    twin = _twin_of(machine, value)
    if twin is None:
        return value
    _rely_on(machine, twin.owner)
    if twin.access is Access.CONTENTS:
        return twin.ref
    if twin.access is Access.UPDATE:
        raise NotStatic(_USED_OTHERWISE)
    assert machine.outside is not None
    machine.outside.reads_appended |= twin.access is not None and machine.regions > 0
    if twin.access is None or machine.store[twin.ref.location] == ():
        return value
    items = (*containers.items_from_outside(machine, twin.owner), *machine.contents(twin.ref))
    return machine.new_ref(list, items)


def to_append_to(machine: Machine, value: Abstract) -> Abstract:
    """The list that takes the items which are appended to `value`."""
    if not isinstance(value, External):
        return value
    outside = _changeable(machine, "a list")
    if outside.copies_lists and all(isinstance(item, float) for item in value.read.value):
        return to_change(machine, value)
    twin = outside.twin(value.read)
    if twin.access is None:
        twin.access = Access.APPEND
        machine.store.begin_with(twin.ref.location, ())
    return twin.ref


def to_update(machine: Machine, value: External) -> Ref:
    """The list that takes the pairs of key and value which are stored in the dict `value`."""
    twin = _changeable(machine, "a dict").twin(value.read)
    if twin.access is None:
        twin.access, twin.ref.cls = Access.UPDATE, list
        machine.store.begin_with(twin.ref.location, ())
    if twin.access is not Access.UPDATE:
        raise NotStatic(_USED_OTHERWISE)
    return twin.ref


def to_change(machine: Machine, value: Abstract) -> Abstract:
    """The list or dict that takes any other change to `value`."""
    if not isinstance(value, External) or type(value.read.value) not in _CONTAINERS:
        return value
    return changed(machine, value)


def changed(machine: Machine, value: External, keeps_items: bool = True) -> Ref:
    """As `to_change`, for what is known to be a list, deque or dict from outside."""
    twin = _changeable(machine, f"a {type(value.read.value).__name__}").twin(value.read)
    if twin.access is Access.APPEND:
        raise NotStatic("it appends to a list that outlives the call, and changes it otherwise too")
    if twin.access is Access.UPDATE:
        raise NotStatic(_USED_OTHERWISE)
    if twin.access is None:
        contents = _contents(machine, value) if keeps_items else Conflict("is read and cleared")
        twin.access = Access.CONTENTS
        machine.store.begin_with(twin.ref.location, contents)
    return twin.ref


def _contents(machine: Machine, value: External) -> Stored:
    if containers.is_dict(value):
        return containers.entries_of(machine, value)
    if lists.is_long(machine, value):
        machine.has_long_lists = True
        rows: Packed = lists.packed(machine, value)
        return rows
    return containers.items_of(machine, value)
