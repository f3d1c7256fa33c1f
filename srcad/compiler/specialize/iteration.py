"""Iterables: unrolled where the items differ in kind, loops where there is only a length."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Operand, Value
from srcad.compiler.specialize import (
    arrays,
    checkpoints,
    constant_rows,
    containers,
    lists,
    looping,
    outside,
    primitives,
    queues,
    records,
    regions,
    rolling,
)
from srcad.compiler.specialize.abstract import (
    UNBOUND,
    Abstract,
    External,
    Iterator,
    Location,
    Owner,
    Ref,
    Span,
    describe,
)
from srcad.compiler.specialize.inputs import MAX_UNROLLED_ITEMS
from srcad.compiler.specialize.looping import MAX_UNROLLED_PASSES
from srcad.compiler.specialize.machine import Machine
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import INT
from srcad.runtime.scalars import largest, smallest

Consumer = Callable[[Abstract], None]

_MOST_AXES = 4
_MAX_UNPACKED = 64
_PASSES_TO_JUDGE_BY = 2


@dataclass(frozen=True)
class Counted:
    """The items `item(i)` for `i` in `range(start, stop, step)`, perhaps last to first."""

    bounds: tuple[Operand, Operand, Operand]
    item: Callable[[Abstract], Abstract]
    reverse: bool = False
    is_checkpointed: bool = False


@dataclass(frozen=True)
class Listed:
    """`length` items that may differ in kind. `check` fails if their number has changed."""

    length: int
    item: Callable[[int], Abstract]
    check: Callable[[], None] = regions.nothing


@dataclass(frozen=True)
class Stream:
    """Items that exist only while `run(consume, running)` hands them out, as a generator's."""

    run: Callable[[Consumer, Location | None], None]


Items = Listed | Counted | Stream


def once(items: Items) -> Iterator:
    return Iterator(items)


def items_of(machine: Machine, iterable: Abstract) -> Items:
    if isinstance(iterable, Iterator):
        if machine.store[iterable, "$consumed"] is not UNBOUND:
            raise NotStatic("an iterator is used twice")
        machine.store[iterable, "$consumed"] = True
        items: Items = iterable.items
        return items
    if isinstance(iterable, range | Span):
        return Counted((iterable.start, iterable.stop, iterable.step), _itself)
    if arrays.is_array(iterable):
        bounds = 0, arrays.length(machine, iterable), 1
        return Counted(bounds, lambda i: arrays.read(machine, iterable, i))
    if lists.is_long(machine, iterable):
        kept = records.of(machine, outside.current(machine, iterable))
        rows = [lists.packed(machine, each) for each in (kept.columns if kept else [iterable])]
        bounds = 0, arrays.length(machine, rows[0].array), 1
        item = functools.partial(lists.get_item, machine, iterable)
        return Counted(
            bounds, _while_unchanged(machine, kept.columns[0] if kept else iterable, item)
        )
    if isinstance(iterable, tuple | str):
        return Listed(len(iterable), iterable.__getitem__)
    is_long = containers.class_of(iterable) is not list or _is_past_unrolling(iterable)
    if is_long and (table := constant_rows.of(machine, iterable)):
        return Counted((0, table[0], 1), _while_unchanged(machine, iterable, table[1]))
    if (
        containers.is_sequence(iterable)
        or containers.is_dict(iterable)
        or queues.is_queue(iterable)
    ):
        return containers.listed(machine, iterable)
    raise NotStatic(f"{describe(iterable)} is iterated over")


def _while_unchanged(
    machine: Machine, items: Abstract, item: Callable[[Abstract], Abstract]
) -> Callable[[Abstract], Abstract]:
    """The loop's length is fixed at its start. A change in one trial of it shows in the next."""
    ref = items if isinstance(items, Ref) else outside.changes_to(machine, items)
    if ref is None:
        return item
    contents = machine.store[ref.location]

    def checked(position: Abstract) -> Abstract:
        if machine.store[ref.location] is not contents:
            raise NotStatic("the list changes while it is iterated over")
        return item(position)

    return checked


