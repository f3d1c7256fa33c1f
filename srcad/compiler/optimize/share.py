"""Computes a repeated expression once, where the first result is still in scope and still valid."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, holds_memory, is_on_numbers
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Operand,
    Value,
    blocks_of,
    calls_in,
    inputs_of,
    map_values,
    replace_inputs,
)
from srcad.compiler.ir.verifier import verified
from srcad.kinds import Array, Scalar, Stack
from srcad.rules.entry import Effect
from srcad.rules.table import key_of


@verified
def share_repeats(block: Block) -> None:
    _Sharing(block).visit(block)


def operand_key(operand: Operand) -> Hashable:
    """Equal only for operands that cannot be told apart: not for 0.0 and -0.0, or 1 and True."""
    if type(operand) is Value:
        return operand
    cls: type = type(operand)
    if type(operand) is tuple or type(operand) is list:
        return cls, *map(operand_key, operand)
    if type(operand) is slice:
        return cls, *map(operand_key, (operand.start, operand.stop, operand.step))
    if type(operand) is dict:
        return cls, *((key, operand_key(item)) for key, item in operand.items())
    return cls, key_of(operand), repr(operand) if isinstance(operand, float | complex) else None


class _Sharing:
    def __init__(self, block: Block) -> None:
        # It is taken before anything changes, and only if there is any memory.
        self.memory = Memory(Block() if all(map(is_on_numbers, calls_in(block))) else block)
        self.first: dict[Hashable, Call] = {}
        self.replacements: dict[Value, Value] = {}

    def replace(self, value: Value) -> Value:
        return self.replacements.get(value, value)

    def visit(self, block: Block) -> None:
        added, body = [], []
        for statement in block.body:
            if self.replacements and not self.replacements.keys().isdisjoint(inputs_of(statement)):
                replace_inputs(statement, self.replace)
            if not isinstance(statement, Call):
                for inner in blocks_of(statement):
                    self.visit(inner)
            elif self.can_share(statement):
                key = (
                    key_of(statement.function),
                    statement.entry.user,
                    operand_key(statement.kwargs) if statement.kwargs else None,
                    *[x if type(x) is Value else operand_key(x) for x in statement.args],
                )
                earlier = self.first.get(key)
                if earlier is not None and self.still_holds(earlier, statement):
                    self.adopt(earlier, statement)
                    continue
                self.first[key] = statement
                added.append(key)
            body.append(statement)
        block.body, block.yields = body, map_values(block.yields, self.replace)
        for key in added:
            self.first.pop(key, None)

    def can_share(self, call: Call) -> bool:
        if call.entry.effect is not Effect.NONE or not call.results:
            return False
        if is_on_numbers(call):
            return True
        if any(isinstance(value.kind, Stack) for value in inputs_of(call)):
            return False
        if call.function is np.zeros or call.function is np.empty:
            return False
        for result in call.results:
            if not isinstance(result.kind, Scalar | Array):
                return False
            has_identity = self.memory.is_written(result) or self.memory.escapes(result)
            if has_identity and result not in self.memory.view:
                return False
        return True

    def still_holds(self, earlier: Call, call: Call) -> bool:
        if is_on_numbers(call) or call.function is rt.dim or call.results[0] in self.memory.view:
            return True
        first, then = self.memory.site[earlier], self.memory.site[call]
        arrays = filter(holds_memory, inputs_of(call))
        return not any(self.memory.written_between(array, first, then) for array in arrays)

    def adopt(self, earlier: Call, call: Call) -> None:
        earlier.derived &= call.derived
        earlier.is_watched |= call.is_watched
        for kept, dropped in zip(earlier.results, call.results, strict=True):
            self.replacements[dropped] = kept
            if kept.name is None and kept.role is None and not call.derived:
                kept.name = dropped.name
