"""Triangular systems, by substitution within blocks of rows and matrix products between them.

OpenBLAS's own routine does the first part one number at a time, and takes three times as long for
200 equations with as many right-hand sides.
"""

from __future__ import annotations

from dataclasses import replace

from llvmlite import ir

from srcad.compiler.backends.native.support import blas
from srcad.compiler.backends.native.support.emit import (
    I32,
    Term,
    Variable,
    call,
    count,
    muladd,
    repeat,
    spread,
)
from srcad.compiler.backends.native.support.matmul import in_fortran_terms
from srcad.compiler.backends.native.support.matrices import Matrix, item_size, precision

# A row of the right-hand sides is padded to a multiple of this many entries.
LANES = 16
_BLOCK = 16


def has_zeros_above(a: Matrix) -> Term:
    """Whether all that is above the diagonal is 0. It may say no to a strided matrix, or to -0."""
    builder, n, size = a.rows.builder, a.rows, item_size(a.element)
    by_rows = a.column_step.eq(1)
    is_clear = Variable(builder, by_rows | a.row_step.eq(1))
    line = Variable(builder, 1)
    with repeat(builder) as proceed_if:
        k = line.get()
        proceed_if(is_clear.get() & (k < n))
        start, length = by_rows.select(a.at(k - 1, k), a.at(0, k)), by_rows.select(n - k, k)
        differs = call(builder, "memcmp", I32, start, start.offset(size), (length - 1) * size)
        is_clear.set(start.load(a.element).eq(0.0) & differs.eq(0))
        line.set(k + 1)
    return is_clear.get()


def as_lower(a: Matrix, b: Matrix, lower: Term) -> tuple[Matrix, Matrix]:
    """An upper triangle is a lower one read backwards, with its right-hand sides upside down."""
    last, direction = lower.select(0, a.rows - 1), lower.select(1, -1)
    steps = {"row_step": a.row_step * direction, "column_step": a.column_step * direction}
    sides = replace(b, data=b.at(last, 0), row_step=b.row_step * direction)
    return replace(a, data=a.at(last, last), **steps), sides


def substitute(a: Matrix, b: Matrix, lower: Term, unit: Term) -> None:
    """Solves in place. `b` is in C order, with padded rows."""
    builder, n, (forward, sides) = lower.builder, a.rows, as_lower(a, b, lower)
    if blas.provider() is None:
        return _within(forward, sides, Term(builder, 0), n, unit)
    block = (a.is_row_major() | a.transposed().is_row_major()).select(_BLOCK, n)
    with count(builder, 0, n, block) as start:
        stop = (start + block).at_most(n)
        _within(forward, sides, start, stop, unit)
        with builder.if_then(stop < n):
            # These are the products that halving the system again and again would make.
            known = stop & -stop
            pending = known.at_most(n - stop)
            source, target = (
                lower.select(stop - known, n - stop),
                lower.select(stop, n - stop - pending),
            )
            part = Matrix(a.element, pending, known, a.at(target, source), *a.arguments[1:])
            _subtract_product(part, b, source, target)


def _within(a: Matrix, b: Matrix, start: Term, stop: Term, unit: Term) -> None:
    builder, vector, align = start.builder, ir.VectorType(a.element, LANES), item_size(a.element)
    with count(builder, start, stop) as row, count(builder, 0, b.columns, LANES) as column:
        rest = Variable(builder, b.at(row, column).load(vector, align))
        with count(builder, start, row) as index:
            solved = b.at(index, column).load(vector, align)
            rest.set(muladd(spread(-a[row, index], LANES), solved, rest.get()))
        b.at(row, column).store(rest.get() / spread(unit.select(1.0, a[row, row]), LANES), align)


def _subtract_product(a: Matrix, b: Matrix, source: Term, target: Term) -> None:
    """`b[target:] -= a @ b[source:]`, which BLAS sees transposed."""
    (letter, rows), one = in_fortran_terms(a), a.element(1.0)
    sizes = "N", letter, b.columns, a.rows, a.columns, a.element(-1.0)
    operands = b.at(source, 0), b.row_step, rows.data, rows.leading()
    name = precision(a.element) + "gemm"
    blas.fortran(source.builder, name, *sizes, *operands, one, b.at(target, 0), b.row_step)
