"""Lists of numbers or arrays whose length is known only at run time.

While such a list grows, its items go on a stack. The first read moves them into an array. A long
list of floats from outside is such an array from the start.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.analysis.memory import Memory
from srcad.errors import NotStatic
from srcad.frontend.specialize import arrays, calls, containers, definitions, primitives, regions
from srcad.frontend.specialize.abstract import DEAD, Abstract, External, Growing, Packed, Pile, Ref
from srcad.frontend.specialize.machine import Machine, NeverStatic
from srcad.ir.nodes import Block, Value, operand_kind
from srcad.kinds import FLOAT, Array, Scalar, Stack, is_inexact, is_integer, join
from srcad.rules.entry import Entry, Form

_LONGEST_UNPACKED = 32
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
_JOINERS: dict[Any, Any] = {
    np.stack: definitions.stacked,
    np.concatenate: definitions.concatenated,
    np.vstack: definitions.stacked_as_rows,
    np.hstack: definitions.stacked_side_by_side,
    np.column_stack: definitions.stacked_as_columns,
}


class ReadTooDeep(NeverStatic):
    """A list must be packed before the loop that reads it."""

    def __init__(self, ref: Ref, pile: Pile) -> None:
        super().__init__("a list that grows at run time is read inside a branch or loop")
        self.ref, self.regions = ref, pile.regions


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
        if isinstance(item, Ref):
            item.frozen = True
        item, pile.is_nested = primitives.apply(machine, np.array, item), True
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
    if rows.is_nested or not (type(index) is slice or is_integer(operand_kind(index))):
        raise NotStatic("a list of lists whose length is known only at run time is indexed")
    found = arrays.read(machine, rows.array, index)
    if type(index) is slice:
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
        raise ReadTooDeep(value, pile)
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
    machine.listed.append(machine.definitions[rows])
    is_builtin = isinstance(kind, Scalar) and kind.python is True
    machine.store[value.location] = found = Packed(rows, is_builtin, pile.is_nested)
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


def require_unwritten(machine: Machine, block: Block) -> None:
    """A real list would share its arrays with their other names, where the packed one cannot."""
    if not machine.listed:
        return
    memory = Memory(block)
    for call in machine.listed:
        if call not in memory.site:
            continue
        item = call.args[1] if call.function is rt.push else call.results[0]
        if type(item) is Value and memory.overwritten(item, memory.site[call]):
            raise NotStatic("an array is written while it is in a list that grows at run time")
