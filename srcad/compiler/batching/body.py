"""The calls of a block, each made once for all lanes."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Family, Memory, is_write
from srcad.compiler.analysis.bounds import Bounds
from srcad.compiler.analysis.effects import may_be_builtin
from srcad.compiler.analysis.influence import Node
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching import numbers
from srcad.compiler.batching.indexing import Indexing
from srcad.compiler.batching.lanes import Lanes, Ramp, Table, widened
from srcad.compiler.batching.rules import Operands, wide_results
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Value,
    as_value,
    inputs_of,
    map_values,
    values_in,
)
from srcad.compiler.specialize import arrays
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import INT, Scalar, is_inexact, is_integer
from srcad.rules.entry import Effect, Form
from srcad.runtime.kinks import warn_of_kink


@dataclass
class Plan:
    """What is known of the block, and what its new form may do."""

    memory: Memory
    bounds: Bounds
    # The values that may differ between lanes, and the branches and loops where lanes may part.
    varying: set[Node]
    # Whether an array was made outside the block, so that all lanes share it.
    is_shared: Callable[[Family], bool]
    # The lanes are the passes of a loop, which runs as it was written if the new code raises.
    is_hopeful: bool
    # A call that has no rule for lanes may loop over them, and lanes may leave a loop one by one.
    is_thorough: bool
    # Raises NotStatic for an array that must not be given lanes.
    admit: Callable[[Value], None] = lambda array: None


class Body:
    def __init__(self, builder: Builder, plan: Plan, lanes: Lanes) -> None:
        self.builder, self.plan, self.memory = builder, plan, plan.memory
        self.table = Table(builder, lanes)
        self.indexing = Indexing(self.table, plan.bounds, self.operands)
        self.integers = numbers.Integers(builder, plan.bounds)

    def call(self, call: Call) -> None:
        table, builder = self.table, self.builder
        if is_write(call):
            self._write(call)
        elif call.function in (rt.new_stack, rt.push, rt.pop):
            self._stack(call)
        elif call.entry.effect is not Effect.NONE and self.plan.is_hopeful:
            raise NotStatic("a pass has an effect")
        elif not table.varies(inputs_of(call)):
            if call.entry.user and call.entry.gradient and self.plan.is_hopeful:
                raise NotStatic("a rule of the user's need not be linear, so each pass applies it")
            self._uniform_call(call)
        elif call.entry.effect is not Effect.NONE:
            raise NotStatic("an effect depends on a derivative")
        elif call.function is rt.require:
            builder.require(builder.apply(np.ndarray.all, self.wide(call.subject)))
        elif call.function is warn_of_kink:
            is_met = builder.apply(np.any, self.wide(call.subject))
            again = dataclasses.replace(call, args=(is_met, *call.args[1:]))
            builder.machine.block.body.append(again)
        elif not call.results:
            raise NotStatic(f"{call.entry.name} takes one lane at a time")
        elif call.function is rt.dim and type(axis := call.args[1]) is int:
            whole, _ = table.wide.get(call.subject) or (self.wide(call.subject), None)
            table.uniform[call.results[0]] = arrays.length(
                builder.machine, whole, axis + (axis >= 0)
            )
        elif ramp := self._ramp(call):
            table.define_ramp(call.results[0], ramp)
        elif call.results[0] in self.memory.view and self.memory.is_written(call.results[0]):
            self._written_view(call)
        else:
            for result, wide in zip(call.results, self._results(call), strict=True):
                self.define(result, wide)

    def define(self, value: Value, wide: Value) -> None:
        if arrays.is_array(value) and value not in self.memory.view:
            self.plan.admit(value)
            if self.memory.is_written(value) and self.memory.family(value).reshaped:
                wide = self.builder.copy(wide)
        self.table.define(value, wide)

    def _again(self, call: Call) -> None:
        table = self.table
        args, kwargs = table.renewed(call.args), table.renewed(call.kwargs)
        results = [*map(dataclasses.replace, call.results)]
        again = dataclasses.replace(call, args=args, kwargs=kwargs, results=results)
        self.builder.machine.block.body.append(again)
        table.uniform.update(zip(call.results, results, strict=True))

    def _uniform_call(self, call: Call) -> None:
        builder = self.builder
        self._again(call)
        for result in filter(self.memory.is_written, call.results):
            if result in self.plan.varying and result not in self.memory.view:
                # Each lane will write to it, and so needs its own.
                once = self.table.uniform.pop(result)
                with builder.deriving(builder.machine.block):
                    if call.function is np.zeros or call.function is np.empty:
                        own = self.table.allocate(call.function, builder.shape(once), result)
                    else:
                        own = builder.copy(self.operands(None).spread(once))
                self.plan.admit(result)
                self.table.define(result, own)

    def _write(self, call: Call) -> None:
        family, varies = self.memory.family(call.subject), self.table.varies
        is_shared = self.plan.is_shared(family)
        if not (is_shared and self.plan.is_hopeful) and not varies(inputs_of(call)):
            self._again(call)
            return
        may_be_shared = any(map(self.plan.is_shared, family.region.families))
        if family.receives and not is_shared and (may_be_shared or family.reshaped):
            raise NotStatic("an array that is written passes through a branch or loop")
        if not (self.plan.is_hopeful if is_shared else varies(call.subject)):
            raise NotStatic("the lanes cannot share an array's memory")
        self.indexing.write(call.function, call.subject, *call.args[1:])

    def _stack(self, call: Call) -> None:
        """A pop is in the same lanes as its push, since it is in the mirror of that block."""
        table, builder, plan = self.table, self.builder, self.plan
        stack = call.results[0] if call.function is rt.new_stack else call.subject
        is_outer = call.function is not rt.new_stack and stack not in table.uniform
        is_list = stack.role is None and table.lanes.outer is not None
        if is_list or not plan.is_thorough or (is_outer and plan.is_hopeful):
            raise NotStatic("a pass adds to a list")
        if stack not in plan.varying:
            self._again(call)
        elif is_outer:
            raise NotStatic("the lanes cannot share a list")
        elif call.function is rt.new_stack:
            table.uniform[stack] = wide = builder.emit(rt.new_stack, kind=widened(stack.kind))
            wide.name, wide.role, wide.of = stack.name, stack.role, stack.of
        elif call.function is rt.push:
            builder.emit(rt.push, table.uniform[stack], self.spread(call.args[1]))
        else:
            (item,) = call.results
            table.define(item, builder.emit(rt.pop, table.uniform[stack], kind=widened(item.kind)))

    def _written_view(self, call: Call) -> None:
        """It has to stay a view, which a gather of some lanes or by their own indices is not."""
        table, (view,) = self.table, call.results
        if call.subject in table.wide and not table.varies(call.args[1:]):
            current, table.lanes = table.lanes, table.wide[call.subject][1]
            try:
                table.define(view, *self._results(call))
            finally:
                table.lanes = current
            return
        if call.function is operator.getitem and not call.derived:
            self._results(call)  # an index may be out of range
        table.views[view] = call

    def _results(self, call: Call) -> list[Value]:
        if call.function is not operator.getitem or call.entry.user:
            return self.operation(call)
        part = self.indexing.read(call.subject, call.args[1])
        # One element was a number, which no later write could change.
        return [self.builder.copy(part) if isinstance(call.results[0].kind, Scalar) else part]

    def operation(self, call: Call) -> list[Value]:
        table, builder, emitted = self.table, self.builder, self.builder.machine.block.body
        args, kwargs = table.renewed(call.args), table.renewed(call.kwargs)
        if call.function is operator.add and not table.varies(args[0]):
            # The first term of a sum.
            is_zero = type(args[0]) is not Value and args[0] == 0 and args[0] is not call.args[0]
            if is_zero and arrays.numeric_kind(args[1]).dtype == _dtype(call.results[0]):
                return [self.wide(as_value(args[1]))]
        renewed = dataclasses.replace(call, args=args, kwargs=kwargs)
        operands, start = self.operands((args, kwargs)), len(emitted)
        found = self._hopefully(call, renewed, operands) if self.plan.is_hopeful else None
        found = found or wide_results(operands, renewed)
        if found is None:
            return self._lane_by_lane(renewed, operands)
        if self.plan.is_hopeful and not call.derived:
            if any(_dtype(a) != _dtype(b) for a, b in zip(found, call.results, strict=True)):
                raise NotStatic(f"{call.entry.name} gives another type on arrays")
            if call.is_watched or numbers.relies_on_errors(call):
                for each in emitted[start:]:
                    if isinstance(each, Call) and not set(found).isdisjoint(each.results):
                        each.is_watched = True
        return [builder.in_dtype(a, _dtype(b)) for a, b in zip(found, call.results, strict=True)]

    def _hopefully(self, call: Call, renewed: Call, operands: Operands) -> list[Value] | None:
        if call.origin and call.origin.errstate and numbers.relies_on_errors(call):
            raise NotStatic("floating-point errors are silenced")
        if len(call.results) == 1 and all(type(x) is not tuple for x in call.args):
            given = [operands.wide.get(x, x) if type(x) is Value else x for x in renewed.args]
            self.integers.check(call, given)
        numbers.match_precision(operands, renewed)
        found = numbers.translated(operands, renewed)
        return None if found is None else [found]

    def _lane_by_lane(self, call: Call, operands: Operands) -> list[Value]:
        """For a call that has no rule for lanes: a loop over them."""
        builder, lanes, memory = self.builder, self.table.lanes, self.memory
        is_alias = any(
            result in memory.view or memory.family(result).receives
            for result in filter(memory.is_written, call.results)
        )
        may_be_ragged = self.plan.is_hopeful and not all(
            map(self.plan.bounds.shapes.is_fixed, call.results)
        )
        # Such a call's shape is likely to differ between lanes, as that of `np.flatnonzero` does.
        counts = call.entry.form is Form.ZERO or (
            call.entry.form is not Form.MULTILINEAR
            and not all(is_inexact(value.kind) for value in operands.wide)
        )
        if (
            is_alias
            or (may_be_ragged and counts)
            or lanes.may_be_empty
            or not self.plan.is_thorough
        ):
            raise NotStatic(f"{call.entry.name} takes one lane at a time")

        def in_lane(lane: Operand) -> list[Value]:
            again = dataclasses.replace(call, results=[Value(r.kind) for r in call.results])
            again.args, again.kwargs = map_values(
                (call.args, call.kwargs),
                lambda value: operands.in_lane(value, lane) if operands.vary(value) else value,
            )
            builder.machine.block.body.append(again)
            return again.results

        found = [builder.copy(operands.spread(first)) for first in in_lane(0)]
        loop = Loop((1, lanes.count, 1), Value(INT, "lane"), [], Block(), [])
        loop.origin, loop.derived = call.origin, True
        with builder.deriving(loop.body):
            for array, result in zip(found, in_lane(loop.index), strict=True):
                lengths = zip(builder.shape(array)[1:], builder.shape(result), strict=True)
                for pair in lengths if may_be_ragged else ():
                    builder.require(builder.apply(operator.eq, *pair))
                builder.emit(operator.setitem, array, loop.index, result)
        builder.machine.block.body.append(loop)
        return found

    def _ramp(self, call: Call) -> Ramp | None:
        table, function = self.table, call.function
        if function not in (operator.add, operator.sub, operator.mul, operator.neg):
            return None
        if call.entry.user or call.results[0].kind != INT:
            return None
        ramps = [table.ramp(arg) for arg in call.args]
        args = table.renewed(call.args)
        if any(ramp is None and table.varies(arg) for ramp, arg in zip(ramps, args, strict=True)):
            return None
        still = (lambda arg: arg) if function is operator.mul else (lambda arg: 0)
        steps = [ramp.step if ramp else still(arg) for ramp, arg in zip(ramps, args, strict=True)]
        if values_in(steps) or not function(*steps) or (function is operator.mul and all(ramps)):
            return None
        start, stop = (
            table.helper(function, *(getattr(r, end, x) for r, x in zip(ramps, args, strict=True)))
            for end in ("start", "stop")
        )
        return Ramp(start, stop, function(*steps))

    def wide(self, value: Value) -> Value:
        view = self.table.views.get(value)
        return self.table.in_current_lanes(value) if view is None else self._results(view)[0]

    def operands(self, operand: Operand) -> Operands:
        varying = filter(self.table.varies, dict.fromkeys(values_in(operand)))
        wide = {value: self.wide(value) for value in varying}
        return Operands(self.builder, wide, self.table.lanes.count)

    def spread(self, operand: Operand, like: Value | None = None) -> Value:
        """In the current lanes, and in the dtype of `like`."""
        operands, renewed = self.operands(operand), self.table.renewed(operand)
        is_whole = may_be_builtin(operand) and is_integer(arrays.numeric_kind(like or operand))
        if is_whole and self.plan.is_hopeful and not operands.vary(operand):
            self.integers.limit(operand, renewed)
        with self.builder.deriving(self.builder.machine.block):
            return self.builder.in_dtype(operands.spread(renewed), _dtype(like or operand))


def _dtype(operand: Operand) -> np.dtype[np.generic]:
    return arrays.numeric_kind(operand).dtype
