"""A Jacobian at compile time: one sweep that carries every direction."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.autodiff.directions import carry_directions, stand_ins
from srcad.compiler.autodiff.transforms import with_gradients, with_tangents
from srcad.compiler.ir.nodes import Block, Operand, Value, calls_in
from srcad.compiler.specialize import arrays, regions
from srcad.errors import NotStatic

# Past this many entries in the directions and the result, the general form takes them in batches.
_MOST_ENTRIES = 30_000_000
_MOST_BLIND_DIRECTIONS = 64


def jacobian_blocks(
    builder: Builder, block: Block, inputs: list[Value], outputs: list[Operand], mode: str
) -> list[list[Operand]]:
    """Differentiates the block, and returns the Jacobian of each output by each input."""
    if any(arrays.numeric_kind(each).dtype.kind != "f" for each in (*inputs, *outputs)):
        raise NotStatic("a Jacobian has values that are not real floats")
    if mode == "auto":
        mode = _cheaper_mode(builder, block, inputs, outputs)
    is_forward = mode == "forward"
    opening = Block() if is_forward else block
    with builder.deriving(opening):
        builder.at(None)
        seeded: list[Operand] = [*inputs] if is_forward else outputs
        seeds, bounds = stand_ins(builder, seeded)
        _require_room(builder, bounds[-1], [] if is_forward else [*inputs])
    block.yields = [*outputs, seeds, bounds]
    if is_forward:
        builder.shapes.analyse(opening)
        found = with_tangents(builder, block, inputs, seeds, len(outputs))
        block.body[:0] = opening.body
    else:
        found = with_gradients(builder, block, inputs, seeds)
    *outputs, _, shares = block.yields
    assert isinstance(shares, list)
    bounds = shares
    block.yields = [found]
    carrier = carry_directions(builder, block)

    def part(i: int, j: int) -> Operand:
        y, x = outputs[i], inputs[j]
        k, swept = (j, found[i]) if is_forward else (i, found[j])
        shape, dtype = (*builder.shape(y), *builder.shape(x)), arrays.numeric_kind(x).dtype
        if swept is None:
            entries = builder.apply(np.zeros, shape, dtype)
        else:
            entries = carrier.spread(swept)
            if len(bounds) > 2:
                entries = builder.read(entries, slice(bounds[k], bounds[k + 1]))
            if is_forward:
                entries = builder.apply(np.moveaxis, entries, 0, -1)
            entries = builder.copy(builder.in_dtype(entries, dtype))
            if arrays.numeric_kind(x if is_forward else y).ndim != 1:
                entries = builder.apply(np.reshape, entries, shape)
        return entries if shape else builder.read(entries, ())

    with builder.deriving(block):
        builder.at(None)
        return [[part(i, j) for j in range(len(inputs))] for i in range(len(outputs))]


def _require_room(builder: Builder, count: Operand, others: list[Operand]) -> None:
    machine, width = builder.machine, count
    for other in others:
        width = builder.apply(operator.add, width, arrays.size(machine, other))
    entries = builder.apply(operator.mul, count, width)
    fits = builder.apply(operator.le, entries, _MOST_ENTRIES)
    machine.derived = False
    regions.require(
        machine,
        builder.apply(operator.and_, fits, builder.apply(operator.gt, count, 0)),
        "the Jacobian is empty or very large",
    )
    machine.derived = True


def _cheaper_mode(
    builder: Builder, block: Block, inputs: list[Value], outputs: list[Operand]
) -> str:
    """Judged by the call being compiled; for other lengths it is only slower."""
    if any(
        call.entry.gradient and not call.entry.jvp and call.entry.user for call in calls_in(block)
    ):
        return "reverse"
    builder.shapes.analyse(block)

    def size(values: list[Operand]) -> float:
        lengths: list[list[Any]] = [
            [getattr(n, "value", n) for n in builder.shapes.of(each)] for each in values
        ]
        is_known = all(None not in shape for shape in lengths)
        return sum(map(math.prod, lengths)) if is_known else _MOST_BLIND_DIRECTIONS

    return "forward" if size([*inputs]) <= size(outputs) else "reverse"
