"""Branches and loops in lanes.

    if d > 0:                    rows = np.flatnonzero(d > 0)
        y = np.log(d)      ->    y = y.copy()
                                 y[d > 0] = np.log(d[rows])

A branch or loop that is the same in all lanes stays as it is. Any other runs each arm or pass in
the lanes that take it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Iterator

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.lengths import Length
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching.body import Body, Plan
from srcad.compiler.batching.lanes import INDICES, Lanes, widened
from srcad.compiler.batching.numbers import require_all
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    as_value,
    blocks_of,
    values_in,
)
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import INT, Scalar, Stack

_HARMLESS = {operator.add, operator.sub, operator.mul, operator.neg, operator.not_, abs}
_HARMLESS |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}


class Batching:
    def __init__(self, builder: Builder, plan: Plan, lanes: Lanes) -> None:
        self.builder, self.plan = builder, plan
        self.body = Body(builder, plan, lanes)
        self.table = self.body.table
        # Sums over all the lanes, and which of them each stage of a running sum stands for.
        self.totals: dict[int, Operand] = {}
        self.slots: dict[Value, int] = {}

    def block(self, block: Block) -> None:
        """Emits the work of the block's statements into the current block."""
        machine = self.builder.machine
        before = machine.derived
        try:
            for statement in block.body:
                machine.origin, machine.derived = statement.origin, statement.derived
                machine.step()
                if isinstance(statement, Call):
                    self.call(statement)
                elif isinstance(statement, If):
                    self._branch(statement)
                else:
                    self.loop(statement)
        finally:
            machine.derived = before

    def call(self, call: Call) -> None:
        self.body.call(call)

    def loop(self, loop: Loop) -> None:
        if loop.recomputes and self.plan.is_hopeful:
            raise NotStatic("a loop is checkpointed")
        if loop not in self.plan.varying:
            self._uniform_loop(loop)
        elif self.plan.is_hopeful and self.plan.is_thorough and not self.slots:
            self._ragged_loop(loop)
        else:
            raise NotStatic("the lanes of a loop end at different times")

    def own_slots(self, values: list[Value]) -> list[int]:
        return [slot for slot, value in enumerate(values) if value not in self.slots]

    @contextlib.contextmanager
    def in_lanes(self, rows: Value, most: Length | None) -> Iterator[None]:
        outer, rows.name = self.table.lanes, "rows"
        self.table.lanes = Lanes(self.builder.shape(rows)[0], most, outer, rows, may_be_empty=True)
        try:
            yield
        finally:
            self.table.lanes = outer

    def _branch(self, branch: If) -> None:
        table, builder = self.table, self.builder
        if not table.varies(branch.condition):
            self._uniform_branch(branch)
            return
        if not self.plan.is_hopeful:
            raise NotStatic("a rule branches on a derivative")
        taken = builder.in_dtype(self.body.wide(as_value(branch.condition)), np.dtype(bool))
        arms = blocks_of(branch)
        if any(map(_ends_the_call, arms)):
            is_first = _ends_the_call(branch.then)
            require_all(builder, operator.eq, taken, not is_first)
            self.block(arms[is_first])
            for result, *yielded in self._merged(branch):
                table.define(result, self.body.spread(yielded[is_first], result))
            return
        is_even = all(self._has_one_shape(*yielded) for _, *yielded in self._merged(branch))
        if not (is_even or self.plan.is_thorough):
            raise NotStatic("a shape depends on the path that a lane takes")
        adds = not self.slots.keys().isdisjoint(branch.results)
        if is_even and not adds and _is_harmless(branch):
            self._select(branch, taken)
        else:
            self._split(branch, taken, is_even)

    def _has_one_shape(self, a: Operand, b: Operand) -> bool:
        shapes = self.plan.bounds.shapes
        return UNDEFINED in (a, b) or shapes.same(shapes.of(a), shapes.of(b))

    def _merged(self, branch: If) -> list[tuple[Value, Operand, Operand]]:
        """Each result with what the arms yield for it, running totals aside."""
        slots = self.own_slots(branch.results)
        return [(branch.results[k], branch.then.yields[k], branch.orelse.yields[k]) for k in slots]

    def _select(self, branch: If, taken: Value) -> None:
        """Works out both arms in every lane."""
        table = self.table
        self.block(branch.then)
        self.block(branch.orelse)
        self.builder.at(branch.origin)
        for result, *pair in self._merged(branch):
            if UNDEFINED in pair:
                table.define(result, self.body.spread(pair[pair[0] is UNDEFINED], result))
                continue
            kind, operands = arrays.numeric_kind(result), self.body.operands(pair)
            mask = self.builder.read(taken, (..., *[None] * kind.ndim)) if kind.ndim else taken
            choices = (operands.aligned(table.renewed(each), kind.ndim) for each in pair)
            chosen: Value = table.helper(np.where, mask, *choices)
            self.body.define(result, self.builder.in_dtype(chosen, kind.dtype))

    def _split(self, branch: If, taken: Value, is_even: bool) -> None:
        """Runs each arm in the lanes that take it. An empty arm gives the values to start from.

        Unless `is_even`, that the arms give arrays of one shape is checked at run time.
        """
        table, builder = self.table, self.builder
        wholes: dict[Value, Value] = {}
        arms = [(branch.then, taken), (branch.orelse, table.helper(operator.invert, taken))]
        for arm, mask in sorted(arms, key=lambda pair: bool(pair[0].body)):
            pairs = [(arm.yields[k], branch.results[k]) for k in self.own_slots(branch.results)]
            pairs = [pair for pair in pairs if pair[0] is not UNDEFINED]
            if not arm.body:
                wholes = {pair[1]: builder.copy(self.body.spread(*pair)) for pair in pairs}
                continue
            rows = table.helper(np.flatnonzero, mask, kind=INDICES)
            only_writes = not self.slots and all(result in wholes for _, result in pairs)
            is_skipped = only_writes and self.plan.is_thorough
            with self._unless_empty(rows) if is_skipped else contextlib.nullcontext():
                with self.in_lanes(rows, table.lanes.most):
                    table.lanes.may_be_empty = not is_skipped
                    self.block(arm)
                    builder.at(branch.origin)
                    parts = {pair[1]: self.body.spread(*pair) for pair in pairs}
                for result, part in parts.items():
                    if result not in wholes:
                        wholes[result] = table.allocate(np.zeros, builder.shape(part)[1:], result)
                    elif not is_even:
                        lengths = (builder.shape(each)[1:] for each in (wholes[result], part))
                        for pair in zip(*lengths, strict=True):
                            builder.require(builder.apply(operator.eq, *pair))
                    builder.emit(operator.setitem, wholes[result], mask, part)
        for result, whole in wholes.items():
            table.define(result, whole)

    @contextlib.contextmanager
    def _unless_empty(self, rows: Value) -> Iterator[None]:
        machine = self.builder.machine
        is_taken = self.table.helper(operator.gt, self.builder.shape(rows)[0], 0)
        guard = If(is_taken, Block(), Block(), [], machine.origin, machine.derived)
        with machine.inside(guard.then):
            yield
        machine.block.body.append(guard)

    def _uniform_branch(self, branch: If) -> None:
        table, machine = self.table, self.builder.machine
        condition = table.renewed(branch.condition)
        again = If(condition, Block(), Block(), [], branch.origin, branch.derived)
        arms, before = list(zip(blocks_of(branch), blocks_of(again), strict=True)), self.totals
        wide = set()
        for arm, block in arms:
            self.totals = dict(before)
            with machine.inside(block):
                if self.plan.is_hopeful and _ends_the_call(arm):
                    self.builder.require(False)
                    block.yields = [UNDEFINED] * len(branch.results)
                    continue
                self.block(arm)
            block.yields = [*map(self._total_or, arm.yields, branch.results)]
            wide |= {slot for slot, operand in enumerate(block.yields) if table.varies(operand)}
        for _, block in arms:
            with machine.inside(block):
                block.yields = [
                    self._handed_on(operand, branch.results[slot], slot in wide)
                    for slot, operand in enumerate(block.yields)
                ]
        self.totals = before
        again.results = [self._receiver(v, slot in wide) for slot, v in enumerate(branch.results)]
        machine.block.body.append(again)

    def _total_or(self, operand: Operand, target: Value) -> Operand:
        return self.totals[self.slots[target]] if target in self.slots else operand

    def _handed_on(self, operand: Operand, target: Value, varies: bool) -> Operand:
        if isinstance(target.kind, Stack) and target in self.plan.varying:
            raise NotStatic("a list passes through a branch or loop")
        if varies and operand is not UNDEFINED and target not in self.slots:
            return self.body.spread(operand, target)
        return self.table.renewed(operand)

    def _receiver(self, value: Value, varies: bool) -> Value:
        """A new result or parameter of a branch or loop."""
        if value in self.slots:
            new = self.totals[self.slots[value]] = dataclasses.replace(value)
        elif varies:
            self.table.define(value, new := Value(widened(value.kind)))
        else:
            new = self.table.uniform[value] = dataclasses.replace(value)
        return new

    def _uniform_loop(self, loop: Loop) -> None:
        params = loop.body.params
        varies = [param in self.plan.varying for param in params]

        def carried(operands: list[Operand]) -> list[Operand]:
            return [*map(self._handed_on, map(self._total_or, operands, params), params, varies)]

        again = self._alike(loop)
        again.inits = carried(loop.inits)
        again.body.params = [*map(self._receiver, params, varies)]
        with self.builder.machine.inside(again.body):
            self.block(loop.body)
            self.builder.at(loop.origin)
            again.body.yields = carried(loop.body.yields)
        again.results = [*map(self._receiver, loop.results, varies)]
        self.builder.machine.block.body.append(again)

    def _alike(self, loop: Loop) -> Loop:
        """An empty loop over the same range."""
        again = dataclasses.replace(loop, body=Block())
        if loop.bounds is not None:
            start, stop, step = self.table.renewed(loop.bounds)
            again.bounds = start, stop, step
        again.index = loop.index and self._receiver(loop.index, varies=False)
        return again

    def _ragged_loop(self, loop: Loop) -> None:
        """Runs each pass in the lanes that have it. The others keep the values that they had."""
        table, builder, params = self.table, self.builder, loop.body.params
        if not all(map(self._has_one_shape, loop.inits, params)):
            raise NotStatic("a shape depends on how many passes a lane has")
        counts = self._pass_counts(loop) if table.varies(loop.bounds) else None
        if counts is None:
            again = self._alike(loop)
        else:
            most = table.helper(np.max, counts, kind=Scalar(INT.dtype), initial=0)
            again = dataclasses.replace(loop, bounds=(0, most, 1), index=Value(INT), body=Block())

        def going_on(carried: list[Value], number: Operand) -> Value:
            """Which lanes have the pass of this number."""
            masks = [] if counts is None else [table.helper(operator.gt, counts, number)]
            if loop.condition is not None:
                masks.append(builder.in_dtype(carried[loop.condition], np.dtype(bool)))
            return as_value(table.helper(operator.and_, *masks) if masks[1:] else masks[0])

        def with_flag(carried: list[Value], number: Operand) -> list[Operand]:
            if loop.condition is None:
                return [*carried]
            return [*carried, table.helper(np.any, going_on(carried, number))]

        again.inits = with_flag([*map(self._first_value, loop.inits, params)], 0)
        wholes = [self._receiver(param, varies=True) for param in params]
        flags = [] if loop.condition is None else [Value(Scalar(np.dtype(bool)), "running")]
        again.body.params, again.condition = wholes + flags, len(wholes) if flags else None
        with builder.machine.inside(again.body):
            rows = table.helper(np.flatnonzero, going_on(wholes, again.index), kind=INDICES)
            with self.in_lanes(rows, table.lanes.most):
                if counts is not None:
                    self._define_index(loop, again.index)
                self.block(loop.body)
                builder.at(loop.origin)
                parts = [*map(self._first_value, loop.body.yields, params)]
            updated = [*map(builder.copy, wholes)]
            for whole, part in zip(updated, parts, strict=True):
                builder.emit(operator.setitem, whole, rows, part)
            following = None if counts is None else table.helper(operator.add, again.index, 1)
            again.body.yields = with_flag(updated, following)
        again.results = [self._receiver(result, varies=True) for result in loop.results]
        again.results += map(dataclasses.replace, flags)
        builder.machine.block.body.append(again)

    def _first_value(self, operand: Operand, param: Value) -> Value:
        if operand is UNDEFINED and arrays.is_array(param):
            raise NotStatic("a carried array is not defined")
        return self.body.spread(0 if operand is UNDEFINED else operand, param)

    def _pass_counts(self, loop: Loop) -> Value:
        assert loop.bounds is not None
        if values_in(loop.bounds[2]) or (loop.reverse and loop.condition is not None):
            raise NotStatic("the lanes of a loop count in different ways")
        make = self.table.helper
        start, stop = (self.body.spread(end, loop.index) for end in loop.bounds[:2])
        steps_back = make(operator.floordiv, make(operator.sub, start, stop), loop.step)
        return as_value(make(operator.neg, steps_back))

    def _define_index(self, loop: Loop, number: Operand) -> None:
        assert loop.bounds is not None and loop.index is not None
        table, start = self.table, loop.bounds[0]
        offset = table.helper(operator.mul, number, loop.step)
        if table.varies(start):
            first = self.body.spread(start, loop.index)
            table.define(loop.index, table.helper(operator.add, first, offset))
        else:
            table.uniform[loop.index] = table.helper(operator.add, table.renewed(start), offset)


def _ends_the_call(arm: Block) -> bool:
    return any(getattr(s, "function", None) in (rt.throw, rt.leave) for s in arm.body)


def _is_harmless(statement: object) -> bool:
    """Whether it can also run in the lanes that do not reach it."""
    if isinstance(statement, If):
        return all(_is_harmless(inner) for arm in blocks_of(statement) for inner in arm.body)
    if not isinstance(statement, Call) or statement.function not in _HARMLESS:
        return False
    return not statement.entry.user and isinstance(statement.results[0].kind, Scalar)
