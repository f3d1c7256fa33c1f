"""The backward sweep of a block: its statements from last to first, each replaced by its adjoint.

The sweep reads the forward values that it needs as if all were in scope. `saving` then makes that
true, once the passes have shown which are really needed.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.activity import has_derivative
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.autodiff import rules
from srcad.compiler.autodiff.builder import Builder, derivative_kind
from srcad.compiler.autodiff.cotangents import Cotangents
from srcad.compiler.autodiff.overwrites import Overwrites
from srcad.compiler.autodiff.recomputing import Differentiate, is_recomputed, reverse_pass
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    all_blocks,
    blocks_of,
    calls_in,
    free_values,
    index_items,
    inputs_of,
    is_basic_index,
    operand_kind,
    values_in,
    walk,
)
from srcad.compiler.specialize import arrays
from srcad.kinds import INT, Array, Scalar, Stack
from srcad.rules.entry import Form


class ReverseMode:
    def __init__(
        self, builder: Builder, memory: Memory, active: set[Value], differentiate: Differentiate
    ) -> None:
        self.builder, self.memory, self.differentiate = builder, memory, differentiate
        self.cotangents = Cotangents(builder, memory, active)
        self.overwrites = Overwrites(builder, memory)

    def reverse(self, block: Block) -> None:
        self.overwrites.enter(block)
        for statement in reversed(block.body):
            self.builder.at(statement.origin)
            if isinstance(statement, Call):
                self._call(statement)
            elif not self._matters(statement):
                continue
            elif isinstance(statement, If):
                self._branch(statement)
            else:
                self._loop(statement)

    def _matters(self, region: Statement) -> bool:
        is_active = self.cotangents.is_active
        return any(
            any(map(is_active, statement.results))
            or (isinstance(statement, Call) and self._is_effect_to_reverse(statement))
            for statement in walk(Block([region]))
        )

    def _is_effect_to_reverse(self, call: Call) -> bool:
        if call.function is rt.push or call.function is rt.pop or is_write(call):
            return self.cotangents.is_active(call.args[0]) or self.overwrites.may_undo(call)
        return False

    def _call(self, call: Call) -> None:
        cotangents = self.cotangents
        if is_write(call):
            self.overwrites.undo(call)
            self._write(call)
        elif call.function is rt.push or call.function is rt.pop:
            self._stack(call)
        elif not (has_derivative(call) and any(map(cotangents.is_active, inputs_of(call)))):
            for result in call.results:
                cotangents.take(result)
        elif any(result in cotangents.current for result in call.results):
            found = [cotangents.take_or_zeros(result) for result in call.results]
            if call.entry.form is Form.MEMORY:
                self._read(call, found[0])
            else:
                seen = self.overwrites.as_seen(call)
                self._add_all(
                    rules.gradients(self.builder, call, seen, found, cotangents.is_active)
                )

    def _add_all(self, gradients: Iterator[tuple[Value, Operand]]) -> None:
        """The two halves of `x * x` are summed first, so that they can become one product."""
        totals: dict[Value, Operand] = {}
        for value, g in gradients:
            totals[value] = self.builder.add(totals[value], g, value) if value in totals else g
        for pair in totals.items():
            self.cotangents.add(*pair)

    def _read(self, call: Call, g: Operand) -> None:
        array, index = call.args[0], self.overwrites.operand(call.args[1], call)
        if self.cotangents.is_active(array):
            add = rt.add_to if is_basic_index(index) else rt.scatter_add
            self.builder.emit(add, self.cotangents.buffer(array), index, g)

    def _write(self, call: Call) -> None:
        builder, cotangents = self.builder, self.cotangents
        target, (index, value) = call.subject, call.args[1:]
        root = cotangents.root(target)
        if root not in cotangents.current:
            return
        index = self.overwrites.operand(index, call)
        replaces = call.function is operator.setitem
        is_whole = target is root and (index is ... or index == slice(None))
        if is_whole and replaces and root not in cotangents.pinned:
            g = cotangents.take(root)
        else:
            is_plain = not replaces and target is root
            source = cotangents.current[root] if is_plain else cotangents.buffer(target)
            g = source if is_whole else builder.read(source, index)
            g = builder.copy(g) if is_basic_index(index) else g
            if replaces:
                builder.emit(operator.setitem, source, index, builder.zero_item(target))
        if not cotangents.is_active(value):
            return
        if replaces and _may_repeat(index):
            counts = Array(np.dtype(bool), arrays.numeric_kind(g).ndim)
            last = builder.emit(rt.last_writes, builder.shape(target), index, kind=counts)
            g = builder.apply(np.where, last, g, 0)
        if call.function is rt.subtract_from:
            g = builder.apply(operator.neg, g)
        written = builder.shapes.indexed(target, call.args[1])
        fits = written is not None and builder.shapes.same(written, builder.shapes.of(value))
        cotangents.add(value, builder.reduce_to(g, value, fits))

    def _stack(self, call: Call) -> None:
        cotangents, stack = self.cotangents, call.subject
        if not cotangents.is_active(stack):
            return
        mirror = cotangents.buffer(stack)
        if call.function is rt.pop:
            self.builder.emit(rt.push, mirror, cotangents.take_or_zeros(call.results[0]))
        else:
            assert isinstance(mirror.kind, Stack)
            g = self.builder.emit(rt.pop, mirror, kind=mirror.kind.item)
            if cotangents.is_active(call.args[1]):
                cotangents.add(call.args[1], self.builder.as_kind(g, call.args[1]))

    def _hand_back(self, sources: list[Operand], found: list[Operand | None]) -> None:
        for source, g in zip(sources, found, strict=True):
            if g is not None and self.cotangents.is_active(source):
                self.cotangents.add(source, self.builder.as_kind(g, source))

    def _branch(self, forward: If) -> None:
        builder, cotangents = self.builder, self.cotangents
        found = [cotangents.take(result) for result in forward.results]
        # An arm that made a buffer for the entries that it reads would copy the whole cotangent.
        indexed = {c.args[0] for c in calls_in(Block([forward])) if self._reads_entries(c)}
        # One that an arm hands on, as a growing list is, takes over the result's buffer instead.
        indexed -= {v for arm in all_blocks(Block([forward])) for v in values_in(arm.yields)}
        for value in self._reached(forward):
            if isinstance(value.kind, Stack) or value in indexed:
                cotangents.buffer(cotangents.root(value))
        mirror = If(forward.condition, Block(), Block(), [], forward.origin, True, forward)
        before, buffers = cotangents.current, cotangents.buffers
        arms = list(zip(blocks_of(forward), blocks_of(mirror), strict=True))
        states, owned = [], []
        for arm, block in arms:
            cotangents.current, cotangents.buffers = dict(before), set(buffers)
            with builder.deriving(block):
                self._hand_back(arm.yields, found)
                self.reverse(arm)
            states.append(cotangents.current)
            owned.append(cotangents.buffers)
        cotangents.current, cotangents.buffers = {}, owned[0] & owned[1]
        for value in states[0] | states[1]:
            if states[0].get(value) is states[1].get(value):
                cotangents.current[value] = states[0][value]
                continue
            for state, (_, block) in zip(states, arms, strict=True):
                with builder.deriving(block):
                    builder.at(None)
                    block.yields.append(state[value] if value in state else builder.zeros(value))
            mirror.results.append(Value(derivative_kind(value.kind), None, "d", value))
            cotangents.current[value] = mirror.results[-1]
        builder.machine.block.body.append(mirror)

    def _reads_entries(self, call: Call) -> bool:
        is_read = call.function is operator.getitem and call.entry.form is Form.MEMORY
        return (
            is_read
            and call.results[0] not in self.memory.view
            and any(map(self.cotangents.is_active, call.results))
        )

    def _loop(self, forward: Loop) -> None:
        builder, cotangents, body = self.builder, self.cotangents, forward.body
        slots = [k for k, param in enumerate(body.params) if cotangents.is_active(param)]
        inits = [cotangents.take_or_zeros(forward.results[k]) for k in slots]
        outer = self._reached(forward)
        scalars = [value for value in outer if isinstance(value.kind, Scalar)]
        inits += [cotangents.take_or_zeros(value) for value in scalars]
        roots = [cotangents.root(value) for value in outer if value not in scalars]
        for root in roots:
            cotangents.buffer(root)

        carried = [*(body.params[k] for k in slots), *scalars]
        params, results = (
            [Value(derivative_kind(value.kind), None, "d", value) for value in carried]
            for _ in range(2)
        )
        name = forward.index.name if forward.index and shares_index(forward) else None
        block = Block(params=params)
        mirror = Loop(None, Value(INT, name), inits, block, results)
        mirror.reverse = forward.condition is not None or not forward.reverse
        mirror.origin, mirror.derived, mirror.mirror = forward.origin, True, forward

        pinned, cotangents.pinned = cotangents.pinned, cotangents.pinned | set(roots)
        with builder.deriving(block):
            cotangents.current.update(zip(scalars, params[len(slots) :], strict=True))
            outputs, seeds = [body.yields[k] for k in slots], list[Operand](params[: len(slots)])
            if is_recomputed(forward):
                reverse_pass(self, forward, outputs, seeds)
            else:
                self._hand_back(outputs, seeds)
                self.reverse(body)
            builder.at(None)
            block.yields = [cotangents.take_or_zeros(value) for value in carried]
        cotangents.pinned, mirror.bounds = pinned, _passes(builder, forward)
        builder.machine.block.body.append(mirror)
        builder.at(forward.origin)
        cotangents.current.update(zip(scalars, results[len(slots) :], strict=True))
        self._hand_back([forward.inits[k] for k in slots], list(results[: len(slots)]))

    def _reached(self, region: Statement) -> list[Value]:
        """The active values from outside whose cotangents the region's blocks may change."""
        touched = set(self._touched(region))
        return [value for value in free_values(region) if value in touched]

    def _touched(self, region: Statement) -> Iterator[Value]:
        is_active = self.cotangents.is_active
        for statement in walk(Block([region])):
            operands = values_in([block.yields for block in blocks_of(statement)])
            if isinstance(statement, Call):
                if any(map(is_active, statement.results)) or self._is_effect_to_reverse(statement):
                    operands += inputs_of(statement)
            elif statement is not region:
                operands += inputs_of(statement)
            yield from filter(is_active, operands)


def shares_index(loop: Loop) -> bool:
    """Whether the loop's mirror counts through the same numbers."""
    if loop.condition is None:
        return True
    return loop.bounds is not None and loop.bounds[::2] == (0, 1) and not loop.reverse


def _passes(builder: Builder, loop: Loop) -> tuple[Operand, Operand, Operand]:
    """The range that the mirror runs over. A loop that may end early gets a counter."""
    if loop.condition is None:
        assert loop.bounds is not None
        return loop.bounds
    count, total = Value(INT, role="count"), Value(INT, role="count")
    with builder.deriving(counting := Block()):
        builder.at(None)
        loop.body.yields.append(builder.emit(operator.add, count, 1, kind=INT))
    # It counts first, so that nothing stands between a `break` and the end of the pass.
    loop.body.body[:0] = counting.body
    loop.inits.append(0)
    loop.body.params.append(count)
    loop.results.append(total)
    return 0, total, 1


def _may_repeat(index: Operand) -> bool:
    kinds = map(operand_kind, index_items(index))
    return any(isinstance(kind, Array) and kind.dtype != bool for kind in kinds)
