"""Last touches for code that runs through NumPy and the interpreter."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections import defaultdict
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, is_on_numbers
from srcad.compiler.analysis.effects import DIVISIONS, raises_on_builtins
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Operand,
    Statement,
    Value,
    all_blocks,
    blocks_of,
    calls_in,
    inputs_of,
    operand_kind,
    substitute,
    walk,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize.algebra import is_transpose, transposed_twice
from srcad.compiler.optimize.copies import borrowed_families, is_spent
from srcad.compiler.optimize.early_lengths import read_lengths_early
from srcad.compiler.optimize.hoist import hoist_invariants
from srcad.compiler.optimize.large_arrays import respell
from srcad.compiler.optimize.rewriting import Rewrite, Rewriter, rewrite, turn_into
from srcad.compiler.optimize.sink import sink_to_uses
from srcad.kinds import FLOAT, Array, Scalar, is_complex, is_integer

_ACCUMULATORS = {np.add: rt.add_to, np.subtract: rt.subtract_from}
_METHODS = {np.sum: np.ndarray.sum, np.mean: np.ndarray.mean}
_METHODS |= {np.max: np.ndarray.max, np.min: np.ndarray.min}
_DEFAULTS = {"axis": None, "keepdims": False}
_SCALAR_TWINS: dict[Any, Any] = {
    getattr(np, name): getattr(math, name)
    for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt", "hypot")
}
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.negative, *_SCALAR_TWINS)


def tune(block: Block, shapes: Shapes, may_raise: bool) -> None:
    """With `may_raise`, the backward sweep may raise where NumPy would give NaN."""
    # The passes that concern arrays alone would take a long program of numbers some time.
    has_arrays = not all(map(is_on_numbers, calls_in(block)))
    if has_arrays:
        shapes.analyse(block)
        rewrite(block, shapes, _REWRITES)
    if may_raise and any(map(blocks_of, block.body)):
        hoist_invariants(block)
    read_lengths_early(block)
    sink_to_uses(block)
    if has_arrays:
        _accumulate_in_place(block, shapes)
    if may_raise:
        _use_math(block)
    if may_raise and has_arrays:
        respell(block, shapes)


def never_raise(block: Block) -> None:
    """Makes the backward sweep give infinity and NaN in silence, also on Python's own numbers."""
    for statement in walk(block):
        if statement.derived and statement.origin is not None:
            statement.origin = dataclasses.replace(statement.origin, errstate=_IGNORE)
    divide_as_numpy(block, {call for call in calls_in(block) if call.derived})


def divide_as_numpy(block: Block, calls: set[Call]) -> None:
    """Makes these calls give infinity, where Python's numbers would raise."""
    for inner in all_blocks(block):
        body: list[Statement] = []
        for statement in inner.body:
            body.append(statement)
            if (
                isinstance(statement, Call)
                and statement in calls
                and _is_python_division(statement)
            ):
                statement.function = statement.entry.function
                body += _as_builtin(statement)
        inner.body = body


_IGNORE = (("all", "ignore"),)


def _is_python_division(call: Call) -> bool:
    divides = call.function in DIVISIONS or call.function is operator.pow
    return divides and raises_on_builtins(call) and not is_integer(call.results[0].kind)


def _as_builtin(call: Call) -> list[Statement]:
    (result,) = call.results
    if result.kind != FLOAT:
        return []
    call.results = [Value(Scalar(FLOAT.dtype))]
    conversion = dataclasses.replace(call, results=[result], kwargs={})
    turn_into(conversion, float, call.results[0])
    return [conversion]


def _dot_for_sum(rewriter: Rewriter, call: Call) -> Operand | None:
    product = rewriter.made_by(call.args[0], np.multiply)
    if not call.derived or product is None or call.args[1:] or call.kwargs:
        return None
    a, b = product.args
    kind, shapes = operand_kind(a), rewriter.shapes
    if not isinstance(kind, Array) or is_complex(kind) or not kind.ndim:
        return None
    if getattr(operand_kind(b), "dtype", None) != kind.dtype:
        return None
    if not shapes.same(shapes.of(a), shapes.of(b)):
        return None
    return rewriter.make(
        np.ndarray.dot if kind.ndim == 1 else np.vdot, a, b, kind=Scalar(kind.dtype)
    )


