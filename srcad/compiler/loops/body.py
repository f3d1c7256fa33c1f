"""The calls of a loop's body, each made once for all lanes."""

from __future__ import annotations

import dataclasses
import operator
from dataclasses import dataclass

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.analysis.lengths import Length
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.autodiff.direction_rules import Carrier
from srcad.compiler.ir.nodes import (
    Call,
    Loop,
    Operand,
    Value,
    as_value,
    inputs_of,
    replace_inputs,
    values_in,
)
from srcad.compiler.loops.bounds import Affine, Bounds
from srcad.compiler.loops.dependence import written_families
from srcad.compiler.loops.indexing import Indexing
from srcad.compiler.loops.lanes import Lanes, Ramp, Table
from srcad.compiler.loops.operations import for_all_lanes
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import INT, Scalar
from srcad.rules.entry import Effect

# With this many numbers in one pass, NumPy's cost of a call is already paid.
LONG_ROW = 256
_MOST_ENTRIES = 2**24


@dataclass
class Facts:
    memory: Memory
    bounds: Bounds
    # The values on which a comparison depends, so that their last bits matter.
    decisive: set[Value]


class Body:
    def __init__(self, builder: Builder, facts: Facts, loop: Loop) -> None:
        self.builder, self.memory, self.bounds = builder, facts.memory, facts.bounds
        self.written = written_families(loop, facts.memory)
        start = self.memory.site[loop].position
        if any(family.receives and family.born.position > start for family in self.written):
            raise NotStatic("an array that is written passes through a branch or loop")
        self.table = Table(builder, Lanes(None, self.bounds.most(self.bounds.span(loop))))
        self.indexing = Indexing(self.table, self.bounds, self.carrier)

    def call(self, call: Call) -> None:
        table, builder = self.table, self.builder
        if is_write(call):
            self.indexing.write(call.function, call.subject, *call.args[1:])
        elif call.entry.effect is not Effect.NONE or call.function is rt.new_stack:
            raise NotStatic("a pass has an effect")
        elif not table.varies(inputs_of(call)):
            self._uniform_call(call)
        elif call.function is rt.require:
            builder.emit(rt.require, builder.apply(np.ndarray.all, self.wide(call.subject)))
        elif call.function is rt.dim:
            array, axis = call.subject, call.args[1]
            assert type(axis) is int
            length = arrays.length(builder.machine, self.wide(array), axis + (axis >= 0))
            table.uniform[call.results[0]] = length
        elif ramp := self._ramp(call):
            table.define_ramp(call.results[0], ramp)
        else:
            self._varying_call(call)

    def _uniform_call(self, call: Call) -> None:
        again = dataclasses.replace(call, results=[*map(dataclasses.replace, call.results)])
        replace_inputs(again, self.table.renewed)
        self.builder.machine.block.body.append(again)
        self.table.uniform.update(zip(call.results, again.results, strict=True))
        for result in filter(arrays.is_array, call.results):
            family = self.memory.family(result)
            if family.root is result and family in self.written:
                self._require_short(result)
                own = self.builder.copy(self.spread(result))
                del self.table.uniform[result]
                self.table.define(result, own)

    def _varying_call(self, call: Call) -> None:
        is_read = call.function is operator.getitem and not call.entry.user
        wide = self.indexing.read(call.subject, call.args[1]) if is_read else self._operation(call)
        (result,) = call.results
        if isinstance(result.kind, Scalar):
            # One element was a number, which no later write could change.
            self.table.define(result, self.builder.copy(wide) if is_read else wide)
            return
        if not arrays.numeric_kind(result).ndim:
            raise NotStatic("an array has no axes")
        if result not in self.memory.view:
            self._require_short(result)
            is_reshaped = self.memory.family(result).reshaped
            self.table.define(result, self.builder.copy(wide) if is_reshaped else wide)
        elif self.memory.family(result) in self.written:
            self.table.views[result] = call
        else:
            self.table.define(result, wide)

    def _operation(self, call: Call) -> Value:
        args, kwargs = self.table.renewed(call.args), self.table.renewed(call.kwargs)
        if call.function is operator.add and not self.table.varies(args[0]):
            # The first term of a sum.
            is_zero = type(args[0]) is not Value and args[0] == 0 and args[0] is not call.args[0]
            if (
                is_zero
                and arrays.numeric_kind(args[1]).dtype == arrays.numeric_kind(call.results[0]).dtype
            ):
                return self.wide(as_value(args[1]))
        renewed = dataclasses.replace(call, args=args, kwargs=kwargs)
        return for_all_lanes(self.carrier((args, kwargs)), renewed)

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

    def require_room(self, row: Length) -> None:
        most = self.table.lanes.most
        entries = row if most is None else self.bounds.compute(operator.mul, most, row)
        if not self.bounds.stays_below(entries, _MOST_ENTRIES):
            raise NotStatic("the arrays would be too large")

    def _require_short(self, array: Value) -> None:
        row: Length = 1
        for length in self.bounds.shapes.of(array):
            most = self.bounds.most(Affine.of(length))
            if most is None:
                raise NotStatic("an array's size is not known")
            row = self.bounds.compute(operator.mul, row, most)
        if not self.bounds.stays_below(row, LONG_ROW):
            raise NotStatic("one pass has enough work")
        self.require_room(row)

    def wide(self, value: Value) -> Value:
        view = self.table.views.get(value)
        if view is None:
            return self.table.in_current_lanes(value)
        if view.function is operator.getitem:
            return self.indexing.read(view.subject, view.args[1])
        return self._operation(view)

    def carrier(self, operand: Operand) -> Carrier:
        varying = filter(self.table.varies, dict.fromkeys(values_in(operand)))
        return self.table.carrier({value: self.wide(value) for value in varying})

    def spread(self, operand: Operand, like: Value | None = None) -> Value:
        carrier = self.carrier(operand)
        with self.builder.deriving(self.builder.machine.block):
            wide = carrier.spread(self.table.renewed(operand))
            return self.builder.in_dtype(wide, arrays.numeric_kind(like or operand).dtype)
