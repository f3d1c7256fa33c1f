"""Gives the backward sweep the contents that arrays had before later writes changed them.

There are two ways: copy what is read, or save what is overwritten and undo the writes, on a copy
of the array. An in-place factorisation reads far more than it writes, and a stencil update may
do the opposite. Both ways are emitted, and `settle` keeps the cheaper for each array.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict
from dataclasses import field

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Family, Memory, Site, is_on_numbers, is_write
from srcad.compiler.autodiff.builder import Builder, label
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Statement,
    Value,
    all_blocks,
    calls_in,
    inputs_of,
    is_basic_index,
    map_values,
    substitute,
    walk,
)
from srcad.compiler.specialize import arrays
from srcad.datatypes import dataclass
from srcad.kinds import Array, Scalar
from srcad.rules.entry import Form


@dataclass
class _Reading:
    """`stand_in` reads the undone array in place of `original`, which `call` read or made."""

    stand_in: Value
    original: Value
    call: Call


@dataclass
class _Plan:
    copy: Value | None = None
    readings: list[_Reading] = field(default_factory=list)
    undoing: list[Statement] = field(default_factory=list)
    # For each write, its loop depth plus the axes that it writes: the order of what it saves.
    orders: list[int] = field(default_factory=list)


class Overwrites:
    def __init__(self, builder: Builder, memory: Memory) -> None:
        self.builder, self.memory = builder, memory
        self._before: dict[Statement, list[Statement]] = defaultdict(list)
        self._after: dict[Statement, list[Statement]] = defaultdict(list)
        self._copies: dict[tuple[Value, Call], Value] = {}
        self._plans: dict[Family, _Plan] = {}
        self._scalar_reads: dict[Value, Call] = {}
        if builder.settings.optimize:
            self._find_candidates()

    def _find_candidates(self) -> None:
        memory = self.memory
        for family in memory.families():
            if family.region.written == [family] and not family.receives:
                self._plans[family] = _Plan()
        for loop in memory.site:
            if isinstance(loop, Loop) and loop.recomputes:
                for write in filter(is_write, calls_in(loop.body)):
                    self._plans.pop(memory.family(write.subject), None)
        looping = set()
        for call, site in memory.site.items():
            if not isinstance(call, Call) or call.entry.form is not Form.MEMORY or not call.args:
                continue
            if is_write(call):
                family = memory.family(call.subject)
                if not is_basic_index(call.args[1]):
                    self._plans.pop(family, None)
                if len(site.loops) > family.depth:
                    looping.add(family)
            elif call.function is operator.getitem and isinstance(call.results[0].kind, Scalar):
                self._scalar_reads[call.results[0]] = call
        self._plans = {family: plan for family, plan in self._plans.items() if family in looping}

    def enter(self, block: Block) -> None:
        """At the start of a block's mirror, copies the arrays that the block made."""
        made = {result for statement in block.body for result in statement.results}
        for family, plan in self._plans.items():
            if plan.copy is None and (family.external or family.root in made):
                self.builder.at(None)
                plan.copy = label(self.builder.copy(family.root), "rewound", family.root)

    def may_undo(self, call: Call) -> bool:
        return is_write(call) and self.memory.family(call.subject) in self._plans

    def undo(self, write: Call) -> None:
        if not self.may_undo(write):
            return
        builder, target, index = self.builder, write.subject, write.args[1]
        plan, saving = self._plans[self.memory.family(target)], Block()
        with builder.deriving(saving):
            old = label(builder.copy(builder.read(target, index)), "old", target)
        self._before[write] += saving.body
        builder.emit(operator.setitem, self._rewound(target), index, old)
        plan.undoing.append(builder.machine.block.body[-1])
        plan.orders.append(len(self.memory.site[write].loops) + arrays.numeric_kind(old).ndim)

    def as_seen(self, call: Call) -> Call:
        """The call, with operands and results that will still hold what it saw."""
        if is_on_numbers(call) and self._scalar_reads.keys().isdisjoint(inputs_of(call)):
            return call
        parts = call.args, call.kwargs, call.results
        args, kwargs, results = map_values(parts, lambda value: self._value(value, call))
        return dataclasses.replace(call, args=args, kwargs=kwargs, results=results)

    def operand(self, operand: Operand, call: Call) -> Operand:
        seen: Operand = map_values(operand, lambda value: self._value(value, call))
        return seen

    def _value(self, value: Value, call: Call) -> Value:
        memory, site = self.memory, self.memory.site[call]
        if read := self._scalar_reads.get(value):
            array, index = read.subject, read.args[1]
            plan = self._plans.get(memory.family(array))
            is_current = not memory.written_between(array, memory.site[read], site)
            if plan and is_current and is_basic_index(index) and memory.overwritten(array, site):
                stand_in = self.builder.read(self._rewound(array), index)
                plan.readings.append(_Reading(stand_in, value, call))
                return stand_in
        if not isinstance(value.kind, Array):
            return value
        is_own_index = is_write(call) and memory.region(value) is memory.region(call.subject)
        if not (is_own_index or memory.overwritten(value, site)):
            return value
        plan = self._plans.get(memory.family(value))
        if plan is None or is_write(call):
            return self._copy(value, call)
        stand_in = self._rewound(value)
        if stand_in is plan.copy:
            stand_in = self.builder.read(stand_in, ...)
        plan.readings.append(_Reading(stand_in, value, call))
        return stand_in

    def on_entry(self, root: Value, loop: Loop) -> Value:
        """An array that will still hold what `root` held when the current pass began."""
        first = loop.body.body[0] if loop.body.body else None
        if first is None:
            return root
        site = self.memory.site[first]
        if not self.memory.overwritten(root, Site(site.position - 1, site.loops)):
            return root
        saving = Block()
        with self.builder.deriving(saving):
            self.builder.at(loop.origin)
            copy = self.builder.copy(root)
        self._before[first][:0] = saving.body
        return copy

    def _rewound(self, value: Value) -> Value:
        view = self.memory.view.get(value)
        if view is None:
            copy = self._plans[self.memory.family(value)].copy
            assert copy is not None
            return copy
        return self.builder.repeat(view, self._rewound(view.subject), *view.args[1:])

    def _copy(self, value: Value, call: Call) -> Value:
        if (value, call) not in self._copies:
            saving = Block()
            with self.builder.deriving(saving):
                self.builder.at(call.origin)
                self._copies[value, call] = self.builder.copy(value)
            (self._after if value in call.results else self._before)[call] += saving.body
        return self._copies[value, call]

    def settle(self, block: Block) -> None:
        """Chooses the way for each array, given the block with both sweeps in it."""
        read = {
            value
            for statement in walk(block)
            if getattr(statement, "function", None) is not rt.dim
            for value in inputs_of(statement)
        }
        replacements: dict[Value, Operand] = {}
        unwanted: set[Statement] = set()
        # Machine code drops the copies that turn out needless, so undoing must win by an order.
        ranks = 2 if self.builder.settings.interpreted else 1
        for plan in self._plans.values():
            needed = {(r.original, r.call) for r in plan.readings if r.stand_in in read}
            orders = [len(self.memory.site[call].loops) + _ndim(value) for value, call in needed]
            if _cost(plan.orders)[:ranks] < _cost(orders)[:ranks]:
                continue
            unwanted.update(plan.undoing)
            for reading in plan.readings:
                original = reading.original
                is_array = isinstance(original.kind, Array)
                kept = self._copy(original, reading.call) if is_array else original
                replacements[reading.stand_in] = kept
        substitute(block, replacements)
        self.insert(block, unwanted)

    def insert(self, block: Block, unwanted: set[Statement]) -> None:
        """Puts the statements that save contents into the forward sweep."""
        for inner in all_blocks(block):
            inner.body = [
                each
                for statement in inner.body
                if statement not in unwanted
                for each in (
                    *self._before.pop(statement, ()),
                    statement,
                    *self._after.pop(statement, ()),
                )
            ]

    @property
    def is_undecided(self) -> bool:
        return bool(self._plans)


def _ndim(value: Value) -> int:
    return arrays.numeric_kind(value).ndim


def _cost(orders: list[int]) -> tuple[int, int]:
    """Comparable: the highest order, and how often it occurs."""
    highest = max(orders, default=-1)
    return highest, orders.count(highest)