def _plain_reduction(rewriter: Rewriter, call: Call) -> None:
    """In a loop, a method spares the microsecond that NumPy's function takes to find it."""
    call.kwargs = {k: v for k, v in call.kwargs.items() if _DEFAULTS.get(k, call) is not v}
    if rewriter.is_in_loop and isinstance(operand_kind(call.args[0]), Array):
        call.function = _METHODS[call.entry.function]


def _transposed_product(rewriter: Rewriter, call: Call) -> Operand | None:
    """`(a.T @ g).T` becomes `g.T @ a`, which also lies in C order."""
    product = rewriter.maker(call.args[0]) if call.derived and is_transpose(call) else None
    # The analysis of memory does not know the new views, so it would miss writes to them.
    if product is None or any(map(rewriter.memory.is_written, product.args)):
        return None
    return _swapped(rewriter, call.args[0])


def _update_of_transpose(rewriter: Rewriter, call: Call) -> None:
    """`d.T += a.T @ g` becomes `d += g.T @ a`."""
    array, index, value = call.args
    view = rewriter.maker(array)
    is_whole = call.derived and index is ... and is_transpose(view)
    if view and is_whole and _is_matrix(array) and (product := _swapped(rewriter, value)):
        call.args = view.args[0], index, product


def _swapped(rewriter: Rewriter, operand: Operand) -> Operand | None:
    """The transpose of a product of matrices that nothing else reads."""
    product = rewriter.made_by(operand, np.matmul, rt.chain_matmul)
    if product is None or product.kwargs or not all(map(_is_matrix, product.args[:2])):
        return None
    a, b = (rewriter.make(np.ndarray.T, each) for each in product.args[:2])
    other_side = [int(not side) for side in product.args[2:]]
    return rewriter.make(product.function, b, a, *other_side)


def _is_matrix(operand: Operand) -> bool:
    return getattr(operand_kind(operand), "ndim", 0) == 2


_REWRITES: dict[Any, list[Rewrite]] = {function: [_plain_reduction] for function in _METHODS}
_REWRITES[np.sum] = [_dot_for_sum, _plain_reduction]
_REWRITES[np.transpose] = [transposed_twice, _transposed_product]
_REWRITES[rt.add_to] = _REWRITES[rt.subtract_from] = [_update_of_transpose]


@verified
def _accumulate_in_place(block: Block, shapes: Shapes) -> None:
    memory = Memory(block)
    borrowed = borrowed_families(memory, block)
    replacements: dict[Value, Value] = {}
    for call in calls_in(block):
        write = _ACCUMULATORS.get(call.entry.function) if call.derived else None
        if write is None or call.entry.user or not isinstance(call.results[0].kind, Array):
            continue
        (result,), (a, b), dtype = call.results, call.args, call.results[0].kind.dtype
        for target, other in ((a, b), (b, a))[: 1 + (write is rt.add_to)]:
            # A temporary is left in its expression, where NumPy reuses its memory.
            if type(target) is not Value or target.role is None or target.name is not None:
                continue
            fits = isinstance(target.kind, Array) and target.kind.dtype == dtype
            if not fits or memory.family(result).reshaped:
                continue
            if is_spent(memory, target, call, borrowed) and shapes.same(
                shapes.of(target), shapes.of(result)
            ):
                replacements[result] = replacements.get(target, target)
                turn_into(call, write, target, ..., other)
                call.results = []
                break
    substitute(block, replacements)


@verified
def _use_math(block: Block) -> None:
    """`math.cos` is twenty times as fast as `np.cos` on one number."""
    users: dict[Value, list[Statement]] = defaultdict(list)
    for statement in walk(block):
        for value in inputs_of(statement):
            users[value].append(statement)
    for call in calls_in(block):
        twin = _SCALAR_TWINS.get(call.function) if call.derived and not call.entry.user else None
        if twin is None or not all(map(_is_double, (*call.args, *call.results))):
            continue
        if all(map(_is_plain_arithmetic, users[call.results[0]])):
            turn_into(call, twin, *call.args)


def _is_double(operand: Operand) -> bool:
    kind = operand_kind(operand)
    return isinstance(kind, Scalar) and kind.dtype == np.float64


def _is_plain_arithmetic(user: Statement) -> bool:
    is_arithmetic = isinstance(user, Call) and user.entry.function in _ARITHMETIC
    return is_arithmetic and user.derived and all(map(_is_double, inputs_of(user)))
