"""Matrix products on operands of any strides."""

from __future__ import annotations

from collections.abc import Mapping

from srcad.compiler.backends.native.support import blas, heap
from srcad.compiler.backends.native.support.copies import copy_matrix
from srcad.compiler.backends.native.support.emit import (
    F32,
    F64,
    I1,
    I8,
    I64,
    NULL,
    PTR,
    Builder,
    Record,
    Strided,
    Term,
    Type,
    Value,
    Variable,
    count,
    muladd,
    storage_type,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.frame import STATE, Frame
from srcad.compiler.backends.native.support.matrices import (
    MATRIX,
    Matrix,
    choose,
    item_size,
    matrix_arguments,
    operands,
    precision,
)
from srcad.compiler.backends.native.support.memory import EXHAUSTED
from srcad.compiler.backends.native.support.routines import Group, Routine

# Up to this many multiplications, a call to BLAS costs more than it saves.
_TINY = 64


def emit_matmul(
    frame: Frame,
    a: Strided,
    b: Strided,
    out: Strided,
    alpha: Value = 1.0,
    beta: Value = 0.0,
    routines: Mapping[Type, Routine] | None = None,
) -> None:
    """`out = alpha * a @ b + beta * out`, for matrices of one float dtype and matching shapes.

    `out` must not overlap the operands, and is not read if `beta` is 0. Give a vector as a matrix
    with one row or column.
    """
    builder, (m, k), n = frame.builder, a.shape, b.shape[1]
    frame.poll((Term(builder, m) * n * k) >> 3)
    matrices = [value for matrix in (a, b, out) for value in matrix_arguments(matrix)]
    routine = (routines or PRODUCTS)[storage_type(out.dtype)]
    done = routine(builder, frame.state.address, m, n, k, alpha, beta, *matrices)
    frame.raise_if(~done, MemoryError, EXHAUSTED)


def _owner(state: Term) -> Term:
    return Record(state.builder, state, STATE).field("heap")


def _by_loops(a: Matrix, b: Matrix, out: Matrix, alpha: Term, beta: Term) -> None:
    builder = alpha.builder
    with (
        count(builder, 0, out.rows) as row,
        count(builder, 0, out.columns) as column,
    ):
        total = Variable(builder, 0.0, out.element)
        with count(builder, 0, a.columns) as index:
            total.set(muladd(a[row, index], b[index, column], total.get()))
        kept = beta.eq(0.0).select(0.0, beta * out[row, column])
        out[row, column] = muladd(alpha, total.get(), kept)


def _scratch(owner: Term, like: Matrix) -> Matrix:
    builder = owner.builder
    data = heap.allocate(builder, owner, like.rows * like.columns * item_size(like.element))
    with builder.if_then(data.eq(NULL), likely=False):
        builder.ret(I1(0))
    return Matrix.dense(like.element, like.rows, like.columns, data)


def _fit_for_blas(owner: Term, matrix: Matrix) -> Matrix:
    """The matrix itself if it lies in C or Fortran order, else a copy."""
    builder = owner.builder
    fields = [Variable(builder, value) for value in matrix.arguments]
    with builder.if_then(~(matrix.is_row_major() | matrix.transposed().is_row_major())):
        packed = _scratch(owner, matrix)
        copy_matrix(packed, matrix)
        for field, value in zip(fields, packed.arguments, strict=True):
            field.set(value)
    return Matrix(matrix.element, matrix.rows, matrix.columns, *(field.get() for field in fields))


def in_fortran_terms(matrix: Matrix) -> tuple[Term, Matrix]:
    """The letter that asks BLAS for the matrix's transpose, and the row-major matrix it reads."""
    direct = matrix.is_row_major()
    return direct.select(I8(ord("N")), I8(ord("T"))), choose(direct, matrix, matrix.transposed())


def _by_blas(a: Matrix, b: Matrix, out: Matrix, alpha: Term, beta: Term) -> None:
    builder, prefix = alpha.builder, precision(out.element)
    # BLAS computes out.T = b.T @ a.T. A copy may have left `out` in either order.
    direct = out.rows.eq(1) | (out.is_row_major() & out.columns.ne(1))
    a, b = choose(direct, a, b.transposed()), choose(direct, b, a.transposed())
    out = choose(direct, out, out.transposed())
    (a_letter, left), (b_letter, right) = in_fortran_terms(a), in_fortran_terms(b)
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


def _by_blas_on_copies(
    owner: Term, given: tuple[Matrix, Matrix, Matrix], alpha: Term, beta: Term
) -> None:
    """Copies only those of the factors and the result that BLAS cannot take as they lie."""
    builder, out = owner.builder, given[2]
    left, right, result = fitted = [_fit_for_blas(owner, each) for each in given]
    _by_blas(left, right, result, alpha, beta)
    with builder.if_then(result.data.ne(out.data)):
        copy_matrix(out, result)
    for used, original in zip(fitted, given, strict=True):
        with builder.if_then(used.data.ne(original.data)):
            heap.free(builder, owner, used.data)


def in_c_order(a: Matrix, b: Matrix, out: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """The same product, with its result turned into one row, or else into C order if it can be."""
    direct = out.rows.eq(1) | (out.column_step.eq(1) & out.columns.ne(1))
    a, b = choose(direct, a, b.transposed()), choose(direct, b, a.transposed())
    return a, b, choose(direct, out, out.transposed())


def product_parameters(element: Type) -> tuple[Type, ...]:
    """`m, n, k, alpha, beta, a, b, out`"""
    return I64, I64, I64, element, element, *MATRIX * 3


def _define_product(element: Type) -> Routine:
    """It takes the state first, and returns false only for want of memory."""
    group = Group(f"{precision(element)}gemm", Effort.LEAST, variant=blas.variant)

    @group.routine(I1, PTR, *product_parameters(element))
    def product(builder: Builder, state: Term, m: Term, n: Term, k: Term, *rest: Term) -> Value:
        a, b, out = in_c_order(*operands(element, m, n, k, *rest[2:]))
        (alpha, beta), size = rest[:2], m * n * k
        if blas.provider() is not None:
            with builder.if_then((size > _TINY) & ((m | n | k) <= blas.LARGEST_LENGTH)):
                _by_blas_on_copies(_owner(state), (a, b, out), alpha, beta)
                builder.ret(I1(1))
        _by_loops(a, b, out, alpha, beta)
        return True

    return product


PRODUCTS = {element: _define_product(element) for element in (F64, F32)}
