"""Generator functions, inlined around the code that consumes them.

Each `yield` runs the consumer on its item. If the consumer then stops, the generator returns.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import gast

from srcad.compiler.specialize import control, expressions, iteration, regions, statements
from srcad.compiler.specialize.abstract import Abstract, Consumption, Iterator, Location, Owner
from srcad.compiler.specialize.inputs import Check
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.libraries import is_installed, module_of

# The code of every function that `contextlib.contextmanager` returns.
_MANAGER = contextlib.contextmanager(iter).__code__


class _Managed(functools.partial[None]):
    """The body of a `with` statement, as a consumer."""


def of_manager(machine: Machine, callee: Abstract) -> Abstract | None:
    """The generator function of the user's that this is the `contextmanager` of."""
    read, inputs = getattr(callee, "read", None), machine.inputs
    if read is None or getattr(read.value, "__code__", None) is not _MANAGER:
        return None
    inputs.attribute(read, "__code__").checks.add(Check.IDENTITY)
    function = read.value.__closure__[0].cell_contents
    if type(function) is not FunctionType or is_installed(module_of(function)):
        return None
    return inputs.load(inputs.step(read, "{0}.__closure__[{1}].cell_contents", 0, function, ""))


def manage(machine: Machine, generator: Abstract, body: iteration.Consumer) -> None:
    """Runs the body of a `with` statement where the generator yields."""
    count: Location = Owner(), "yields"
    machine.store[count] = 0

    def once(item: Abstract) -> None:
        machine.store[count] = 1 if machine.store[count] == 0 else 2
        body(item)

    items = iteration.items_of(machine, generator)
    if isinstance(items, iteration.Stream):
        items.run(_Managed(once), None)
    if machine.store[count] != 1:
        raise NotStatic("a context manager may not yield exactly once")


def suspended(machine: Machine, resume: Callable[[Consumption], None]) -> Iterator:
    """The generator object. `resume` runs the function's body, once there is a consumer."""

    def run(consume: iteration.Consumer, running: Location | None) -> None:
        frame, callers = machine.frame, list(machine.active_frames)

        def hand_over(item: Abstract) -> None:
            # A consumer that starts the same generator function again is no recursion.
            own, machine.active_frames = machine.active_frames, list(callers)
            try:
                with machine.in_frame(frame):
                    consume(item)
            finally:
                machine.active_frames = own

        resume(Consumption(hand_over, running, isinstance(consume, _Managed)))

    return iteration.once(iteration.Stream(run))


def execute_yield(machine: Machine, node: Any) -> None:
    assert machine.frame.consumption is not None
    consume, running, _ = machine.frame.consumption
    value = None if node.value is None else expressions.evaluate(machine, node.value)
    if isinstance(node, gast.YieldFrom):
        iteration.for_each(machine, node, iteration.items_of(machine, value), consume, running)
    else:
        consume(value)
    if running is None:
        return

    def go_on() -> None:
        machine.store[running] = True

    def stop() -> None:
        control.execute_return(machine, statements.RETURN_NONE)

    regions.branch(machine, machine.store[running], go_on, stop)
