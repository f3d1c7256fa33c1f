"""Finds the calls that a good share of a loop's passes make, and the thin products among them."""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    as_value,
    blocks_of,
    calls_in,
    operand_kind,
    values_in,
)
from srcad.compiler.loops.ahead import Ahead
from srcad.compiler.loops.dependence import is_counted
from srcad.datatypes import dataclass
from srcad.kinds import Array

_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


@dataclass
class Place:
    """A call, with its block and the loops around it."""

    call: Call
    block: Block
    loops: tuple[Loop, ...]


def usual_calls(ahead: Ahead, block: Block, loops: tuple[Loop, ...]) -> Iterator[Place]:
    for statement in block.body:
        if isinstance(statement, Call):
            yield Place(statement, block, loops)
        elif isinstance(statement, If):
            for arm in _usual_arms(ahead, statement):
                yield from usual_calls(ahead, arm, loops)
        elif is_counted(statement):
            yield from usual_calls(ahead, statement.body, (*loops, statement))


def _usual_arms(ahead: Ahead, branch: If) -> tuple[Block, ...]:
    """Only a comparison of two indices says how often each arm runs."""
    test = ahead.call_of(branch.condition)
    if test is None or len(ahead.loops.keys() & values_in(test.args)) != 2:
        return ()
    if test.function in _ORDERINGS:
        return blocks_of(branch)
    return {operator.ne: (branch.then,), operator.eq: (branch.orelse,)}.get(test.function, ())


def may_have_thin_products(block: Block) -> bool:
    """A quick look, which spares most functions the analyses."""
    calls = calls_in(Block([each for each in block.body if not isinstance(each, Call)]))
    return any(c.entry.function in (np.matmul, np.sum) and 1 in map(_ndim, c.args) for c in calls)


def thin_operands(ahead: Ahead, call: Call) -> tuple[Value, Value] | None:
    """Those of `a @ b` or `np.sum(a * b)`, if one is a vector."""
    product, axes = call, [(1, 1), (1, 2), (2, 1)]
    if call.entry.function is np.sum and len(call.args) == 1 and set(call.kwargs) <= {"axis"}:
        terms, axes = ahead.call_of(call.args[0]), [(1, 1)]
        # A product would add up single-precision terms less exactly.
        is_double = getattr(call.results[0].kind, "dtype", None) in (float, complex)
        if terms is None or terms.entry.function is not np.multiply or not is_double:
            return None
        product = terms
    elif call.entry.function is not np.matmul:
        return None
    if product.kwargs or tuple(map(_ndim, product.args)) not in axes:
        return None
    return as_value(product.args[0]), as_value(product.args[1])


def reduces_a_vector(call: Call) -> bool:
    axes = [*map(_ndim, (*call.results, *call.args[:1]))]
    return axes == [None, 1] and call.function is not operator.getitem


def _ndim(operand: Operand) -> int | None:
    kind = operand_kind(operand)
    return kind.ndim if isinstance(kind, Array) else None
