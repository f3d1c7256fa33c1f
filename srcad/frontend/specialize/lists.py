"""Lists of numbers or arrays whose length is known only at run time.

While such a list grows, its items go on a stack. The first read moves them into an array. A long
list of floats from outside is such an array from the start, and so is a *table*: a list of floats,
or of lists of floats, that is written or read at run-time positions.
"""

from __future__ import annotations

import contextlib
import operator
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.analysis.memory import Memory
from srcad.errors import NotStatic
from srcad.frontend.specialize import arrays, calls, containers, definitions, primitives, regions
from srcad.frontend.specialize.abstract import (
    DEAD,
    Abstract,
    Conflict,
    External,
    Growing,
    Packed,
    Pile,
    Ref,
)
from srcad.frontend.specialize.machine import Machine, NeverStatic
from srcad.ir.nodes import Block, Value, calls_in, operand_kind
from srcad.kinds import FLOAT, INT, Array, Scalar, Stack, is_inexact, is_integer, join
from srcad.rules.entry import Entry, Form
from srcad.runtime.scalars import largest

_LONGEST_UNPACKED = 32
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
_JOINERS: dict[Any, Any] = {
    np.stack: definitions.stacked,
    np.concatenate: definitions.concatenated,
    np.vstack: definitions.stacked_as_rows,
    np.hstack: definitions.stacked_side_by_side,
    np.column_stack: definitions.stacked_as_columns,
}


class Unpacked(NeverStatic):
    """A list must become an array before the loop that uses it, inside `regions` regions."""

    def __init__(self, ref: Ref, regions: int) -> None:
        super().__init__("a list is used at run-time positions inside a branch or loop")
        self.ref, self.regions = ref, regions


def pack(machine: Machine, ref: Ref) -> None:
    if is_long(machine, ref):
        packed(machine, ref)
        return
    machine.has_long_lists = True
    rows = machine.contents(ref)
    array = primitives.apply(machine, np.array, as_array(machine, ref), np.float64)
    is_nested = isinstance(rows[0], Ref)
    machine.replace_contents(ref, Packed(array, True, is_nested, is_nested))
    for position, row in enumerate(rows) if is_nested else ():
        machine.replace_contents(row, Packed(arrays.read(machine, array, position), True, False))


def require_table(machine: Machine, value: Abstract) -> None:
    """Asks for a list that is indexed at run time to become a table, if it can be one."""
    if not isinstance(value, Ref) or value.cls is not list or value.frozen:
        return
    items = machine.contents(value)
    rows = [item for item in items if isinstance(item, Ref) and item.cls is list]
    is_nested = len(set(rows)) == len(items) and not any(row.frozen for row in rows)
    lists = rows if is_nested else [value]
    # A short list is as well served by unrolling the loop, which keeps its items in registers.
    if len(items) > machine.longest_listed and all(_holds_floats(machine, each) for each in lists):
        if value.regions != machine.regions:
            raise Unpacked(value, value.regions)
        pack(machine, value)


def _holds_floats(machine: Machine, ref: Ref) -> bool:
    contents = machine.store[ref.location]
    if isinstance(contents, Packed):
        return contents.array.kind == Array(np.dtype(float), 1, True)
    return type(contents) is tuple and all(_is_float(machine, item) for item in contents)


def _is_float(machine: Machine, item: Abstract) -> bool:
    """A small whole number that is written out stands for the float that it equals."""
    kind, is_whole = operand_kind(item), type(item) is int and abs(item) < 2
    machine.has_whole_numbers |= is_whole
    return is_whole or (isinstance(kind, Scalar) and kind.dtype == float)


def repeated(machine: Machine, items: Abstract, count: Abstract) -> Abstract | None:
    """`[0.0] * count` as a table; None for any other product, or a short one."""
    contents = machine.store[items.location] if isinstance(items, Ref) else None
    if not (type(contents) is tuple and len(contents) == 1 and _is_float(machine, contents[0])):
        return None
    if not is_integer(operand_kind(count)) or machine.frame.trusted:
        return None
    with contextlib.suppress(NotStatic), machine.inputs.tentatively():
        if machine.pin(count) <= machine.longest_listed:
            return None
        raise NotStatic("its length need not be assumed")
    machine.has_long_lists = True
    length = machine.emit(largest, (count, 0), INT)
    array = primitives.apply(machine, np.full, (length,), contents[0], np.float64)
    return machine.new_ref(list, Packed(array, True, False))


