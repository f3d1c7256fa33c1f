"""Differentiates a block along many directions: all at once, or a chunk at a time."""

from __future__ import annotations

import operator

import numpy as np

from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.autodiff.transforms import with_gradients, with_tangents
from srcad.compiler.batching.chunks import chunk_length, chunk_loop
from srcad.compiler.batching.directions import (
    Selection,
    carry_directions,
    directed_values,
    shares,
    stand_ins,
)
from srcad.compiler.ir.nodes import Block, Loop, Operand, Value, clone, substitute
from srcad.compiler.optimize.hoist import taken_from
from srcad.compiler.specialize import arrays


def sweep(
    builder: Builder,
    block: Block,
    inputs: list[Value],
    count: int,
    is_forward: bool,
    coloured: Selection | None = None,
) -> list[Operand]:
    """The tangents of the first `count` yields, or the inputs' gradients; None where they are zero.

    Each has a leading axis, with a direction for each colour or else for each seeded entry.
    """
    plain, kept = clone(block, {}), len(block.yields)
    opening = Block() if is_forward else block
    with builder.deriving(opening):
        builder.at(None)
        seeded: list[Operand] = [*inputs] if is_forward else block.yields[:count]
        bounds = shares(builder, seeded)
        seeds = stand_ins(builder, seeded, bounds)
    block.yields = [*block.yields, seeds, bounds[-1]]
    if is_forward:
        builder.shapes.analyse(opening)
        found = with_tangents(builder, block, inputs, seeds, count)
        block.body[:0] = opening.body
    else:
        found = with_gradients(builder, block, inputs, seeds)
    total = coloured.count if coloured else block.yields[-1]
    del block.yields[kept:]
    builder.shapes.analyse(block)
    chunk = chunk_length(builder.shapes, block, directed_values(block, Memory(block)), total)
    if is_forward and builder.settings.budget and builder.saved_bytes:
        # Each direction saves the tangents of all that a backward sweep in the block saves.
        fitting = max(int(2 * builder.settings.budget.size / builder.saved_bytes) - 1, 1)
        chunk = min(chunk or fitting, fitting)
    if chunk is None:
        return carry_directions(builder, block, found, coloured)

    swept, block.body, block.yields = Block(block.body), [], plain.yields
    with builder.deriving(block):
        builder.at(None)
        entry = {root: builder.copy(root) for root in written_inputs(plain)}
        block.body += plain.body
        outputs = block.yields[:count]
        seeded = [*inputs] if is_forward else outputs
        reached: list[Operand] = outputs if is_forward else [*inputs]
        whole = coloured or Selection(shares(builder, seeded)[-1])
        wholes = [
            None if each is None else _table(builder, whole.count, like)
            for each, like in zip(found, reached, strict=True)
        ]
        loop, first, last = chunk_loop(builder, whole.count, chunk)
    with builder.deriving(loop.body):
        own: dict[Value, Operand] = {root: builder.copy(saved) for root, saved in entry.items()}
        part = Selection(builder.apply(operator.sub, last, first), first, whole.colours)
        builder.shapes.analyse(block)
        swept.yields = carry_directions(builder, swept, found, part)
        substitute(swept, own)
        loop.body.body += swept.body
        for table, rows in zip(wholes, swept.yields, strict=True):
            if table is not None:
                builder.emit(operator.setitem, table, slice(first, last), rows)
    _hoist(block, loop)
    return wholes


def written_inputs(block: Block) -> list[Value]:
    """The arrays from outside that the block may write to."""
    families = Memory(block).families()
    return [family.root for family in families if family.external and family.region.writes]


def _table(builder: Builder, count: Operand, like: Operand) -> Operand:
    return builder.apply(np.empty, (count, *builder.shape(like)), arrays.numeric_kind(like).dtype)


def _hoist(block: Block, loop: Loop) -> None:
    """The function's own work is the same in each chunk, and has just been done without error."""
    place = block.body.index(loop)
    block.body[place:place] = taken_from(loop, Memory(block))
