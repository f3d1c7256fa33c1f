"""Keeps a loop over a list of like structures a loop, where unrolling it would give much code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Block, calls_in, operand_kind, walk
from srcad.compiler.specialize.abstract import Abstract, Location
from srcad.compiler.specialize.columns import Columns, Item
from srcad.compiler.specialize.looping import MAX_UNROLLED_PASSES
from srcad.compiler.specialize.machine import Machine
from srcad.compiler.specialize.merging import Same
from srcad.errors import NotStatic
from srcad.kinds import Scalar

if TYPE_CHECKING:
    from srcad.compiler.specialize.iteration import Consumer, Listed

_FEWEST_ITEMS = 4
# Unrolled passes need no columns and run a little faster, so up to this many statements stay so.
_MOST_UNROLLED_STATEMENTS = 200
# Arrays of different lengths cost more: the loops over them cannot become array operations.
_FEWEST_RAGGED_ITEMS = 16
# Machine code and higher orders copy the items into columns on each call. With more entries in an
# item than this, that shows, and the loop is unrolled unless compiling it would then take long.
_MOST_COPIED_ENTRIES = 2**14
_MOST_STATEMENTS_TO_SPARE_A_COPY = 1_500


class _Rolls(NotStatic):
    """Takes back the first pass, which was specialised only to see how long it is."""


def begin(
    machine: Machine,
    items: Listed,
    consume: Consumer,
    running: Location | None,
    loop: Callable[[Item], None],
) -> int:
    """Emits the first pass, or `loop(item)` for all of them. Returns how many passes are done."""
    repeats, is_outside = machine.repeats, machine.outside is not None
    if items.length < _FEWEST_ITEMS or repeats.shapes is None or is_outside:
        return 0
    if machine.frame.trusted or machine.derived or (running and machine.store[running] is not True):
        return 0
    start = len(machine.block.body)
    try:
        with machine.attempt():
            consume(items.item(0))
            size = sum(1 for _ in walk(Block(machine.block.body[start:])))
            if size * items.length > _MOST_UNROLLED_STATEMENTS:
                raise _Rolls("")
            return 1
    except _Rolls:
        pass
    try:
        with machine.attempt():
            _roll(machine, items, loop, size * items.length)
    except NotStatic:
        if machine.is_exhausted:
            raise
        return 0
    return items.length


def _roll(machine: Machine, items: Listed, loop: Callable[[Item], None], size: int) -> None:
    start = len(machine.block.body)
    known = [items.item(position) for position in range(items.length)]
    if len(machine.block.body) > start:
        raise NotStatic("an item is computed when its turn comes")
    columns = Columns(machine, known, only_inputs=False)
    if columns.is_ragged and items.length < _FEWEST_RAGGED_ITEMS:
        raise NotStatic("there are few items")
    is_copied = not machine.repeats.passes_objects and columns.entries > _MOST_COPIED_ENTRIES
    if is_copied and size <= _MOST_STATEMENTS_TO_SPARE_A_COPY:
        raise NotStatic("copying the items would take long")
    loop(columns.item)
    emitted = calls_in(Block(machine.block.body[start:]))
    if any(call.function is rt.leave and call in machine.gaps for call in emitted):
        raise NotStatic("some pass needs its position at compile time")
    is_changed = any(machine.store.peek(ref.location) is not c for ref, c in columns.refs.items())
    if is_changed or not _are_same(known, [items.item(k) for k in range(items.length)]):
        raise NotStatic("the loop changes the list")


def _is_number(item: Abstract) -> bool:
    return isinstance(operand_kind(item), Scalar)


def _are_same(before: Sequence[Abstract], after: Sequence[Abstract]) -> bool:
    return all(
        _are_same(a, b) if type(a) is type(b) is tuple and len(a) == len(b) else Same(a) == Same(b)
        for a, b in zip(before, after, strict=True)
    )


def item_at(machine: Machine, items: Sequence[Abstract], index: Abstract) -> Abstract | None:
    """`items[index]` in a loop over the positions; None if that loop is to be unrolled."""
    if len(items) <= MAX_UNROLLED_PASSES or machine.frame.trusted or _is_number(items[0]):
        return None
    try:
        columns = Columns(machine, items, only_inputs=True)
    except NotStatic:
        return None
    # Reading a column checks the index, and counts a negative one from the end, as the list would.
    return columns.item(index) if columns.entries else None
