"""Computes before a loop what its passes will compute, where that follows from their indices.

The work is done even if no pass comes to it, so it may raise where the loop would not.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import field
from functools import cached_property

import numpy as np

from srcad.compiler.affine.forms import Index, coefficient, variables_in
from srcad.compiler.analysis.lengths import Length
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Value,
    calls_in,
    clone,
    inputs_of,
    values_in,
    walk,
)
from srcad.compiler.loops.dependence import EarlierWrites, Passes, is_counted
from srcad.compiler.loops.facts import MOST_ENTRIES, Facts
from srcad.compiler.specialize.arrays import numeric_kind
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import INT, Array, Scalar
from srcad.rules.entry import Effect

Indices = frozenset[Value]


@dataclass
class Lines:
    """An array made before the loop, in which a pass finds its part at `own - first`."""

    array: Value
    own: Operand = None  # if every pass takes all of it
    first: Operand = 0
    count: Length = 1
    # The loop's subscripts whose errors other code now raises, so that they may be dropped.
    reads: list[Call] = field(default_factory=list)


class Ahead:
    def __init__(self, builder: Builder, facts: Facts, loop: Loop) -> None:
        self.builder, self.memory, self.bounds = builder, facts.memory, facts.bounds
        self.loop, statements = loop, list(walk(Block([loop])))
        self.makers = {result: each for each in statements for result in each.results}
        loops = [each for each in statements if isinstance(each, Loop)]
        self.loops = {each.index: each for each in loops if each.index}
        self._indices: dict[Value, Indices | None] = {
            index: frozenset([index]) for index in self.loops
        }
        self._indices.update((param, None) for each in loops for param in each.body.params)

    @cached_property
    def writes(self) -> EarlierWrites:
        return EarlierWrites(self.loop, self.memory, self.bounds)

    def indices(self, operand: Operand) -> Indices | None:
        """The indices that it follows from; None if it needs more of the loop than those."""
        found: Indices = frozenset()
        for value in values_in(operand):
            if value in self.makers and value not in self._indices:
                self._indices[value] = self._indices_of(value)
            if (own := self._indices.get(value, frozenset())) is None:
                return None
            found |= own
        return found

    def _indices_of(self, value: Value) -> Indices | None:
        call = self.call_of(value)
        if call is None or (self.memory.is_written(value) and value not in self.memory.view):
            return None
        found = self.indices(inputs_of(call))
        return found if found is not None and self.can_repeat(call) else None

    def is_fixed(self, operand: Operand) -> bool:
        return self.indices(operand) == frozenset()

    def sole_index(self, operand: Operand) -> Value | None:
        indices = self.indices(operand) or ()
        return next(iter(indices)) if len(indices) == 1 else None

    def call_of(self, operand: Operand) -> Call | None:
        maker = self.makers.get(operand) if type(operand) is Value else None
        return maker if isinstance(maker, Call) else None

    def can_repeat(self, call: Call) -> bool:
        """Whether it would give the same before the loop, from the same operands."""
        if call.entry.effect is not Effect.NONE or call.entry.user or call.is_watched:
            return False
        if not all(isinstance(v.kind, Scalar | Array) for v in (*inputs_of(call), *call.results)):
            return False
        return not self.writes.can_reach(call)

    def calls_behind(self, operand: Operand) -> list[Call]:
        """Those in the loop, each after the ones that it reads."""
        found: dict[Call, None] = {}

        def visit(values: list[Value]) -> None:
            for maker in map(self.call_of, values):
                if maker and maker not in found:
                    visit(inputs_of(maker))
                    found[maker] = None

        visit(values_in(operand))
        return list(found)

    def emit(self, operand: Operand, given: Mapping[Value, Operand] | None = None) -> Operand:
        """The operand, as a pass would find it whose indices have the `given` values."""
        block = clone(Block([*self.calls_behind(operand)], [operand]), dict(given or {}))
        self.builder.machine.block.body += block.body
        return block.yields[0]

    def table(
        self, value: Value, window: slice | None = None, row: tuple[Operand, ...] = ()
    ) -> Lines:
        """The value for each value of its index. With a `window`, it lies there in rows of 0."""
        builder, shapes, index = self.builder, self.bounds.shapes, self.sole_index([value, window])
        if index is None or not self.has_span(index) or not (window or shapes.is_fixed(value)):
            raise NotStatic("it does not follow from one index")
        (low, high), count = self.span(index), self.count(index)
        lengths = [self.most(self.bounds.form_of(length)) for length in shapes.of(value)]
        if not self.bounds.stays_below(shapes.lengths.product([count, *lengths]), MOST_ENTRIES):
            raise NotStatic("the table would be too large")
        if lengths and not window:
            with builder.machine.inside(Block()) as sample:
                row = builder.shape(self.emit(value, {index: low}))
            for call in calls_in(sample):
                call.derived = True  # Only its shape is wanted.
            builder.machine.block.body += sample.body
        height = builder.apply(operator.sub, high, low) if low else high
        shape, dtype = (height, *row), numeric_kind(value).dtype
        table = builder.emit(np.zeros, shape, dtype, kind=Array(dtype, len(shape), True))
        table.name, own = "table", Value(INT, index.name)
        loop = Loop((low, high, 1), own, [], Block(), [], origin=self.loops[index].origin)
        with builder.machine.inside(loop.body):
            at = builder.apply(operator.sub, own, low) if low else own
            place = (at, self.emit(window, {index: own})) if window else at
            builder.emit(operator.setitem, table, place, self.emit(value, {index: own}))
        builder.machine.block.body.append(loop)
        reads = [call for call in self.calls_behind(value) if call.function is operator.getitem]
        return Lines(table, index, low, count, reads)

    def most(self, form: Index) -> Length:
        if (most := self.bounds.most(form)) is None:
            raise NotStatic("the data decide a length")
        return most

    # The values that an index takes, in all the passes of the loops around its own.

    def has_span(self, index: Value) -> bool:
        """Whether its loop, and those that it depends on, count by ones between affine bounds."""
        loop, varies = self.loops[index], Passes(self.loop, self.bounds).varies
        if not is_counted(loop) or abs(loop.step) != 1 or loop.bounds is None:
            return False
        if (indices := self.indices(loop.bounds)) is None:
            return False
        own = variables_in(map(self.bounds.form, indices))
        used = variables_in(map(self.bounds.form, loop.bounds))
        is_affine = all(variable in own or not varies(variable) for variable in used)
        return is_affine and all(map(self.has_span, indices))

    def span(self, index: Value) -> tuple[Operand, Operand]:
        return self._last(index, -1), self.builder.apply(operator.add, self._last(index, 1), 1)

    def count(self, index: Value) -> Length:
        loop, form = self.loops[index], self.bounds.form(index)
        if self.is_fixed(loop.bounds):
            return self.most(self.bounds.span(loop))
        return self.bounds.compute(operator.add, self.most(form + 1), self.most(-form))

    def _last(self, index: Value, direction: int) -> Operand:
        """The farthest that it goes, upwards (1) or downwards (-1)."""
        loop, form = self.loops[index], self.bounds.form
        assert loop.bounds is not None
        end, given = loop.bounds[loop.step == direction], {}
        for outer in self.indices(end) or ():
            (variable,) = variables_in([form(outer)])
            given[outer] = self._last(
                outer, -direction if coefficient(form(end), variable) < 0 else direction
            )
        last = self.emit(end, given)
        return self.builder.apply(operator.sub, last, direction) if loop.step == direction else last
