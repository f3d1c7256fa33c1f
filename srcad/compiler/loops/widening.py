"""Rewrites a loop whose passes are independent as operations on arrays.

    for i in range(1, n):                 d = x[1:n] - x[0 : n - 1]
        d = x[i] - x[i - 1]         ->    rows = np.flatnonzero(d > 0)
        if d > 0:                         s += np.sum(np.log(d[rows]))
            s += np.log(d)

A branch runs on the lanes that take it. An inner loop gets a lane for each of its own passes, if
these are independent too, and otherwise stays a loop.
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
    inputs_of,
    operand_kind,
)
from srcad.compiler.loops.body import Body, Facts
from srcad.compiler.loops.bounds import value_of
from srcad.compiler.loops.dependence import is_parallel
from srcad.compiler.loops.lanes import INDICES, Lanes, Ramp
from srcad.compiler.loops.operations import require_all
from srcad.compiler.loops.sums import RunningSum
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_inexact

# Fewer passes than this do not pay for NumPy's cost of a call.
FEWEST_PASSES = 16
_HARMLESS = {operator.add, operator.sub, operator.mul, operator.neg, operator.not_, abs}
_HARMLESS |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}


def widen(builder: Builder, facts: Facts, loop: Loop, has_passes: bool = False) -> list[Operand]:
    """Emits the work of a parallel loop, and returns its results."""
    if has_passes or facts.bounds.is_natural(facts.bounds.span(loop) - 1):
        return _Widening(builder, facts, loop).run()
    assert loop.bounds is not None
    start, stop, _ = loop.bounds
    is_entered = builder.apply(operator.lt if loop.step > 0 else operator.gt, start, stop)
    results = [dataclasses.replace(result) for result in loop.results]
    branch = If(is_entered, Block(), Block(yields=list(loop.inits)), results, loop.origin)
    with builder.machine.inside(branch.then):
        branch.then.yields = _Widening(builder, facts, loop).run()
    builder.machine.block.body.append(branch)
    return list(results)


class _Widening:
    def __init__(self, builder: Builder, facts: Facts, loop: Loop) -> None:
        self.builder, self.facts, self.loop = builder, facts, loop
        self.body, self.bounds = Body(builder, facts, loop), facts.bounds
        self.table = self.body.table
        # The loop's sums whose order is free. A term is summed over its lanes where it is added.
        self.totals: dict[int, Operand] = {}
        self.slots: dict[Value, int] = {}

    def run(self) -> list[Operand]:
        loop, table = self.loop, self.table
        assert loop.bounds is not None and loop.index is not None
        (start, stop, _), step = loop.bounds, loop.step
        if step < 0:
            start, stop = (table.helper(operator.add, end, 1) for end in (stop, start))
        table.lanes.count = table.helper(operator.sub, stop, start)
        if step > 1:
            padded = table.helper(operator.add, table.lanes.count, step - 1)
            table.lanes.count = table.helper(operator.floordiv, padded, step)
            stop = table.helper(operator.mul, table.lanes.count, step)
            stop = table.helper(operator.add, start, stop)
        table.define_ramp(loop.index, Ramp(start, stop, abs(step)))
        self.body.require_room(1)
        for slot, result in enumerate(loop.results):
            if self._needs_order(result):
                self._require_one_term(loop, slot)
            else:
                self.totals[slot] = loop.inits[slot]
                self.slots.update(dict.fromkeys(RunningSum.of(loop, slot).uses, slot))
        for slot, terms in self._terms(loop).items():
            self.totals[slot] = self._in_order(loop.inits[slot], terms)
        return [self._as_result(self.totals[k], result) for k, result in enumerate(loop.results)]

    def _needs_order(self, total: Value) -> bool:
        return total in self.facts.decisive and is_inexact(total.kind)

    def _terms(self, loop: Loop) -> dict[int, Value]:
        """Runs the body. Returns what each pass adds to the sums that are not running totals."""
        table, slots = self.table, self._own_slots(loop.body.params)
        for slot in slots:
            param, init = loop.body.params[slot], loop.inits[slot]
            if not arrays.is_array(init):
                table.uniform[param] = arrays.numeric_kind(param).dtype.type(0).item()
            else:
                table.define(param, table.helper(np.zeros_like, self.body.spread(init)))
        self._block(loop.body)
        self.builder.at(loop.origin)
        return {slot: self.body.spread(loop.body.yields[slot]) for slot in slots}

    def _own_slots(self, values: list[Value]) -> list[int]:
        return [slot for slot, value in enumerate(values) if value not in self.slots]

    def _in_order(self, init: Operand, terms: Value) -> Operand:
        apply = self.builder.apply
        joined = apply(np.concatenate, (apply(np.array, (init,)), terms))
        return self.builder.read(apply(np.cumsum, joined, 0), -1)

    def _add_to_total(self, call: Call) -> None:
        slot, (term,) = self.slots[call.results[0]], [x for x in call.args if x not in self.slots]
        terms, total = self.body.spread(term, call.results[0]), self.totals[slot]
        added = self.builder.apply(np.sum, terms, **{"axis": 0} if arrays.is_array(term) else {})
        is_first = type(total) is not Value and total == 0 and call.function is operator.add
        total = added if is_first else self.builder.apply(call.function, total, added)
        self.totals[slot] = self._as_result(total, call.results[0])

    def _as_result(self, total: Operand, result: Value) -> Operand:
        kind, builder = arrays.numeric_kind(result), self.builder
        total = builder.as_kind(total, result)
        if isinstance(kind, Scalar) and kind.python and arrays.numeric_kind(total) != kind:
            total = builder.apply(float if is_inexact(kind) else int, total)
        elif isinstance(kind, Array) and kind.contiguous > getattr(
            operand_kind(total), "contiguous", False
        ):
            total = builder.copy(total)
        if type(total) is Value and total.name is None:
            total.name = result.name
        return total

    def _require_one_term(self, loop: Loop, slot: int) -> None:
        """Only then can a sum be taken in the order that the loop had."""
        is_forward = loop.step > 0 and not loop.reverse
        if not is_forward or len(RunningSum.of(loop, slot).calls) > 1:
            raise NotStatic("the order of a sum decides a comparison")

    def _block(self, block: Block) -> None:
        for statement in block.body:
            self.builder.at(statement.origin)
            self.builder.machine.step()
            if statement.origin and statement.origin.errstate:
                raise NotStatic("floating-point errors are silenced")
            if isinstance(statement, Call):
                self._call(statement)
            elif isinstance(statement, If):
                self._branch(statement)
            else:
                self._inner_loop(statement)

    def _call(self, call: Call) -> None:
        kinds = [value.kind for value in (*inputs_of(call), *call.results)]
        if any(is_inexact(kind) and getattr(kind, "dtype", None) != np.float64 for kind in kinds):
            raise NotStatic("the precision of a Python number depends on what it meets")
        if self.slots.keys().isdisjoint(call.results):
            self.body.call(call)
        else:
            self._add_to_total(call)

    def _branch(self, branch: If) -> None:
        table, builder = self.table, self.builder
        if not table.varies(branch.condition):
            self._uniform_branch(branch)
            return
        taken = builder.in_dtype(self.body.wide(as_value(branch.condition)), np.dtype(bool))
        arms = blocks_of(branch)
        if any(map(_ends_the_call, arms)):
            is_first = _ends_the_call(branch.then)
            require_all(table.carrier({}), operator.eq, taken, not is_first)
            self._block(arms[is_first])
            for result, *yielded in self._merged(branch):
                table.define(result, self.body.spread(yielded[is_first], result))
            return
        shapes = self.bounds.shapes
        for _, *yielded in self._merged(branch):
            if UNDEFINED in yielded or not shapes.same(*map(shapes.of, yielded)):
                raise NotStatic("a shape depends on a branch")
        adds = not self.slots.keys().isdisjoint(branch.results)
        if not adds and _is_harmless(branch):
            self._select(branch, taken)
        else:
            self._split(branch, taken)

    def _merged(self, branch: If) -> list[tuple[Value, Operand, Operand]]:
        """Each result with what the arms yield for it, running totals aside."""
        slots = self._own_slots(branch.results)
        return [(branch.results[k], branch.then.yields[k], branch.orelse.yields[k]) for k in slots]

    def _select(self, branch: If, taken: Value) -> None:
        """Works out both arms in every lane."""
        table = self.table
        self._block(branch.then)
        self._block(branch.orelse)
        self.builder.at(branch.origin)
        for result, *pair in self._merged(branch):
            kind, carrier = arrays.numeric_kind(result), self.body.carrier(pair)
            mask = self.builder.read(taken, (..., *[None] * kind.ndim)) if kind.ndim else taken
            choices = (carrier.aligned(table.renewed(each), kind.ndim) for each in pair)
            chosen: Value = table.helper(np.where, mask, *choices)
            table.define(result, self.builder.in_dtype(chosen, kind.dtype))

    def _split(self, branch: If, taken: Value) -> None:
        """Runs each arm in the lanes that take it. An empty arm gives the values to start from."""
        table, builder = self.table, self.builder
        slots, wholes = self._own_slots(branch.results), list[Value]()
        arms = [(branch.then, taken), (branch.orelse, table.helper(operator.invert, taken))]
        for arm, mask in sorted(arms, key=lambda pair: bool(pair[0].body)):
            pairs = [(arm.yields[slot], branch.results[slot]) for slot in slots]
            if not arm.body:
                wholes = [builder.copy(self.body.spread(*pair)) for pair in pairs]
                continue
            rows = table.helper(np.flatnonzero, mask, kind=INDICES)
            with self._in_lanes(rows, table.lanes.most):
                self._block(arm)
                builder.at(branch.origin)
                parts = [self.body.spread(*pair) for pair in pairs]
            wholes = wholes or [*map(table.zeros, parts)]
            for whole, part in zip(wholes, parts, strict=True):
                builder.emit(operator.setitem, whole, mask, part)
        for slot, whole in zip(slots, wholes, strict=True):
            table.define(branch.results[slot], whole)

    @contextlib.contextmanager
    def _in_lanes(self, rows: Value, most: Length | None) -> Iterator[None]:
        outer, rows.name = self.table.lanes, "rows"
        self.table.lanes = Lanes(self.builder.shape(rows)[0], most, outer, rows)
        try:
            yield
        finally:
            self.table.lanes = outer

    def _uniform_branch(self, branch: If) -> None:
        table, machine = self.table, self.builder.machine
        again = If(table.renewed(branch.condition), Block(), Block(), [], branch.origin)
        arms, before = list(zip(blocks_of(branch), blocks_of(again), strict=True)), self.totals
        wide = set()
        for arm, block in arms:
            self.totals = dict(before)
            with machine.inside(block):
                if _ends_the_call(arm):
                    self.builder.emit(rt.require, False)
                    block.yields = [UNDEFINED] * len(branch.results)
                    continue
                self._block(arm)
            block.yields = [*map(self._total_or, arm.yields, branch.results)]
            wide |= {slot for slot, operand in enumerate(block.yields) if table.varies(operand)}
        for _, block in arms:
            with machine.inside(block):
                block.yields = [
                    self.body.spread(operand, branch.results[slot])
                    if slot in wide and operand is not UNDEFINED
                    else table.renewed(operand)
                    for slot, operand in enumerate(block.yields)
                ]
        self.totals = before
        again.results = [self._receiver(v, slot in wide) for slot, v in enumerate(branch.results)]
        machine.block.body.append(again)

    def _total_or(self, operand: Operand, target: Value) -> Operand:
        return self.totals[self.slots[target]] if target in self.slots else operand

    def _carried(self, operand: Operand, target: Value) -> Operand:
        if target in self.slots:
            return self.totals[self.slots[target]]
        return self.body.spread(operand, target)

    def _receiver(self, value: Value, varies: bool = True) -> Value:
        """A new result or parameter of a branch or loop."""
        if value in self.slots:
            new = self.totals[self.slots[value]] = dataclasses.replace(value)
        elif varies:
            kind = arrays.numeric_kind(value)
            self.table.define(value, new := Value(Array(kind.dtype, kind.ndim + 1)))
        else:
            new = self.table.uniform[value] = dataclasses.replace(value)
        return new

    def _inner_loop(self, loop: Loop) -> None:
        if loop.bounds is None or loop.index is None or loop.condition is not None:
            raise NotStatic("the lanes of an inner loop end at different times")
        passes = self.bounds.most(self.bounds.span(loop)) if loop.bounds[2] == 1 else None
        is_short = passes is not None and value_of(passes) < FEWEST_PASSES
        is_worth_it = loop.bounds[2] == 1 and (self.table.varies(loop.bounds) or not is_short)
        if is_worth_it and not loop.reverse and is_parallel(loop, self.facts.memory, self.bounds):
            self._flatten(loop, passes)
        elif self.table.varies(loop.bounds) or loop.recomputes:
            raise NotStatic("the lanes of an inner loop end at different times")
        else:
            self._keep(loop)

    def _keep(self, loop: Loop) -> None:
        assert loop.bounds is not None and loop.index is not None
        table, params = self.table, loop.body.params
        if UNDEFINED in (*loop.inits, *loop.body.yields):
            raise NotStatic("a carried value is not defined")
        inits = [*map(self._carried, loop.inits, params)]
        body = Block(params=[*map(self._receiver, params)])
        index = self._receiver(loop.index, varies=False)
        with self.builder.machine.inside(body):
            self._block(loop.body)
            body.yields = [*map(self._carried, loop.body.yields, params)]
        start, stop, step = table.renewed(loop.bounds)
        again = dataclasses.replace(loop, bounds=(start, stop, step), index=index)
        again.inits, again.body, again.results = inits, body, [*map(self._receiver, loop.results)]
        self.builder.machine.block.body.append(again)

    def _flatten(self, loop: Loop, passes: Length | None) -> None:
        assert loop.bounds is not None and loop.index is not None
        table, builder, outer = self.table, self.builder, self.table.lanes.most
        rows, index = table.ranges(*(self.body.spread(end, loop.index) for end in loop.bounds[:2]))
        most = None
        if outer is not None and passes is not None:
            most = self.bounds.compute(operator.mul, outer, passes)
        with self._in_lanes(rows, most):
            self.body.require_room(1)
            table.define(loop.index, index)
            terms = self._terms(loop)
        for slot, term in terms.items():
            result = loop.results[slot]
            if self._needs_order(result):
                self._require_one_term(loop, slot)
            total = builder.copy(self.body.spread(loop.inits[slot], result))
            builder.emit(rt.scatter_add, total, rows, term)
            table.define(result, total)


def _ends_the_call(arm: Block) -> bool:
    return any(getattr(s, "function", None) in (rt.throw, rt.leave) for s in arm.body)


def _is_harmless(statement: object) -> bool:
    """Whether it can also run in the lanes that do not reach it."""
    if isinstance(statement, If):
        return all(_is_harmless(inner) for arm in blocks_of(statement) for inner in arm.body)
    if not isinstance(statement, Call) or statement.function not in _HARMLESS:
        return False
    return not statement.entry.user and isinstance(statement.results[0].kind, Scalar)
