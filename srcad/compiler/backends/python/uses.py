"""Counts the uses of each value, after rewriting `(dim(x, 0), dim(x, 1))` as `x.shape`."""

from collections import Counter
from dataclasses import replace

import numpy as np

from srcad import runtime as rt
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Function,
    Operand,
    Statement,
    Value,
    blocks_of,
    inputs_of,
    operand_kind,
    values_in,
)
from srcad.kinds import Array, Opaque, Scalar


class Uses:
    """`statements[block]` is what to print in place of `block.body`."""

    def __init__(self, function: Function) -> None:
        self.counts: Counter[Value] = Counter()
        self.statements: dict[Block, list[Statement]] = {}
        self._dims: dict[Value, Call] = {}
        self._visit(function.body)

    def _visit(self, block: Block) -> None:
        statements = self.statements[block] = []
        for statement in block.body:
            if isinstance(statement, Call):
                if statement.function is rt.dim:
                    self._dims[statement.results[0]] = statement
                elif self._dims and any(type(argument) is tuple for argument in statement.args):
                    args = [self._as_shape(argument, statements) for argument in statement.args]
                    statement = replace(statement, args=tuple(args))
            statements.append(statement)
            self.counts.update(inputs_of(statement))
            for inner in blocks_of(statement):
                self._visit(inner)
        self.counts.update(values_in(block.yields))
        statements[:] = [each for each in statements if not self._drop_if_unused(each)]

    def _as_shape(self, operand: Operand, statements: list[Statement]) -> Operand:
        if type(operand) is not tuple or not operand:
            return operand
        dims = [self._dims[item] for item in operand if type(item) is Value and item in self._dims]
        if len(dims) != len(operand) or all(length.name for length in operand):
            return operand
        array = dims[0].args[0]
        if not (type(array) is Value and isinstance(array.kind, Array)):
            return operand
        if [dim.args for dim in dims] != [(array, axis) for axis in range(array.kind.ndim)]:
            return operand
        shape = Value(Opaque(tuple))
        call = replace(dims[0], function=np.ndarray.shape, args=(array,), results=[shape])
        statements.append(call)
        self.counts[array] += 1
        return shape

    def _drop_if_unused(self, statement: Statement) -> bool:
        if not (isinstance(statement, Call) and _cannot_raise(statement)):
            return False
        if any(self.counts[result] for result in statement.results):
            return False
        self.counts.subtract(inputs_of(statement))
        return True


def _cannot_raise(call: Call) -> bool:
    """A length, or a number as an array: all that was wanted of the latter is its dtype."""
    if call.function is np.array and len(call.args) == 1 and not call.kwargs:
        return isinstance(operand_kind(call.args[0]), Scalar)
    return call.function is rt.dim
