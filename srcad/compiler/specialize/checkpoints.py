"""`checkpoint` and `checkpointed`, as loops whose passes the backward sweep runs again."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any

from srcad.compiler.ir.nodes import Block, Loop, Operand, Value
from srcad.compiler.specialize import calls, containers, iteration, primitives, regions
from srcad.compiler.specialize.abstract import DEAD, Abstract, Builtin, Conflict, Location, Owner
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import INT
from srcad.runtime.scalars import smallest


def checkpoint(machine: Machine, fn: Abstract) -> Abstract:
    return Builtin(lambda machine, /, *args, **kwargs: _call(machine, fn, args, kwargs))


def call_checkpointed(machine: Machine, fn: Abstract, args: Any, kwargs: Abstract) -> Abstract:
    return _call(machine, fn, args, containers.entries_of(machine, kwargs))


def _call(machine: Machine, fn: Abstract, args: Any, kwargs: dict[str, Abstract]) -> Abstract:
    """A loop of one pass."""
    outcome: Location = Owner(), "$result"
    machine.store[outcome] = DEAD

    def body(index: Value | None) -> None:
        machine.store[outcome] = calls.call(machine, fn, args, kwargs)

    try:
        regions.loop(machine, body, (0, 1, 1), body).recomputes = True
    except regions.ListsGrow:
        raise NotStatic("a checkpointed function adds to a list") from None
    result: Abstract = machine.store[outcome]
    if isinstance(result, Conflict):
        raise NotStatic(f"the result of a checkpointed function {result.reason}")
    return result


def checkpointed(machine: Machine, steps: Abstract) -> Abstract:
    items = iteration.positional(machine, iteration.items_of(machine, steps))
    return iteration.once(dataclasses.replace(items, is_checkpointed=True))


def split_into_segments(machine: Machine, loop: Loop, size: Operand = None) -> Loop:
    """Nests the loop just emitted in another, which it returns, over segments of `size` passes.

    By default there are about as many segments as each has passes.
    """
    assert loop.bounds is not None
    machine.block.body.remove(loop)
    start, stop, _ = loop.bounds
    if size is None:
        root = primitives.apply(machine, math.sqrt, stop)
        size = primitives.number(machine, operator.add, primitives.apply(machine, int, root), 1)
    if isinstance(size, Value):
        size.name = "segment_length"
    first = Value(INT, "segment")
    params, results = ([dataclasses.replace(p) for p in loop.body.params] for _ in range(2))
    outer = Loop(
        (start, stop, size), first, loop.inits, Block([], list(results), params), loop.results
    )
    outer.condition, outer.origin, outer.recomputes = loop.condition, loop.origin, True
    with machine.inside(outer.body):
        end = machine.emit(
            smallest, (primitives.number(machine, operator.add, first, size), stop), INT
        )
    loop.bounds, loop.inits, loop.results = (first, end, 1), list(params), results
    outer.body.body.append(loop)
    machine.block.body.append(outer)
    return outer
