"""Copies a matrix from one layout to another, a row or a square of vectors at a time."""

from __future__ import annotations

from llvmlite import ir

from srcad.compiler.backends.native.support.emit import (
    F32,
    F64,
    I32,
    I64,
    VOID,
    Builder,
    Term,
    Type,
    count,
    move,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.matrices import (
    MATRIX,
    Matrix,
    choose,
    item_size,
    precision,
)
from srcad.compiler.backends.native.support.routines import Group, Routine

_SIDE = 4
# A shorter row is not worth a call of `memmove`.
_LONG_ROW = 16


def copy_matrix(target: Matrix, source: Matrix) -> None:
    """The two must not overlap."""
    sizes = target.rows, target.columns
    _ROUTINES[target.element](target.data.builder, *sizes, *target.arguments, *source.arguments)


def _copy(target: Matrix, source: Matrix) -> None:
    builder, is_turned = target.data.builder, target.column_step.ne(1) | target.columns.eq(1)
    target, source = (choose(is_turned, each.transposed(), each) for each in (target, source))
    is_dense = target.column_step.eq(1)
    with builder.if_then(is_dense & source.column_step.eq(1) & (target.columns >= _LONG_ROW)):
        with count(builder, 0, target.rows) as row:
            size = target.columns * item_size(target.element)
            move(builder, target.at(row, 0), source.at(row, 0), size)
        builder.ret_void()
    is_crossed = is_dense & source.row_step.eq(1)
    rows, columns = (is_crossed.select(n & -_SIDE, 0) for n in (target.rows, target.columns))
    with count(builder, 0, rows, _SIDE) as row, count(builder, 0, columns, _SIDE) as column:
        _transpose_square(target, source, row, column)
    with (
        count(builder, 0, target.rows) as row,
        count(builder, (row < rows).select(columns, 0), target.columns) as column,
    ):
        target[row, column] = source[row, column]


def _transpose_square(target: Matrix, source: Matrix, row: Term, column: Term) -> None:
    builder, align = row.builder, item_size(target.element)
    vector = ir.VectorType(target.element, _SIDE)
    lines = [source.at(row, column + k).load(vector, align).value for k in range(_SIDE)]
    # Interleaving the first half of the lines with the second, twice over, transposes them.
    halves = [ir.Constant(ir.VectorType(I32, _SIDE), [k, k + 4, k + 1, k + 5]) for k in (0, 2)]
    for _ in range(2):
        pairs = zip(lines[:2], lines[2:], strict=True)
        lines = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
    for k, line in enumerate(lines):
        target.at(row + k, column).store(line, align)


def _define(element: Type) -> Routine:
    @Group(f"{precision(element)}copy", Effort.SOME).routine(VOID, I64, I64, *MATRIX, *MATRIX)
    def run(builder: Builder, rows: Term, columns: Term, *fields: Term) -> None:
        _copy(*(Matrix(element, rows, columns, *part) for part in (fields[:3], fields[3:])))

    return run


_ROUTINES = {element: _define(element) for element in (F64, F32)}
