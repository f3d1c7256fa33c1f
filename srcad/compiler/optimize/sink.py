"""Moves each step of a derivative down to its first use, among the steps of one line.

A rule finds all its gradients before any is added to its total, so each would need a variable:

    first = g @ b.T
    second = a.T @ g        ->       d_a += g @ b.T
    d_a += first                     d_b += a.T @ g
    d_b += second
"""

from __future__ import annotations

import itertools

from srcad.compiler.analysis.aliasing import Memory, holds_memory, is_long_and_straight, written_by
from srcad.compiler.ir.nodes import Block, Call, Statement, Value, all_blocks, inputs_of
from srcad.compiler.ir.verifier import verified
from srcad.kinds import Stack
from srcad.rules.entry import Effect

# A longer run is left as it is: moving its steps could keep many large operands alive.
_LONGEST_RUN = 64


@verified
def sink_to_uses(block: Block) -> None:
    if is_long_and_straight(block):
        return
    memory = Memory(block)
    for inner in all_blocks(block):
        runs = itertools.groupby(inner.body, lambda s: type(s) is Call and s.derived and s.origin)
        inner.body = [
            statement
            for origin, run in runs
            for statement in (_sunk(list(run), memory) if origin else run)
        ]


def _sunk(statements: list[Statement], memory: Memory) -> list[Call]:
    run = [call for call in statements if isinstance(call, Call)]
    if not 1 < len(run) <= _LONGEST_RUN:
        return run
    # For each call that now stands before its first use, that use.
    feeds: dict[Call, Call] = {}
    # Totals go again at the end, since other steps may have moved past them.
    totals = [call for call in run if any(result.role for result in call.results)]
    for call in [*reversed(run), *reversed(totals)]:
        start = run.index(call)
        place, user = _destination(call, run[start + 1 :], memory)
        # The steps of one expression stay in their order.
        while user and place and _leads_to(run[start + place], user, feeds):
            place -= 1
        if user:
            feeds[call] = user
        run.insert(start + place, run.pop(start))
    return run


def _destination(call: Call, later: list[Call], memory: Memory) -> tuple[int, Call | None]:
    """How many of the later calls it moves past, and the one that then uses it."""
    inputs, passed = inputs_of(call), 0
    is_pure = call.entry.effect is Effect.NONE and not call.entry.user and call.results
    if not is_pure or any(isinstance(value.kind, Stack) for value in inputs):
        return 0, None
    regions = {memory.region(value) for value in filter(holds_memory, inputs)}
    from_old: set[Value] = set()
    for count, other in enumerate(later):
        read = inputs_of(other)
        if not set(call.results).isdisjoint(read):
            return count, other
        if not regions.isdisjoint(map(memory.region, written_by(other))):
            break
        # A new `d_x` comes after the last use of the old one, and can then take its name.
        if any(v in from_old or _is_same_variable(v, call.results[0]) for v in read):
            # A view, and an expression on one, will be printed as part of the next statement.
            if any(v in memory.view for v in (*from_old.intersection(read), *other.results)):
                from_old.update(v for v in other.results if v.role is None)
            passed = count + 1
    return passed, None


def _leads_to(call: Call, user: Call, feeds: dict[Call, Call]) -> bool:
    while call in feeds and call is not user:
        call = feeds[call]
    return call is user


def _is_same_variable(a: Value, b: Value) -> bool:
    if a.role is None or a.role != b.role or a.of is None or b.of is None:
        return False
    return a.of is b.of or (a.of.name is not None and a.of.name == b.of.name)
