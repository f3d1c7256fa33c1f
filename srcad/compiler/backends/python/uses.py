"""Counts the uses of each value, after the rewrites that only Python's syntax allows.

Stacks merge into tapes, `(dim(x, 0), dim(x, 1))` becomes `x.shape`, and a loop that only counts
through an array or a tape iterates over it.
"""

import operator
from collections import Counter
from dataclasses import replace

import numpy as np

from srcad import runtime as rt
from srcad.compiler.backends.python.tapes import with_tapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Function,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    calls_in,
    inputs_of,
    operand_kind,
    values_in,
)
from srcad.kinds import Array, Opaque, Scalar
from srcad.rules.entry import Effect


class Uses:
    """`statements[block]` is what to print in place of `block.body`."""

    def __init__(self, function: Function, readable: bool) -> None:
        self.counts: Counter[Value] = Counter()
        self.statements: dict[Block, list[Statement]] = {}
        # The read that a loop's header makes, as in `for y in ys`.
        self.iterations: dict[Loop, Call] = {}
        self._dims: dict[Value, Call] = {}
        # The arrays that a loop starts from, with the statements in which their lengths are read.
        self._replaced: dict[Operand, list[Statement]] = {}
        self._shapes: dict[Value, Value] = {}
        self._taped, self.twins = with_tapes(function, splits_pairs=not readable)
        self._visit(function.body)
        # The variables that count passes for a backward loop which iterates over its tape instead.
        self.idle: set[Value] = set()
        for statements in reversed(self.statements.values()):
            for loop in statements:
                if isinstance(loop, Loop):
                    self._drop_counter(loop)
            statements[:] = [each for each in statements if not self._drop_if_unused(each)]

    def _visit(self, block: Block) -> None:
        statements = self.statements[block] = []
        for statement in self._taped.get(block, block.body):
            if isinstance(statement, Call):
                if statement.function is rt.dim:
                    self._dims[statement.results[0]] = statement
                elif self._dims and any(type(argument) is tuple for argument in statement.args):
                    args = [self._as_shape(argument, statements) for argument in statement.args]
                    statement = replace(statement, args=tuple(args))
            statements.append(statement)
            self.counts.update(inputs_of(statement))
            if isinstance(statement, Loop):
                self._replaced.update(dict.fromkeys(values_in(statement.inits), statements))
            for inner in blocks_of(statement):
                self._visit(inner)
            if isinstance(statement, Loop):
                self._iterate(statement, statements)
        self.counts.update(values_in(block.yields))

    def _iterate(self, loop: Loop, around: list[Statement]) -> None:
        body, index = self.statements[loop.body], loop.index
        if loop.bounds is None or index is None:
            return
        calls = [each for each in body if isinstance(each, Call)]
        if self.counts[index] == 0:
            read = next((call for call in calls if self._reads_whole_tape(call, around)), None)
            # Popping frees each record in time for what this loop saves in turn.
            if read is None or any(call.function is rt.push for call in calls_in(loop.body)):
                return
        else:
            read = next((call for call in calls if self._reads_each_item(call, loop)), None)
            # A later write could change the item before the place where the body reads it.
            if read is None or any(map(_may_write, body[: body.index(read)])):
                return
            self.counts[index] -= 1
        body.remove(read)
        self.counts.subtract(values_in(loop.bounds))
        self.iterations[loop] = read

    def _drop_counter(self, loop: Loop) -> None:
        body = self.statements[loop.body]
        slots = zip(loop.body.params, loop.body.yields, loop.results, strict=True)
        for param, following, result in slots:
            if param.role != "count" or self.counts[result] or self.counts[param] != 1:
                continue
            step = next((each for each in body if each.results == [following]), None)
            if step and inputs_of(step) == [param] and self.counts[step.results[0]] == 1:
                body.remove(step)
                self.idle.add(param)

    def _reads_whole_tape(self, call: Call, around: list[Statement]) -> bool:
        """Whether it pops from a tape with one record for each pass of its loop."""
        if call.function is not rt.pop or call.subject.role != "tape":
            return False
        return self.counts[call.subject] == 2 and any(call.subject in s.results for s in around)

    def _reads_each_item(self, call: Call, loop: Loop) -> bool:
        if call.function is not operator.getitem or call.args[1] is not loop.index:
            return False
        assert loop.bounds is not None and loop.index is not None
        start, stop, step = loop.bounds
        length = self._dims.get(stop) if type(stop) is Value else None
        is_whole = length is not None and length.args == (call.args[0], 0)
        is_wanted = loop.index.name is None and self.counts[loop.index] == 1
        return is_whole and is_wanted and (start, step) == (0, 1)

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
        if dims[0].results[0] in self._shapes:
            return self._shapes[dims[0].results[0]]
        shape = Value(Opaque(tuple))
        call = replace(dims[0], function=np.ndarray.shape, args=(array,), results=[shape])
        earlier = self._replaced.get(array, [])
        if dims[0] in earlier:
            # A later read would keep the loop from using the array's name.
            shape.name = array.name and f"{array.name}_shape"
            earlier.insert(earlier.index(dims[0]), call)
            self._shapes[dims[0].results[0]] = shape
        else:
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


def _may_write(statement: Statement) -> bool:
    return any(
        call.entry.effect is not Effect.NONE and call.function is not rt.push
        for call in calls_in(Block([statement]))
    )


def _cannot_raise(call: Call) -> bool:
    """A length, or a number as an array: all that was wanted of the latter is its dtype."""
    if call.function is np.array and len(call.args) == 1 and not call.kwargs:
        return isinstance(operand_kind(call.args[0]), Scalar)
    return call.function is rt.dim
