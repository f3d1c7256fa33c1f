"""Forward mode: each statement is followed by the same step for its tangents.

Tangents lie in memory as their values do. In a region that is written, each array made gets a
tangent of its own, and views, writes, branches and loops are repeated on the tangents.
"""

from __future__ import annotations

import operator

from srcad import runtime as rt
from srcad.compiler.analysis.activity import has_derivative
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.autodiff import rules
from srcad.compiler.autodiff.builder import Builder, derivative_kind
from srcad.compiler.autodiff.naming import named_after
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    blocks_of,
    inputs_of,
)
from srcad.kinds import Array, Kind, Stack
from srcad.rules.entry import Form


class ForwardMode:
    def __init__(self, builder: Builder, memory: Memory, active: set[Value]) -> None:
        self.builder, self.memory, self.active = builder, memory, active
        self._tangents: dict[Value, Operand] = {}

    def tangent(self, operand: Operand) -> Operand | None:
        return self._tangents.get(operand) if type(operand) is Value else None

    def tangent_or_zeros(self, operand: Operand, like: Value | None = None) -> Operand:
        if operand is UNDEFINED:
            return operand
        found = self.tangent(operand)
        is_number = like is not None and not isinstance(like.kind, Array)
        if found is None:
            return self.builder.zeros(like if is_number else operand)
        return self.builder.as_kind(found, like) if is_number else found

    def define(self, value: Value, tangent: Operand | None) -> None:
        """Sets the tangent of a value that has memory of its own."""
        if value not in self.active:
            return
        if self.memory.is_written(value):
            tangent = self.builder.zeros(value) if tangent is None else self.builder.copy(tangent)
        self._set(value, tangent)

    def _set(self, value: Value, tangent: Operand | None) -> None:
        if tangent is not None:
            self._tangents[value] = named_after(tangent, "t", value)

    def forward(self, block: Block) -> None:
        """Emits the block's statements, and those of the tangents, into the current block."""
        for statement in block.body:
            self.builder.at(statement.origin)
            if isinstance(statement, Call):
                self.builder.machine.block.body.append(statement)
                self._call(statement)
                continue
            if isinstance(statement, If):
                self._branch(statement)
            else:
                self._loop(statement)
            self.builder.machine.block.body.append(statement)

    def _call(self, call: Call) -> None:
        builder = self.builder
        if is_write(call) or call.function is rt.push:
            self._write(call)
            return
        if not self.active.intersection(call.results):
            return
        result, first = call.results[0], self.tangent(call.args[0]) if call.args else None
        if call.function is rt.new_stack or call.function is rt.pop:
            args = () if first is None else (first,)
            self._set(result, builder.emit(call.function, *args, kind=self._kind(result)))
        elif result in self.memory.view and self.memory.is_written(result):
            self._set(result, builder.repeat(call, first, *call.args[1:]))
        elif not has_derivative(call) or all(self.tangent(v) is None for v in inputs_of(call)):
            for result in call.results:
                self.define(result, None)
        elif call.entry.form is Form.MEMORY:
            self.define(result, builder.read(first, call.args[1]))
        else:
            found = rules.tangents(builder, call, self.tangent)
            # A rule may hand back a view of a tangent that is written later.
            borrows = call.entry.form is not Form.ELEMENTWISE and any(
                map(self.memory.is_written, inputs_of(call))
            )
            for result, tangent in zip(call.results, found, strict=True):
                self.define(result, builder.copy(tangent) if borrows else tangent)

    def _write(self, call: Call) -> None:
        target, *index, value = call.args
        if (memory := self.tangent(target)) is None:
            return
        tangent = self.tangent(value)
        if call.function is rt.push:
            tangent = self.tangent_or_zeros(value)
        elif tangent is None and call.function is operator.setitem:
            tangent = self.builder.zero_item(target)
        if tangent is not None:
            self.builder.emit(call.function, memory, *index, tangent)

    def _kind(self, value: Value) -> Kind:
        return value.kind if self.memory.is_written(value) else derivative_kind(value.kind)

    def _carrier(self, value: Value) -> Value:
        assert not isinstance(value.kind, Stack)
        carrier = self._tangents[value] = Value(self._kind(value), None, "t", value)
        return carrier

    def _extend(self, block: Block, targets: list[Value], slots: list[int]) -> None:
        original, block.body = Block(block.body), []
        with self.builder.deriving(block):
            self.forward(original)
            self.builder.at(None)
            block.yields += [self.tangent_or_zeros(block.yields[k], targets[k]) for k in slots]

    def _branch(self, statement: If) -> None:
        slots = [k for k, result in enumerate(statement.results) if result in self.active]
        for arm in blocks_of(statement):
            self._extend(arm, statement.results, slots)
        statement.results += [self._carrier(statement.results[k]) for k in slots]

    def _loop(self, loop: Loop) -> None:
        params = loop.body.params
        slots = [k for k, param in enumerate(params) if param in self.active]
        loop.inits += [self.tangent_or_zeros(loop.inits[k], params[k]) for k in slots]
        params += [self._carrier(params[k]) for k in slots]
        self._extend(loop.body, params, slots)
        loop.results += [self._carrier(loop.results[k]) for k in slots]
