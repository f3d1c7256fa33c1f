"""Fills a table by anti-diagonals, whose cells do not wait for each other and so fill vectors.

The tables are then stored by diagonals too, in at most twice their memory.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

from srcad.compiler.affine.bounds import at_most, highest
from srcad.compiler.affine.forms import Index, coefficient, terms_of, variables_in
from srcad.compiler.affine.wavefronts import SHORTEST_SIDE, keeps_order
from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.costs import cost_of, repetitions
from srcad.compiler.backends.native.loops.dependence import Access, accesses_in, may_overlap
from srcad.compiler.backends.native.loops.indices import counter, is_static
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    Check,
    For,
    Kernel,
    Let,
    Load,
    Program,
    Role,
    Statement,
    bodies_of,
    locals_of,
    walk,
)
from srcad.compiler.backends.native.lowering.scalars import ScalarBuilder
from srcad.compiler.backends.native.passes.layouts import (
    movable_allocations,
    outside_matrices,
    stand_in,
)
from srcad.compiler.backends.native.passes.vectorize import as_kernel

# A diagonal's last vector is part empty, so a light cell needs longer sides than a dear one.
_SHORTEST_IF_DEAR = 12
_DEAR = 48
# An argument or a result that is swept this often is worth a copy that lies by diagonals.
_OWN_COPY = 4


def sweep_diagonals(program: Program) -> None:
    sweeps = defaultdict[Buffer, float](float)
    _visit(program.body, sweeps, 1)
    if not sweeps:
        return
    tables, outside = set(sweeps), outside_matrices(program)
    for buffer, count in sweeps.items():
        if buffer in outside and count >= _OWN_COPY and is_static(buffer.shape):
            tables.add(stand_in(program.body, buffer).buffer)
    turned = {each.buffer for each in movable_allocations(program, tables) if _turn(each)}
    program.body[:] = [
        _by_diagonals(each) if isinstance(each, Kernel) and _only_visits(each, turned) else each
        for each in program.body
    ]


def _only_visits(kernel: Kernel, tables: set[Buffer]) -> bool:
    """Such a kernel, as one that fills a table, had best go by diagonals too."""
    is_grid = len(kernel.axes) == 2 and is_static(kernel.extents) and can_be_copied(kernel)
    return is_grid and all(
        access.buffer in tables and _is_table(access, kernel) for access in accesses_in(kernel.body)
    )


def _visit(body: list[Statement], sweeps: dict[Buffer, float], times: float) -> None:
    """Counts how often each table is swept."""
    for position, statement in enumerate(body):
        for inner in bodies_of(statement):
            _visit(inner, sweeps, times * max(repetitions(statement), 1))
        if isinstance(statement, For) and (cells := _cells(statement)):
            body[position] = _by_diagonals(cells)
            for access in accesses_in(cells.body):
                if _is_table(access, cells):
                    sweeps[access.buffer] += times


def _cells(outer: For) -> Kernel | None:
    """A nest as rows, columns and a body without branches, if diagonals keep its meaning."""
    if not outer.body or not isinstance(inner := outer.body[-1], For):
        return None
    first = outer.body[:-1]
    if outer.count is None or inner.count is None or not at_most(1, inner.count):
        return None
    if not all(isinstance(statement, Let | Load | Check) for statement in first):
        return None
    work = list(walk(inner.body))
    is_dear = sum(map(cost_of, work)) >= _DEAR
    shortest = _SHORTEST_IF_DEAR if is_dear else SHORTEST_SIDE
    if min(highest(outer.count), highest(inner.count)) < shortest or not can_be_copied(outer):
        return None
    is_ragged = not locals_of([outer]).isdisjoint(variables_in([inner.count]))
    if is_ragged or any(isinstance(statement, For | Kernel) for statement in work):
        return None
    written = [access.buffer for access in accesses_in(inner.body) if access.writes]
    if any(may_overlap(read.buffer, buffer) for read in accesses_in(first) for buffer in written):
        return None
    axes = counter(outer.count), counter(inner.count)
    body = Copier({outer.counter: axes[0], inner.counter: axes[1]}).body([*first, *inner.body])
    return as_kernel(Kernel(axes, (outer.count, inner.count), body), _keeps_order)


def _keeps_order(nest: Kernel) -> bool:
    """Whether any two points that meet in memory lie on different diagonals, in the same order."""
    accesses, varying = set(accesses_in(nest.body)), locals_of([nest])
    for a, b in itertools.product([access for access in accesses if access.writes], accesses):
        if not may_overlap(a.buffer, b.buffer):
            continue
        if a.buffer is not b.buffer:
            return False
        commute = a.combine is not None and a.combine == b.combine
        if not (
            commute or keeps_order(a.index or (), b.index or (), nest.axes, varying.__contains__)
        ):
            return False
    return True


def _by_diagonals(cells: Kernel) -> For:
    (row, column), (rows, columns), build = cells.axes, cells.extents, ScalarBuilder()
    diagonal = counter(rows + columns - 1)
    start = build.larger(0, diagonal - columns + 1)
    count: Index = build.smaller(rows, diagonal + 1) - start
    step = counter(count)
    # The lanes go up through the tables' memory.
    rows_of = [a.index[-2] for a in accesses_in(cells.body) if a.index and _is_table(a, cells)]
    rises = sum(coefficient(subscript, row) for subscript in rows_of) >= 0
    at = start + step if rises else start + count - 1 - step
    body = Copier({row: at, column: diagonal - at}).body(cells.body)
    return For(diagonal, rows + columns - 1, [*build.body, Kernel((step,), (count,), body)])


def _is_table(access: Access, cells: Kernel) -> bool:
    """Whether its last two subscripts go up, or down, with the row and the column."""
    terms = [set(terms_of(subscript)) for subscript in (access.index or ())[-2:]]
    return len(terms) == 2 and any(
        all((axis, sign) in own for axis, own in zip(cells.axes, terms, strict=True))
        for sign in (1, -1)
    )


def _turn(allocation: Allocate) -> bool:
    """Stores a table by diagonals. Returns whether it could."""
    buffer = allocation.buffer
    lengths = [length for length in buffer.shape if isinstance(length, int)]
    if buffer.role is not Role.TEMPORARY or len(lengths) < len(buffer.shape):
        return False
    *outer, rows, columns = lengths
    side = min(rows, columns)
    size = side * (rows + columns)
    leading = [size * math.prod(outer[axis + 1 :]) for axis in range(len(outer))]
    buffer.strides = (*leading, side + (rows <= columns), side + (rows > columns))
    allocation.size = size * math.prod(outer)
    return True
