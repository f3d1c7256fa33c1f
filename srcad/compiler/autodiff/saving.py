"""Brings the values that the backward sweep reads into its scope: computed again, or saved.

A value from a loop is pushed on a stack of its own, and popped in the loop's mirror. A value from
a branch outside any loop is handed on as a result of the branch.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import field
from typing import Any

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, holds_memory, is_on_numbers
from srcad.compiler.autodiff.reverse import shares_index
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Origin,
    Statement,
    Value,
    blocks_of,
    inputs_of,
    map_values,
    replace_inputs,
    substitute,
    values_in,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize.algebra import is_transpose
from srcad.compiler.optimize.share import operand_key
from srcad.datatypes import dataclass
from srcad.kinds import Scalar, Stack, is_inexact
from srcad.rules import table
from srcad.rules.entry import Effect

# Saving a number costs about as much as this many operations on floats.
_BUDGET = 2.0
_INDEX_COST = 1 / 8
_CHEAP = {
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.getitem, operator.not_),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
}
# These also turn up in the derivatives of other functions.
_DEAR = {"sin", "cos", "sinh", "cosh", "exp", "log"}


@dataclass
class _Mirror:
    """A block of the backward sweep, while its statements are being rebuilt."""

    forward: Block
    origin: Origin | None  # of the statement that is being supplied
    body: list[Statement] = field(default_factory=list)
    available: dict[Value, Operand] = field(default_factory=dict)


@verified
def bring_into_scope(block: Block, recompute: bool) -> None:
    if not any(map(blocks_of, block.body)):
        return
    saving = _Saving(block, recompute)
    if recompute and (twins := dict(_drop_twins(block, {}, saving.needed, False))):
        substitute(block, twins)
        saving = _Saving(block, recompute)
    saving.run()


def _drop_twins(
    block: Block, known: dict[Hashable, Value], needed: set[Value], is_taped: bool
) -> Iterator[tuple[Value, Value]]:
    """Takes out each dear call that the forward sweep made too. Yields its result, and that one's.

    Only a loop that saves its state anyway lends its results, so that no loop gains a tape.
    """
    for statement in list(block.body):
        if isinstance(statement, Call):
            if (twin := known.get(_dear_call(statement))) is not None:
                block.body.remove(statement)
                yield statement.results[0], twin
        elif (forward := statement.mirror) and not getattr(forward, "recomputes", False):
            for inner, lender in zip(blocks_of(statement), blocks_of(forward), strict=True):
                lends = is_taped if isinstance(forward, If) else bool(needed & {*lender.params})
                calls = [each for each in lender.body if lends and isinstance(each, Call)]
                lent = {key: call.results[0] for call in calls if (key := _dear_call(call))}
                yield from _drop_twins(inner, known | lent, needed, lends)


def _dear_call(call: Call) -> Hashable:
    """What identifies it, if it takes longer than to save a number; else None."""
    name = None if call.entry.user else call.entry.name.rpartition(".")[2]
    if name not in _DEAR or len(call.args) != 1 or call.kwargs or not is_on_numbers(call):
        return None
    return call.function, operand_key(call.args[0])


class _Saving:
    def __init__(self, block: Block, recompute: bool) -> None:
        self.top, self.memory = block, Memory(block)
        self.home: dict[Value, Block] = {}
        self.maker: dict[Value, Statement | Block] = {}
        self.around: dict[Block, tuple[Statement, Block]] = {}
        self.needed: set[Value] = set()
        self._survey(block, set())
        self.costs: dict[Value, float] = {}
        if recompute:
            self._choose_recomputed()
        self.mirrors: dict[Block, _Mirror] = {}
        self.after: dict[Statement | Block, list[Statement]] = defaultdict(list)
        self.before: dict[Statement, list[Statement]] = defaultdict(list)

    def run(self) -> None:
        self._rebuild(self.top, _Mirror(self.top, None))
        self._insert(self.top)

    def _survey(self, block: Block, open_blocks: set[Block]) -> None:
        open_blocks.add(block)
        self.home.update(dict.fromkeys(block.params, block))
        for statement in block.body:
            if getattr(statement, "function", None) is not rt.dim:
                self._note_uses(inputs_of(statement), open_blocks)
            for inner in blocks_of(statement):
                self.around[inner] = statement, block
                if isinstance(statement, Loop) and statement.index is not None:
                    self.home[statement.index] = inner
                self._survey(inner, open_blocks)
            self.home.update(dict.fromkeys(statement.results, block))
            self.maker.update(dict.fromkeys(statement.results, statement))
        self._note_uses(values_in(block.yields), open_blocks)
        open_blocks.remove(block)

    def _note_uses(self, values: list[Value], open_blocks: set[Block]) -> None:
        self.needed.update(v for v in values if self.home.get(v, self.top) not in open_blocks)

    def _choose_recomputed(self) -> None:
        """Cheap values whose operands are at hand anyway; they are visited in program order."""
        for value, call in self.maker.items():
            home = self.home[value]
            if not isinstance(call, Call) or not self._is_in_loop(home) or not self._is_cheap(call):
                continue
            if is_transpose(call):
                # The array itself is no more to save, and the backward sweep may well want it.
                self.costs[value] = _INDEX_COST
                self.needed.update(values_in(call.args) if value in self.needed else ())
                continue
            cost = 1.0 if isinstance(value.kind, Scalar) and is_inexact(value.kind) else _INDEX_COST
            for operand in inputs_of(call):
                if self.home.get(operand) is not home or self._is_index(operand):
                    continue
                if operand in self.needed:
                    cost += min(self.costs.get(operand, 0), _INDEX_COST * 2)
                else:
                    cost += self.costs.get(operand, _BUDGET)
            if cost <= _BUDGET:
                self.costs[value] = cost

    def _is_cheap(self, call: Call) -> bool:
        (value, *others), memory = call.results, self.memory
        if others or call.entry.effect is not Effect.NONE or call.entry.user:
            return False
        if value in memory.view or call.function is rt.dim:
            return True
        arrays = filter(holds_memory, inputs_of(call))
        if any(memory.overwritten(array, memory.site[call]) for array in arrays):
            return False
        on_numbers = all(isinstance(operand.kind, Scalar) for operand in inputs_of(call))
        is_plain = call.function in _CHEAP or (on_numbers and not is_inexact(value.kind))
        return isinstance(value.kind, Scalar) and is_plain

    def _is_index(self, value: Value) -> bool:
        loop = self.around[self.home[value]][0]
        return isinstance(loop, Loop) and value is loop.index and shares_index(loop)

    def _is_in_loop(self, block: Block) -> bool:
        while block is not self.top:
            statement, block = self.around[block]
            if isinstance(statement, Loop):
                return True
        return False

    def _rebuild(self, block: Block, mirror: _Mirror) -> None:
        for statement in block.body:
            if isinstance(statement, Call) and self._moved_forward(statement):
                continue
            mirror.origin = statement.origin
            replace_inputs(statement, self._resolve)
            forward = None if isinstance(statement, Call) else statement.mirror
            for k, inner in enumerate(blocks_of(statement)):
                nested = _Mirror(blocks_of(forward)[k] if forward else inner, statement.origin)
                if (
                    isinstance(forward, Loop)
                    and isinstance(statement, Loop)
                    and forward.index is not None
                    and shares_index(forward)
                ):
                    nested.available[forward.index] = statement.index
                if forward:
                    self.mirrors[nested.forward] = nested
                self._rebuild(inner, nested)
                self.mirrors.pop(nested.forward, None)
            if not isinstance(statement, Call):
                statement.mirror = None
            mirror.body.append(statement)
        block.yields = map_values(block.yields, self._resolve)
        block.body = mirror.body

    def _moved_forward(self, call: Call) -> bool:
        """Reads a length in the forward sweep, if that is all that is wanted of an array."""
        if call.function is not rt.dim:
            return False
        array = call.subject
        home = self.home.get(array)
        if home is None or home not in self.mirrors or array in self.needed or array in self.costs:
            return False
        (length,) = call.results
        self.home[length], self.maker[length] = home, self.maker.get(array, home)
        self.after[self.maker[length]].append(call)
        self.costs.pop(length, None)
        call.origin = None
        return True

    def _resolve(self, value: Value) -> Operand:
        mirror = self.mirrors.get(self.home.get(value, self.top))
        if mirror is None:
            return value
        if value not in mirror.available:
            if value in self.costs:
                mirror.available[value] = self._recomputed(value, mirror)
            elif self._is_in_loop(mirror.forward):
                mirror.available[value] = self._saved(value, mirror)
            else:
                mirror.available[value] = self._export(value, mirror.forward)
        return mirror.available[value]

    def _recomputed(self, value: Value, mirror: _Mirror) -> Value:
        call = self.maker[value]
        assert isinstance(call, Call)
        again = dataclasses.replace(call, results=[dataclasses.replace(value)], derived=True)
        again.origin = mirror.origin
        replace_inputs(again, self._resolve)
        mirror.body.append(again)
        return again.results[0]

    def _saved(self, value: Value, mirror: _Mirror) -> Value:
        outermost, block = self.around[mirror.forward]
        while block is not self.top:
            outermost, block = self.around[block]
        stack = Value(Stack(value.kind), None, "saved", _named_after(value, self.maker))
        restored = dataclasses.replace(value)
        maker = self.maker.get(value, mirror.forward)
        self.before[outermost].insert(0, _call(rt.new_stack, (), [stack]))
        self.after[maker].append(_call(rt.push, (stack, value), [], getattr(maker, "origin", None)))
        mirror.body.append(_call(rt.pop, (stack,), [restored], mirror.origin))
        return restored

    def _export(self, value: Value, block: Block) -> Value:
        while block is not self.top:
            branch, outer = self.around[block]
            assert isinstance(branch, If)
            for arm in blocks_of(branch):
                arm.yields.append(value if arm is block else UNDEFINED)
            value, block = dataclasses.replace(value), outer
            branch.results.append(value)
        return value

    def _insert(self, block: Block) -> None:
        body = list(self.after.get(block, ()))
        for statement in block.body:
            body += [*self.before.get(statement, ()), statement, *self.after.get(statement, ())]
            for inner in blocks_of(statement):
                self._insert(inner)
        block.body = body


def _named_after(value: Value, makers: dict[Value, Statement | Block]) -> Value:
    """A copy of `u` is saved as `saved_u`."""
    maker = makers.get(value)
    is_copy = isinstance(maker, Call) and maker.function is rt.snapshot and value.role is None
    return maker.subject if isinstance(maker, Call) and is_copy else value


def _call(
    function: Any, args: tuple[Operand, ...], results: list[Value], origin: Any = None
) -> Call:
    entry = table.builtin(function)
    assert entry is not None
    return Call(function, entry, args, {}, results, origin, derived=True)
