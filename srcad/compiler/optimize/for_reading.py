"""Last touches for code that is shown to a reader. They cost time, and change no result."""

from __future__ import annotations

import dataclasses
import operator
from collections import Counter
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    all_blocks,
    blocks_of,
    calls_in,
    inputs_of,
    operand_kind,
    replace_inputs,
    values_in,
    walk,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize import algebra
from srcad.compiler.optimize.dead_code import drop_dead_code
from srcad.compiler.optimize.naming import lend_name
from srcad.compiler.optimize.rewriting import Rewrite, Rewriter, rewrite
from srcad.kinds import INT, Array
from srcad.rules import table
from srcad.rules.entry import Effect


def drop_checks(block: Block, shapes: Shapes) -> None:
    """Drops what is there only to raise the library's error for bad arguments.

    The user's own `raise` and `assert` stay, and so do a rule's checks on the entries of an array.
    """
    _drop_throws(block)
    pure = [c for c in calls_in(block) if not c.derived and c.entry.effect is Effect.NONE]
    for call in pure:
        call.derived, call.is_watched = True, False
    drop_dead_code(block, shapes)
    for call in pure:
        call.derived = False


@verified
def _drop_throws(block: Block) -> None:
    lengths: set[Value] = set()
    for call in calls_in(block):
        inputs = inputs_of(call)
        if call.function is rt.dim or (inputs and lengths.issuperset(inputs)):
            lengths.update(call.results)
    # These are `and` and `or`. The inner ones come first.
    for branch in reversed([each for each in walk(block) if isinstance(each, If)]):
        read = values_in([branch.condition, branch.then.yields, branch.orelse.yields])
        lengths.update(branch.results if lengths.issuperset(read) else ())

    def is_check(statement: Statement) -> bool:
        if not isinstance(statement, If) or statement.results:
            return False
        body = [*statement.then.body, *statement.orelse.body]
        calls = [each for each in body if isinstance(each, Call)]
        acting = [call for call in calls if call.entry.effect is not Effect.NONE]
        if calls != body or len(acting) != 1 or (throw := acting[0]).function is not rt.throw:
            return False
        is_unbound = any(call.function is UnboundLocalError for call in calls)
        if not is_unbound and statement.condition not in lengths:
            return False
        return not (throw.origin and throw.origin.text.startswith(("raise", "assert", "if ")))

    for inner in all_blocks(block):
        inner.body = [statement for statement in inner.body if not is_check(statement)]


def simplify(block: Block, shapes: Shapes) -> None:
    shapes.analyse(block)
    rewrite(block, shapes, _REWRITES)


def _negated_factor(rewriter: Rewriter, call: Call) -> Operand | None:
    """`(-g) @ b` becomes `-(g @ b)`, whose sign an addition can take in."""
    for k in range(2) if call.derived and not call.kwargs else ():
        if inner := rewriter.made_by(call.args[k], np.negative, only_here=False):
            args = (*call.args[:k], inner.args[0], *call.args[k + 1 :])
            product, (result,) = rewriter.make(call.function, *args), call.results
            if type(product) is Value and result.of is not None:
                like = result.of if result.role is None else result
                lend_name(product, Value(result.kind, None, "minus", like))
            return rewriter.make(operator.neg, product)
    return None


def _negated_rows(rewriter: Rewriter, call: Call) -> Operand | None:
    """And `(-g)[:, None]` becomes `-g[:, None]`."""
    is_array = call.derived and isinstance(kind := call.results[0].kind, Array)
    inner = rewriter.made_by(call.args[0], np.negative, only_here=False) if is_array else None
    if inner is None or not _is_new_axis(call):
        return None
    rows = rewriter.make(operator.getitem, inner.args[0], call.args[1], kind=kind)
    return rewriter.make(operator.neg, rows)


_REWRITES: dict[Any, list[Rewrite]] = algebra.REWRITES | {
    np.matmul: [_negated_factor],
    operator.getitem: [_negated_rows],
}


@verified
def spell_out(block: Block) -> None:
    """Repeats `a.T`, `i - 1` and `len(x)` where they are used, in place of a variable for each."""
    made = {value for statement in walk(block) for value in statement.results}
    made |= {value for inner in all_blocks(block)[1:] for value in inner.params}
    made |= {v for s in walk(block) if isinstance(s, Loop) for v in values_in(s.inits)}
    cheap = {call.results[0]: call for call in calls_in(block) if _is_cheap(call, made)}
    for inner in all_blocks(block):
        body: list[Statement] = []
        for statement in inner.body:
            _repeat_operands(statement, cheap, body)
        inner.body = body
    uses: Counter[Value] = Counter(values_in([inner.yields for inner in all_blocks(block)]))
    for statement in walk(block):
        uses.update(inputs_of(statement))
    _drop_unused(block, set(cheap.values()), uses)
    for inner in all_blocks(block):
        _join_fills(inner)


def _repeat_operands(statement: Statement, cheap: dict[Value, Call], body: list[Statement]) -> None:
    def again(value: Value) -> Value:
        if value not in cheap:
            return value
        copy = dataclasses.replace(cheap[value], results=[Value(value.kind)])
        copy.origin, copy.derived = statement.origin, statement.derived
        _repeat_operands(copy, cheap, body)
        cheap[copy.results[0]] = copy
        return copy.results[0]

    if not (isinstance(statement, Call) and statement.function is rt.push):
        replace_inputs(statement, again)
    body.append(statement)


def _drop_unused(block: Block, cheap: set[Call], uses: Counter[Value]) -> None:
    kept = []
    for statement in reversed(block.body):
        for inner in blocks_of(statement):
            _drop_unused(inner, cheap, uses)
        if statement in cheap and not uses[statement.results[0]]:
            uses.subtract(inputs_of(statement))
        else:
            kept.append(statement)
    block.body = kept[::-1]


def _is_cheap(call: Call, varying: set[Value]) -> bool:
    if len(call.results) != 1 or call.results[0].name or call.results[0].role:
        return False
    if call.function is rt.dim:
        return call.subject not in varying
    if call.function in (operator.add, operator.sub, operator.mul):
        inputs = inputs_of(call)
        is_simple = len(inputs) == 1 and (inputs[0].name or inputs[0] not in varying)
        return bool(is_simple) and all(operand_kind(arg) == INT for arg in call.args)
    return _is_new_axis(call) or algebra.is_transpose(call)


def _is_new_axis(call: Call) -> bool:
    index = call.args[1] if call.function is operator.getitem else ()
    return type(index) is tuple and index in ((slice(None), None), (..., None))


def _join_fills(block: Block) -> None:
    """`a = np.empty(shape)` and then `a[...] = number` is `np.full`."""
    body: list[Statement] = []
    for statement in block.body:
        last = body[-1] if body else None
        if isinstance(last, Call) and isinstance(statement, Call) and _fills(last, statement):
            shape, *dtype = last.args
            number = statement.args[2]
            is_implied = type(number) is float and last.results[0].kind.dtype == float  # type: ignore[union-attr]
            entry = table.builtin(np.full)
            assert entry is not None
            args = (shape, number, *(() if is_implied else dtype or [float]))
            body[-1] = dataclasses.replace(last, function=np.full, entry=entry, args=args)
        else:
            body.append(statement)
    block.body = body


def _fills(made: Call, write: Call) -> bool:
    if made.function is not np.empty or made.kwargs or write.function is not operator.setitem:
        return False
    array, index, number = write.args
    return array is made.results[0] and index is ... and algebra.is_number(number)
