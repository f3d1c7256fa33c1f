"""Tables: lists of floats, or of lists of floats, that are kept in an array and written in place.

A table never changes its length. So all its state is the array, and two names for one table, or
a branch or loop that hands one on, need no more care than they do for any array.
"""

from __future__ import annotations

import contextlib
import operator

import numpy as np

from srcad.compiler.ir.nodes import Value, operand_kind
from srcad.compiler.specialize import arrays, containers, growing, lists, primitives, regions
from srcad.compiler.specialize.abstract import Abstract, Packed, Ref, as_operand
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import INT, Scalar, is_integer
from srcad.runtime.scalars import largest


def require(machine: Machine, value: Abstract) -> None:
    """Asks for a list that is indexed at run time to become a table, if it can be one."""
    if not isinstance(value, Ref) or value.cls is not list or value.frozen:
        return
    items = machine.contents(value)
    rows = [item for item in items if isinstance(item, Ref) and item.cls is list]
    is_nested = len(set(rows)) == len(items) and not any(row.frozen for row in rows)
    flat = rows if is_nested else [value]
    # A short list is as well served by unrolling the loop, which keeps its items in registers.
    if len(items) > machine.longest_listed and all(_holds_floats(machine, each) for each in flat):
        if value.regions != machine.regions:
            raise growing.Unpacked(value, value.regions)
        pack(machine, value)


def pack(machine: Machine, ref: Ref) -> None:
    machine.has_long_lists = True
    rows = machine.contents(ref)
    array = primitives.compute(machine, np.array, lists.as_array(machine, ref), np.float64)
    is_nested = isinstance(rows[0], Ref)
    machine.replace_contents(ref, Packed(array, True, is_nested, is_nested))
    for position, row in enumerate(rows) if is_nested else ():
        machine.replace_contents(row, Packed(arrays.read(machine, array, position), True))
        row.frozen = True  # it cannot move into a second table


def _holds_floats(machine: Machine, ref: Ref) -> bool:
    contents = machine.store[ref.location]
    if isinstance(contents, Packed):
        return _is_row_of_floats(contents)
    return type(contents) is tuple and all(admits(machine, item) for item in contents)


def _is_row_of_floats(rows: Packed) -> bool:
    kind = arrays.numeric_kind(rows.array)
    return kind.ndim == 1 and kind.dtype == float


def admits(machine: Machine, item: Abstract, is_builtin: Abstract = True) -> bool:
    """Whether a table can hold the item. A written 0 or 1 stands for the float that it equals."""
    kind, is_whole = operand_kind(item), type(item) is int and abs(item) < 2
    if not (isinstance(kind, Scalar) and (is_whole or kind.dtype == float)):
        return False
    machine.has_whole_numbers |= is_whole
    machine.mixes_number_types |= is_whole or kind.python is not is_builtin
    return True


def repeated(machine: Machine, items: Abstract, count: Abstract) -> Abstract | None:
    """`[0.0] * count` as a table; None for any other product, or a short one."""
    contents = machine.store[items.location] if isinstance(items, Ref) else None
    if not (type(contents) is tuple and len(contents) == 1 and admits(machine, contents[0])):
        return None
    if not is_integer(operand_kind(count)) or machine.frame.trusted:
        return None
    with contextlib.suppress(NotStatic), machine.inputs.tentatively():
        if machine.pin(count) <= machine.longest_listed:
            return None
        raise NotStatic("its length need not be assumed")
    machine.has_long_lists = True
    length = machine.emit(largest, (as_operand(count), 0), INT)
    array = primitives.compute(machine, np.full, (length,), contents[0], np.float64)
    return machine.new_ref(list, Packed(array, True))


def _floats_in(machine: Machine, items: Abstract, is_builtin: Abstract = True) -> Value:
    """An array of the floats in a list, to be copied into a table."""
    machine.has_long_lists = True
    if lists.is_long(machine, items):
        rows = lists.packed(machine, items)
        machine.mixes_number_types |= rows.is_builtin is not is_builtin
        if _is_row_of_floats(rows):
            return rows.array
    elif containers.is_list(items):
        known = containers.items_of(machine, items)
        if all(admits(machine, item, is_builtin) for item in known):
            return primitives.compute(machine, np.array, known, np.float64)
    raise NotStatic("a long list is joined with something other than a list of floats")


def joined(machine: Machine, left: Abstract, right: Abstract) -> Ref:
    """`left + right`, of which one at least is long."""
    parts = _floats_in(machine, left), _floats_in(machine, right)
    return machine.new_ref(list, Packed(primitives.compute(machine, np.concatenate, parts), True))


def set_item(machine: Machine, ref: Abstract, index: Abstract, value: Abstract) -> None:
    rows = lists.packed(machine, ref) if isinstance(ref, Ref) else None
    if rows is None or not _is_row_of_floats(rows):
        raise NotStatic("it changes a long list that is not its own list of floats")
    machine.has_long_lists = True
    if type(index) is slice:
        value = _floats_in(machine, value, rows.is_builtin)
        replaced = arrays.read(machine, rows.array, index)
        lengths = arrays.length(machine, replaced), arrays.length(machine, value)
        fits = primitives.apply(machine, operator.eq, *lengths)
        regions.require(machine, fits, "a slice assignment changes the length of a long list")
    elif not (is_integer(operand_kind(index)) and admits(machine, value, rows.is_builtin)):
        raise NotStatic("a long list is changed other than by setting floats")
    arrays.write(machine, rows.array, index, value)
