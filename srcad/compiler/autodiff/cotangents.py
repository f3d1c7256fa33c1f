"""The cotangent of each value, as the backward sweep reaches it.

A missing cotangent is zero. An array's starts as a plain value, which may be shared. Once a part
of it has to change it becomes a *buffer*, which is this sweep's own, and each view of the array
has the same view of the buffer.
"""

from __future__ import annotations

import operator
from typing import TypeGuard

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.autodiff.builder import Builder, derivative_kind, label
from srcad.compiler.autodiff.naming import named_after
from srcad.compiler.ir.nodes import Operand, Value, as_value
from srcad.kinds import Array, Stack


class Cotangents:
    def __init__(self, builder: Builder, memory: Memory, active: set[Value]) -> None:
        self.builder, self.memory, self.active = builder, memory, active
        self.current: dict[Value, Operand] = {}
        self.buffers: set[Value] = set()
        # Roots whose buffer was made outside the loop being reversed, and so must stay theirs.
        self.pinned: set[Value] = set()

    def is_active(self, operand: Operand) -> TypeGuard[Value]:
        return type(operand) is Value and operand in self.active

    def take(self, value: Value) -> Operand | None:
        """The finished cotangent, at the statement that made the value."""
        found = self.current.pop(value, None)
        if type(found) is Value:
            self.buffers.discard(found)
        return found

    def take_or_zeros(self, value: Value, like: Operand | None = None) -> Operand:
        found = self.take(value)
        if found is None:
            return label(self.builder.zeros(value if like is None else like), "d", value)
        return found

    def has_buffer(self, value: Value) -> bool:
        found = self.current.get(value)
        return type(found) is Value and found in self.buffers

    def add(self, value: Operand, g: Operand) -> None:
        """`g` has the value's shape and kind."""
        if not self.is_active(value):
            return
        if isinstance(value.kind, Array) and self._goes_to_buffer(value):
            view = self.memory.view.get(value)
            if view is not None and view.function is operator.getitem:
                self.builder.emit(rt.add_to, self.buffer(view.subject), view.args[1], g)
            else:
                self.builder.emit(rt.add_to, self.buffer(value), ..., g)
        else:
            total = self.builder.add(self.current[value], g, value) if value in self.current else g
            self.current[value] = named_after(total, "d", value)

    def _goes_to_buffer(self, value: Value) -> bool:
        family = self.memory.family(value)
        if value is family.root:
            return self.has_buffer(value)
        return family.last_write >= 0 or family.root in self.pinned

    def buffer(self, value: Value) -> Value:
        """Memory that holds the cotangent of the value's own memory, to read and to write."""
        view = self.memory.view.get(value)
        if view is not None:
            return self.builder.repeat(view, self.buffer(view.subject), *view.args[1:])
        if not self.has_buffer(value):
            self.current[value] = buffer = label(as_value(self._new_buffer(value)), "d", value)
            self.buffers.add(buffer)
        return as_value(self.current[value])

    def _new_buffer(self, value: Value) -> Operand:
        if isinstance(value.kind, Stack):
            return self.builder.emit(rt.new_stack, kind=derivative_kind(value.kind))
        if value in self.current:
            return self.builder.copy(self.current[value])
        return self.builder.zeros(value)

    def root(self, value: Value) -> Value:
        return self.memory.family(value).root if isinstance(value.kind, Array) else value
