"""Matrix products of middling size, a tile of the result at a time in registers.

OpenBLAS copies both factors and clears the result first, which is a quarter of its time at these
sizes. Here only the right factor is copied, in blocks that stay in a core's own cache. The order of
each sum follows from its length alone, so no result depends on the threads.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from llvmlite import ir

from srcad.compiler.backends.native.support import heap, threads
from srcad.compiler.backends.native.support.copies import copy_matrix
from srcad.compiler.backends.native.support.emit import (
    F32,
    F64,
    I1,
    I32,
    I64,
    NULL,
    PTR,
    VOID,
    Builder,
    Record,
    Term,
    Type,
    Value,
    Variable,
    address_of,
    call,
    clear,
    count,
    muladd,
    spread,
    stack_slot,
    type_suffix,
)
from srcad.compiler.backends.native.support.engine import Effort, host
from srcad.compiler.backends.native.support.frame import STATE
from srcad.compiler.backends.native.support.matmul import PRODUCTS, in_c_order, product_parameters
from srcad.compiler.backends.native.support.matrices import (
    Matrix,
    item_size,
    operands,
    precision,
)
from srcad.compiler.backends.native.support.routines import Group, Routine

# A tile's sums take 24 of the 32 registers of AVX-512, which have so many bytes each.
_ROWS, _VECTORS, _BYTES = 6, 4, 64
# A block of the right factor has so many rows and panels, a panel being as wide as a tile.
_DEPTH, _PANELS = 256, 8
# OpenBLAS copies nothing for fewer multiplications. It also does as well if the shortest side lies
# outside these bounds, or if the right factor has more entries.
_LEAST_WORK, _SHORTEST, _LONGEST, _MOST_ENTRIES = 2**20, 16, 256, 2**19


def may_suit(*sides: float) -> bool:
    """Whether a product with at most these lengths may be one for the tiles."""
    is_large = min(sides) >= _SHORTEST and sides[0] * sides[1] * sides[2] >= _LEAST_WORK
    return is_large and host().vector_bytes == _BYTES


def _width(element: Type) -> int:
    return _VECTORS * _BYTES // item_size(element)


def _rounded_up(length: Term, unit: Term | int) -> Term:
    return (length + unit - 1) // unit * unit


def _suits(a: Matrix, out: Matrix) -> Term:
    shortest = a.rows.at_most(a.columns).at_most(out.columns)
    is_large = (shortest >= _SHORTEST) & (a.rows * a.columns * out.columns >= _LEAST_WORK)
    fills_lanes = 4 * _rounded_up(out.columns, _width(out.element)) <= 5 * out.columns
    is_small = (shortest <= _LONGEST) & (a.columns * out.columns <= _MOST_ENTRIES)
    return is_large & is_small & fills_lanes & out.column_step.eq(1)


class _Lanes:
    """Loads and stores of the entries of a row that lie before some column."""

    def __init__(self, element: Type, first: Term, stop: Term) -> None:
        self.element, self.lanes = element, _BYTES // item_size(element)
        self.type = ir.VectorType(element, self.lanes)
        left = spread((stop - first).at_most(self.lanes).cast("trunc", I32), self.lanes)
        self.mask = left > ir.VectorType(I32, self.lanes)([*range(self.lanes)])

    def load(self, address: Term, wanted: Term | None = None) -> Term:
        mask = self.mask if wanted is None else self.mask & spread(wanted, self.lanes)
        name = f"llvm.masked.load.{type_suffix(self.type)}.p0"
        return call(address.builder, name, self.type, address, I32(1), mask, self.type(None))

    def store(self, address: Term, value: Term) -> None:
        name = f"llvm.masked.store.{type_suffix(self.type)}.p0"
        call(address.builder, name, VOID, value, address, I32(1), self.mask)


def _prefetch(address: Term, writes: bool) -> None:
    call(address.builder, "llvm.prefetch.p0", VOID, address, I32(int(writes)), I32(3), I32(1))


def _pack(b: Matrix, packed: Term) -> None:
    """Lays the panels one after another, with zeros past the last column."""
    builder, element, width = packed.builder, b.element, _width(b.element)
    with builder.if_else(b.column_step.eq(1)) as (by_rows, otherwise):
        with by_rows, count(builder, 0, b.rows) as row, count(builder, 0, b.columns, width) as left:
            for shift in range(0, width, width // _VECTORS):
                entries = _Lanes(element, left + shift, b.columns).load(b.at(row, left + shift))
                packed.offset(left * b.rows + row * width + shift, element).store(entries)
        with otherwise, count(builder, 0, b.columns, width) as left:
            source, start = b.block(0, left, b.rows, width), packed.offset(left * b.rows, element)
            with builder.if_then(source.columns < width):
                clear(builder, start, b.rows * width * item_size(element))
            panel = Matrix.dense(element, b.rows, Term(builder, width), start)
            copy_matrix(replace(panel, columns=source.columns), source)


def _gathered(a: Matrix, room: Term) -> Matrix:
    """A few rows, copied together if they lie down the columns of a matrix in C order."""
    builder, lanes = room.builder, _Lanes(a.element, Term(room.builder, 0), a.rows)
    is_copied = a.row_step.eq(1)
    with count(builder, 0, is_copied.select(a.columns, 0)) as column:
        room.offset(column, lanes.type).store(lanes.load(a.at(0, column)))
        _prefetch(a.at(2 * _ROWS - 1, column), False)
    step = is_copied.select(lanes.lanes, a.column_step)
    return replace(a, data=is_copied.select(room, a.data), column_step=step)


def _tile(a: Matrix, panel: Term, out: Matrix, alpha: Term, beta: Term) -> None:
    builder, element, width = alpha.builder, a.element, _width(a.element)
    lanes = width // _VECTORS
    vector, shifts = ir.VectorType(element, lanes), range(0, width, lanes)
    # Where the matrix has ended, its last row is made again.
    rows = [(a.rows - 1).at_most(row) for row in range(_ROWS)]
    starts = [a.at(row, 0) for row in rows]
    sums = [[Variable(builder, vector(None)) for _ in shifts] for _ in rows]
    for row, shift in itertools.product(rows, (*shifts, width - 1)):
        _prefetch(out.at(row, shift), True)
    with count(builder, 0, a.columns) as k:
        rights = [panel.offset(k * width + shift, element).load(vector) for shift in shifts]
        for start, line in zip(starts, sums, strict=True):
            left = spread(start.offset(k * a.column_step, element).load(element), lanes)
            for total, right in zip(line, rights, strict=True):
                total.set(muladd(left, right, total.get()))
    parts = [_Lanes(element, Term(builder, shift), out.columns) for shift in shifts]
    for row, line in enumerate(sums):
        with builder.if_then(a.rows > row):
            for shift, part, total in zip(shifts, parts, line, strict=True):
                kept = part.load(out.at(row, shift), beta.ne(0.0)) * spread(beta, lanes)
                part.store(out.at(row, shift), muladd(spread(alpha, lanes), total.get(), kept))


def _multiply(a: Matrix, b: Matrix, out: Matrix, alpha: Term, beta: Term, room: Term) -> None:
    builder, element, width = alpha.builder, a.element, _width(a.element)
    blocks = (b.rows + _DEPTH - 1) // _DEPTH
    depth, packed = (b.rows + blocks - 1) // blocks, room.offset(_DEPTH * _BYTES)
    with (
        count(builder, 0, b.columns, _PANELS * width) as left,
        count(builder, 0, b.rows, depth) as top,
    ):
        block = b.block(top, left, depth, _PANELS * width)
        _pack(block, packed)
        with count(builder, 0, a.rows, _ROWS) as row:
            rows = _gathered(a.block(row, top, _ROWS, depth), room)
            with count(builder, 0, block.columns, width) as column:
                panel = packed.offset(column * block.rows, element)
                tile = out.block(row, left + column, _ROWS, width)
                _tile(rows, panel, tile, alpha, top.eq(0).select(beta, 1.0))


def _define(element: Type) -> Routine:
    """With the parameters and the result of the plain product, which it may hand on to."""
    group = Group(f"{precision(element)}gemm_in_tiles", Effort.SOME)
    types = product_parameters(element)
    layout = {f"{k}": type for k, type in enumerate((PTR, I64, I64, *types))}

    @group.routine(I1, I64, I64, PTR, PTR)
    def part(builder: Builder, start: Term, stop: Term, shared: Term, _: Term) -> Value:
        """The rows or the columns of the result, whichever are more, from `start` to `stop`."""
        record = Record(builder, shared, layout)
        rooms, size, chunk, m, n, k, alpha, beta, *fields = map(record.__getitem__, layout)
        a, b, out = operands(element, m, n, k, *fields)
        row, column = (m > n).select(start, 0), (m > n).select(0, start)
        m, n = (m > n).select(stop - start, m), (m > n).select(n, stop - start)
        out = replace(out.block(row, column, m, n), column_step=Term(builder, 1))
        room = rooms.offset(start // chunk * size)
        _multiply(a.block(row, 0, m, k), b.block(0, column, k, n), out, alpha, beta, room)
        return True

    @group.routine(I1, PTR, *types)
    def product(builder: Builder, state: Term, m: Term, n: Term, k: Term, *rest: Term) -> Value:
        a, b, out = in_c_order(*operands(element, m, n, k, *rest[2:]))
        with builder.if_then(~_suits(a, out)):
            builder.ret(PRODUCTS[element](builder, state, m, n, k, *rest))
        m, n, width = out.rows, out.columns, _width(element)
        parts = (m * n * k // _LEAST_WORK).at_most(threads.available(builder)).at_least(1)
        length = m.at_least(n)
        chunk = _rounded_up((length + parts - 1) // parts, (m > n).select(_ROWS, width))
        columns = _rounded_up(n.at_most(_PANELS * width), width)
        size = k.at_most(_DEPTH) * columns * item_size(element) + _DEPTH * _BYTES
        owner = Record(builder, state, STATE).field("heap")
        rooms = heap.allocate(builder, owner, parts * size)
        with builder.if_then(rooms.eq(NULL), likely=False):
            builder.ret(I1(0))
        record = Record(builder, stack_slot(builder, I64, len(layout)), layout)
        fields = rooms, size, chunk, m, n, k, *rest[:2], *a.arguments, *b.arguments, *out.arguments
        for name, value in zip(layout, fields, strict=True):
            record[name] = value
        body = address_of(builder, part.declared_in(builder.module))
        threads.run_to_the_end(builder, body, length, chunk, record.address)
        heap.free(builder, owner, rooms)
        return True

    return product


TILED_PRODUCTS = {element: _define(element) for element in (F64, F32)}
