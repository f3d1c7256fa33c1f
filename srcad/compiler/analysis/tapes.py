"""Which loop of differentiated code saves most, and how many bytes it is sure to save."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from srcad import runtime as rt
from srcad.compiler.analysis.bounds import value_of
from srcad.compiler.analysis.lengths import ARITHMETIC, Length, Symbol, follows_from_inputs
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    calls_in,
    operand_kind,
)
from srcad.kinds import Array, Scalar
from srcad.rules.entry import Form, View

# Each costs every call a few products.
_MOST_TERMS = 4


class Tape(NamedTuple):
    """`size` follows from the inputs. It is None if the data decide."""

    place: str
    size: Length | None


def largest_tape(block: Block, shapes: Shapes, is_interpreted: bool) -> Tape | None:
    """Machine code may compute a value again instead, so there only state and copies count."""
    lengths, found = shapes.lengths, list[Tape]()
    for loop in _outermost(block):
        sizes = [*_pushes(loop, shapes, [], set(), is_interpreted)]
        # A branch may skip the loop.
        sizes = sizes if loop in block.body else [None] * len(sizes)
        if sizes and loop.origin:
            known = sorted((size for size in sizes if size is not None), key=value_of)
            total = known.pop() if known else None
            for size in known[1 - _MOST_TERMS :]:
                total = lengths.computed(ARITHMETIC[operator.add], operator.add, total, size)
            is_known = total is not None and follows_from_inputs(total)
            place = f"{loop.origin.filename}:{loop.origin.line}"
            found.append(Tape(place, total if is_known else None))
    return max(found, key=lambda t: math.inf if t.size is None else value_of(t.size), default=None)


def _outermost(block: Block) -> Iterator[Loop]:
    for statement in block.body:
        if isinstance(statement, Loop):
            yield statement
        elif isinstance(statement, If):
            yield from (loop for arm in blocks_of(statement) for loop in _outermost(arm))


def _pushes(
    loop: Loop, shapes: Shapes, counts: list[Length], own: set[Value], is_interpreted: bool
) -> Iterator[Length | None]:
    """The bytes of each push in all the passes. `own` are the values that the nest has made."""
    is_counted = loop.bounds is not None and loop.condition is None
    bounds = map(shapes.integer, loop.bounds or ())
    counts = [*counts, shapes.lengths.counted(*bounds) if is_counted else Symbol()]
    # A parameter that the pass does not make anew may be the same array each time.
    state: set[Operand] = set()
    carried = zip(loop.body.params, loop.body.yields, strict=True)
    made = {v for call in loop.body.body if _allocates(call) for v in call.results}
    state.update(param for param, last in carried if type(last) is Value and last in made)
    for statement in loop.body.body:
        own.update(statement.results)
        if isinstance(statement, Loop):
            yield from _pushes(statement, shapes, counts, own, is_interpreted)
        elif isinstance(statement, Call) and statement.function is rt.push:
            item, kind = statement.args[1], operand_kind(statement.args[1])
            if statement.subject.role != "saved" or statement.subject in own:
                continue
            factors = [*counts, *shapes.of(item)]
            if type(item) is Value and item in state and isinstance(kind, Scalar | Array):
                size = shapes.lengths.product([kind.dtype.itemsize, *factors])
                yield size if follows_from_inputs(size) else None
            else:
                yield None
        elif isinstance(statement, Call):
            if (is_interpreted and _allocates(statement)) or statement.function is rt.snapshot:
                state.update(statement.results)
        elif any(
            call.function is rt.push for arm in blocks_of(statement) for call in calls_in(arm)
        ):
            yield None


def _allocates(statement: Statement) -> bool:
    entry = statement.entry if isinstance(statement, Call) else None
    return entry is not None and entry.form is not Form.MEMORY and entry.view is View.NEVER
