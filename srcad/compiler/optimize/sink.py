"""Moves each step of a derivative down to its first use, among the steps of one line.

A rule finds all its gradients before any is added to its total, so each would need a variable:

    first = g @ b.T
    second = a.T @ g        ->       d_a += g @ b.T
    d_a += first                     d_b += a.T @ g
    d_b += second
"""

from __future__ import annotations

import itertools

from srcad.compiler.analysis.aliasing import Memory, holds_memory, written_by
from srcad.compiler.ir.nodes import Block, Call, Statement, Value, all_blocks, inputs_of, values_in
from srcad.compiler.ir.verifier import verified
from srcad.kinds import Stack
from srcad.rules.entry import Effect

# A longer run is left as it is: moving its steps could keep many large operands alive.
_LONGEST_RUN = 64


@verified
def sink_to_uses(block: Block) -> None:
    memory = Memory(block)
    for inner in all_blocks(block):
        carried = set(values_in(inner.yields)) if inner.params else set()
        runs = itertools.groupby(inner.body, lambda s: type(s) is Call and s.derived and s.origin)
        inner.body = [
            statement
            for origin, run in runs
            for statement in (_sunk(list(run), memory, carried) if origin else run)
        ]


def _sunk(run: list[Statement], memory: Memory, carried: set[Value]) -> list[Statement]:
    if len(run) > _LONGEST_RUN:
        return run
    for call in reversed(list(run)):
        assert isinstance(call, Call)
        inputs = inputs_of(call)
        is_pure = call.entry.effect is Effect.NONE and not call.entry.user
        if not is_pure or any(isinstance(value.kind, Stack) for value in inputs):
            continue
        regions = {memory.region(value) for value in filter(holds_memory, inputs)}
        start = run.index(call)
        for position, later in enumerate(run[start + 1 :], start + 1):
            assert isinstance(later, Call)
            if not set(call.results).isdisjoint(inputs_of(later)):
                run.insert(position - 1, run.pop(start))
                break
            if not regions.isdisjoint(map(memory.region, written_by(later))):
                break
        else:
            # The next value of a loop's variable comes last, when nothing needs the present one.
            if not carried.isdisjoint(call.results):
                run.append(run.pop(start))
    return run
