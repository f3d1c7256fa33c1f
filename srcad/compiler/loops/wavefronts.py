"""Reorders a nest that fills a table, so that its inner loop runs along an anti-diagonal."""

from __future__ import annotations

import operator

from srcad.compiler.affine.wavefronts import keeps_order
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.bounds import Bounds
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import Block, Call, Loop, Value, clone, values_in
from srcad.compiler.loops.dependence import Access, Passes, conflicts, is_counted
from srcad.kinds import INT, Scalar
from srcad.rules.entry import Effect
from srcad.runtime.scalars import largest, smallest


def inner_loop(outer: Loop, memory: Memory, bounds: Bounds) -> Loop | None:
    """The loop over a row's cells, if the nest is a rectangle that can be filled by diagonals."""
    if not outer.body.body:
        return None
    *first, inner = outer.body.body
    if not (isinstance(inner, Loop) and _is_plain(outer) and _is_plain(inner)):
        return None
    if not all(isinstance(call, Call) and _can_repeat(call, memory) for call in first):
        return None
    made = {outer.index, *(result for call in first for result in call.results)}
    pairs = conflicts(outer, memory)
    if pairs is None or not made.isdisjoint(values_in(inner.bounds)):
        return None
    rows, columns = Passes(outer, bounds), Passes(inner, bounds)
    return inner if all(_keeps_order(pair, rows, columns) for pair in pairs) else None


def _is_plain(loop: Loop) -> bool:
    is_forward = loop.bounds is not None and loop.bounds[2] == 1 and not loop.reverse
    return is_counted(loop) and is_forward and not loop.inits


def _can_repeat(call: Call, memory: Memory) -> bool:
    is_light = all(isinstance(r.kind, Scalar) or r in memory.view for r in call.results)
    return is_light and call.entry.effect is Effect.NONE


def _keeps_order(pair: tuple[Access, Access], rows: Passes, columns: Passes) -> bool:
    """Whether two passes that meet in a cell still come in the same order."""
    if any(slice in map(type, access.items) for access in pair):
        return False
    first, second = ([*map(rows.bounds.form, access.items)] for access in pair)
    # A negative index would count from the end, where another pass may reach.
    is_ordered = keeps_order(first, second, (rows.index, columns.index), rows.varies)
    return is_ordered and all(map(rows.bounds.is_natural, (*first, *second)))


def by_diagonals(builder: Builder, outer: Loop, inner: Loop) -> tuple[Loop, Loop]:
    """Emits and returns the new nest, and its parallel inner loop. No side may be empty."""
    assert outer.bounds and inner.bounds and outer.index and inner.index
    (top, bottom, _), (left, right, _) = outer.bounds, inner.bounds
    apply, add, sub = builder.apply, operator.add, operator.sub
    diagonal, row = Value(INT, "diagonal"), Value(INT, outer.index.name)
    with builder.deriving(builder.machine.block):
        span = apply(add, top, left), apply(sub, apply(add, bottom, right), 1), 1
    nest = Loop(span, diagonal, [], Block(), [], origin=outer.origin)
    with builder.deriving(nest.body):
        start = apply(largest, top, apply(sub, diagonal, apply(sub, right, 1)))
        stop = apply(smallest, bottom, apply(sub, diagonal, apply(sub, left, 1)))
    cells = Loop((start, stop, 1), row, [], Block(), [], origin=inner.origin)
    with builder.deriving(cells.body):
        column = apply(sub, diagonal, row)
    work = Block([*outer.body.body[:-1], *inner.body.body])
    cells.body.body += clone(work, {outer.index: row, inner.index: column}).body
    nest.body.body.append(cells)
    builder.machine.block.body.append(nest)
    return nest, cells
