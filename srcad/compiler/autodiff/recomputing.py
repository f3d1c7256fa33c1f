"""The adjoint of one pass of a checkpointed loop: the pass again, then its own backward sweep.

Only the arrays that the pass starts from are saved. It runs again on copies of them, so what it
saves in turn is freed before the next pass is reversed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from srcad.compiler.analysis.aliasing import is_write
from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Value,
    calls_in,
    clone,
    free_values,
    map_values,
    substitute,
    walk,
)
from srcad.errors import NotStatic
from srcad.kinds import Array, Stack

if TYPE_CHECKING:
    from srcad.compiler.autodiff.reverse import ReverseMode

Differentiate = Callable[[Builder, Block, list[Value], Sequence[Operand], bool], list[Operand]]


def is_recomputed(loop: Loop) -> bool:
    """At second order the first backward sweep reads the loop's stacks, so it runs only once."""
    if not loop.recomputes:
        return False
    stacks = [value for value in free_values(loop) if isinstance(value.kind, Stack)]
    if any(stack.role is None for stack in stacks):
        raise NotStatic("a checkpointed loop adds to a list")
    if any(map(is_seen_outside, calls_in(loop.body))):
        raise NotStatic("a checkpointed block prints or draws")
    return not stacks


def reverse_pass(
    sweep: ReverseMode, loop: Loop, outputs: list[Operand], seeds: list[Operand]
) -> None:
    """Adds to the cotangents of what the pass reads, given those of some of its yields."""
    builder, cotangents, memory, body = sweep.builder, sweep.cotangents, sweep.memory, loop.body
    used = [*body.params, *free_values(Loop(None, loop.index, [], body, []))]
    arrays = [value for value in used if isinstance(value.kind, Array)]
    roots = list(dict.fromkeys(map(cotangents.root, arrays)))
    regions = {memory.region(call.subject) for call in calls_in(body) if is_write(call)}
    written = [root for root in roots if memory.region(root) in regions]

    again, own = _pass_again(sweep, loop, outputs, arrays, written)

    # What the pass leaves in an array from outside is one more of its results.
    # One that only decides a branch has no buffer, though it may later trade places with another.
    updated = [root for root in written if root not in body.params and root in cotangents.pinned]
    again.yields += [own[root] for root in updated]
    seeds = [*seeds, *(builder.copy(cotangents.buffer(root)) for root in updated)]
    numbers = [value for value in used if value not in arrays]
    inputs = [value for value in (*roots, *numbers) if cotangents.is_active(value)]
    found = sweep.differentiate(builder, again, inputs, seeds, False)

    saved = {root: sweep.overwrites.on_entry(root, loop) for root in roots}
    substitute(again, saved)
    builder.machine.block.body += again.body
    builder.at(loop.origin)
    for value, g in zip(inputs, map_values(found, lambda v: saved.get(v, v)), strict=True):
        if value in updated:
            replacement = builder.zero_item(value) if g is None else g
            builder.emit(operator.setitem, cotangents.buffer(value), ..., replacement)
        elif g is not None:
            cotangents.add(value, g)


def _pass_again(
    sweep: ReverseMode,
    loop: Loop,
    outputs: list[Operand],
    arrays: list[Value],
    written: list[Value],
) -> tuple[Block, dict[Value, Operand]]:
    """The loop's body on copies of the roots that it writes, and what stands for each value."""
    builder, again = sweep.builder, Block()
    own: dict[Value, Operand] = {}
    with builder.deriving(again):
        builder.at(loop.origin)
        for root in written:
            own[root] = private = builder.copy(root)
            private.name = root.name
        for value in arrays:
            _view_again(sweep, value, own)
    copy = clone(Block(loop.body.body, outputs), own)
    # Arithmetic stays the user's, so that it is rounded as it was the first time.
    for statement in walk(copy):
        statement.derived |= not isinstance(statement, Call) or is_write(statement)
    return Block(again.body + copy.body, copy.yields), own


def _view_again(sweep: ReverseMode, value: Value, own: dict[Value, Operand]) -> Operand:
    """Takes a view that was made outside the loop from its root, so that both share memory."""
    view = sweep.memory.view.get(value)
    if view is not None and value not in own:
        base = _view_again(sweep, view.subject, own)
        own[value] = again = sweep.builder.repeat(view, base, *view.args[1:])
        again.name = value.name
    return own.get(value, value)
