"""Removes values that a branch or loop hands on unchanged, and branches already decided."""

from __future__ import annotations

import functools

import numpy as np

from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Number,
    Operand,
    Statement,
    Value,
    all_blocks,
    map_values,
    replace_inputs,
    substitute,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize.share import operand_key
from srcad.kinds import Array, Scalar
from srcad.rules import table


@verified
def unwrap_single_passes(block: Block) -> bool:
    """A checkpointed call is a loop of one pass, which is of use only until it is reversed."""
    found = False
    for inner in all_blocks(block):
        for position, loop in enumerate(inner.body):
            if isinstance(loop, Loop) and loop.bounds == (0, 1, 1) and loop.condition is None:
                start = dict(zip(loop.body.params, loop.inits, strict=True))
                substitute(loop.body, start | ({loop.index: 0} if loop.index else {}))
                inner.body[position] = If(True, loop.body, Block(), loop.results)
                found = True
    drop_unchanged(block)
    return found


@verified
def drop_unchanged(block: Block) -> None:
    replacements: dict[Value, Operand] = {}
    _visit(block, replacements)
    for value, operand in replacements.items():
        while type(operand) is Value and operand in replacements:
            operand = replacements[value] = replacements[operand]
    if undefined := {value for value, operand in replacements.items() if operand is UNDEFINED}:
        _give_placeholders(block, undefined)
    if replacements:
        substitute(block, replacements)


def _give_placeholders(block: Block, undefined: set[Value]) -> None:
    """A variable with no value on any path may still be copied, saved or asked for its shape."""
    entry = table.builtin(np.zeros)
    assert entry is not None

    def placeholder(body: list[Statement], value: Value) -> Operand:
        kind = value.kind
        if value not in undefined or not isinstance(kind, Scalar | Array):
            return value
        if isinstance(kind, Scalar):
            zero: Number = kind.dtype.type(0).item() if kind.python else kind.dtype.type(0)
            return zero
        empty, args = Value(Array(kind.dtype, kind.ndim, True)), ((0,) * kind.ndim, kind.dtype)
        body.append(Call(np.zeros, entry, args, {}, [empty], derived=True))
        return empty

    for inner in all_blocks(block):
        statements, inner.body = inner.body, []
        for statement in statements:
            if isinstance(statement, Call):
                replace_inputs(statement, functools.partial(placeholder, inner.body))
            inner.body.append(statement)


def _visit(block: Block, replacements: dict[Value, Operand]) -> None:
    def replace(value: Value) -> Operand:
        operand: Operand = value
        while type(operand) is Value and operand in replacements:
            operand = replacements[operand]
        return operand

    body: list[Statement] = []
    for statement in block.body:
        if isinstance(statement, Call):
            body.append(statement)
            continue
        replace_inputs(statement, replace)
        if isinstance(statement, Loop):
            _visit(statement.body, replacements)
            _thin_loop(statement, replacements)
        elif type(statement.condition) is Value:
            _visit(statement.then, replacements)
            _visit(statement.orelse, replacements)
            _thin_branch(statement, replacements)
        else:
            taken = statement.then if statement.condition else statement.orelse
            _visit(taken, replacements)
            replacements.update(zip(statement.results, taken.yields, strict=True))
            body += taken.body
            continue
        body.append(statement)
    block.body, block.yields = body, map_values(block.yields, replace)


def _thin_branch(statement: If, replacements: dict[Value, Operand]) -> None:
    kept = []
    for k, result in enumerate(statement.results):
        first, second = statement.then.yields[k], statement.orelse.yields[k]
        if operand_key(first) == operand_key(second):
            replacements[result] = first
        else:
            kept.append(k)
    statement.results = [statement.results[k] for k in kept]
    for arm in (statement.then, statement.orelse):
        arm.yields = [arm.yields[k] for k in kept]


def _thin_loop(loop: Loop, replacements: dict[Value, Operand]) -> None:
    body, kept = loop.body, []
    for k, param in enumerate(body.params):
        init, last = loop.inits[k], body.yields[k]
        if k != loop.condition and (last is param or operand_key(last) == operand_key(init)):
            replacements[param] = replacements[loop.results[k]] = init
        else:
            kept.append(k)
    if loop.condition is not None:
        loop.condition = kept.index(loop.condition)
    loop.inits, loop.results = [loop.inits[k] for k in kept], [loop.results[k] for k in kept]
    body.params, body.yields = [body.params[k] for k in kept], [body.yields[k] for k in kept]
