"""Branches, loops and jumps. `break`, `continue` and `return` set flags that guard what follows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gast

from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize import (
    assignments,
    expressions,
    iteration,
    looping,
    plain,
    regions,
    statements,
)
from srcad.compiler.specialize.abstract import DEAD, Abstract, Extent, Location, Owner
from srcad.compiler.specialize.machine import Machine, NeverStatic
from srcad.compiler.specialize.scopes import always_exits
from srcad.errors import NotStatic

# Deeper than this, a run of early returns is guarded by flags instead of nesting further.
_MAX_ABSORBING_DEPTH = 8


def resume(machine: Machine, nodes: list[Any]) -> None:
    """Runs statements at a point where no exit has been taken, and says so to the flags."""
    frame, store = machine.frame, machine.store
    store[frame.skipping] = store[frame.returned] = False
    store[frame.result] = DEAD
    for running in frame.loops:
        store[running] = True
    statements.execute(machine, nodes)


def execute_if(machine: Machine, node: Any, following: list[Any]) -> bool:
    """Returns whether it ran `following` too, in the one arm that reaches it."""
    condition = expressions.condition(machine, node.test)
    arms = [node.body, node.orelse]
    jumps = [always_exits(arm) and not isinstance(arm[-1], gast.Raise) for arm in arms]
    may_absorb = isinstance(condition, Value) and machine.regions < _MAX_ABSORBING_DEPTH
    absorbs = may_absorb and jumps[0] != jumps[1]
    if absorbs:
        arms = [arm if jump else [*arm, *following] for arm, jump in zip(arms, jumps, strict=True)]
    then, orelse = (functools.partial(statements.execute, machine, arm) for arm in arms)
    regions.branch(machine, condition, then, orelse)
    return absorbs


def execute_return(machine: Machine, node: Any) -> None:
    frame, store = machine.frame, machine.store
    if frame.extent is not None:
        raise NotStatic("it returns from a function that runs on the tape")
    is_outermost = len(machine.active_frames) == 1
    evaluate = expressions.evaluate if is_outermost else expressions.evaluate_to_keep
    store[frame.result] = None if node.value is None else evaluate(machine, node.value)
    store[frame.skipping] = store[frame.returned] = True
    for running in frame.loops:
        store[running] = False


def execute_jump(machine: Machine, node: Any) -> None:
    frame = machine.frame
    ends_pass = frame.extent is Extent.PASSES and isinstance(node, gast.Continue)
    if frame.extent is not None and not (frame.loops or ends_pass):
        raise NotStatic("it jumps in a loop that runs on the tape")
    machine.store[frame.skipping] = True
    if isinstance(node, gast.Break):
        machine.store[machine.frame.loops[-1]] = False


def _start_loop(machine: Machine) -> Location:
    running: Location = Owner(), "$running"
    machine.store[running] = True
    return running


def _one_pass(machine: Machine, running: Location, nodes: list[Any]) -> None:
    frame = machine.frame
    frame.loops.append(running)
    try:
        resume(machine, nodes)
    finally:
        frame.loops.pop()
    machine.store[frame.skipping] = False


def _finish_loop(machine: Machine, running: Location, orelse: list[Any]) -> None:
    frame, store = machine.frame, machine.store
    store[frame.skipping] = store[frame.returned]
    if orelse:
        regions.branch(machine, store[running], lambda: resume(machine, orelse), regions.nothing)


def execute_for(machine: Machine, node: Any) -> None:
    iterable = expressions.evaluate(machine, node.iter)
    try:
        items = iteration.items_of(machine, iterable)
    except NotStatic as failure:
        if isinstance(failure, NeverStatic) or not plain.can_iterate(machine, iterable):
            raise
        items = plain_items(machine, node.iter, iterable)
    run_for(machine, node, items)


def plain_items(machine: Machine, node: Any, iterable: Abstract) -> iteration.Stream:
    """The items of a library's object, each fetched by a plain call."""
    advance = plain.items(machine, node, iterable)

    def run(consume: iteration.Consumer, running: Location | None) -> None:
        assert running is not None
        more: Location = running[0], "$test"

        def body(index: Value | None) -> None:
            has_item, item = advance()

            def one_pass() -> Abstract:
                machine.store[running] = True
                consume(item)
                goes_on: Abstract = machine.store[running]
                return goes_on

            machine.store[more] = regions.branch(machine, has_item, one_pass, lambda: False)

        _run_while(machine, node, body, more, True)

    return iteration.Stream(run)


def run_for(machine: Machine, node: Any, items: iteration.Items) -> None:
    running, frame, origin = _start_loop(machine), machine.frame, machine.origin

    def consume(item: Abstract) -> None:
        with machine.in_frame(frame):
            machine.origin = origin
            assignments.assign(machine, node.target, item)
            _one_pass(machine, running, node.body)

    iteration.for_each(machine, node, items, consume, running)
    _finish_loop(machine, running, node.orelse)


def execute_while(machine: Machine, node: Any) -> None:
    running, store = _start_loop(machine), machine.store
    test: Location = running[0], "$test"

    def next_test() -> Abstract:
        statements.locate(machine, node)
        return expressions.condition(machine, node.test)

    def body(index: Value | None) -> None:
        _one_pass(machine, running, node.body)
        store[test] = regions.branch(machine, store[running], next_test, lambda: False)

    _run_while(machine, node, body, test, next_test())
    _finish_loop(machine, running, node.orelse)


def _run_while(
    machine: Machine,
    key: Any,
    body: Callable[[Value | None], None],
    test: Location,
    first: Abstract,
) -> None:
    store = machine.store

    def whole(may_peel: bool) -> None:
        if store[test] is not False:
            regions.loop(machine, key, None, body, test, may_peel=may_peel)

    def peel() -> looping.Step:
        regions.require(machine, store[test], "a loop has no passes")
        body(None)
        return lambda: whole(False)

    store[test] = first
    looping.specialise(machine, whole, peel)
