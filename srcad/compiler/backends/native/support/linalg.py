"""Factorisations of one square float matrix: LAPACK for large ones, plain loops for small ones.

Operands may have any strides and are left as they are. `out` may be one of them. Shapes are not
checked. A function that can fail returns an i1 that says so, where NumPy raises `LinAlgError`.
For a small matrix it also says so where that depends on rounding.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.compiler.backends.native.support import blas, heap, triangular
from srcad.compiler.backends.native.support.copies import copy_matrix
from srcad.compiler.backends.native.support.emit import (
    F32,
    F64,
    I1,
    I32,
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
    call,
    clear,
    count,
    intrinsic,
    move,
    muladd,
    stack_slot,
    storage_type,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.frame import STATE, Frame
from srcad.compiler.backends.native.support.mathematics import emit_math
from srcad.compiler.backends.native.support.matrices import (
    MATRIX,
    Matrix,
    item_size,
    matrix_arguments,
    precision,
)
from srcad.compiler.backends.native.support.memory import EXHAUSTED
from srcad.compiler.backends.native.support.routines import Body, Group, Routine
from srcad.datatypes import dataclass

# Up to this order, LAPACK's overhead outweighs its speed.
_SMALL = 8
# From so many right-hand sides on, LAPACK's substitution is the slower.
_WIDE = 12
_DONE, _FAILED, _NO_MEMORY = range(3)


def doubt(dtype: np.dtype[Any]) -> float:
    """A pivot this much smaller than the terms that cancelled in it may be 0 for LAPACK."""
    return math.pow(np.finfo(dtype).eps, 0.75)


def emit_solve(frame: Frame, a: Strided, b: Strided, out: Strided) -> Value:
    """`out = solve(a, b)` for a matrix `b`. Returns whether `a` is singular."""
    return _run(frame, "solve", a, b.shape[1], *matrix_arguments(b), *matrix_arguments(out))


def emit_inverse(frame: Frame, a: Strided, out: Strided) -> Value:
    """Returns whether `a` is singular."""
    return _run(frame, "solve", a, a.shape[0], NULL, 0, 0, *matrix_arguments(out))


def emit_cholesky(frame: Frame, a: Strided, out: Strided) -> Value:
    """The lower factor, from the lower triangle. Returns whether `a` is not positive definite."""
    return _run(frame, "cholesky", a, *matrix_arguments(out))


def emit_solve_triangular(
    frame: Frame, a: Strided, b: Strided, out: Strided, *, lower: Value, unit: Value = False
) -> Value:
    """Reads one triangle of `a`, and its diagonal unless `unit`. Returns whether that has a 0."""
    operands = *matrix_arguments(b), *matrix_arguments(out)
    return _run(frame, "triangular", a, b.shape[1], *operands, lower, unit)


def emit_slogdet(frame: Frame, a: Strided) -> tuple[Value, Value]:
    """The determinant's sign and the logarithm of its size: 0 and -inf for a singular matrix."""
    element = storage_type(a.dtype)
    results = stack_slot(frame.builder, element, 2)
    _run(frame, "slogdet", a, results)
    return results.load(element).value, results.offset(1, element).load(element).value


def _run(frame: Frame, name: str, a: Strided, *rest: Value) -> Value:
    order = Term(frame.builder, a.shape[0])
    frame.poll((order * order * order) >> 2)
    routine = _ROUTINES[name, storage_type(a.dtype)]
    status = routine(frame.builder, frame.state.address, order, *matrix_arguments(a), *rest)
    frame.raise_if(status.eq(_NO_MEMORY), MemoryError, EXHAUSTED)
    return status.eq(_FAILED).value


