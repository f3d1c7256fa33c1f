"""Works out at run time which of a piece's results are the same array.

Machine code returns a new array for each result, but after

    for _ in range(n):
        u, old = old, u

`u` is one of the caller's two arrays, and the caller may go on to write to it. So an integer *tag*
travels beside each array that is kept. Each allocation has a new one, and each parameter its own.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable

from srcad import runtime as rt
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    blocks_of,
    calls_in,
    inputs_of,
    is_basic_index,
    walk,
)
from srcad.compiler.specialize.machine import Machine
from srcad.kinds import INT, Array, Stack
from srcad.rules.entry import Effect, Form, View

# A tag is twice the number of the memory, plus 1 for a view of it. Parameters count down from -1,
# allocations count up from 1, and memory 0 is unknown.
UNKNOWN = 1


def parameter_tag(position: int) -> int:
    return -2 * (position + 1)


def add_tags(
    machine: Machine, known: dict[Value, Operand], arrays: Iterable[Value], stacks: Iterable[Value]
) -> dict[Value, Operand]:
    """The tag of each array, and for each stack another that holds the tags of its items."""
    tagger = _Tagger(machine, known, {*arrays, *stacks})
    tagger.visit(machine.block, 0)
    return tagger.tags


def _viewed(call: Call) -> list[Value] | None:
    """The arrays whose memory the results may lie in; None if that could be any."""
    if call.function is operator.call or call.function is rt.pop:
        return None
    if call.entry.form is Form.MEMORY:
        return [call.subject] if is_basic_index(call.args[1]) else []
    if call.entry.view is View.NEVER or call.entry.effect is not Effect.NONE:
        return []
    return [value for value in inputs_of(call) if isinstance(value.kind, Array)]


class _Tagger:
    def __init__(self, machine: Machine, known: dict[Value, Operand], wanted: set[Value]) -> None:
        self.machine, self.tags = machine, dict(known)
        sources: dict[Value, list[Operand]] = {}
        for statement in walk(machine.block):
            if isinstance(statement, Call):
                for result in statement.results:
                    is_array = isinstance(result.kind, Array)
                    sources[result] = [*(_viewed(statement) or ())] if is_array else []
                if statement.function is rt.push:
                    sources[statement.subject].append(statement.args[1])
                continue
            for k, result in enumerate(statement.results):
                sources[result] = [block.yields[k] for block in blocks_of(statement)]
                if isinstance(statement, Loop):
                    param = statement.body.params[k]
                    sources[param] = [*sources[result], statement.inits[k]]
                    sources[result] = [param]
        self.needed = reachable(
            wanted, lambda value: (v for v in sources.get(value, ()) if isinstance(v, Value))
        )

    def tag(self, operand: Operand) -> Operand:
        return self.tags.get(operand, UNKNOWN) if isinstance(operand, Value) else UNKNOWN

    def compute(self, function: object, a: Operand, b: int) -> Operand:
        if isinstance(a, int):
            return a + b if function is operator.add else a | b
        result: Value = self.machine.emit(function, (a, b), INT)
        return result

    def visit(self, block: Block, latest: Operand) -> Operand:
        """`latest` is the tag of the last allocation before the block; returns that after it."""
        statements, block.body = block.body, []
        with self.machine.inside(block):
            for statement in statements:
                block.body.append(statement)
                if isinstance(statement, Call):
                    latest = self._call(statement, latest)
                elif self._matters(statement):
                    latest = self._region(statement, latest)
        return latest

    def _matters(self, region: If | Loop) -> bool:
        pushed = (c.args[0] for c in calls_in(Block([region])) if c.function is rt.push)
        carried = region.body.params if isinstance(region, Loop) else ()
        return not self.needed.isdisjoint([*region.results, *carried, *pushed])

    def _call(self, call: Call, latest: Operand) -> Operand:
        if call.function is rt.push and call.args[0] in self.needed:
            self.machine.emit(rt.push, (self.tags[call.subject], self.tag(call.args[1])), None)
        for result in (result for result in call.results if result in self.needed):
            if call.function is rt.new_stack:
                self.tags[result] = self.machine.emit(rt.new_stack, (), Stack(INT))
            elif (viewed := _viewed(call)) == []:
                latest = self.tags[result] = self.compute(operator.add, latest, 2)
            elif viewed is not None and len(viewed) == 1:
                self.tags[result] = self.compute(operator.or_, self.tag(viewed[0]), 1)
        return latest

    def _region(self, region: If | Loop, latest: Operand) -> Operand:
        holders = region.body.params if isinstance(region, Loop) else region.results
        slots = [k for k, value in enumerate(holders) if value in self.needed]

        def carriers(values: list[Value]) -> Value:
            added = [Value(INT, role="tag") for _ in range(len(slots) + 1)]
            self.tags.update((values[k], tag) for k, tag in zip(slots, added, strict=False))
            values += added
            return added[-1]

        if isinstance(region, Loop):
            region.inits += [*(self.tag(region.inits[k]) for k in slots), latest]
            latest = carriers(region.body.params)
        for block in blocks_of(region):
            after = self.visit(block, latest)
            block.yields += [*(self.tag(block.yields[k]) for k in slots), after]
        return carriers(region.results)
