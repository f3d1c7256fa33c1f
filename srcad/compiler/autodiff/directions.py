"""Makes a differentiated block carry all the directions of a Jacobian at once.

The block is differentiated along a stand-in `direction`. Each value that depends on one then gets
a leading axis, with an entry for every direction. The function's own values are computed once.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, holds_memory, is_write
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.autodiff import direction_rules
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.autodiff.direction_rules import Carrier
from srcad.compiler.autodiff.factoring import Factoring
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    blocks_of,
    inputs_of,
    map_values,
    replace_inputs,
    values_in,
    walk,
)
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import INT, Array, Kind, Stack
from srcad.rules import shapes
from srcad.rules.entry import Entry, Form


def direction(shape: tuple[int, ...], start: int, count: int) -> Any:
    """Stands for `count` arrays of `shape`; number `start + k` is 1 at flat index `k`."""
    raise NotImplementedError("this is replaced before any code runs")


_DIRECTION = Entry(direction, "direction", Form.ZERO, shape=shapes.given, total=True)


def stand_ins(builder: Builder, values: list[Operand]) -> tuple[list[Value], list[Operand]]:
    """A direction for each value, and the bounds of each one's share of all the directions."""
    bounds: list[Operand] = [0]
    for value in values:
        bounds.append(builder.apply(operator.add, bounds[-1], arrays.size(builder.machine, value)))
    found = []
    for value, start in zip(values, bounds, strict=False):
        args, kind = (builder.shape(value), start, bounds[-1]), arrays.numeric_kind(value)
        kind = Array(kind.dtype, kind.ndim, True) if isinstance(kind, Array) else kind
        found.append(builder.machine.emit(direction, args, kind, entry=_DIRECTION))
    return found, bounds


def carry_directions(builder: Builder, block: Block) -> Carrier:
    """Rewrites the block. Its yields stay the old values, for the carrier to look up."""
    builder.shapes.analyse(block)
    memory = Memory(block)
    rewriting = _Rewriting(builder, memory, _dependents(block, memory))
    rewriting.block(block)
    return rewriting.carrier


def _dependents(block: Block, memory: Memory) -> set[Value]:
    flows: dict[Any, list[Any]] = defaultdict(list)
    seeds: list[Any] = []

    def join(sources: list[Operand], targets: list[Value]) -> None:
        for source, target in zip(sources, targets, strict=True):
            flows[source if type(source) is Value else None].append(target)

    for statement in walk(block):
        if isinstance(statement, Call):
            seeds += statement.results if statement.function is direction else ()
            changes = is_write(statement) or statement.function is rt.push
            for value in inputs_of(statement) if statement.function is not rt.dim else ():
                flows[value] += statement.args[:1] if changes else statement.results
        elif isinstance(statement, If):
            for arm in blocks_of(statement):
                join(arm.yields, statement.results)
        else:
            join(statement.inits, statement.body.params)
            join(statement.body.yields, statement.body.params)
            join([*statement.body.params], statement.results)
        # Memory that is written has the axis under all its names, or under none.
        made = [*statement.results, *(p for inner in blocks_of(statement) for p in inner.params)]
        for value in filter(holds_memory, [*made, *inputs_of(statement)]):
            if memory.is_written(value):
                flows[value].append(memory.region(value))
                flows[memory.region(value)].append(value)
    return {each for each in reachable(seeds, flows.__getitem__) if type(each) is Value}


def _widened(kind: Kind) -> Kind:
    if isinstance(kind, Stack):
        return Stack(_widened(kind.item))
    numeric = arrays.numeric_kind(Value(kind))
    return Array(numeric.dtype, numeric.ndim + 1)