@dataclass(frozen=True, slots=True)
class _Workspace:
    """Copies in Fortran order of the matrix and the right-hand sides, and room for pivots."""

    state: Record
    a: Matrix
    b: Matrix
    pivots: Term

    @classmethod
    def of(cls, state: Record, a: Matrix, width: Value) -> _Workspace:
        builder, n, element, owner = a.rows.builder, a.rows, a.element, state.field("heap")
        width = Term(builder, width)
        with builder.if_then(n + width > blas.LARGEST_LENGTH >> 2, likely=False):
            builder.ret(I32(_NO_MEMORY))
        pivots = heap.allocate(builder, owner, n * 8 + n * (n + width) * item_size(element))
        with builder.if_then(pivots.eq(NULL), likely=False):
            builder.ret(I32(_NO_MEMORY))
        square = Matrix.dense(element, n, n, pivots.offset(n, I64))
        sides = Matrix.dense(element, width, n, square.at(n, 0))
        copy_matrix(square, a.transposed())
        return cls(state, square.transposed(), sides.transposed(), pivots)

    @property
    def builder(self) -> Builder:
        return self.pivots.builder

    def leave_if(self, failed: Term) -> None:
        with self.builder.if_then(failed, likely=False):
            self.builder.ret(self.close(_FAILED))

    def close(self, status: int = _DONE) -> Value:
        heap.free(self.builder, self.state.field("heap"), self.pivots)
        return I32(status)

    def pivot(self, row: Term) -> Term:
        """The address of a row's pivot, which counts from 1."""
        return self.pivots.offset(row, _pivot_type())

    def lapack(self, name: str, *arguments: Value) -> Term:
        """Calls a routine, and returns whether it failed."""
        info = Variable(self.builder, 0)
        blas.fortran(self.builder, precision(self.a.element) + name, *arguments, info.slot)
        return info.get().ne(0)

    @contextlib.contextmanager
    def by_size(self) -> Iterator[tuple[Value, Value]]:
        """Two branches: one for loops, and one for LAPACK that is None if there is none."""
        if blas.provider() is None:
            yield contextlib.nullcontext(), None
        else:
            with self.builder.if_else(self.a.rows <= _SMALL) as branches:
                yield branches


def _pivot_type() -> Type:
    found = blas.provider()
    return I32 if found and found.integer_bits == 32 else I64


def _span(start: Value, stop: Term) -> contextlib.AbstractContextManager[Term]:
    return count(stop.builder, start, stop)


def _swap_rows(matrix: Matrix, first: Term, second: Term) -> None:
    with _span(0, matrix.columns) as column:
        matrix[first, column], matrix[second, column] = (
            matrix[second, column],
            matrix[first, column],
        )


def _noise(a: Matrix, cancelled: Term) -> Term:
    return cancelled * doubt(np.dtype(f"f{item_size(a.element)}"))


def _eliminate(space: _Workspace, singular: Variable) -> None:
    a, n, builder = space.a, space.a.rows, space.builder
    with _span(0, n) as step:
        best = Variable(builder, step)
        with _span(step + 1, n) as row:
            best.set((abs(a[row, step]) > abs(a[best.get(), step])).select(row, best.get()))
        space.pivot(step).store((best.get() + 1).cast("trunc", _pivot_type()))
        _swap_rows(a, step, best.get())
        cancelled = Variable(builder, 0.0, a.element)
        with _span(0, step) as index:
            cancelled.set(cancelled.get() + abs(a[step, index] * a[index, step]))
        singular.set(singular.get() | (abs(a[step, step]) <= _noise(a, cancelled.get())))
        inverse: Any = 1.0 / a[step, step]
        with _span(step + 1, n) as row:
            # LAPACK multiplies too, unless the inverse overflows.
            overflowed = abs(inverse).eq(math.inf)
            factor = overflowed.select(a[row, step] / a[step, step], a[row, step] * inverse)
            a[row, step] = factor
            with _span(step + 1, n) as column:
                a[row, column] -= factor * a[step, column]


def _factor(space: _Workspace) -> Term:
    """LU with row pivoting, in place. Returns whether the matrix is singular."""
    singular = Variable(space.builder, I1(0))
    with space.by_size() as (small, large):
        with small:
            _eliminate(space, singular)
        if large:
            with large:
                _factor_or_recall(space, singular)
    return singular.get()


