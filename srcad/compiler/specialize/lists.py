"""Reads *long* lists: those of numbers or arrays whose length is known only at run time.

One is read as an array. It has grown in a loop (`growing`), is a table (`tables`), or is a list of
floats from outside.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.activity import active_values
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.ir.nodes import Block, Call, Value, calls_in, inputs_of, operand_kind
from srcad.compiler.specialize import (
    arrays,
    buffers,
    calls,
    containers,
    definitions,
    growing,
    outside,
    primitives,
    records,
)
from srcad.compiler.specialize.abstract import Abstract, Buffered, External, Growing, Packed, Ref
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_inexact, is_integer
from srcad.rules.entry import Entry, Form

_LONGEST_UNPACKED = 32
_SINGLES = frozenset(map(np.dtype, (np.float16, np.float32, np.complex64)))
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
_JOINERS: dict[Any, Any] = {
    np.stack: definitions.stacked,
    np.concatenate: definitions.concatenated,
    np.vstack: definitions.stacked_as_rows,
    np.hstack: definitions.stacked_side_by_side,
    np.column_stack: definitions.stacked_as_columns,
}


def is_long(machine: Machine, value: Abstract) -> bool:
    value = outside.current(machine, value)
    if isinstance(value, Ref):
        return isinstance(
            machine.store[value.location], Growing | Packed | Buffered | records.Records
        )
    if not isinstance(value, External) or type(items := value.read.value) is not list:
        return False
    # Once its items are values of their own, a derivative may be taken by them.
    if len(items) <= _LONGEST_UNPACKED or machine.inputs.is_taken_apart(value.read):
        return False
    return set(map(type, items)) in ({float}, {np.float64})


def packed(machine: Machine, value: Abstract) -> Packed:
    value = outside.current(machine, value)
    if kept := records.of(machine, value):
        return Packed(records.as_array(machine, kept), False, is_nested=True)
    if isinstance(value, External):
        array = machine.inputs.as_array(value.read)
        return Packed(array, type(value.read.value[0]) is float)
    assert isinstance(value, Ref), value
    contents = machine.store[value.location]
    if isinstance(contents, Buffered):
        return buffers.packed(machine, contents)
    return contents if isinstance(contents, Packed) else growing.pack(machine, value)


def length(machine: Machine, value: Abstract) -> Abstract:
    value = outside.current(machine, value)
    if kept := records.of(machine, value):
        return length(machine, kept.columns[0])
    contents = machine.store[value.location] if isinstance(value, Ref) else None
    if isinstance(contents, Growing | Buffered):
        return contents.length
    return arrays.length(machine, packed(machine, value).array)


def get_item(machine: Machine, value: Abstract, index: Abstract) -> Abstract:
    value = outside.current(machine, value)
    if kept := records.of(machine, value):
        return records.get_item(machine, kept, index)
    contents = growing.contents_of(machine, value)
    if contents and type(index) is int and index == -1 and not contents.pile.is_nested:
        return growing.last(machine, contents)
    stored = machine.store[value.location] if isinstance(value, Ref) else None
    if isinstance(stored, Buffered) and is_integer(operand_kind(index)):
        found = buffers.item(machine, stored, index)
        return as_item(machine, Packed(stored.array, stored.is_builtin), found)
    rows, is_position = packed(machine, value), is_integer(operand_kind(index))
    if rows.is_nested:
        if not (is_position and rows.owns_rows):
            raise NotStatic("a list of lists whose length is known only at run time is indexed")
        return _row(machine, rows, index)
    if type(index) is slice:
        return _sliced(machine, rows, index)
    if not is_position:
        raise NotStatic("a long list is indexed by something other than an integer or a slice")
    return as_item(machine, rows, arrays.read(machine, rows.array, index))


def as_item(machine: Machine, rows: Packed, item: Value) -> Abstract:
    """What the list holds, for what its array holds."""
    if not arrays.is_array(item):
        machine.list_numbers.append(item)
    machine.mixes_number_types |= isinstance(rows.is_builtin, Value)
    return item if rows.is_builtin is False else arrays.as_builtin(machine, item)


def _row(machine: Machine, rows: Packed, position: Abstract) -> Ref:
    view = arrays.read(machine, rows.array, position)
    row = machine.new_ref(list, Packed(view, arrays.numeric_kind(view).dtype == float))
    row.frozen = row.is_copied = True  # the table holds it too
    machine.mixes_number_types = True
    return row


def _sliced(machine: Machine, rows: Packed, index: slice) -> Ref:
    """Numbers are copied; arrays stay shared between the two lists."""
    part = arrays.read(machine, rows.array, index)
    if arrays.numeric_kind(part).ndim == 1:
        part = primitives.compute(machine, np.copy, part)
    return machine.new_ref(list, rows._replace(array=part))


def as_array(machine: Machine, value: Abstract) -> Abstract:
    """The value with a new array in place of each long list in it."""
    if is_long(machine, value):
        array = packed(machine, value).array
        kind = arrays.numeric_kind(array)
        return machine.emit(rt.snapshot, (array,), Array(kind.dtype, kind.ndim, True))
    if not (_is_own(value) and _holds_long(machine, value)):
        return value
    items = tuple(as_array(machine, item) for item in containers.items_of(machine, value))
    return items if isinstance(value, tuple) else machine.new_ref(list, items)


def _is_own(value: Abstract) -> TypeGuard[tuple[Abstract, ...] | Ref]:
    """Whether this is a plain tuple, or a list that the code has made."""
    return type(value) is tuple or (isinstance(value, Ref) and value.cls is list)


def _holds_long(machine: Machine, value: Abstract, depth: int = 0) -> bool:
    if is_long(machine, value):
        return True
    items = containers.items_of(machine, value) if _is_own(value) and depth < 4 else ()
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
    if not machine.has_long_lists:
        return
    if machine.has_whole_numbers and any(map(_divides_whole_floats, calls_in(block))):
        raise NotStatic("a list may hold integers that are too large for a float")
    memory = Memory(block)
    if machine.mixes_number_types:
        sensitive = [*machine.type_tested, *_doubles_beside_singles(block)]
        if active_values(block, memory, machine.list_numbers, sensitive):
            raise NotStatic("a long list holds numbers of several types, and their types matter")
    for array, call in machine.listed:
        if call in memory.site and memory.overwritten(array, memory.site[call]):
            machine.changed_fields |= machine.read_records
            raise NotStatic("an array is written while it is in a list that grows at run time")


def _divides_whole_floats(call: Call) -> bool:
    is_division = call.entry.function in (np.remainder, np.floor_divide)
    return is_division and is_inexact(call.results[0].kind)


def _doubles_beside_singles(block: Block) -> Iterator[Value]:
    """With a float32, Python's float gives a float32 and NumPy's gives a float64."""
    for call in calls_in(block):
        values = inputs_of(call)
        if any(getattr(value.kind, "dtype", None) in _SINGLES for value in values):
            yield from (v for v in values if isinstance(v.kind, Scalar) and v.kind.dtype == float)
