"""Generator functions, inlined around the code that consumes them.

Each `yield` runs the consumer on its item. If the consumer then stops, the generator returns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gast

from srcad.compiler.specialize import control, expressions, iteration, regions, statements
from srcad.compiler.specialize.abstract import Abstract, Consumption, Iterator, Location
from srcad.compiler.specialize.machine import Machine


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

        resume(Consumption(hand_over, running))

    return iteration.once(iteration.Stream(run))


def execute_yield(machine: Machine, node: Any) -> None:
    assert machine.frame.consumption is not None
    consume, running = machine.frame.consumption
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
