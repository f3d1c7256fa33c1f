"""Spares NumPy the directions of a table whose tangent comes from a few vectors.

In `np.sum(a * np.exp(-d * t[:, None]), axis=1)`, the table's tangent is `t_a * A + t_d * D`, where
`A` and `D` do not depend on the direction. Its sum is then `t_a @ A.T + t_d @ D.T`, and the table
is never made for every direction.
"""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

import numpy as np

from srcad.compiler.batching.body import Body
from srcad.compiler.ir.nodes import Call, Operand, Value, inputs_of
from srcad.kinds import is_complex


class _Vector(NamedTuple):
    """A value that varies along one `axis` of the table."""

    value: Value
    axis: int


Terms = dict[_Vector, Operand]  # each vector's coefficient

_OPERATORS: dict[object, object] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
}


class Factoring:
    def __init__(self, body: Body) -> None:
        self.table, self.builder, self.memory = body.table, body.builder, body.memory
        self._terms: dict[Value, Terms] = {}

    def shortcut(self, call: Call) -> Value | None:
        """Follows the call, and returns its wide result if it sums a table that has terms."""
        inputs = inputs_of(call)
        if call.entry.user or len(call.results) != 1 or any(map(self.memory.is_written, inputs)):
            return None
        if any(is_complex(value.kind) for value in (*inputs, *call.results)):
            return None
        function, args, (result,) = call.entry.function, self.table.renewed(call.args), call.results
        for value in inputs:
            if type(new := self.table.uniform.get(value)) is Value:
                self.builder.shapes.declare_alike(new, value)
        if function is np.sum and call.kwargs.keys() <= {"axis"} and len(args) <= 2:
            return self._summed(args[0], call.kwargs.get("axis", args[-1]), 1)
        if function is np.matmul and _ndim(args[1]) == 1 and not self.table.varies(args[1]):
            return self._summed(args[0], 1, args[1])
        is_table = _ndim(result) == 2 and not call.kwargs and not self.memory.is_written(result)
        if is_table and (terms := self._combined(function, args)):
            self._terms[result] = terms
        return None

    def _terms_of(self, operand: Operand) -> Terms | None:
        if type(operand) is not Value or not self.table.varies(operand):
            return None
        shape = self.builder.shapes.of(operand)
        if len(shape) == 1 or (len(shape) == 2 and 1 in shape):
            return {_Vector(operand, int(len(shape) == 1 or shape[0] == 1)): 1}
        return self._terms.get(operand)

    def _combined(self, function: object, args: tuple[Operand, ...]) -> Terms | None:
        first, second = (self._terms_of(arg) for arg in (*args, None)[:2])
        if function is np.broadcast_to:
            return first
        if function is np.negative:
            return self._scaled(first, operator.mul, -1)
        if function is np.multiply and not self.table.varies(args[0]):
            return self._scaled(second, operator.mul, args[0])
        if function in (np.multiply, np.divide) and not self.table.varies(args[1]):
            return self._scaled(first, _OPERATORS[function], args[1])
        if function not in (np.add, np.subtract) or first is None or second is None:
            return None
        total = dict(first)
        for vector, coefficient in second.items():
            total[vector] = self._apply(_OPERATORS[function], total.get(vector, 0), coefficient)
        return total

    def _scaled(self, terms: Terms | None, function: object, factor: Operand) -> Terms | None:
        return terms and {vector: self._apply(function, c, factor) for vector, c in terms.items()}

    def _apply(self, function: object, *args: Operand) -> Operand:
        block = self.builder.machine.block
        start, result = len(block.body), self.builder.apply(function, *args)
        for call in block.body[start:]:
            assert isinstance(call, Call)
            self.builder.shapes.infer(call)
        return result

    def _summed(self, table: Operand, axis: Operand, weights: Operand) -> Value | None:
        builder, terms = self.builder, self._terms.get(table) if type(table) is Value else None
        if not terms or type(axis) is not int:
            return None
        axis, shapes = axis % 2, builder.shapes
        for vector, coefficient in terms.items():
            length = shapes.of(vector.value)[axis - 2] if vector.axis == axis else None
            spans = length is not None and shapes.lengths.same(length, shapes.of(table)[axis])
            if not spans or not builder.same_shape(coefficient, table):
                return None
        products = []
        for vector, coefficient in terms.items():
            rows = self.table.in_current_lanes(vector.value)
            if _ndim(rows) > 2:
                rows = builder.read(rows, (slice(None), 0) if axis else (..., 0))
            rows = builder.compute(operator.mul, rows, weights)
            columns = builder.apply(np.transpose, coefficient) if axis else coefficient
            products.append(builder.compute(operator.matmul, rows, columns))
        return functools.reduce(functools.partial(builder.compute, operator.add), products)


def _ndim(operand: Operand) -> int:
    return int(getattr(getattr(operand, "kind", None), "ndim", 0))