def _factor_or_recall(space: _Workspace, singular: Variable) -> None:
    """A likelihood and its gradient factor one matrix several times, so the last one is kept."""
    builder, n, size = space.builder, space.a.rows, item_size(space.a.element)
    last = space.state
    key, entries = n * size + size // 8, n * n * size  # the key tells the precision too
    factors = n * 8 + entries  # the pivots lie just before the matrix
    is_known = Variable(builder, last["factored_key"].eq(key))
    with builder.if_then(is_known.get()):
        same = call(builder, "memcmp", I32, last["factored"].offset(factors), space.a.data, entries)
        is_known.set(same.eq(0))
    with builder.if_else(is_known.get()) as (known, new):
        with known:
            move(builder, space.pivots, last["factored"], factors)
        with new:
            heap.free(builder, last.field("heap"), last["factored"])
            last["factored"] = kept = heap.allocate(builder, last.field("heap"), factors + entries)
            last["factored_key"] = 0
            with builder.if_then(kept.ne(NULL)):
                move(builder, kept.offset(factors), space.a.data, entries)
            singular.set(space.lapack("getrf", n, n, space.a.data, n, space.pivots))
            with builder.if_then(kept.ne(NULL) & ~singular.get()):
                move(builder, kept, space.pivots, factors)
                last["factored_key"] = key


def _substitute(a: Matrix, b: Matrix, lower: Term, unit: Term) -> None:
    """Solves a triangular system in place."""
    a, b = triangular.as_lower(a, b, lower)
    with _span(0, a.rows) as row, _span(0, b.columns) as column:
        rest = Variable(lower.builder, b[row, column])
        with _span(0, row) as index:
            rest.set(muladd(-a[row, index], b[index, column], rest.get()))
        b[row, column] = unit.select(rest.get(), rest.get() / a[row, row])


def _fill(target: Matrix, sides: Matrix) -> None:
    """Right-hand sides with null data stand for the identity. `target` holds zeros."""
    with target.data.builder.if_else(sides.data.eq(NULL)) as (identity, given):
        with identity, _span(0, target.rows) as row:
            target[row, row] = 1.0
        with given:
            copy_matrix(target, sides)


def _solve(state: Record, a: Matrix, width: Term, *rest: Term) -> Value:
    builder, n = a.rows.builder, a.rows

    def by_triangle(matrix: Matrix, *others: Value) -> Term:
        routine = _ROUTINES["triangular", a.element]
        return routine(builder, state.address, n, *matrix.arguments, width, *others)

    # Code without SciPy solves with a Cholesky factor this way, which needs no factorisation.
    with builder.if_then(n > _SMALL):
        lower = triangular.has_zeros_above(a)
        with builder.if_then(lower | triangular.has_zeros_above(a.transposed())):
            builder.ret(by_triangle(a, *rest, lower, False))
    sides, out = (Matrix(a.element, n, width, *part) for part in (rest[:3], rest[3:]))
    space = _Workspace.of(state, a, width)
    clear(builder, space.b.data, sides.data.eq(NULL).select(n * width * item_size(a.element), 0))
    _fill(space.b, sides)
    space.leave_if(_factor(space))
    if blas.provider() is not None:
        with builder.if_then((n > _SMALL) & (width < _WIDE)):
            space.lapack("getrs", "N", n, width, space.a.data, n, space.pivots, space.b.data, n)
            copy_matrix(out, space.b)
            builder.ret(space.close())
    with _span(0, n) as row:
        _swap_rows(space.b, row, space.pivot(row).load(_pivot_type()).cast("sext", I64) - 1)
    with builder.if_then(n > _SMALL):
        first = by_triangle(space.a, *space.b.arguments, *out.arguments, True, True)
        second = by_triangle(space.a, *out.arguments, *out.arguments, False, False)
        space.close()
        builder.ret(first.at_least(second))
    for lower in (Term(builder, I1(1)), Term(builder, I1(0))):
        _substitute(space.a, space.b, lower, unit=lower)
    copy_matrix(out, space.b)
    return space.close()


