"""Rewrites a loop whose passes are independent as operations on arrays, with a lane for each.

    for i in range(1, n):                 d = x[1:n] - x[0 : n - 1]
        d = x[i] - x[i - 1]         ->    rows = np.flatnonzero(d > 0)
        if d > 0:                         s += np.sum(np.log(d[rows]))
            s += np.log(d)

An inner loop gets a lane for each of its own passes, if these are independent too.
"""

from __future__ import annotations

import dataclasses
import operator

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Family
from srcad.compiler.analysis.bounds import value_of
from srcad.compiler.analysis.influence import Influence, Node
from srcad.compiler.analysis.lengths import Length
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching.body import Plan
from srcad.compiler.batching.control import Batching
from srcad.compiler.batching.lanes import Lanes, Ramp
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    calls_in,
    operand_kind,
    walk,
)
from srcad.compiler.loops.dependence import is_parallel, written_families
from srcad.compiler.loops.facts import FEWEST_PASSES, MOST_ENTRIES, Facts
from srcad.compiler.loops.sums import RunningSum
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_inexact

# With this many numbers in one pass, NumPy's cost of a call is already paid.
LONG_ROW = 256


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


class _Widening(Batching):
    def __init__(self, builder: Builder, facts: Facts, loop: Loop) -> None:
        self.facts, self.bounds, self.outermost = facts, facts.bounds, loop
        self._start = facts.memory.site[loop].position
        for family in written_families(loop, facts.memory):
            may_be_shared = any(map(self._is_shared, family.region.families))
            if family.receives and may_be_shared and not self._is_shared(family):
                raise NotStatic("an array that is written passes through a branch or loop")
        if any(is_inexact(total.kind) and _dtype(total) != np.float64 for total in loop.results):
            raise NotStatic("a narrow sum would be rounded differently")
        self._flattened: set[Loop] = set()
        plan = Plan(facts.memory, facts.bounds, self._varying(), self._is_shared, True, loop.is_map)
        if not loop.is_map:
            plan.admit = self._require_short
        super().__init__(builder, plan, Lanes(None, self.bounds.most(self.bounds.span(loop))))

    def _is_shared(self, family: Family) -> bool:
        return family.born.position <= self._start

    def _varying(self) -> set[Node]:
        """Also chooses the inner loops whose passes become lanes."""
        loop = self.outermost
        assert loop.index is not None
        influence = Influence(loop.body, self.facts.memory, self._is_shared)
        varying = influence.reached_from([loop.index, *loop.body.params])
        for inner in walk(loop.body):
            if isinstance(inner, Loop) and self._is_worth_flattening(inner, inner in varying):
                assert inner.index is not None
                self._flattened.add(inner)
                varying |= influence.reached_from([inner, inner.index])
        return varying

    def _is_worth_flattening(self, loop: Loop, is_ragged: bool) -> bool:
        if loop.bounds is None or loop.bounds[2] != 1 or loop.reverse or loop.condition is not None:
            return False
        passes = self.bounds.most(self.bounds.span(loop))
        if not is_ragged and passes is not None and value_of(passes) < FEWEST_PASSES:
            return False
        has_stacks = any(call.function in (rt.push, rt.pop) for call in calls_in(loop.body))
        return not has_stacks and is_parallel(loop, self.facts.memory, self.bounds)

    def run(self) -> list[Operand]:
        loop, table = self.outermost, self.table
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
        self._require_room(1)
        for slot, result in enumerate(loop.results):
            if self._needs_order(result):
                self._require_one_term(loop, slot)
            else:
                self.totals[slot] = loop.inits[slot]
                self.slots.update(dict.fromkeys(RunningSum.of(loop, slot).uses, slot))
        for slot, terms in self._terms(loop).items():
            self.totals[slot] = self._in_order(loop.inits[slot], terms)
        return [self._as_result(self.totals[k], result) for k, result in enumerate(loop.results)]

    def call(self, call: Call) -> None:
        if self.slots.keys().isdisjoint(call.results):
            super().call(call)
        else:
            self._add_to_total(call)

    def loop(self, loop: Loop) -> None:
        if loop in self._flattened:
            self._flatten(loop)
        else:
            super().loop(loop)

    def _needs_order(self, total: Value) -> bool:
        return total in self.facts.decisive and is_inexact(total.kind)

    def _terms(self, loop: Loop) -> dict[int, Value]:
        """Runs the body. Returns what each pass adds to the sums that are not running totals."""
        table, slots = self.table, self.own_slots(loop.body.params)
        for slot in slots:
            param, init = loop.body.params[slot], loop.inits[slot]
            if not arrays.is_array(init):
                zero = _dtype(param).type(0)
                table.uniform[param] = zero if _dtype(param).char in "efF" else zero.item()
            else:
                table.define(param, table.helper(np.zeros_like, self.body.spread(init)))
        self.block(loop.body)
        self.builder.at(loop.origin)
        return {slot: self.body.spread(loop.body.yields[slot]) for slot in slots}

    def _in_order(self, init: Operand, terms: Value) -> Operand:
        apply = self.builder.apply
        joined = apply(np.concatenate, (apply(np.array, (init,)), terms))
        return self.builder.read(apply(np.cumsum, joined, 0), -1)

    def _add_to_total(self, call: Call) -> None:
        (term,) = [x for x in call.args if x not in self.slots]
        slot = self.slots[call.results[0]]
        terms, total = self.body.spread(term, call.results[0]), self.totals[slot]
        emitted = self.builder.machine.block.body
        start = len(emitted)
        added = self.builder.apply(np.sum, terms, **{"axis": 0} if arrays.is_array(term) else {})
        is_first = type(total) is not Value and total == 0 and call.function is operator.add
        total = added if is_first else self.builder.apply(call.function, total, added)
        for each in calls_in(Block(emitted[start:])):
            each.is_watched = call.is_watched
        self.totals[slot] = self._as_result(total, call.results[0])

    def _as_result(self, total: Operand, result: Value) -> Operand:
        kind, builder = arrays.numeric_kind(result), self.builder
        total = builder.as_kind(total, result)
        is_ordered = getattr(operand_kind(total), "contiguous", False)
        if isinstance(kind, Scalar) and kind.python and arrays.numeric_kind(total) != kind:
            total = builder.apply(float if is_inexact(kind) else int, total)
        elif isinstance(kind, Array) and kind.contiguous > is_ordered:
            total = builder.copy(total)
        if type(total) is Value and total.name is None:
            total.name = result.name
        return total

    def _require_one_term(self, loop: Loop, slot: int) -> None:
        """Only then can a sum be taken in the order that the loop had."""
        if loop.step < 0 or loop.reverse or len(RunningSum.of(loop, slot).calls) > 1:
            raise NotStatic("the order of a sum decides a comparison")

    def _flatten(self, loop: Loop) -> None:
        assert loop.bounds is not None and loop.index is not None
        table, builder, outer = self.table, self.builder, self.table.lanes.most
        rows, index = table.ranges(*(self.body.spread(end, loop.index) for end in loop.bounds[:2]))
        most, passes = None, self.bounds.most(self.bounds.span(loop))
        if outer is not None and passes is not None:
            most = self.bounds.compute(operator.mul, outer, passes)
        with self.in_lanes(rows, most):
            self._require_room(1)
            table.define(loop.index, index)
            terms = self._terms(loop)
        for slot, term in terms.items():
            result = loop.results[slot]
            if self._needs_order(result):
                self._require_one_term(loop, slot)
            total = builder.copy(self.body.spread(loop.inits[slot], result))
            builder.emit(rt.scatter_add, total, rows, term)
            table.define(result, total)

    def _require_room(self, row: Length) -> None:
        most = self.table.lanes.most
        entries = row if most is None else self.bounds.compute(operator.mul, most, row)
        if not self.bounds.stays_below(entries, MOST_ENTRIES):
            raise NotStatic("the arrays would be too large")

    def _require_short(self, array: Value) -> None:
        row: Length = 1
        for length in self.bounds.shapes.of(array):
            most = self.bounds.most(self.bounds.form_of(length))
            if most is None:
                raise NotStatic("an array's size is not known")
            row = self.bounds.compute(operator.mul, row, most)
        if not self.bounds.stays_below(row, LONG_ROW):
            raise NotStatic("one pass has enough work")
        self._require_room(row)


def _dtype(value: Value) -> np.dtype[np.generic]:
    return arrays.numeric_kind(value).dtype
