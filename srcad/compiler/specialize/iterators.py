"""The functions of `itertools`, as loops around the code that consumes them."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from srcad.compiler.ir.nodes import Operand, operand_kind
from srcad.compiler.specialize import (
    arrays,
    calls,
    definitions,
    iteration,
    lists,
    primitives,
    regions,
)
from srcad.compiler.specialize.abstract import Abstract, Builtin, Iterator, Location, Span
from srcad.compiler.specialize.iteration import Consumer, Counted, Items, Listed, Stream
from srcad.compiler.specialize.machine import Handler, Machine
from srcad.errors import NotStatic
from srcad.kinds import is_integer


def _pool(machine: Machine, iterable: Abstract) -> Listed | Counted:
    """The items as they are now, since `itertools` reads them all before it gives the first."""
    if arrays.is_array(iterable):
        is_flat = arrays.numeric_kind(iterable).ndim == 1
        iterable = primitives.apply(machine, np.copy, iterable) if is_flat else iterable
    elif lists.is_long(machine, iterable):
        iterable = lists.get_item(machine, iterable, slice(None))
    elif not isinstance(iterable, range | Span):
        iterable = iteration.unroll(machine, iterable)
    items = iteration.items_of(machine, iterable)
    return items if isinstance(items, Listed) else iteration.positional(machine, items)


def _nest(machine: Machine, pools: list[Listed | Counted], gap: int | None = None) -> Iterator:
    """An item of each pool. With a `gap`, each position lies that far or more past the last."""

    def run(consume: Consumer, running: Location | None) -> None:
        def level(chosen: tuple[Abstract, ...], first: Operand) -> None:
            if len(chosen) == len(pools):
                return consume(chosen)
            pool = pools[len(chosen)]

            def take(position: Abstract) -> None:
                after = (
                    0 if gap is None else primitives.number(machine, operator.add, position, gap)
                )
                item = (
                    pool.item(_known(position)) if isinstance(pool, Listed) else pool.item(position)
                )
                level((*chosen, item), after)

            positions: Items
            if isinstance(pool, Listed):
                start = _known(first)
                positions = Listed(max(pool.length - start, 0), lambda k: start + k)
            else:
                positions = Counted((first, pool.bounds[1], 1), lambda k: k)
            return iteration.for_each(machine, (run, len(chosen)), positions, take, running)

        level((), 0)

    return iteration.once(Stream(run))


def _known(position: Abstract) -> int:
    """Items that may differ in kind have no run-time positions, so their loop is unrolled."""
    if not isinstance(position, int):
        raise NotStatic("an item of a list is needed at compile time")
    return position


def _count(machine: Machine, number: Abstract) -> int:
    count = machine.pin(number)
    if type(count) is not int or count < 0:
        raise NotStatic("the length of the tuples is not a natural number")
    return count


def _product(machine: Machine, *iterables: Abstract, repeat: Abstract = 1) -> Iterator:
    return _nest(machine, [_pool(machine, each) for each in iterables] * _count(machine, repeat))


def _combinations(gap: int) -> Handler:
    def run(machine: Machine, iterable: Abstract, r: Abstract) -> Iterator:
        return _nest(machine, [_pool(machine, iterable)] * _count(machine, r), gap)

    return run


def _islice(machine: Machine, iterable: Abstract, first: Abstract, *rest: Abstract) -> Abstract:
    given = slice(first, *rest)
    start, stop = 0 if given.start is None else given.start, given.stop
    step = 1 if given.step is None else given.step
    for bound, least in ((start, 0), (0 if stop is None else stop, 0), (step, 1)):
        if not is_integer(operand_kind(bound)):
            raise NotStatic("the bounds of islice are not integers")
        fits = primitives.apply(machine, operator.ge, bound, least)
        regions.require(machine, fits, "the bounds of islice are negative")
    return calls.call(machine, machine.trust(definitions.sliced), (iterable, start, stop, step), {})


def zipped(machine: Machine, *iterables: Abstract, strict: Abstract = False) -> Abstract:
    """`zip`. One generator may be among its arguments, if the others are counted."""
    streams = [
        k for k, each in enumerate(iterables) if isinstance(getattr(each, "items", 0), Stream)
    ]
    if len(streams) != 1 or strict is not False or machine.frame.trusted:
        return iteration.zipped(machine, *iterables, strict=strict)
    (at,) = streams
    others = [
        iteration.positional(machine, iteration.items_of(machine, each))
        for each in (*iterables[:at], *iterables[at + 1 :])
    ]
    lengths = tuple(each.bounds[1] for each in others)

    def row(machine: Machine, position: Abstract, item: Abstract) -> Abstract:
        items = [each.item(position) for each in others]
        return (*items[:at], item, *items[at:])

    args = iterables[at], lengths[:at], lengths[at:], Builtin(row)
    return calls.call(machine, machine.trust(definitions.zipped), args, {})


HANDLERS: dict[Any, Handler] = {
    zip: zipped,
    itertools.product: _product,
    itertools.combinations: _combinations(1),
    itertools.combinations_with_replacement: _combinations(0),
    itertools.islice: _islice,
}