class _Rewriting:
    def __init__(self, builder: Builder, memory: Memory, dependents: set[Value]) -> None:
        self.builder, self.memory, self.dependents = builder, memory, dependents
        self.carrier = Carrier(builder)
        # Machine code fuses the table away, and a careful product must see each zero.
        is_worthwhile = builder.settings.interpreted and builder.settings.optimize
        self.factoring = (
            Factoring(self.carrier, memory) if is_worthwhile and builder.optimistic else None
        )
        for family in memory.families():
            is_shaky = family.external or (family.receives and family.reshaped)
            if family.root in dependents and family.region.writes and is_shaky:
                raise NotStatic("the directions of a Jacobian cannot share an array's memory")

    def block(self, block: Block, targets: list[Value] | None = None) -> None:
        statements, block.body = block.body, []
        with self.builder.deriving(block):
            for statement in statements:
                self.builder.at(statement.origin)
                if isinstance(statement, Call):
                    self._call(statement)
                else:
                    self._region(statement)
            if targets is not None:
                block.yields = self._handed_on(block.yields, targets)

    def _handed_on(self, operands: list[Operand], targets: list[Value]) -> list[Operand]:
        self.builder.at(None)
        return [
            self.carrier.spread(operand)
            if target in self.dependents and operand is not UNDEFINED
            else operand
            for operand, target in zip(operands, targets, strict=True)
        ]

    def _receivers(self, values: list[Value]) -> list[Value]:
        for value in self.dependents.intersection(values):
            self.carrier.wide[value] = dataclasses.replace(value, kind=_widened(value.kind))
        return [self.carrier.wide.get(value, value) for value in values]

    def _region(self, statement: If | Loop) -> None:
        control = statement.condition if isinstance(statement, If) else statement.bounds
        if isinstance(statement, Loop) and statement.condition is not None:
            control = control, statement.body.params[statement.condition]
        if not self.dependents.isdisjoint(values_in(control)):
            raise NotStatic("a rule branches on a derivative")
        if isinstance(statement, Loop):
            params = statement.body.params
            statement.inits = self._handed_on(statement.inits, params)
            statement.body.params = self._receivers(params)
            self.block(statement.body, params)
        else:
            for arm in blocks_of(statement):
                self.block(arm, statement.results)
        statement.results = self._receivers(statement.results)
        self.builder.machine.block.body.append(statement)

    def _call(self, call: Call) -> None:
        builder, carrier = self.builder, self.carrier
        is_fed = not self.dependents.isdisjoint(inputs_of(call))
        if call.function is direction:
            shape, start, carrier.count = call.args
            assert type(shape) is tuple
            self._define(call.results[0], self._basis(call.results[0], shape, start))
        elif call.function is rt.dim and is_fed:
            array, axis = call.args
            assert type(axis) is int
            call.args = carrier[array], axis + (axis >= 0)
            builder.machine.block.body.append(call)
        elif call.function in (rt.new_stack, rt.pop, rt.push):
            if call.function is rt.push and call.args[0] in self.dependents:
                call.args = call.args[0], carrier.spread(call.args[1])
            replace_inputs(call, lambda value: carrier.wide.get(value, value))
            call.results = self._receivers(call.results)
            builder.machine.block.body.append(call)
        elif is_fed:
            self._fed_call(call)
        elif call.function is np.zeros and call.results[0] in self.dependents:
            builder.machine.block.body.append(call)  # its lengths are read; the rest is dropped
            shape, kind = builder.shape(call.results[0]), arrays.numeric_kind(call.results[0])
            self._define(
                call.results[0], builder.compute(np.zeros, (carrier.count, *shape), kind.dtype)
            )
        else:
            builder.machine.block.body.append(call)
            for result in self.dependents.intersection(call.results):
                self._define(result, builder.copy(carrier.spread(result)))

    def _fed_call(self, call: Call) -> None:
        """A call of which some operand depends on a direction."""
        if is_write(call):
            direction_rules.write(self.carrier, call)
        elif self.factoring and (summed := self.factoring.shortcut(call)):
            dtype = arrays.numeric_kind(call.results[0]).dtype
            self._define(call.results[0], self.builder.in_dtype(summed, dtype))
        else:
            found, memory = direction_rules.results(self.carrier, call), self.memory
            if found is None and memory.is_written(call.results[0]) and not _is_new(call, memory):
                raise NotStatic(f"{call.entry.name} cannot carry many directions")
            for result, wide in zip(call.results, found or self._one_by_one(call), strict=True):
                self._define(result, wide)

    def _define(self, value: Value, wide: Value) -> None:
        is_root = holds_memory(value) and value not in self.memory.view
        if is_root and self.memory.is_written(value) and self.memory.family(value).reshaped:
            wide = self.builder.copy(wide)
        if wide.name is None and wide.role is None:
            wide.name, wide.role, wide.of = value.name, value.role, value.of
        self.carrier.wide[value] = wide

    def _basis(self, like: Value, shape: tuple[Operand, ...], start: Operand) -> Value:
        builder, count = self.builder, self.carrier.count
        size: Operand = 1
        for length in shape:
            size = builder.apply(operator.mul, size, length)
        offset = builder.apply(operator.neg, start)
        rows = builder.compute(np.eye, count, size, offset, arrays.numeric_kind(like).dtype)
        return rows if len(shape) == 1 else builder.compute(np.reshape, rows, (count, *shape))

    def _one_by_one(self, call: Call) -> list[Value]:
        """For a call with no rule for many directions: a loop over them."""
        builder, wide = self.builder, self.carrier.wide

        def along(position: Operand) -> list[Value]:
            again = dataclasses.replace(call, results=[Value(r.kind) for r in call.results])
            again.args, again.kwargs = map_values(
                (call.args, call.kwargs),
                lambda v: self.carrier.one(v, position) if v in wide else v,
            )
            builder.machine.block.body.append(again)
            return again.results

        found = [builder.copy(self.carrier.spread(first)) for first in along(0)]
        loop = Loop((1, self.carrier.count, 1), Value(INT, "direction"), [], Block(), [])
        loop.origin, loop.derived = call.origin, True
        with builder.deriving(loop.body):
            for array, result in zip(found, along(loop.index), strict=True):
                builder.emit(operator.setitem, array, loop.index, result)
        builder.machine.block.body.append(loop)
        return found


def _is_new(call: Call, memory: Memory) -> bool:
    (result, *_) = call.results
    return result not in memory.view and not memory.family(result).receives