def _is_past_unrolling(items: Abstract) -> bool:
    return isinstance(items, External) and len(items.read.value) > MAX_UNROLLED_PASSES


def _itself(index: Abstract) -> Abstract:
    return index


def for_each(
    machine: Machine, key: Any, items: Items, consume: Consumer, running: Location | None = None
) -> None:
    """Calls `consume` on each item, for as long as the flag at `running` is true."""
    if isinstance(items, Stream):
        items.run(consume, running)
    elif isinstance(items, Listed):
        _run_listed(machine, key, items, consume, running)
    else:
        run_counted(machine, key, items, consume, running)


def run_counted(
    machine: Machine,
    key: Any,
    items: Counted,
    consume: Consumer,
    running: Location | None,
    may_unroll: bool = True,
    may_peel_last: bool = True,
) -> None:
    def emit(items: Counted, may_peel: bool) -> None:
        def body(index: Value | None) -> None:
            consume(items.item(index))

        loop = regions.loop(machine, key, items.bounds, body, running, items.reverse, may_peel)
        if items.is_checkpointed:
            checkpoints.split_into_segments(machine, loop)

    def peel() -> looping.Step:
        is_plain = not items.reverse and items.bounds[2] == 1
        counted = items if is_plain else positional(machine, items)
        start, stop, _ = counted.bounds
        has_passes = primitives.apply(machine, operator.lt, start, stop)
        regions.require(machine, has_passes, "a loop has no passes")
        consume(counted.item(start))
        if running is not None and machine.store[running] is False:
            return regions.nothing
        rest = primitives.number(machine, operator.add, start, 1), stop, 1
        return lambda: emit(dataclasses.replace(counted, bounds=rest), False)

    def unrolling(limit: int) -> looping.Step | None:
        if not may_unroll:
            return None
        try:
            known = _as_listed(machine, items, limit)
        except NotStatic:
            return None
        return lambda: _run_unrolled(machine, known, consume, running)

    # A short loop in a definition counts axes, which are wanted as constants.
    is_fixed = machine.frame.trusted and all(type(bound) is int for bound in items.bounds)
    if is_fixed and not items.is_checkpointed and (unrolled := unrolling(_MOST_AXES)):
        return unrolled()
    if machine.peels_last and not machine.regions and not machine.frame.trusted and may_peel_last:
        return _run_with_last_apart(machine, key, positional(machine, items), consume, running)
    return looping.specialise(machine, lambda may_peel: emit(items, may_peel), peel, unrolling)


def _run_with_last_apart(
    machine: Machine, key: Any, items: Counted, consume: Consumer, running: Location | None
) -> None:
    last = primitives.number(machine, operator.sub, items.bounds[1], 1)
    regions.require(
        machine, primitives.apply(machine, operator.ge, last, 0), "a loop has no passes"
    )
    others = dataclasses.replace(items, bounds=(0, last, 1))
    run_counted(machine, key, others, consume, running, may_peel_last=False)
    go_on = True if running is None else machine.store[running]
    regions.require(machine, go_on, "a loop ends early, and keeps a view")
    consume(items.item(last))


def _run_listed(
    machine: Machine, key: Any, items: Listed, consume: Consumer, running: Location | None
) -> None:
    def loop(item: Callable[[Abstract], Abstract]) -> None:
        run_counted(machine, key, Counted((0, items.length, 1), item), consume, running, False)

    done = rolling.begin(machine, items, consume, running, loop)
    _run_unrolled(machine, items, consume, running, done)


