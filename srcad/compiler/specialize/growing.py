"""Lists that grow at run time: the items go on a stack, and into an array at the first read."""

from __future__ import annotations

import operator

import numpy as np

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Call, Operand, Value
from srcad.compiler.specialize import arrays, buffers, containers, primitives, records, regions
from srcad.compiler.specialize.abstract import (
    DEAD,
    Abstract,
    Conflict,
    Growing,
    Packed,
    Pile,
    Ref,
    Stored,
    as_operand,
)
from srcad.compiler.specialize.machine import Machine, NeverStatic
from srcad.errors import NotStatic
from srcad.kinds import FLOAT, Array, Numeric, Scalar, Stack, join


class Unpacked(NeverStatic):
    """A list must become an array before the loop that uses it, inside `regions` regions."""

    def __init__(self, ref: Ref, regions: int) -> None:
        super().__init__("a list is used at run-time positions inside a branch or loop")
        self.ref, self.regions = ref, regions


def contents_of(machine: Machine, value: Abstract) -> Growing | None:
    contents = machine.store[value.location] if isinstance(value, Ref) else None
    return contents if isinstance(contents, Growing) else None


def start(machine: Machine, ref: Ref) -> None:
    if records.is_needed(ref):
        return records.start(machine, ref)
    items = machine.contents(ref)
    pile = Pile(machine.emit(rt.new_stack, (), Stack(FLOAT)), machine.regions)
    machine.replace_contents(ref, Growing(pile, 0, DEAD))
    for item in items:
        append(machine, ref, item)


def append(machine: Machine, ref: Abstract, item: Abstract) -> None:
    if not isinstance(ref, Ref):
        raise NotStatic("it appends to a long list that it did not make")
    if records.of(machine, ref):
        return records.append(machine, ref, item)
    contents = contents_of(machine, ref)
    if contents is None:
        return buffers.append(machine, ref, item)
    pile = contents.pile
    is_row = containers.is_sequence(item)
    pushed = primitives.compute(machine, np.array, item) if is_row else as_operand(item)
    kind = arrays.numeric_kind(pushed)
    _admit(machine, pile, kind)
    machine.emit(rt.push, (pile.stack, pushed), None)
    push = machine.block.body[-1]
    assert isinstance(push, Call)
    is_own = is_row and _is_new_list(machine, item, pile)
    _forbid_changes(machine, item, push)
    if is_row:
        pile.is_nested = True
        pile.owns_rows &= is_own and kind.ndim == 1
    if is_own and isinstance(item, Ref):
        machine.store[item.location] = Conflict("is used after it went into a growing list")
    length = primitives.number(machine, operator.add, contents.length, 1)
    machine.replace_contents(ref, Growing(pile, length, pushed))


def _admit(machine: Machine, pile: Pile, kind: Numeric) -> None:
    assert isinstance(pile.stack.kind, Stack)
    joined = join(pile.stack.kind.item, kind) if pile.has_kind else kind
    if joined is None:
        raise NotStatic("a list that grows at run time holds different kinds of thing")
    pile.stack.kind, pile.has_kind = Stack(joined), True
    machine.mixes_number_types |= isinstance(joined, Scalar) and joined.python is None


def _is_new_list(machine: Machine, row: Abstract, pile: Pile) -> bool:
    """Whether this pass made the row, so that no earlier item can be the same list."""
    if not isinstance(row, Ref) or row.frozen:
        return False
    return row.regions == machine.regions and row.birth > pile.birth


def _forbid_changes(machine: Machine, item: Abstract, push: Call) -> None:
    """A real list would show a later change to any part of the item; the stack would not."""
    if isinstance(item, Ref):
        item.frozen = item.is_copied = True
        _forbid_changes(machine, machine.store[item.location], push)
    elif isinstance(item, tuple):
        for part in item:
            _forbid_changes(machine, part, push)
    elif arrays.is_array(item):
        machine.listed.append((item, push))


def last(machine: Machine, contents: Growing) -> Abstract:
    if not isinstance(contents.last, Value | int | float | np.number):
        raise NotStatic("the last item of a list that may be empty is read")
    regions.require(machine, contents.length, "a list is empty")
    return contents.last


def unstacked(machine: Machine, stack: Value, length: Operand, shape: tuple[Value, ...]) -> Value:
    """Moves the items of a stack, which must all have this shape, into a new array."""
    assert isinstance(stack.kind, Stack) and isinstance(stack.kind.item, Scalar | Array)
    kind = stack.kind.item
    fresh = Array(kind.dtype, kind.ndim + 1, True)
    array: Value = machine.emit(np.empty, ((length, *shape), kind.dtype), fresh)

    def fill(position: Value | None) -> None:
        item = machine.emit(rt.pop, (stack,), kind)
        for pair in zip(shape, arrays.shape(machine, item), strict=True):
            fits = primitives.apply(machine, operator.eq, *pair)
            regions.require(machine, fits, "the arrays in a list differ in shape")
        arrays.write(machine, array, position, item)

    regions.loop(machine, fill, (0, length, 1), fill, reverse=True)
    return array


def pack(machine: Machine, ref: Ref) -> Packed:
    contents = machine.store[ref.location]
    pile = contents.pile
    if pile.regions != machine.regions:
        # A kept list may have begun to grow in a branch, inside the loop that has to carry it.
        raise Unpacked(ref, ref.regions if ref.is_kept else pile.regions)
    kind, shape = pile.stack.kind.item, arrays.shape(machine, last(machine, contents))
    array = unstacked(machine, pile.stack, contents.length, shape)
    rows = machine.emit(rt.snapshot, (array,), array.kind)
    machine.piles[rows] = pile
    if kind.ndim and not (pile.is_nested or pile.is_written):
        machine.listed.append((rows, machine.definitions[rows]))
    is_builtin = isinstance(kind, Scalar) and kind.python is True
    packed = Packed(rows, is_builtin, pile.is_nested, pile.is_nested and pile.owns_rows)
    machine.store[ref.location] = packed
    return packed


def pack_for_next_pass(machine: Machine, value: Stored, began: int) -> None:
    """A stack made in a pass that `began` then cannot be carried to the next; its array can."""
    if isinstance(value, Ref) and value.birth > began:
        contents = machine.store[value.location]
        if isinstance(contents, Growing):
            pack(machine, value)
    elif isinstance(value, tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            pack_for_next_pass(machine, part, began)