def _triangular(state: Record, a: Matrix, width: Term, *rest: Term) -> Value:
    builder, n, (lower, unit), owner = width.builder, a.rows, rest[6:], state.field("heap")
    sides, out = (Matrix(a.element, n, width, *part) for part in (rest[:3], rest[3:6]))
    with _span(0, n) as row, builder.if_then(~unit & a[row, row].eq(0.0), likely=False):
        builder.ret(I32(_FAILED))
    pitch = (width + triangular.LANES - 1) & -triangular.LANES
    size = n * pitch * item_size(a.element)
    data = heap.allocate(builder, owner, (n + pitch > blas.LARGEST_LENGTH >> 2).select(-1, size))
    with builder.if_then(data.eq(NULL), likely=False):
        builder.ret(I32(_NO_MEMORY))
    clear(builder, data, size)
    solution = Matrix(a.element, n, width, data, pitch, Term(builder, 1))
    _fill(solution, sides)
    triangular.substitute(a, solution, lower, unit)
    copy_matrix(out, solution)
    heap.free(builder, owner, data)
    return I32(_DONE)


def _cholesky(state: Record, a: Matrix, *rest: Term) -> Value:
    builder, n = a.rows.builder, a.rows
    space, out = _Workspace.of(state, a, 0), Matrix(a.element, n, n, *rest)
    factor = space.a
    with space.by_size() as (small, large):
        with small, _span(0, n) as column, _span(column, n) as row:
            remainder = Variable(builder, factor[row, column])
            with _span(0, column) as index:
                remainder.set(muladd(-factor[row, index], factor[column, index], remainder.get()))
            with builder.if_else(row.eq(column)) as (diagonal, below):
                with diagonal:
                    space.leave_if(remainder.get() <= _noise(a, abs(factor[row, row])))
                    factor[row, row] = intrinsic(builder, "sqrt", remainder.get())
                with below:
                    factor[row, column] = remainder.get() / factor[column, column]
        if large:
            with large:
                space.leave_if(space.lapack("potrf", "L", n, factor.data, n))
    with _span(1, n) as column:
        clear(builder, factor.at(0, column), column * item_size(a.element))
    copy_matrix(out, factor)
    return space.close()


def _slogdet(state: Record, a: Matrix, results: Term) -> Value:
    builder, space = a.rows.builder, _Workspace.of(state, a, 0)
    singular = _factor(space)
    sign, size = Variable(builder, 1.0, a.element), Variable(builder, 0.0, a.element)
    with _span(0, a.rows) as row:
        swapped = space.pivot(row).load(_pivot_type()).cast("sext", I64).ne(row + 1)
        sign.set((swapped ^ (space.a[row, row] < 0.0)).select(-sign.get(), sign.get()))
        size.set(size.get() + emit_math(builder, "log", abs(space.a[row, row])))
    results.store(singular.select(0.0, sign.get()))
    results.offset(1, a.element).store(singular.select(-math.inf, size.get()))
    return space.close()


def _define(body: Body, element: Type, *parameters: Type) -> Routine:
    group = Group(precision(element) + body.__name__, Effort.SOME, variant=blas.variant)

    @group.routine(I32, PTR, I64, *MATRIX, *parameters)
    def run(builder: Builder, state: Term, n: Term, *rest: Term) -> Value:
        return body(Record(builder, state, STATE), Matrix(element, n, n, *rest[:3]), *rest[3:])

    return run


_PARAMETERS: dict[Body, tuple[Type, ...]] = {
    _solve: (I64, *MATRIX, *MATRIX),
    _triangular: (I64, *MATRIX, *MATRIX, I1, I1),
    _cholesky: MATRIX,
    _slogdet: (PTR,),
}
_ROUTINES = {
    (body.__name__.lstrip("_"), element): _define(body, element, *parameters)
    for body, parameters in _PARAMETERS.items()
    for element in (F64, F32)
}
