"""Matrix products on operands of any strides."""

from __future__ import annotations

from srcad.backends.native.support import blas, heap
from srcad.backends.native.support.emit import (
    F32,
    F64,
    I1,
    I8,
    I64,
    NULL,
    PTR,
    VOID,
    Builder,
    Strided,
    Term,
    Type,
    Value,
    Variable,
    count,
    storage_type,
)
from srcad.backends.native.support.frame import Frame
from srcad.backends.native.support.matrices import (
    MATRIX,
    Matrix,
    choose,
    item_size,
    matrix_arguments,
    precision,
)
from srcad.backends.native.support.memory import EXHAUSTED
from srcad.backends.native.support.polynomials import muladd
from srcad.backends.native.support.routines import Group, Routine

# Up to this many multiplications, a call to BLAS costs more than it saves.
_TINY = 64


def emit_matmul(
    frame: Frame, a: Strided, b: Strided, out: Strided, alpha: Value = 1.0, beta: Value = 0.0
) -> None:
    """`out = alpha * a @ b + beta * out`, for matrices of one float dtype and matching shapes.

    `out` must not overlap the operands, and is not read if `beta` is 0. Give a vector as a matrix
    with one row or column.
    """
    builder, (m, k), n = frame.builder, a.shape, b.shape[1]
    frame.poll((Term(builder, m) * n * k) >> 3)
    matrices = [value for matrix in (a, b, out) for value in matrix_arguments(matrix)]
    routine = _PRODUCTS[storage_type(out.dtype)]
    done = routine(builder, frame.state.field("heap"), m, n, k, alpha, beta, *matrices)
    frame.raise_if(~done, MemoryError, EXHAUSTED)


def _operands(element: Type, m: Term, n: Term, k: Term, *rest: Term) -> list[Matrix]:
    shapes = (m, k), (k, n), (m, n)
    return [Matrix(element, *shapes[i], *rest[3 * i : 3 * i + 3]) for i in range(3)]


def _by_loops(a: Matrix, b: Matrix, out: Matrix, alpha: Term, beta: Term) -> None:
    builder = alpha.builder
    with (
        count(builder, 0, out.rows, plain=True) as row,
        count(builder, 0, out.columns, plain=True) as column,
    ):
        total = Variable(builder, 0.0, out.element)
        with count(builder, 0, a.columns, plain=True) as index:
            total.set(muladd(a[row, index], b[index, column], total.get()))
        kept = beta.eq(0.0).select(0.0, beta * out[row, column])
        out[row, column] = muladd(alpha, total.get(), kept)


def _scratch(owner: Term, like: Matrix) -> Matrix:
    builder = owner.builder
    data = heap.allocate(builder, owner, like.rows * like.columns * item_size(like.element))
    with builder.if_then(data.eq(NULL), likely=False):
        builder.ret(I1(0))
    return Matrix.dense(like.element, like.rows, like.columns, data)


def _fit_for_blas(owner: Term, matrix: Matrix, copy: Routine) -> Matrix:
    """The matrix itself if it lies in C or Fortran order, else a copy."""
    builder = owner.builder
    fields = [Variable(builder, value) for value in matrix.arguments]
    with builder.if_then(~(matrix.is_row_major() | matrix.transposed().is_row_major())):
        packed = _scratch(owner, matrix)
        copy(builder, matrix.rows, matrix.columns, *packed.arguments, *matrix.arguments)
        for field, value in zip(fields, packed.arguments, strict=True):
            field.set(value)
    return Matrix(matrix.element, matrix.rows, matrix.columns, *(field.get() for field in fields))


def _in_fortran_terms(matrix: Matrix) -> tuple[Term, Matrix]:
    """The letter that asks BLAS for the matrix's transpose, and the row-major matrix it reads."""
    direct = matrix.is_row_major()
    return direct.select(I8(ord("N")), I8(ord("T"))), choose(direct, matrix, matrix.transposed())


def _by_blas(a: Matrix, b: Matrix, out: Matrix, alpha: Term, beta: Term) -> None:
    builder, prefix = alpha.builder, precision(out.element)
    # BLAS computes out.T = b.T @ a.T. First turn `out` into one row, or else into C order.
    direct = out.rows.eq(1) | (out.is_row_major() & out.columns.ne(1))
    a, b = choose(direct, a, b.transposed()), choose(direct, b, a.transposed())
    out = choose(direct, out, out.transposed())
    (a_letter, left), (b_letter, right) = _in_fortran_terms(a), _in_fortran_terms(b)
    first = alpha, right.data, right.leading()
    with builder.if_else(out.rows.eq(1)) as (vector, general):
        with vector:
            steps = [row.columns.eq(1).select(1, row.column_step) for row in (a, out)]
            vectors = a.data, steps[0], beta, out.data, steps[1]
            blas.fortran(
                builder, prefix + "gemv", b_letter, right.columns, right.rows, *first, *vectors
            )
        with general:
            sizes = b_letter, a_letter, out.columns, out.rows, a.columns
            second = left.data, left.leading(), beta, out.data, out.leading()
            blas.fortran(builder, prefix + "gemm", *sizes, *first, *second)


def define_product(element: Type, group: Group) -> Routine:
    @group.routine(VOID, I64, I64, *MATRIX, *MATRIX)
    def copy(builder: Builder, rows: Term, columns: Term, *rest: Term) -> None:
        target, source = (Matrix(element, rows, columns, *part) for part in (rest[:3], rest[3:]))
        target.copy_from(source)

    @group.routine(I1, PTR, I64, I64, I64, element, element, *MATRIX * 3)
    def product(builder: Builder, owner: Term, m: Term, n: Term, k: Term, *rest: Term) -> Value:
        alpha, beta = rest[:2]
        a, b, out = _operands(element, m, n, k, *rest[2:])
        by_loops = (m * n * k <= _TINY) | ((m | n | k) > blas.LARGEST_LENGTH)
        with builder.if_then(by_loops | (blas.provider() is None)):
            _by_loops(a, b, out, alpha, beta)
            builder.ret(I1(1))
        if blas.provider() is not None:
            start = heap.mark(builder, owner)
            a, b, result = (_fit_for_blas(owner, matrix, copy) for matrix in (a, b, out))
            _by_blas(a, b, result, alpha, beta)
            with builder.if_then(result.data.ne(out.data)):
                copy(builder, m, n, *out.arguments, *result.arguments)
            heap.release(builder, owner, start)
        return True

    return product


_PRODUCTS = {
    element: define_product(element, Group(f"{precision(element)}gemm", variant=blas.variant))
    for element in (F64, F32)
}
