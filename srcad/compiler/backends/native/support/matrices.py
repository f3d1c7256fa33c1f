"""Strided matrices inside run-time routines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from srcad.compiler.backends.native.support.blas import LARGEST_LENGTH
from srcad.compiler.backends.native.support.emit import (
    F64,
    I64,
    PTR,
    Strided,
    Term,
    Type,
    Value,
    count,
    known,
)
from srcad.datatypes import dataclass

# How a routine takes a matrix: its data, then the steps between rows and between columns.
MATRIX = (PTR, I64, I64)


def matrix_arguments(matrix: Strided) -> list[Value]:
    return [matrix.data, *matrix.strides]


def precision(element: Type) -> str:
    """The letter that starts the names of BLAS routines."""
    return "d" if element == F64 else "s"


def item_size(element: Type) -> int:
    return 8 if element == F64 else 4


@dataclass(frozen=True, slots=True)
class Matrix:
    element: Type
    rows: Term
    columns: Term
    data: Term
    row_step: Term
    column_step: Term

    @classmethod
    def dense(cls, element: Type, rows: Term, columns: Term, data: Term) -> Matrix:
        """In C order."""
        return cls(element, rows, columns, data, columns, Term(data.builder, 1))

    @property
    def arguments(self) -> Sequence[Term]:
        return self.data, self.row_step, self.column_step

    def transposed(self) -> Matrix:
        return Matrix(
            self.element, self.columns, self.rows, self.data, self.column_step, self.row_step
        )

    def block(self, row: Value, column: Value, rows: Value, columns: Value) -> Matrix:
        """The part that starts at an entry, and is at most so large."""
        shape = (self.rows - row).at_most(rows), (self.columns - column).at_most(columns)
        return replace(self, rows=shape[0], columns=shape[1], data=self.at(row, column))

    def at(self, row: Value, column: Value) -> Term:
        address = self.data
        for step, index in ((self.row_step, row), (self.column_step, column)):
            if known(index) != 0:
                address = address.offset(step * index, self.element)
        return address

    def __getitem__(self, index: tuple[Value, Value]) -> Term:
        return self.at(*index).load(self.element)

    def __setitem__(self, index: tuple[Value, Value], value: Value) -> None:
        self.at(*index).store(Term(self.data.builder, value, self.element))

    def is_row_major(self) -> Term:
        """Whether BLAS can take it as the transpose of a matrix in Fortran order."""
        spaced = (self.leading() >= self.columns) & (self.leading() <= LARGEST_LENGTH)
        return (self.column_step.eq(1) | self.columns.eq(1)) & spaced

    def leading(self) -> Term:
        return self.rows.eq(1).select(self.columns, self.row_step)

    def copy_from(self, source: Matrix) -> None:
        builder = self.data.builder
        with (
            count(builder, 0, self.rows) as row,
            count(builder, 0, self.columns) as column,
        ):
            self[row, column] = source[row, column]


def operands(element: Type, m: Term, n: Term, k: Term, *fields: Term) -> list[Matrix]:
    """The two factors and the result of a product, from a routine's arguments."""
    shapes = (m, k), (k, n), (m, n)
    return [Matrix(element, *shapes[i], *fields[3 * i : 3 * i + 3]) for i in range(3)]


def choose(condition: Term, first: Matrix, second: Matrix) -> Matrix:
    fields = [(matrix.rows, matrix.columns, *matrix.arguments) for matrix in (first, second)]
    return Matrix(first.element, *(condition.select(*pair) for pair in zip(*fields, strict=True)))
