"""Differentiates a block in either mode.

The block's `yields` are its outputs, followed by any other values that are wanted of it. Its
`inputs` are values from outside that it reads; any other value from outside is a constant.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from srcad.compiler.analysis.activity import active_values
from srcad.compiler.analysis.aliasing import Memory, is_long_and_straight
from srcad.compiler.analysis.transfers import first_shared_write
from srcad.compiler.autodiff.budgeting import budgeted
from srcad.compiler.autodiff.builder import Builder, label
from srcad.compiler.autodiff.saving import bring_into_scope
from srcad.compiler.autodiff.subroutines import (
    ForwardThroughCalls,
    ReverseThroughCalls,
    expand_unsafe_calls,
)
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Loop,
    Operand,
    Value,
    blocks_of,
    calls_in,
    values_in,
)
from srcad.compiler.ir.subroutines import calls_within, subroutines_in
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize import passes
from srcad.compiler.optimize.carried import drop_unchanged
from srcad.compiler.optimize.dead_code import drop_dead_code
from srcad.compiler.optimize.share import share_repeats
from srcad.errors import NotStatic
from srcad.kinds import Array, is_inexact


@budgeted
@verified
def with_gradients(
    builder: Builder,
    block: Block,
    inputs: list[Value],
    seeds: Sequence[Operand],
    keep: bool = True,
    buffers: Mapping[Value, Value] | None = None,
) -> list[Operand | None]:
    """Appends the backward sweep, and returns each input's gradient: None if no path reaches it.

    There is a seed for each output. Unless the outputs are to `keep`, they leave the yields.
    `buffers` has more inputs, each with an array that its gradient is added to.
    """
    buffers = buffers or {}
    memory, active = _analysed(builder, block, [*inputs, *buffers], len(seeds))
    sweep, backward = ReverseThroughCalls(builder, memory, active, with_gradients), Block()
    sweep.cotangents.current.update(buffers)
    sweep.cotangents.buffers.update(buffers.values())
    sweep.cotangents.pinned.update(buffers)
    with builder.deriving(backward):
        builder.at(None)
        for output, seed in zip(block.yields, seeds, strict=False):
            if sweep.cotangents.is_active(output):
                sweep.cotangents.add(output, builder.as_kind(seed, output))
        sweep.reverse(block)
        builder.at(None)
        found = [sweep.cotangents.take(value) if value in active else None for value in inputs]
        found = [label(builder.copy(g), "d", value) for g, value in zip(found, inputs, strict=True)]
    sweep.overwrites.insert(block, set())
    block.body += backward.body
    block.yields = [*block.yields[0 if keep else len(seeds) :], found]
    _relax(builder, block, memory)
    if sweep.overwrites.is_undecided:
        sweep.overwrites.settle(block)
    # A straight run of numbers saves nothing, and for a long one the last clean-up is enough.
    if not is_long_and_straight(block):
        if builder.settings.optimize:
            passes.simplify(block, builder.shapes)
            share_repeats(block)
        else:
            drop_dead_code(block, builder.shapes)
        bring_into_scope(block, recompute=builder.settings.optimize)
    gradients = block.yields.pop()
    assert isinstance(gradients, list)
    return gradients


@verified
def with_tangents(
    builder: Builder, block: Block, inputs: list[Value], tangents: Sequence[Operand], count: int
) -> list[Operand | None]:
    """Adds the tangent statements, and returns the tangents of the first `count` yields."""
    memory, active = _analysed(builder, block, inputs, count)
    sweep, original = ForwardThroughCalls(builder, memory, active), Block(block.body)
    block.body = []
    with builder.deriving(block):
        builder.at(None)
        given = dict(zip(inputs, tangents, strict=True))
        written = (f.root for f in memory.families() if f.external and f.region.writes)
        for value in dict.fromkeys([*inputs, *written]):
            tangent = given.get(value)
            sweep.define(value, None if tangent is None else builder.as_kind(tangent, value))
        sweep.forward(original)
        builder.at(None)
        found = [builder.copy(sweep.tangent(output)) for output in block.yields[:count]]
    _relax(builder, block, memory)
    return found


def _analysed(
    builder: Builder, block: Block, inputs: list[Value], count: int
) -> tuple[Memory, set[Value]]:
    shapes = builder.shapes
    expand_unsafe_calls(builder, block)
    if subroutines_in(block):
        # They are differentiated first, and cannot see what is around them.
        builder.shows_nan = _may_relax(builder, list(calls_within(block)))
    builder.watch_errors(block)
    if builder.settings.optimize:
        passes.optimize(block, shapes)
    else:
        drop_unchanged(block)
        shapes.analyse(block)
        drop_dead_code(block, shapes)
    _define_carried_arrays(builder, block)
    shapes.analyse(block)
    memory = Memory(block)
    if transfer := first_shared_write(memory):
        name = transfer.source.root.name or transfer.target.root.name or "an array"
        failure = NotStatic(f"which arrays share memory with `{name}` is known only at run time")
        origin = transfer.statement.origin
        failure.place = f"{origin.filename}:{origin.line}" if origin else None
        raise failure
    return memory, active_values(block, memory, inputs, values_in(block.yields[:count]))


def _define_carried_arrays(builder: Builder, block: Block, is_in_loop: bool = False) -> None:
    """The zero derivative of a carried array needs its shape, also before it has a value."""

    def defined(operands: list[Operand], targets: list[Value], into: Block) -> list[Operand]:
        with builder.deriving(into):
            builder.at(None)
            return [
                builder.emit(
                    np.zeros, (0,) * kind.ndim, kind.dtype, kind=replace(kind, contiguous=True)
                )
                if operand is UNDEFINED
                and isinstance(kind := target.kind, Array)
                and is_inexact(kind)
                else operand
                for operand, target in zip(operands, targets, strict=True)
            ]

    statements, block.body = block.body, []
    for statement in statements:
        is_loop = isinstance(statement, Loop)
        if isinstance(statement, Loop):
            statement.inits = defined(statement.inits, statement.results, block)
        for inner in blocks_of(statement):
            _define_carried_arrays(builder, inner, is_in_loop or is_loop)
            if is_in_loop or is_loop:
                inner.yields = defined(inner.yields, statement.results, inner)
        block.body.append(statement)


def _relax(builder: Builder, block: Block, memory: Memory) -> None:
    """Makes the new products plain, if the caller can tell when that was too hopeful."""
    calls = list(calls_in(block))
    if builder.settings.readable:
        passes.relax_safe_chains(
            block, [c for c in calls if c not in memory.site], builder.settings
        )
    elif _may_relax(builder, calls):
        builder.optimistic |= passes.relax_chains(call for call in calls if call not in memory.site)


def _may_relax(builder: Builder, calls: list[Call]) -> bool:
    if builder.settings.careful or not builder.shows_nan or any(c.entry.user for c in calls):
        return False
    if builder.settings.interpreted and any(map(_expects_undefined_values, calls)):
        # NumPy would warn of what the first, hopeful run finds.
        builder.is_wary = True
        return False
    return True


def _expects_undefined_values(call: Call) -> bool:
    is_masked = call.entry.function is np.where and not call.derived
    return is_masked or bool(call.origin and call.origin.errstate)
