"""Long lists of objects or dicts whose fields change, such as particles or agents.

    for p in particles:             for i in range(len(xs)):
        p.x += dt * p.v       ->        xs[i] += dt * vs[i]

The list is kept by columns, as any list of records is, and an item is only a position in them. That
needs each object to have no other name, so a list is treated in this way only once an attempt has
seen one of its items changed.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import field
from typing import Any

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Family, Memory, Site, is_write
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Value,
    all_blocks,
    as_value,
    calls_in,
    inputs_of,
    operand_kind,
    values_in,
)
from srcad.compiler.specialize import arrays, lists, primitives, records, regions, tables
from srcad.compiler.specialize.abstract import Abstract, Conflict, Ref, Stored
from srcad.compiler.specialize.machine import Machine, NeverStatic
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import Array, is_inexact, is_integer

_SHARED = "an array that an item of a long list holds is changed, and has another name"


@dataclass(eq=False)
class Population:
    """What a list of such items shares with its slices."""

    # An item has been read, so a new one could change what a negative position means.
    is_closed: bool = False
    # By column: the calls that put an array into it, and the reads of its rows.
    stores: dict[int, list[Call]] = field(default_factory=lambda: defaultdict(list))
    views: dict[int, list[Value]] = field(default_factory=lambda: defaultdict(list))


class Item:
    """Reads and writes the fields of one object, which are not kept in the store."""

    def __init__(self, machine: Machine, kept: records.Records, position: Abstract) -> None:
        assert isinstance(kept.shape, records.Shape) and kept.population is not None
        self.machine, self.kept, self.position = machine, kept, position
        self.shape, self.population = kept.shape, kept.population
        self.population.is_closed = True
        self._last: dict[Any, Abstract] = {}
        self._views: dict[Value, int] = {}
        # This read checks the position, so the others may be dropped if they are not used.
        arrays.read(machine, lists.packed(machine, kept.columns[0]).array, position)

    def serial(self) -> Abstract:
        """Its position in the whole list, counted from the start."""
        machine, kept = self.machine, self.kept
        if kept.offset is None:
            raise NotStatic("the identity of an item of a slice with a step is compared")
        count = lists.length(machine, kept.columns[0])
        position = primitives.apply(machine, operator.mod, self.position, count)
        return primitives.apply(machine, operator.add, kept.offset, position)

    def read(self) -> Stored:
        machine, leaves = self.machine, []
        was_derived, machine.derived = machine.derived, True
        try:
            for number, column in enumerate(self.kept.columns):
                rows = lists.packed(machine, column)
                leaves.append(
                    lists.as_item(machine, rows, arrays.read(machine, rows.array, self.position))
                )
                if arrays.is_array(view := leaves[-1]):
                    self._views[view] = number
                    self.population.views[number].append(view)
        finally:
            machine.derived = was_derived
        found = iter(leaves)
        fields = [records.assembled(machine, self.kept, part, found) for part in self.shape.parts]
        self._last = dict(zip(self.shape.keys or (), fields, strict=True))
        return self._last

    def write(self, contents: Stored) -> None:
        """`contents` is what `read` has just given, with some fields changed."""
        if tuple(contents) != self.shape.keys:
            raise NotStatic("an item of a long list gains or loses a field")
        first = 0
        for (name, value), part in zip(contents.items(), self.shape.parts, strict=True):
            if value is not self._last[name]:
                if part == records.CHOICE or records.shape_of(self.machine, value, 1) != part:
                    raise NotStatic(
                        f"`{name}` of an item of a long list changes other than in its numbers"
                    )
                leaves = records.leaves_of(self.machine, self.kept, part, value)
                for number, leaf in enumerate(leaves, first):
                    self._set(name, number, leaf)
            first += records.count(part)

    def _set(self, name: Any, number: int, value: Abstract) -> None:
        machine = self.machine
        rows = lists.packed(machine, self.kept.columns[number])
        column, kind = arrays.numeric_kind(rows.array), arrays.numeric_kind(value)
        if column.ndim == 1 and column.dtype == float:
            fits = tables.admits(machine, value, rows.is_builtin)
        else:
            fits = (kind.dtype, kind.ndim + 1) == (column.dtype, column.ndim)
            fits &= getattr(kind, "python", not kind.ndim) == rows.is_builtin
        if not fits and is_inexact(kind) and column.dtype.kind == "i":
            machine.changed_fields.add((self.shape.cls, self.shape.keys, name))
            raise NeverStatic(f"`{name}` of an item of a long list is an integer or a float")
        if not fits:
            raise NotStatic(f"`{name}` of an item of a long list changes its kind")
        if kind.ndim and self._views.get(as_value(value)) == number:
            return  # as after `p.v += a`
        for pair in zip(
            arrays.shape(machine, rows.array)[1:], arrays.shape(machine, value), strict=True
        ):
            are_equal = primitives.apply(machine, operator.eq, *pair)
            regions.require(machine, are_equal, "the arrays in a list differ in shape")
        arrays.write(machine, rows.array, self.position, value)
        if kind.ndim:
            store = machine.block.body[-1]
            assert isinstance(store, Call)
            self.population.stores[number].append(store)


def item_at(machine: Machine, kept: records.Records, position: Abstract) -> Ref:
    if not is_integer(operand_kind(position)):
        raise NotStatic("a long list is indexed by something other than an integer or a slice")
    item = Item(machine, kept, position)
    ref = machine.new_ref(item.shape.cls, Conflict("is an item of a long list whose items change"))
    ref.frozen = ref.is_copied = True
    ref.item = item
    return ref


def part_of(machine: Machine, kept: records.Records, index: slice) -> Ref:
    """A slice holds the same objects, so its columns are views."""
    assert kept.population is not None
    kept.population.is_closed = True
    packed = (lists.packed(machine, column) for column in kept.columns)
    parts = (rows._replace(array=arrays.read(machine, rows.array, index)) for rows in packed)
    columns = [machine.new_ref(list, rows) for rows in parts]
    part = records.Records(kept.shape, columns, kept.choices, True, kept.population, None)
    if index.step is None and kept.offset is not None:
        before = arrays.read(
            machine, lists.packed(machine, kept.columns[0]).array, slice(index.start or 0)
        )
        part.offset = primitives.apply(
            machine, operator.add, kept.offset, arrays.length(machine, before)
        )
    return machine.new_ref(list, part)


def admit(machine: Machine, kept: records.Records, item: Ref) -> Iterator[Abstract]:
    """The leaves of a new item, which can no longer be read by its old name."""
    assert isinstance(kept.shape, records.Shape) and kept.population is not None
    if kept.population.is_closed or item.frozen:
        raise NotStatic("a long list whose items change is added to, or holds one of them twice")
    fields = dict(machine.contents(item))
    for name, value in fields.items():
        starts_whole = (item.cls, kept.shape.keys, name) in machine.changing_fields
        if starts_whole and type(value) is int and tables.admits(machine, value):
            fields[name] = float(value)
    machine.store[item.location] = fields
    for number, leaf in enumerate(records.leaves_of(machine, kept, kept.shape, item)):
        yield _stored(machine, kept.population, number, leaf)
    machine.store[item.location] = Conflict("is used after it went into a long list")


def _stored(machine: Machine, population: Population, number: int, leaf: Abstract) -> Abstract:
    if not arrays.is_array(leaf):
        return leaf
    kind = arrays.numeric_kind(leaf)
    copy = machine.emit(rt.snapshot, (leaf,), Array(kind.dtype, kind.ndim, True))
    population.stores[number].append(machine.definitions[copy])
    return copy


def are_same(machine: Machine, left: Abstract, right: Abstract) -> Abstract | None:
    """`left is right`, for two items of one list; None for anything else."""
    if all(isinstance(each, Ref) and each.is_record for each in (left, right)):
        machine.changed_fields |= machine.read_records
        raise NeverStatic("the identities of items of a long list are compared")
    items = [each.item for each in (left, right) if isinstance(each, Ref) and each.item]
    if len(items) < 2 or items[0].population is not items[1].population:
        return None
    return primitives.apply(machine, operator.eq, *(each.serial() for each in items))


def require_faithful(machine: Machine, block: Block) -> None:
    """A row is a copy of the array that it stands for, and a new array overwrites the old one.

    The block yields all that outlives it.
    """
    if not machine.populations:
        return
    calls, memory = list(calls_in(block)), Memory(block)
    every = (
        call for each in machine.populations for stores in each.stores.values() for call in stores
    )
    held = [*((as_value(call.args[-1]), call) for call in every), *machine.listed]
    holders = Counter(memory.family(array) for array, call in held if call in memory.site)
    for population in machine.populations:
        for number, stores in population.stores.items():
            stores = [store for store in stores if store in memory.site]
            views = [view for view in population.views[number] if view in memory.view]
            columns = {memory.region(view) for view in views}
            writes = (call for call in calls if is_write(call) and call not in stores)
            is_changed = any(memory.region(call.subject) in columns for call in writes)
            for store in stores:
                array = as_value(store.args[-1])
                is_kept = not (is_changed or memory.overwritten(array, memory.site[store]))
                is_alone = holders[memory.family(array)] == 1
                if not (is_kept or (is_alone and _is_given_up(memory, array, store))):
                    raise NotStatic(_SHARED)
            rebinds = [memory.site[store].position for store in stores if is_write(store)]
            for start, end in _lifetimes(block, memory, views) if rebinds else ():
                if any(start < position < end for position in rebinds):
                    raise NotStatic(_SHARED)


def _is_given_up(memory: Memory, array: Value, store: Call) -> bool:
    """Whether the array was made for this store, and nothing else can reach it afterwards."""
    family, site = memory.family(array), memory.site[store]
    is_new = family.root is array and not (family.external or family.receives)
    if not is_new or family.depth != len(site.loops):
        return False
    # A loop hands its variables on whether or not they are read again.
    heirs = reachable([family], lambda each: (transfer.target for transfer in each.transfers))
    is_read_later = any(use.latest(family.depth) > site.position for use in _reads(family))
    return not (is_read_later or any(_reads(heir) for heir in heirs - {family}))


def _reads(family: Family) -> list[Site]:
    moves = [transfer.site for transfer in family.transfers]
    return [use for use in family.uses if not any(use is move for move in moves)]


def _lifetimes(block: Block, memory: Memory, views: list[Value]) -> Iterator[tuple[int, float]]:
    """For each of these, where it is taken and where it or a view of it is last used."""
    origins = {view: view for view in views}
    ends: dict[Value, float] = {}
    for call in calls_in(block):
        for origin in (origins[value] for value in inputs_of(call) if value in origins):
            depth = len(memory.site[memory.view[origin]].loops)
            is_held = call.function is rt.push
            ends[origin] = (
                float("inf")
                if is_held
                else max(ends.get(origin, 0), memory.site[call].latest(depth))
            )
            for result in call.results:
                if result in memory and memory.region(result) is memory.region(origin):
                    origins.setdefault(result, origin)
    loops = (each for inner in all_blocks(block) for each in inner.body if type(each) is not Call)
    carried = values_in([[b.yields for b in all_blocks(block)], [*map(inputs_of, loops)]])
    ends.update((origins[value], float("inf")) for value in carried if value in origins)
    return ((memory.site[memory.view[view]].position, end) for view, end in ends.items())
