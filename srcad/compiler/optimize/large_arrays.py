"""Other ways to spell an operation, which NumPy runs faster on large arrays.

    cube @ m                            ->  stack_matmul(cube, m)
    np.linalg.solve(cholesky.T, b)      ->  solve_triangular(cholesky.T, b)
    np.add.at(d_x, mask, g)             ->  np.add.at(d_x, np.flatnonzero(mask), g)
    for ...:                            ->  for ...:
        d_w += g[:, None] * h                   add_outer(pending, d_w, ..., g[:, None], h)
                                            add_pending(pending)

Each is right at any size. The lengths in the call at hand only decide whether it is worth the loss
in plainness. A new call keeps the old one's registry entry, so no rewriting pass may follow.
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections import Counter
from collections.abc import Iterator

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Statement,
    Value,
    all_blocks,
    blocks_of,
    calls_in,
    index_items,
    inputs_of,
    operand_kind,
    values_in,
    walk,
)
from srcad.compiler.ir.verifier import verified
from srcad.kinds import Array, Stack
from srcad.rules import table
from srcad.rules.entry import View
from srcad.runtime import dense

_LARGE = 2**12


@verified
def respell(block: Block, shapes: Shapes) -> None:
    shapes.analyse(block)
    makers = {result: call for call in calls_in(block) for result in call.results}
    for inner in all_blocks(block):
        inner.body = [new for old in inner.body for new in _respelled(old, shapes, makers)]
    if any(isinstance(statement, Loop) for statement in walk(block)):
        _OuterProducts(block, shapes, makers).visit(block)


def _size(shapes: Shapes, operand: Operand) -> int:
    """The number of entries in the call at hand; 0 if that is not known."""
    return math.prod(getattr(length, "value", length) or 0 for length in shapes.of(operand))


def _is_double_array(operand: Operand, *ndims: int) -> bool:
    kind = operand_kind(operand)
    return isinstance(kind, Array) and kind.ndim in ndims and kind.dtype.char in "dD"


def _respelled(call: Statement, shapes: Shapes, makers: dict[Value, Call]) -> Iterator[Statement]:
    if isinstance(call, Call) and not (call.entry.user or call.kwargs or call.is_watched):
        function = call.entry.function
        if function is np.matmul and _is_stack_times_matrix(call, shapes):
            call.function = dense.stack_matmul
        elif function is np.linalg.solve and _solves_with_a_factor(call, shapes, makers):
            call.function = dense.solve_triangular
        elif function is rt.scatter_add and _is_long_mask(call.args[1], shapes):
            # `np.add.at` finds the true entries five times more slowly.
            array, mask, value = call.args
            positions = Value(Array(np.dtype(np.intp), 1))
            yield _beside(call, np.flatnonzero, (mask,), [positions])
            call.args = array, positions, value
    yield call


def _beside(call: Call, function: object, args: tuple[Operand, ...], results: list[Value]) -> Call:
    entry = table.builtin(function)
    assert entry is not None, function
    return dataclasses.replace(call, function=function, entry=entry, args=args, results=results)


def _is_stack_times_matrix(call: Call, shapes: Shapes) -> bool:
    stack, matrix = map(shapes.of, call.args)
    return len(stack) > 2 and len(matrix) == 2 and _size(shapes, call.args[0]) >= _LARGE


def _solves_with_a_factor(call: Call, shapes: Shapes, makers: dict[Value, Call]) -> bool:
    a, b = call.args
    if not (_is_double_array(a, 2) and _is_double_array(b, 1, 2)):
        return False
    maker = makers.get(call.subject)
    while maker and (maker.entry.view is View.ALWAYS or maker.entry.function is np.conjugate):
        maker = makers.get(maker.args[0]) if type(maker.args[0]) is Value else None
    is_factor = maker is not None and maker.entry.function is np.linalg.cholesky
    return is_factor and _size(shapes, a) > (2 * dense.SMALL_SYSTEM) ** 2


def _is_long_mask(index: Operand, shapes: Shapes) -> bool:
    kind = operand_kind(index)
    is_mask = isinstance(kind, Array) and kind.ndim == 1 and kind.dtype == bool
    return is_mask and _size(shapes, index) >= _LARGE


class _OuterProducts:
    """Puts off those that a loop adds to a matrix which it never reads."""

    def __init__(self, block: Block, shapes: Shapes, makers: dict[Value, Call]) -> None:
        self.shapes, self.makers, self.memory = shapes, makers, Memory(block)
        self.uses = Counter(value for statement in walk(block) for value in inputs_of(statement))
        self.uses.update(values_in([inner.yields for inner in all_blocks(block)]))

    def visit(self, block: Block) -> None:
        body: list[Statement] = []
        for statement in block.body:
            lists = self._put_off(statement) if isinstance(statement, Loop) else []
            for inner in blocks_of(statement):
                self.visit(inner)
            body += [*(start for start, _ in lists), statement, *(end for _, end in lists)]
        block.body = body

    def _put_off(self, loop: Loop) -> list[tuple[Call, Call]]:
        """Returns the calls that make each list of pending terms, and those that add them."""
        lists = []
        for block in all_blocks(loop.body):
            for update in [each for each in block.body if isinstance(each, Call)]:
                product = self._product_added_by(update, block)
                if product is None or not self._only_adds_to(loop, update.subject):
                    continue
                column, row = sorted(product.args, key=lambda x: self.shapes.of(x)[-1] != 1)
                pending = Value(Stack(update.subject.kind), "pending")
                start = _beside(update, rt.new_stack, (), [pending])
                end = _beside(update, rt.push, (pending,), [])
                end.function, update.function = dense.add_pending, dense.add_outer
                start.origin = end.origin = loop.origin
                update.args = pending, *update.args[:2], column, row
                block.body.remove(product)
                lists.append((start, end))
        return lists

    def _product_added_by(self, update: Call, block: Block) -> Call | None:
        if update.function is not rt.add_to or not update.derived:
            return None
        target, index, value = update.args
        product = self.makers.get(value) if type(value) is Value and self.uses[value] == 1 else None
        if product is None or product.function is not operator.mul or product not in block.body:
            return None
        is_window = index is ... or all(
            type(item) is slice and item.step is None for item in index_items(index)
        )
        if not is_window or _size(self.shapes, target) < _LARGE or len(self.shapes.of(target)) != 2:
            return None
        dtypes = {getattr(operand_kind(each), "dtype", None) for each in (target, *product.args)}
        forms = {tuple(length == 1 for length in self.shapes.of(x)) for x in product.args}
        is_outer = (False, True) in forms and bool(forms & {(False,), (True, False)})
        sites = self.memory.site[product], self.memory.site[update]
        is_stale = any(self.memory.written_between(x, *sites) for x in inputs_of(product))
        return product if is_outer and len(dtypes) == 1 and not is_stale else None

    def _only_adds_to(self, loop: Loop, target: Value) -> bool:
        region = self.memory.region(target)
        for call in calls_in(loop.body):
            inputs = inputs_of(call)
            if call.function is dense.add_outer:
                inputs = values_in(call.args[2:])
            elif call.function in (rt.add_to, rt.subtract_from, rt.dim):
                inputs = values_in(call.args[1:])
            if any(x in self.memory and self.memory.region(x) is region for x in inputs):
                return False
        return True
