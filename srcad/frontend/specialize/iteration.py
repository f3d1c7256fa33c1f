"""Iterables: unrolled where the items differ in kind, loops where there is only a length."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from srcad import runtime as rt
from srcad.errors import NotStatic
from srcad.frontend.specialize import arrays, containers, primitives, regions
from srcad.frontend.specialize.abstract import (
    UNBOUND,
    Abstract,
    Iterator,
    Location,
    Owner,
    Span,
    describe,
)
from srcad.frontend.specialize.inputs import MAX_UNROLLED_ITEMS
from srcad.frontend.specialize.machine import Machine, NeverStatic
from srcad.ir.nodes import Value
from srcad.kinds import INT
from srcad.runtime.scalars import largest, smallest

# A loop that cannot be typed as a loop is unrolled, if it has no more passes than this.
MAX_UNROLLED_PASSES = 32

Consumer = Callable[[Abstract], None]


@dataclass(frozen=True)
class Counted:
    """The items `item(i)` for `i` in `range(start, stop, step)`, perhaps last to first."""

    bounds: tuple[Abstract, Abstract, Abstract]
    item: Callable[[Abstract], Abstract]
    reverse: bool = False


@dataclass(frozen=True)
class Stream:
    """Items that exist only while `run(consume, running)` hands them out, as a generator's."""

    run: Callable[[Consumer, Location | None], None]


Items = tuple[Abstract, ...] | Counted | Stream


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
    if containers.is_sequence(iterable):
        return containers.items_of(machine, iterable)
    if containers.is_dict(iterable):
        return containers.keys_of(machine, iterable)
    if isinstance(iterable, str):
        return tuple(iterable)
    raise NotStatic(f"{describe(iterable)} is iterated over")


def _itself(index: Abstract) -> Abstract:
    return index


def for_each(
    machine: Machine, key: Any, items: Items, consume: Consumer, running: Location | None = None
) -> None:
    """Calls `consume` on each item, for as long as the flag at `running` is true."""
    if isinstance(items, Stream):
        items.run(consume, running)
        return
    if isinstance(items, Counted):
        counted = items
        try:
            with machine.attempt():
                regions.loop(
                    machine,
                    key,
                    counted.bounds,
                    lambda index: consume(counted.item(index)),
                    running,
                    counted.reverse,
                )
            return
        except NeverStatic:
            raise
        except NotStatic as failure:
            try:
                indices = _indices(machine, counted, MAX_UNROLLED_PASSES)
            except NotStatic:
                raise failure from None
        _run_unrolled(machine, indices, lambda index: consume(counted.item(index)), running)
    else:
        _run_unrolled(machine, items, consume, running)


def _run_unrolled(
    machine: Machine, items: Any, consume: Consumer, running: Location | None
) -> None:
    for item in items:

        def one_pass(item: Abstract = item) -> None:
            if running is not None:
                machine.store[running] = True
            consume(item)

        go_on = True if running is None else machine.store[running]
        regions.branch(machine, go_on, one_pass, regions.nothing)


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
        place: Location = Owner(), "items"
        machine.store[place] = ()

        def collect(item: Abstract) -> None:
            so_far = machine.store[place]
            if not isinstance(so_far, tuple):
                raise NotStatic("the number of items is known only at run time")
            machine.store[place] = (*so_far, item)

        items.run(collect, None)
        collect(None)
        items = machine.store[place][:-1]
    elif isinstance(items, Counted):
        try:
            indices = _indices(machine, items, MAX_UNROLLED_PASSES if expected is None else 64)
        except NotStatic:
            if expected is None or not arrays.is_array(iterable):
                raise
            _require_length(machine, items.bounds[1], expected)
            indices = range(expected)
        items = tuple(map(items.item, indices))
    assert isinstance(items, tuple)
    if expected not in (None, len(items)) or len(items) > MAX_UNROLLED_ITEMS:
        raise NotStatic(f"{len(items)} items are unpacked")
    return items


def _require_length(machine: Machine, length: Value, expected: int) -> None:
    def fail() -> None:
        message = f"wrong number of values to unpack (expected {expected})"
        raise machine.terminate(rt.throw, machine.exception(ValueError, message))

    differs = primitives.apply(machine, operator.ne, length, expected)
    regions.branch(machine, differs, fail, regions.nothing)


def _positional(machine: Machine, items: Items) -> Counted:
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

    return Counted((0, count, 1), item)


def span_length(machine: Machine, span: Span) -> Abstract:
    extent = primitives.apply(machine, operator.sub, span.stop, span.start)
    if span.step != 1:
        negated = primitives.apply(machine, operator.neg, extent)
        floor = primitives.apply(machine, operator.floordiv, negated, span.step)
        extent = primitives.apply(machine, operator.neg, floor)
    return _extreme(machine, max, extent, 0) if isinstance(extent, Value) else max(extent, 0)


def _extreme(machine: Machine, function: Any, a: Abstract, b: Abstract) -> Abstract:
    if not (isinstance(a, Value) or isinstance(b, Value)):
        return function(a, b)
    return machine.emit(largest if function is max else smallest, (a, b), INT)


def zipped(machine: Machine, *iterables: Abstract, strict: Abstract = False) -> Iterator:
    columns = [items_of(machine, iterable) for iterable in iterables]
    if strict is not False or not all(isinstance(column, Counted) for column in columns):
        known = [unroll(machine, once(column)) for column in columns]
        if strict is not False and len(set(map(len, known))) > 1:
            raise NotStatic("the arguments of zip differ in length")
        return once(tuple(zip(*known, strict=False)))
    if not columns:
        return once(())
    counted = [_positional(machine, column) for column in columns]
    count = counted[0].bounds[1]
    for column in counted[1:]:
        count = _extreme(machine, min, count, column.bounds[1])
    return once(Counted((0, count, 1), lambda i: tuple(column.item(i) for column in counted)))


def enumerated(machine: Machine, iterable: Abstract, start: Abstract = 0) -> Iterator:
    def number(position: Abstract) -> Abstract:
        return primitives.apply(machine, operator.add, position, start) if start != 0 else position

    items = items_of(machine, iterable)
    if not isinstance(items, Counted):
        known = unroll(machine, once(items))
        return once(tuple((number(position), item) for position, item in enumerate(known)))
    counted = _positional(machine, items)
    return once(Counted(counted.bounds, lambda i: (number(i), counted.item(i))))


def backwards(machine: Machine, sequence: Abstract) -> Iterator:
    items = None if isinstance(sequence, Iterator) else items_of(machine, sequence)
    if isinstance(items, Counted):
        return once(Counted(items.bounds, items.item, reverse=True))
    if not isinstance(items, tuple):
        raise NotStatic("an iterator is reversed")
    return once(items[::-1])