def _run_unrolled(
    machine: Machine, items: Listed, consume: Consumer, running: Location | None, done: int = 0
) -> None:
    def one_pass(position: int) -> None:
        if running is not None:
            machine.store[running] = True
        consume(items.item(position))

    least = machine.step_limit
    for position in range(done, items.length):
        before = machine.steps
        go_on = True if running is None else machine.store[running]
        regions.branch(machine, go_on, functools.partial(one_pass, position), regions.nothing)
        least = min(least, machine.steps - before)
        # Passes may differ, so the rest are judged by the cheapest of a few.
        if position >= _PASSES_TO_JUDGE_BY and (running is None or machine.store[running]):
            machine.expect(least * (items.length - 1 - position))
    if running is None or machine.store[running] is not False:
        items.check()


def _as_listed(machine: Machine, items: Items, limit: int) -> Listed:
    if isinstance(items, Listed):
        return items
    if isinstance(items, Counted):
        indices = _indices(machine, items, limit)
        return Listed(len(indices), lambda position: items.item(indices[position]))
    # Python would run a generator in step with its consumer; the built-in rules do not mind.
    if not machine.frame.trusted:
        raise NotStatic("a generator is zipped")
    known = unroll(machine, once(items))
    return Listed(len(known), known.__getitem__)


def _indices(machine: Machine, items: Counted, limit: int) -> range:
    with machine.inputs.tentatively():
        indices = range(*machine.pin(items.bounds))
        if len(indices) > limit:
            raise NotStatic(f"more than {limit} items are needed one by one")
    return indices[::-1] if items.reverse else indices


def unroll(machine: Machine, iterable: Abstract, expected: int | None = None) -> tuple[Any, ...]:
    """All the items at compile time. With `expected`, as unpacking needs exactly that many."""
    items = items_of(machine, iterable)
    if isinstance(items, Stream):
        known = _drained(machine, items)
    elif isinstance(items, Counted):
        try:
            indices = _indices(
                machine, items, MAX_UNROLLED_PASSES if expected is None else _MAX_UNPACKED
            )
        except NotStatic:
            if expected is None or not arrays.is_array(iterable):
                raise
            _require_length(machine, items.bounds[1], expected)
            indices = range(expected)
        known = tuple(map(items.item, indices))
    else:
        items.check()
        known = tuple(map(items.item, range(items.length)))
    if expected not in (None, len(known)) or len(known) > MAX_UNROLLED_ITEMS:
        raise NotStatic(f"{len(known)} items are unpacked")
    return tuple(known)


def _drained(machine: Machine, stream: Stream) -> tuple[Abstract, ...]:
    place: Location = Owner(), "items"
    machine.store[place] = ()

    def collected() -> tuple[Abstract, ...]:
        so_far = machine.store[place]
        if not isinstance(so_far, tuple):
            raise NotStatic("the number of items is known only at run time")
        return so_far

    def collect(item: Abstract) -> None:
        machine.store[place] = (*collected(), item)

    stream.run(collect, None)
    return collected()


def _require_length(machine: Machine, length: Operand, expected: int) -> None:
    def fail() -> None:
        message = f"wrong number of values to unpack (expected {expected})"
        raise machine.terminate(rt.throw, machine.exception(ValueError, message))

    differs = primitives.apply(machine, operator.ne, length, expected)
    regions.branch(machine, differs, fail, regions.nothing)


def positional(machine: Machine, items: Items) -> Counted:
    """The same items, counted from 0 in steps of 1."""
    if not isinstance(items, Counted):
        raise NotStatic("items of different kinds are paired with items counted at run time")
    start, stop, step = items.bounds
    if (start, step, items.reverse) == (0, 1, False):
        return items
    count = span_length(machine, Span(start, stop, step))

    def item(position: Abstract) -> Abstract:
        if items.reverse:
            last = primitives.apply(machine, operator.sub, count, 1)
            position = primitives.apply(machine, operator.sub, last, position)
        if step != 1:
            position = primitives.apply(machine, operator.mul, position, step)
        return items.item(primitives.apply(machine, operator.add, position, start))

    return Counted((0, count, 1), item, is_checkpointed=items.is_checkpointed)


