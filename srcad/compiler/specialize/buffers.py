"""Lists that one loop both reads and appends to, as in `xs.append(2 * xs[-1] - xs[-2])`.

The items are the first rows of an array, which is replaced by one twice as long when it is full.
"""

from __future__ import annotations

import operator

import numpy as np

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Call, Value, as_value
from srcad.compiler.specialize import arrays, growing, primitives, regions, tables
from srcad.compiler.specialize.abstract import Abstract, Buffered, Growing, Packed, Ref
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, Stack


def start(machine: Machine, ref: Ref) -> None:
    """For a list that is packed, or that has begun to grow and is still empty."""
    contents = machine.store[ref.location]
    if isinstance(contents, Growing):
        kind = contents.pile.stack.kind
        assert isinstance(kind, Stack)
        if not isinstance(kind.item, Scalar):
            raise NotStatic("a list of arrays is read while it may be empty")
        spare = primitives.compute(machine, np.zeros, (1,), kind.item.dtype)
        return machine.replace_contents(ref, Buffered(spare, 0, kind.item.python is True))
    if contents.is_nested or not isinstance(contents.is_builtin, bool):
        raise NotStatic("a long list of lists is read while it grows")
    count = arrays.length(machine, contents.array)
    regions.require(machine, count, "a list is empty")
    doubled = _doubled(machine, contents.array)
    return machine.replace_contents(ref, Buffered(doubled, count, contents.is_builtin))


def _doubled(machine: Machine, array: Value) -> Value:
    """The rows twice over. Unlike a concatenation, its gradient is no view of a longer array."""
    count = arrays.length(machine, array)
    positions = primitives.apply(
        machine, np.arange, primitives.apply(machine, operator.mul, count, 2)
    )
    doubled: Value = arrays.read(
        machine, array, primitives.apply(machine, operator.mod, positions, count)
    )
    return doubled


def append(machine: Machine, ref: Ref, item: Abstract) -> None:
    if isinstance(machine.store[ref.location], Packed):
        if machine.regions > ref.regions:
            raise growing.Unpacked(ref, ref.regions)
        start(machine, ref)
    array, count, is_builtin = machine.store[ref.location]
    _require_like_rows(machine, array, item, is_builtin)
    is_full = primitives.apply(machine, operator.eq, count, arrays.length(machine, array))
    array = as_value(
        regions.branch(machine, is_full, lambda: _doubled(machine, array), lambda: array)
    )
    arrays.write(machine, array, count, item)
    if arrays.is_array(item):
        _forbid_writes(machine, item)
    count = primitives.number(machine, operator.add, count, 1)
    machine.replace_contents(ref, Buffered(array, count, is_builtin))


def _require_like_rows(machine: Machine, array: Value, item: Abstract, is_builtin: bool) -> None:
    rows, kind = arrays.numeric_kind(array), arrays.numeric_kind(item)
    if rows.ndim == 1 and rows.dtype == float:
        fits = tables.admits(machine, item, is_builtin)
    else:
        fits = (kind.dtype, kind.ndim + 1) == (rows.dtype, rows.ndim)
        fits &= getattr(kind, "python", not kind.ndim) == is_builtin
    if not fits:
        raise NotStatic("a list that grows at run time holds different kinds of thing")
    for pair in zip(arrays.shape(machine, array)[1:], arrays.shape(machine, item), strict=True):
        are_equal = primitives.apply(machine, operator.eq, *pair)
        regions.require(machine, are_equal, "the arrays in a list differ in shape")


def _forbid_writes(machine: Machine, array: Value) -> None:
    """The list would show a write to one of its arrays, where a row is only a copy."""
    last = machine.block.body[-1]
    assert isinstance(last, Call)
    machine.listed.append((array, last))


def packed(machine: Machine, contents: Buffered) -> Packed:
    rows = arrays.read(machine, contents.array, slice(None, contents.length))
    if arrays.numeric_kind(rows).ndim > 1:
        _forbid_writes(machine, rows)
    return Packed(rows, contents.is_builtin)


def item(machine: Machine, contents: Buffered, position: Abstract) -> Value:
    rows = arrays.read(machine, contents.array, slice(None, contents.length))
    found = arrays.read(machine, rows, position)
    if isinstance(found.kind, Array):
        found = machine.emit(rt.snapshot, (found,), Array(found.kind.dtype, found.kind.ndim, True))
        _forbid_writes(machine, found)
    return found
