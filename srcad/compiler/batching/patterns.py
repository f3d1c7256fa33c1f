"""Finds which entries of a block's result may depend on which entries of one input.

The block is run with a set of input entries in place of each number, so the pattern holds at every
point: both arms of a branch count, and so does a slope that happens to be zero. Only the inputs
that say *where* numbers go, such as indices and matrices, are looked at.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.analysis.influence import Influence, Node
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.batching.pattern_rules import Sets, no_entries, result_sets, write_sets
from srcad.compiler.batching.rules import is_elementwise
from srcad.compiler.batching.unions import Unions, positions
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    calls_in,
    inputs_of,
    map_values,
    values_in,
    walk,
)
from srcad.errors import NotStatic
from srcad.kinds import is_inexact
from srcad.rules.entry import Effect, Form


class Structure:
    """A block whose first parameter is the input, and whose one yield is the result."""

    def __init__(self, block: Block, shapes: Shapes) -> None:
        memory = Memory(block)
        influence = Influence(block, memory)
        varied = influence.reached_from(block.params[:1])
        numeric = influence.reached_from(p for p in block.params if is_inexact(p.kind))
        looked_at = influence.leading_to(set(_wanted(block, numeric)) - varied)
        self.block = block
        # The positions of the parameters whose values the pattern depends on.
        self.keys = [k for k, param in enumerate(block.params) if param in looked_at]
        self.unknown = influence.reached_from(p for p in block.params if p not in looked_at)
        shapes.analyse(block)
        self.fixed = {call for call in calls_in(block) if all(map(shapes.is_fixed, call.results))}

    def pattern(self, args: Sequence[Any]) -> sparse.csr_array:
        """Raises NotStatic if the input decides where numbers go."""
        run = _Run(self, Unions(np.size(args[0])))
        for param, value in zip(self.block.params, args, strict=True):
            is_array = type(value) is np.ndarray
            run.assign(param, value.copy() if is_array else value)
        run.values[self.block.params[0]] = Sets(positions(np.shape(args[0])) + 1)
        try:
            with np.errstate(all="ignore"):
                (result,) = run.block(self.block)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise NotStatic(f"a path that may never be taken raises {error!r}") from None
        return run.unions.pattern(np.ravel(no_entries(result).names))


def _wanted(block: Block, numeric: set[Node]) -> Iterator[Node]:
    """What is worth knowing. A choice that floats decide is not: it would change too often."""
    for statement in walk(block):
        inputs = inputs_of(statement)
        if isinstance(statement, Loop):
            yield statement
        elif isinstance(statement, If) or statement.entry.function is np.where:
            yield from (value for value in inputs[:1] if value not in numeric)
        elif statement.entry.form is Form.MEMORY:
            yield from values_in(statement.args[1:2]) if statement.function is not rt.push else ()
        elif statement.function is not rt.dim and not is_elementwise(statement):
            is_product = statement.entry.function in (np.matmul, rt.chain_matmul)
            for value in inputs:
                is_matrix = is_product and getattr(value.kind, "ndim", 0) == 2
                is_setting = not is_inexact(value.kind) and value not in numeric
                if is_matrix or is_setting:
                    yield value


class _Run:
    def __init__(self, structure: Structure, unions: Unions) -> None:
        self.unknown, self.fixed, self.unions = structure.unknown, structure.fixed, unions
        self.values: dict[Value, Any] = {}
        # How many of the branches around are not decided, so that a write may not happen.
        self._undecided = 0

    def read(self, operand: Operand) -> Any:
        return map_values(operand, self.values.__getitem__)

    def assign(self, value: Value, held: Any) -> None:
        is_number = held is not UNDEFINED and type(held) is not list
        self.values[value] = no_entries(held) if is_number and value in self.unknown else held

    def assign_all(self, values: list[Value], held: Iterable[Any]) -> None:
        for pair in zip(values, held, strict=True):
            self.assign(*pair)

    def block(self, block: Block) -> list[Any]:
        for statement in block.body:
            if isinstance(statement, Call):
                found = self._call(statement)
            else:
                found = (
                    self._branch(statement) if isinstance(statement, If) else self._loop(statement)
                )
            self.assign_all(statement.results, found[: len(statement.results)])
        return [*map(self.read, block.yields)]

    def _call(self, call: Call) -> list[Any]:
        function, args = call.function, self.read(call.args)
        kwargs = self.read(call.kwargs) if call.kwargs else {}
        if call.entry.effect is Effect.OBSERVABLE or function is rt.require:
            return []
        if function is rt.dim and type(args[0]) is Sets:
            return [args[0].names.shape[args[1]]]
        is_stack = function is rt.push or function is rt.pop
        if is_stack or self.unknown.isdisjoint(inputs_of(call)):
            found = function(*args, **kwargs)
            return list(found) if call.unpack else [found]
        if is_write(call):
            write_sets(self.unions, function, *args, is_certain=not self._undecided)
            return []
        return result_sets(self.unions, call, args, kwargs, call in self.fixed)

    def _branch(self, branch: If) -> list[Any]:
        condition = self.read(branch.condition)
        if type(condition) is not Sets:
            return self.block(branch.then if condition else branch.orelse)
        self._undecided += 1
        arms = zip(self.block(branch.then), self.block(branch.orelse), strict=True)
        self._undecided -= 1
        return [self._either(*pair) for pair in arms]

    def _either(self, a: Any, b: Any) -> Any:
        if a is UNDEFINED or b is UNDEFINED:
            return b if a is UNDEFINED else a
        a, b = no_entries(a).names, no_entries(b).names
        if np.shape(a) != np.shape(b):
            raise NotStatic("the input decides the shape of an array")
        return Sets(self.unions.union(a, b))

    def _loop(self, loop: Loop) -> list[Any]:
        if loop in self.unknown:
            raise NotStatic("the input decides how many passes a loop has")
        if loop.bounds is None and self._undecided:
            raise NotStatic("a loop that may never be reached may never end")
        carried = self.read(loop.inits)
        span = None if loop.bounds is None else range(*self.read(loop.bounds))
        for step in itertools.count() if span is None else span[:: -1 if loop.reverse else 1]:
            if loop.condition is not None and not carried[loop.condition]:
                break
            if loop.index is not None:
                self.values[loop.index] = step
            self.assign_all(loop.body.params, carried)
            carried = self.block(loop.body)
        return list(carried)
