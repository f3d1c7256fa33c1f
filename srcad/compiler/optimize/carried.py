"""Removes values that a branch or loop hands on unchanged, and branches already decided."""

from __future__ import annotations

from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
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
    if replacements:
        substitute(block, replacements)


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
