"""Splits a kernel that keeps more sums than there are registers.

A sum that is kept in memory is stored at every point, which takes four times as long as its product
does. So the sums go to kernels of their own, a few at a time, each with the steps that it needs.
"""

import itertools
from collections.abc import Container

from srcad.compiler.affine.forms import Var, variables_in
from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.costs import cost_of
from srcad.compiler.backends.native.loops.indices import largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Buffer,
    Check,
    Kernel,
    Load,
    Statement,
    Store,
    defined_by,
    locals_of,
    rewrite,
    used_by,
)
from srcad.compiler.backends.native.support.engine import host

_FEWEST_POINTS = 128
# To keep a sum in memory takes as long as so many simple instructions.
_SPILL = 4


def split_sums(body: list[Statement]) -> None:
    rewrite(body, Kernel, _parts)


def _parts(kernel: Kernel) -> list[Statement] | None:
    room = host().registers * 5 // 8  # the rest hold the terms
    updates = [s for s in kernel.body if isinstance(s, Store) and s.combine]
    if len(updates) <= 2 * room or largest_size(kernel.extents) < _FEWEST_POINTS:
        return None
    if any(isinstance(s, Check) and s.guards for s in kernel.body) or not can_be_copied(kernel):
        return None
    varying = locals_of([kernel])
    sums = [store for store in updates if varying.isdisjoint(variables_in(store.index))]
    count = -(-len(sums) // room)
    groups = [sums[len(sums) * k // count : len(sums) * (k + 1) // count] for k in range(count)]
    bodies = [_with_their_steps(kernel, {*group}) for group in groups]
    if count < 2 or not _read_back(kernel).isdisjoint(itertools.chain(*bodies)):
        return None
    effects = {s for s in kernel.body if isinstance(s, Store | Check)}
    bodies.append(_with_their_steps(kernel, effects.difference(sums)))
    repeated = sum(cost_of(s) for body in bodies for s in body) - sum(map(cost_of, kernel.body))
    if repeated > _SPILL * (len(sums) - room):
        return None
    return Copier().body(Kernel(kernel.axes, kernel.extents, body) for body in bodies if body)


def _read_back(kernel: Kernel) -> set[Statement]:
    """The loads that may see what the kernel has stored, and so cannot go before it."""
    written, found = set[Buffer](), set[Statement]()
    for statement in kernel.body:
        if isinstance(statement, Store):
            written.update(statement.buffer.owners())
        elif isinstance(statement, Load) and not written.isdisjoint(statement.buffer.owners()):
            found.add(statement)
    return found


def _with_their_steps(kernel: Kernel, wanted: Container[Statement]) -> list[Statement]:
    needed, kept = set[Var](), list[Statement]()
    for statement in reversed(kernel.body):
        if statement in wanted or not needed.isdisjoint(defined_by(statement)):
            needed.update(used_by(statement))
            kept.append(statement)
    return kept[::-1]
