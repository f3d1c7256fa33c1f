"""Growing lists of tuples, dicts and objects, kept as one list for each of their leaves.

    records.append((step, {"x": x}))

appends to two hidden lists, and `records[k]` puts item k of each together again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from srcad.compiler.ir.nodes import Value, as_value
from srcad.compiler.specialize import (
    calls,
    choices,
    containers,
    growing,
    lists,
    operators,
    plain,
    populations,
)
from srcad.compiler.specialize.abstract import (
    DEAD,
    UNBOUND,
    Abstract,
    Conflict,
    Either,
    External,
    Handle,
    Owner,
    Ref,
    as_operand,
    is_constant,
    is_leaf,
    rebuild_tuple,
)
from srcad.compiler.specialize.machine import Machine
from srcad.datatypes import dataclass
from srcad.errors import NotStatic

NUMBER, HANDLE, CHOICE = "number", "handle", "choice"
_MAX_DEPTH = 6


class Shape(NamedTuple):
    """A container of class `cls`, whose parts are shapes or the name of a sort of leaf."""

    cls: type
    keys: tuple[Any, ...] | None
    parts: tuple[Shape | str, ...]


@dataclass(eq=False)
class Records(Owner):
    """The contents of such a list. A CHOICE leaf is kept as its position in `choices`."""

    shape: Shape | str
    columns: list[Ref]
    choices: list[Abstract] = field(default_factory=list)
    # An item may be an object that has another name, which only the tape could give it.
    may_repeat: bool = False
    # Set if its items may be changed.
    population: populations.Population | None = None
    # Of a slice of such a list: where it starts in the whole, or None if it has a step.
    offset: Abstract = 0


def of(machine: Machine, value: Abstract) -> Records | None:
    contents = machine.store[value.location] if isinstance(value, Ref) else None
    return contents if isinstance(contents, Records) else None


def _taken_apart(machine: Machine, item: Abstract) -> tuple[type, Any, tuple[Abstract, ...]] | None:
    if isinstance(item, tuple) and item:
        return type(item), None, item
    contents = machine.store[item.location] if isinstance(item, Ref) and item.birth else None
    if isinstance(item, Ref) and contents and type(contents) is dict and item.factory is UNBOUND:
        return item.cls, tuple(contents), tuple(contents.values())
    return (list, None, contents) if contents and type(contents) is tuple else None


def shape_of(machine: Machine, item: Abstract, depth: int = 0) -> Shape | str | None:
    """None for what no list that grows at run time can hold."""
    if operators.is_text(item) and not isinstance(item, str):
        return HANDLE
    if is_leaf(item) or isinstance(item, Handle):
        return NUMBER if is_leaf(item) else HANDLE
    if depth and isinstance(item, Ref) and item.regions < machine.regions:
        return CHOICE  # one object that all the items refer to, such as their model
    if (pieces := _taken_apart(machine, item)) is None:
        is_option = isinstance(item, Either) and item.value is DEAD
        return CHOICE if is_constant(item) or isinstance(item, External) or is_option else None
    parts = [shape_of(machine, part, depth + 1) for part in pieces[2] if depth < _MAX_DEPTH]
    known = tuple(part for part in parts if part is not None)
    return Shape(pieces[0], pieces[1], known) if len(known) == len(pieces[2]) else None


def is_needed(ref: Ref) -> bool:
    """Numbers and arrays need no records, and nor do the rows of a table that stays inside."""
    is_table = isinstance(ref.row, Shape) and ref.row.cls is list and not ref.is_kept
    return ref.row not in (None, NUMBER) and not is_table


def count(shape: Shape | str) -> int:
    return sum(map(count, shape.parts)) if isinstance(shape, Shape) else 1


def start(machine: Machine, ref: Ref) -> None:
    items = machine.contents(ref)
    columns = [machine.new_ref(list, ()) for _ in range(count(ref.row))]
    for column in columns:
        growing.start(machine, column)
    kept = Records(ref.row, columns)
    if isinstance(ref.row, Shape) and ref.row[:2] in machine.changing_fields:
        kept.population = populations.Population()
        machine.populations.append(kept.population)
        for column in columns:
            machine.store[column.location].pile.is_written = True
    machine.replace_contents(ref, kept)
    for item in items:
        append(machine, ref, item)


def append(machine: Machine, ref: Ref, item: Abstract) -> None:
    records = machine.store[ref.location]
    if shape_of(machine, item) != records.shape:
        raise NotStatic("a list that grows at run time holds different kinds of thing")
    if records.population and isinstance(item, Ref):
        leaves = list(populations.admit(machine, records, item))
    else:
        leaves = list(leaves_of(machine, records, records.shape, item))
    for column, leaf in zip(records.columns, leaves, strict=True):
        growing.append(machine, column, leaf)


def leaves_of(
    machine: Machine, records: Records, shape: Shape | str, item: Abstract
) -> Iterator[Abstract]:
    if isinstance(shape, Shape):
        pieces = _taken_apart(machine, item)
        assert pieces is not None
        if isinstance(item, Ref):
            records.may_repeat |= item.frozen
            if item.regions != machine.regions:
                raise NotStatic(f"one {item.cls.__name__} may go into a growing list many times")
            item.frozen = item.is_copied = True  # the columns would not show a later change
        for pair in zip(shape.parts, pieces[2], strict=True):
            yield from leaves_of(machine, records, *pair)
    elif isinstance(item, Either):
        yield choices.by_cases(
            machine, item, lambda each: next(leaves_of(machine, records, shape, each))
        )
    elif shape == CHOICE:
        if not any(choice is item for choice in records.choices):
            records.choices.append(item)
        yield next(k for k, choice in enumerate(records.choices) if choice is item)
    else:
        yield item if shape == NUMBER else plain.held(machine, item).number


def get_item(machine: Machine, records: Records, index: Abstract) -> Abstract:
    if records.population and type(index) is slice:
        return populations.part_of(machine, records, index)
    if records.population:
        return populations.item_at(machine, records, index)
    found = [lists.get_item(machine, column, index) for column in records.columns]
    if type(index) is slice:
        columns = [column for column in found if isinstance(column, Ref)]
        return machine.new_ref(list, dataclasses.replace(records, columns=columns))
    item = assembled(machine, records, records.shape, iter(found))
    if isinstance(item, Ref) and item.cls is not list:
        item.is_record = True
        machine.read_records.add(records.shape[:2])
    return item


def assembled(
    machine: Machine, records: Records, shape: Shape | str, leaves: Iterator[Abstract]
) -> Abstract:
    if not isinstance(shape, Shape):
        leaf = next(leaves)
        if shape == CHOICE:
            is_fixed = len(records.choices) == 1
            return records.choices[0] if is_fixed else Conflict("differs from item to item")
        return leaf if shape == NUMBER else Handle(as_operand(leaf))
    items = [assembled(machine, records, part, leaves) for part in shape.parts]
    if issubclass(shape.cls, tuple):
        return rebuild_tuple(tuple.__new__(shape.cls), items)
    contents = tuple(items) if shape.keys is None else dict(zip(shape.keys, items, strict=True))
    ref = machine.new_ref(shape.cls, contents)
    ref.frozen = ref.is_copied = True  # the list holds it too
    return ref


def as_array(machine: Machine, records: Records) -> Value:
    """What `np.array` makes of the list."""
    columns = iter(records.columns)

    def stacked(shape: Shape | str) -> Abstract:
        if shape == NUMBER:
            return lists.as_array(machine, next(columns))
        if not isinstance(shape, Shape) or shape.keys is not None:
            raise NotStatic("a list that holds more than numbers is used as an array")
        return calls.call(machine, np.stack, (tuple(map(stacked, shape.parts)), 1), {})

    return as_value(stacked(records.shape))


def transposed(machine: Machine, value: Abstract) -> tuple[Abstract, ...] | None:
    """The items of `zip(*value)`, if it is a long list of flat tuples of numbers."""
    records = of(machine, value)
    shape = records and records.shape
    if not (records and isinstance(shape, Shape) and shape.keys is None):
        return None
    if set(shape.parts) != {NUMBER}:
        return None
    copies = [containers.get_item(machine, column, slice(None)) for column in records.columns]
    for copy in copies:
        assert isinstance(copy, Ref)
        copy.frozen = copy.is_copied = True  # each stands for a tuple
    return tuple(copies)