def set_item(machine: Machine, ref: Abstract, index: Abstract, item: Abstract) -> None:
    rows = packed(machine, ref) if isinstance(ref, Ref) and not ref.frozen else None
    fits = rows and rows.array.kind.ndim == 1 and rows.array.kind.dtype == float  # type: ignore[union-attr]
    if not (rows and fits and is_integer(operand_kind(index)) and _is_float(machine, item)):
        raise NotStatic("a long list is changed other than by setting one float")
    arrays.write(machine, rows.array, index, item)


def is_long(machine: Machine, value: Abstract) -> bool:
    if isinstance(value, Ref):
        return isinstance(machine.store[value.location], Growing | Packed)
    if not isinstance(value, External) or type(items := value.read.value) is not list:
        return False
    # Once its items are values of their own, a derivative may be taken by them.
    if len(items) <= _LONGEST_UNPACKED or machine.inputs.is_taken_apart(value.read):
        return False
    return set(map(type, items)) in ({float}, {np.float64})


def start_growing(machine: Machine, ref: Ref) -> None:
    items = machine.contents(ref)
    pile = Pile(machine.emit(rt.new_stack, (), Stack(FLOAT)), machine.regions)
    machine.replace_contents(ref, Growing(pile, 0, DEAD))
    for item in items:
        append(machine, ref, item)


def append(machine: Machine, ref: Abstract, item: Abstract) -> None:
    contents = machine.store[ref.location] if isinstance(ref, Ref) else None
    if not isinstance(contents, Growing):
        raise NotStatic("it appends to a long list that it has read, or did not make")
    pile = contents.pile
    if containers.is_sequence(item):
        row, item, pile.is_nested = item, primitives.apply(machine, np.array, item), True
        is_own = isinstance(row, Ref) and row.regions == machine.regions and not row.frozen
        pile.owns_rows &= is_own and row.birth > pile.birth and item.kind.ndim == 1
        if isinstance(row, Ref):
            row.frozen = True
        if is_own:
            machine.store[row.location] = Conflict("is used after it went into a growing list")
    kind = arrays.numeric_kind(item)
    assert isinstance(pile.stack.kind, Stack)
    joined = join(pile.stack.kind.item, kind) if pile.has_kind else kind
    if joined is None:
        raise NotStatic("a list that grows at run time holds different kinds of thing")
    pile.stack.kind, pile.has_kind = Stack(joined), True
    machine.emit(rt.push, (pile.stack, item), None)
    machine.listed.append(machine.block.body[-1])  # type: ignore[arg-type]
    length = primitives.apply(machine, operator.add, contents.length, 1)
    machine.replace_contents(ref, Growing(pile, length, item))


def length(machine: Machine, value: Abstract) -> Abstract:
    if isinstance(value, Ref) and isinstance(contents := machine.store[value.location], Growing):
        return contents.length
    return arrays.length(machine, packed(machine, value).array)


def get_item(machine: Machine, value: Abstract, index: Abstract) -> Abstract:
    contents = machine.store[value.location] if isinstance(value, Ref) else None
    wants_last = type(index) is int and index == -1
    if wants_last and isinstance(contents, Growing) and not contents.pile.is_nested:
        return _last(machine, contents)
    rows = packed(machine, value)
    is_position = is_integer(operand_kind(index))
    if not (
        is_position and rows.owns_rows if rows.is_nested else is_position or type(index) is slice
    ):
        raise NotStatic("a list of lists whose length is known only at run time is indexed")
    found = arrays.read(machine, rows.array, index)
    if rows.is_nested:
        return machine.new_ref(list, Packed(found, found.kind.dtype == float, False))  # type: ignore[union-attr]
    if type(index) is slice:
        if arrays.numeric_kind(found).ndim == 1:
            found = primitives.apply(machine, np.copy, found)
        return machine.new_ref(list, rows._replace(array=found))
    cls = type(arrays.numeric_kind(found).dtype.type(0).item())
    return primitives.apply(machine, cls, found) if rows.is_builtin else found


def _last(machine: Machine, contents: Growing) -> Abstract:
    if contents.last is DEAD or not isinstance(contents.last, Value | int | float | np.number):
        raise NotStatic("the last item of a list that may be empty is read")
    regions.require(machine, contents.length, "a list is empty")
    return contents.last


