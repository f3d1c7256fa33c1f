"""Drops what no result, effect or exception depends on: calls, writes, and carried values."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import FOREVER, Memory, Region, holds_memory, is_write
from srcad.compiler.analysis.effects import is_needed_for_itself
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    inputs_of,
    values_in,
)
from srcad.compiler.ir.verifier import verified


@verified
def drop_dead_code(block: Block, shapes: Shapes) -> None:
    liveness = _Liveness(block, shapes)
    _sweep(block, liveness.statements, liveness.values)


class _Liveness:
    def __init__(self, block: Block, shapes: Shapes) -> None:
        self.block, self.shapes = block, shapes
        self.statements: set[Statement] = set()
        self.values: set[Value] = set()
        self._pending: list[Value | Statement] = []
        self._parent: dict[Statement, Statement] = {}
        self._maker: dict[Value, Statement] = {}
        self._sources: dict[Value, list[Operand]] = {}
        # Latest first; each waits for a live read that comes after it.
        self._writes: dict[Region, list[Call]] = defaultdict(list)
        self._stack_calls: dict[Value, list[Call]] = defaultdict(list)
        self._survey(block, None)
        for writes in self._writes.values():
            writes.reverse()
        for region in list(self._writes):
            if region.external or region.escapes:
                self._read(region, FOREVER)
        self._pending += values_in(block.yields)
        self._mark()

    @cached_property
    def memory(self) -> Memory:
        """Only a derivative's writes need it."""
        return Memory(self.block)

    def _survey(self, block: Block, parent: Statement | None) -> None:
        if parent is not None:
            self._parent.update(dict.fromkeys(block.body, parent))
        for statement in block.body:
            for result in statement.results:
                self._maker[result] = statement
            if isinstance(statement, Call):
                self._survey_call(statement)
                continue
            for inner in blocks_of(statement):
                self._survey(inner, statement)
            if isinstance(statement, If):
                for k, result in enumerate(statement.results):
                    self._sources[result] = [statement.then.yields[k], statement.orelse.yields[k]]
                continue
            body = statement.body
            self._maker.update(dict.fromkeys(values_in([statement.index, body.params]), statement))
            for k, param in enumerate(body.params):
                self._sources[param] = [statement.inits[k], body.yields[k]]
                self._sources[statement.results[k]] = [param]
            step = statement.bounds[2] if statement.bounds else 1
            if not statement.derived and (statement.bounds is None or type(step) is Value):
                self._pending.append(statement)

    def _survey_call(self, call: Call) -> None:
        if call.function is rt.push or call.function is rt.pop:
            self._stack_calls[call.subject].append(call)
            if call.derived or call.function is rt.push:
                return
        elif call.derived and is_write(call):
            self._writes[self.memory.region(call.subject)].append(call)
            return
        if is_needed_for_itself(call, self.shapes):
            self._pending.append(call)

    def _mark(self) -> None:
        pending, values, statements, maker = (
            self._pending,
            self.values,
            self.statements,
            self._maker,
        )
        while pending:
            item = pending.pop()
            if isinstance(item, Value):
                if item not in values:
                    values.add(item)
                    if item in maker:
                        pending.append(maker[item])
                    if item in self._sources:
                        pending += values_in(self._sources[item])
                    if item in self._stack_calls:
                        pending += self._stack_calls[item]
            elif item not in statements:
                statements.add(item)
                if item in self._parent:
                    pending.append(self._parent[item])
                inputs = values_in(item.bounds) if type(item) is Loop else inputs_of(item)
                pending += inputs
                if type(item) is Loop and item.condition is not None:
                    pending.append(item.body.params[item.condition])
                elif self._writes and type(item) is Call:
                    self._note_reads(item, inputs)

    def _note_reads(self, call: Call, inputs: list[Value]) -> None:
        if is_write(call):
            inputs = values_in(call.args[1:])
        elif call.function is rt.dim or (call.results and call.results[0] in self.memory.view):
            return
        site = self.memory.site[call]
        for family in map(self.memory.family, filter(holds_memory, inputs)):
            is_alone = len(family.region.families) == 1
            self._read(family.region, site.latest(family.depth if is_alone else 0))

    def _read(self, region: Region, position: int) -> None:
        writes = self._writes.get(region)
        while writes and self.memory.site[writes[-1]].position < position:
            self._pending.append(writes.pop())


def _sweep(block: Block, statements: set[Statement], values: set[Value]) -> None:
    block.body = [statement for statement in block.body if statement in statements]
    for statement in block.body:
        if isinstance(statement, Call):
            continue
        slots = statement.body.params if isinstance(statement, Loop) else statement.results
        kept = [k for k, value in enumerate(slots) if value in values]
        statement.results = [statement.results[k] for k in kept]
        for inner in blocks_of(statement):
            inner.yields = [inner.yields[k] for k in kept]
            _sweep(inner, statements, values)
        if isinstance(statement, Loop):
            statement.inits = [statement.inits[k] for k in kept]
            statement.body.params = [statement.body.params[k] for k in kept]
            if statement.condition is not None:
                statement.condition = kept.index(statement.condition)
