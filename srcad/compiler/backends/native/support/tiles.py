"""A register-blocked matrix product, for CPUs with masked vector loads and fused multiply-add.

It has next to no set-up, so it beats BLAS on small and skinny matrices, and it always uses the
host's widest vectors. A *tile* of the result stays in registers while it sums over a *panel*: a
few vectors' width of the right operand. Each entry's terms are added in an order that depends only
on the inner length, so splitting the result between threads changes nothing.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from llvmlite import ir

from srcad.compiler.backends.native.support import heap
from srcad.compiler.backends.native.support.emit import (
    I1,
    I32,
    I64,
    NULL,
    PTR,
    VOID,
    Builder,
    Term,
    Type,
    Value,
    Variable,
    call,
    count,
    muladd,
    type_suffix,
)
from srcad.compiler.backends.native.support.engine import Effort, host
from srcad.compiler.backends.native.support.matrices import (
    MATRIX,
    Matrix,
    item_size,
    operands,
    precision,
)
from srcad.compiler.backends.native.support.routines import Group, Routine

# A block of the right operand, this deep and this many panels wide, stays in the L2 cache.
_DEPTH = 256
_PANELS = 4
# With more rows than this to multiply it by, an aligned copy of the right operand pays.
_ROWS_TO_PACK = 48


def available() -> bool:
    return host().vector_bytes >= 32 and host().has_fma


def _heights() -> dict[int, int]:
    """The rows in a tile, by its width in vectors, so that it fits in the registers."""
    return {1: 8, 2: 5, 3: 6, 4: 6} if host().vector_registers == 32 else {1: 8, 2: 5, 3: 4}


@dataclass(frozen=True, slots=True)
class _Vectors:
    builder: Builder
    element: Type

    @property
    def lanes(self) -> int:
        return host().vector_bytes // item_size(self.element)

    @property
    def type(self) -> Type:
        return ir.VectorType(self.element, self.lanes)

    def shuffle(self, first: Value, second: Value, order: list[int]) -> Term:
        picks = ir.VectorType(I32, self.lanes)(order)
        return Term(self.builder, self.builder.shuffle_vector(first, second, picks))

    def splat(self, scalar: Term) -> Term:
        blank = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        return self.shuffle(
            self.builder.insert_element(blank, scalar, I32(0)), blank, [0] * self.lanes
        )

    def first(self, length: Term) -> Term:
        """A mask of the first `length` lanes."""
        lanes = ir.VectorType(I32, self.lanes)(list(range(self.lanes)))
        inside: Term = self.splat(length.cast("trunc", I32)) > lanes
        return inside

    def load(self, address: Term, mask: Term | None = None) -> Term:
        if mask is None:
            return address.load(self.type, 1)
        name = f"llvm.masked.load.{type_suffix(self.type)}.p0"
        return call(self.builder, name, self.type, address, I32(1), mask, self.type(None))

    def store(self, address: Term, value: Term, mask: Term | None = None) -> None:
        if mask is None:
            address.store(value, 1)
        else:
            name = f"llvm.masked.store.{type_suffix(self.type)}.p0"
            call(self.builder, name, VOID, value, address, I32(1), mask)

    def transpose(self, rows: list[Term]) -> list[Term]:
        half = self.lanes // 2
        low = [lane // 2 + lane % 2 * self.lanes for lane in range(self.lanes)]
        orders = low, [lane + half for lane in low]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [self.shuffle(*pair, order) for pair in pairs for order in orders]
        return rows


def _tile(a: Matrix, b: Matrix, out: Matrix, scales: tuple[Term, Term], width: int) -> None:
    """Does the first rows of `out`. If it has too few, its last is done several times over."""
    builder, element = a.data.builder, a.element
    vectors, height = _Vectors(builder, element), _heights()[width]
    starts = [vector * vectors.lanes for vector in range(width)]
    masks = [*[None] * (width - 1), vectors.first(out.columns - starts[-1])]
    last = out.rows - 1
    rows = [0, *(last.at_most(row) for row in range(1, height))]
    sources = [a.at(row, 0) for row in rows]
    sums = [[Variable(builder, 0.0, vectors.type) for _ in starts] for _ in sources]
    with count(builder, 0, a.columns) as index:
        line, step = b.at(index, 0), index * a.column_step
        right = [vectors.load(line.offset(starts[i], element), masks[i]) for i in range(width)]
        for source, totals in zip(sources, sums, strict=True):
            left = vectors.splat(source.offset(step, element).load(element))
            for total, vector in zip(totals, right, strict=True):
                total.set(muladd(left, vector, total.get()))
    alpha, beta = map(vectors.splat, scales)
    for total in itertools.chain(*sums):
        total.set(total.get() * alpha)
    # All loads come first: one that follows a masked store to nearby memory would wait for it.
    with builder.if_then(scales[1].ne(0.0)):
        for row, totals in zip(rows, sums, strict=True):
            line = out.at(row, 0)
            for total, start, mask in zip(totals, starts, masks, strict=True):
                total.set(
                    muladd(vectors.load(line.offset(start, element), mask), beta, total.get())
                )
    # Some processors take dozens of cycles over a masked store.
    unmasked: list[Term | None] = [None] * width
    with builder.if_else(out.columns >= width * vectors.lanes) as branches:
        for branch, chosen in zip(branches, (unmasked, masks), strict=True):
            with branch:
                for row, totals in zip(rows, sums, strict=True):
                    for total, start, mask in zip(totals, starts, chosen, strict=True):
                        vectors.store(out.at(row, start), total.get(), mask)


def _pack(source: Matrix, panel: Matrix) -> None:
    """Copies into a panel that has room for whole vectors, along both axes."""
    builder = source.data.builder
    vectors = _Vectors(builder, source.element)
    with builder.if_then(source.column_step.eq(1)):
        with count(builder, 0, source.rows) as row:  # noqa: SIM117
            with count(builder, 0, source.columns, vectors.lanes) as column:
                mask = vectors.first(source.columns - column)
                vectors.store(panel.at(row, column), vectors.load(source.at(row, column), mask))
        builder.ret_void()
    with builder.if_then(source.row_step.eq(1)):
        with count(builder, 0, source.columns, vectors.lanes) as column:
            lines = [
                source.at(0, (column + i).at_most(source.columns - 1)) for i in range(vectors.lanes)
            ]
            with count(builder, 0, source.rows, vectors.lanes) as row:
                mask = vectors.first(source.rows - row)
                square = [vectors.load(line.offset(row, source.element), mask) for line in lines]
                for index, vector in enumerate(vectors.transpose(square)):
                    vectors.store(panel.at(row + index, column), vector)
        builder.ret_void()
    panel.copy_from(source)


def _panel_width(element: Type) -> int:
    return max(_heights()) * host().vector_bytes // item_size(element)


def _sweep(a: Matrix, b: Matrix, out: Matrix, panel_step: Term, *scales: Term) -> None:
    """Covers `out` with tiles. The panel of `b` for column j starts at `j * panel_step`."""
    builder, element = a.data.builder, a.element
    lanes, full, heights = _Vectors(builder, element).lanes, _panel_width(element), _heights()

    def cover(row: Term, column: Value, width: int) -> None:
        panel = replace(b, data=b.data.offset(panel_step * column, element))
        part = out.block(row, column, heights[width], full)
        _tile(replace(a, data=a.at(row, 0)), panel, part, (scales[0], scales[1]), width)

    # Panels of the widest kind come first; a narrower one may be left over.
    widest = max(heights)
    wide = (out.columns + lanes - 1) // full * full
    with count(builder, 0, (wide > 0).select(out.rows, 0), heights[widest]) as row:  # noqa: SIM117
        with count(builder, 0, wide, full) as column:
            cover(row, column, widest)
    for width in range(1, widest):
        with builder.if_then(((out.columns - wide + lanes - 1) // lanes).eq(width)):  # noqa: SIM117
            with count(builder, 0, out.rows, heights[width]) as row:
                cover(row, wide, width)


def define_multiply(element: Type) -> Routine:
    """`i1 (owner, m, n, k, alpha, beta, a, b, out)`, for positive lengths and `out` in C order."""
    group = Group(f"{precision(element)}tiles", Effort.SOME)

    @group.routine(VOID, I64, I64, *MATRIX, PTR)
    def pack(builder: Builder, rows: Term, columns: Term, *rest: Term) -> None:
        steps = Term(builder, _panel_width(element)), Term(builder, 1)
        _pack(
            Matrix(element, rows, columns, *rest[:3]),
            Matrix(element, rows, columns, rest[3], *steps),
        )

    @group.routine(VOID, I64, I64, I64, I64, element, element, *MATRIX * 3)
    def sweep(builder: Builder, m: Term, n: Term, k: Term, panel_step: Term, *rest: Term) -> None:
        a, b, c = operands(element, m, n, k, *rest[2:])
        _sweep(a, b, c, panel_step, *rest[:2])

    @group.routine(I1, PTR, I64, I64, I64, element, element, *MATRIX * 3)
    def multiply(builder: Builder, owner: Term, m: Term, n: Term, k: Term, *rest: Term) -> Value:
        (alpha, beta), (a, b, out) = rest[:2], operands(element, m, n, k, *rest[2:])
        full, buffer = _panel_width(element), Variable(builder, NULL)
        packing = b.column_step.ne(1) | ((m > _ROWS_TO_PACK) & (n > full // 2))
        padded = (k.at_most(_DEPTH) + 15) & -16
        with builder.if_then(packing):
            size = padded * (n + full).at_most(full * _PANELS) * item_size(element)
            buffer.set(heap.allocate(builder, owner, size))
            with builder.if_then(buffer.get().eq(NULL), likely=False):
                builder.ret(I1(0))
        with (
            count(builder, 0, n, full * _PANELS) as column,
            count(builder, 0, k, _DEPTH) as depth,
        ):
            block = b.block(depth, column, _DEPTH, full * _PANELS)
            with count(builder, 0, packing.select(block.columns, 0), full) as start:
                panel, target = block.block(0, start, _DEPTH, full), buffer.get()
                pack(
                    builder,
                    panel.rows,
                    panel.columns,
                    *panel.arguments,
                    target.offset(start * padded, element),
                )
            right = packing.select(buffer.get(), block.data), packing.select(full, b.row_step), 1
            left = a.at(0, depth), a.row_step, a.column_step
            scales = alpha, depth.eq(0).select(beta, 1.0)
            sizes = m, block.columns, block.rows, packing.select(padded, 1)
            sweep(builder, *sizes, *scales, *left, *right, out.at(0, column), out.row_step, 1)
        with builder.if_then(packing):
            heap.free(builder, owner, buffer.get())
        return True

    return multiply