def packed(machine: Machine, value: Abstract) -> Packed:
    if isinstance(value, External):
        array = machine.inputs.as_array(value.read)
        return Packed(array, type(value.read.value[0]) is float, False)
    contents = machine.store[value.location]
    if isinstance(contents, Packed):
        return contents
    pile = contents.pile
    if pile.regions != machine.regions:
        raise Unpacked(value, pile.regions)
    last, kind = _last(machine, contents), pile.stack.kind.item
    shape = arrays.shape(machine, last)
    fresh = Array(kind.dtype, kind.ndim + 1, True)
    array = machine.emit(np.empty, ((contents.length, *shape), kind.dtype), fresh)

    def fill(position: Value | None) -> None:
        item = machine.emit(rt.pop, (pile.stack,), kind)
        for pair in zip(shape, arrays.shape(machine, item), strict=True):
            fits = primitives.apply(machine, operator.eq, *pair)
            regions.require(machine, fits, "the arrays in a list differ in shape")
        arrays.write(machine, array, position, item)

    regions.loop(machine, fill, (0, contents.length, 1), fill, reverse=True)
    rows = machine.emit(rt.snapshot, (array,), fresh)
    if kind.ndim and not pile.is_nested:
        machine.listed.append(machine.definitions[rows])
    is_builtin = isinstance(kind, Scalar) and kind.python is True
    machine.store[value.location] = found = Packed(rows, is_builtin, pile.is_nested, pile.owns_rows)
    return found


def as_array(machine: Machine, value: Abstract) -> Abstract:
    """The value with a new array in place of each long list in it."""
    if is_long(machine, value):
        array = packed(machine, value).array
        return machine.emit(rt.snapshot, (array,), Array(array.kind.dtype, array.kind.ndim, True))  # type: ignore[union-attr]
    if not _holds_long(machine, value):
        return value
    items = tuple(as_array(machine, item) for item in containers.items_of(machine, value))
    return items if isinstance(value, tuple) else machine.new_ref(list, items)


def _holds_long(machine: Machine, value: Abstract, depth: int = 0) -> bool:
    if is_long(machine, value):
        return True
    is_own = type(value) is tuple or (isinstance(value, Ref) and value.cls is list)
    items = containers.items_of(machine, value) if is_own and depth < 4 else ()
    return any(_holds_long(machine, item, depth + 1) for item in items)


def call_on_arrays(
    machine: Machine, entry: Entry, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Abstract | None:
    """Carries out a primitive that takes a long list as an array; None for any other call."""
    if entry.user or not any(_holds_long(machine, arg) for arg in args):
        return None
    if entry.function in _JOINERS and is_long(machine, args[0]):
        joiner = machine.trust(_JOINERS[entry.function])
        return calls.call(machine, joiner, (as_array(machine, args[0]), *args[1:]), kwargs)
    takes_arrays = not entry.sequence and entry.form not in (Form.COMPOSITE, Form.STRUCTURAL)
    if not (takes_arrays or function in _CONVERTERS):
        return None
    count = len(args) if entry.operands is None else entry.operands
    converted = tuple(as_array(machine, arg) for arg in args[:count])
    changed = [new for new, old in zip(converted, args, strict=False) if new is not old]
    if entry.form is Form.ZERO and not all(is_inexact(operand_kind(new)) for new in changed):
        raise NotStatic(f"{entry.name} is given a list whose length is known only at run time")
    if not changed:
        return None
    return primitives.call_entry(machine, entry, function, (*converted, *args[count:]), kwargs)


def require_faithful(machine: Machine, block: Block) -> None:
    """Fails where an array would not behave as the list that it stands for."""
    for call in calls_in(block) if machine.has_whole_numbers and machine.has_long_lists else ():
        is_division = call.entry.function in (np.remainder, np.floor_divide)
        if is_division and is_inexact(call.results[0].kind):
            raise NotStatic("a list may hold integers that are too large for a float")
    # A real list would share its arrays with their other names.
    if not machine.listed:
        return
    memory = Memory(block)
    for call in machine.listed:
        if call not in memory.site:
            continue
        item = call.args[1] if call.function is rt.push else call.results[0]
        if type(item) is Value and memory.overwritten(item, memory.site[call]):
            raise NotStatic("an array is written while it is in a list that grows at run time")