def span_length(machine: Machine, span: Span) -> Operand:
    extent = primitives.number(machine, operator.sub, span.stop, span.start)
    if span.step != 1:
        negated = primitives.apply(machine, operator.neg, extent)
        floor = primitives.apply(machine, operator.floordiv, negated, span.step)
        extent = primitives.number(machine, operator.neg, floor)
    return _extreme(machine, max, extent, 0)


def _extreme(machine: Machine, function: Callable[..., Operand], a: Operand, b: Operand) -> Operand:
    if not (isinstance(a, Value) or isinstance(b, Value)):
        return function(a, b)
    return machine.emit(largest if function is max else smallest, (a, b), INT)


def zipped(machine: Machine, *iterables: Abstract, strict: Abstract = False) -> Iterator:
    columns = [items_of(machine, iterable) for iterable in iterables]
    if not columns or not all(isinstance(column, Counted) for column in columns):
        return once(_zipped_one_by_one(machine, columns, strict))
    counted = [positional(machine, column) for column in columns]
    count = counted[0].bounds[1]
    for column in counted[1:]:
        if strict is False:
            count = _extreme(machine, min, count, column.bounds[1])
        else:
            are_equal = primitives.apply(machine, operator.eq, count, column.bounds[1])
            regions.require(machine, are_equal, "the arguments of zip differ in length")
    is_checkpointed = any(column.is_checkpointed for column in counted)

    def row(position: Abstract) -> Abstract:
        return tuple(column.item(position) for column in counted)

    return once(Counted((0, count, 1), row, is_checkpointed=is_checkpointed))


def _zipped_one_by_one(machine: Machine, columns: list[Items], strict: Abstract) -> Listed:
    shortest = min((each.length for each in columns if isinstance(each, Listed)), default=None)

    def listed(column: Items) -> Listed:
        try:
            return _as_listed(machine, column, MAX_UNROLLED_PASSES)
        except NotStatic:
            if shortest is None or not isinstance(column, Counted) or column.is_checkpointed:
                raise
        counted, test = positional(machine, column), operator.ge if strict is False else operator.eq
        suffices = primitives.apply(machine, test, counted.bounds[1], shortest)
        regions.require(machine, suffices, "the arguments of zip differ in length")
        return Listed(shortest, counted.item)

    known = [*map(listed, columns)]
    lengths = {column.length for column in known}
    if strict is not False and len(lengths) > 1:
        raise NotStatic("the arguments of zip differ in length")

    def check() -> None:
        for column in known:
            column.check()

    return Listed(min(lengths, default=0), lambda k: tuple(each.item(k) for each in known), check)


def enumerated(machine: Machine, iterable: Abstract, start: Abstract = 0) -> Iterator:
    def number(position: Abstract) -> Abstract:
        return primitives.apply(machine, operator.add, position, start) if start != 0 else position

    items = items_of(machine, iterable)
    if isinstance(items, Stream):
        return once(_numbered(machine, items, number))
    known = positional(machine, items) if isinstance(items, Counted) else items
    item: Callable[[Any], Abstract] = known.item
    return once(dataclasses.replace(known, item=lambda i: (number(i), item(i))))


def _numbered(machine: Machine, items: Stream, number: Callable[[Abstract], Abstract]) -> Stream:
    def run(consume: Consumer, running: Location | None) -> None:
        counter: Location = Owner(), "position"
        machine.store[counter] = 0

        def count(item: Abstract) -> None:
            position = machine.store[counter]
            machine.store[counter] = primitives.apply(machine, operator.add, position, 1)
            consume((number(position), item))

        items.run(count, running)

    return Stream(run)


def backwards(machine: Machine, sequence: Abstract) -> Iterator:
    items = None if isinstance(sequence, Iterator) else items_of(machine, sequence)
    if isinstance(items, Counted):
        return once(Counted(items.bounds, items.item, reverse=True))
    if not isinstance(items, Listed):
        raise NotStatic("an iterator is reversed")
    return once(dataclasses.replace(items, item=lambda k: items.item(items.length - 1 - k)))
