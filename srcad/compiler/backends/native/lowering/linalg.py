"""Factorisations. A matrix that has none is left to the fallback, which raises NumPy's error."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from srcad.compiler.affine.forms import DType, Var
from srcad.compiler.backends.native.loops.indices import FLAG, Atom, constant, known
from srcad.compiler.backends.native.lowering import elimination
from srcad.compiler.backends.native.lowering.builder import Point, summing_dtype
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.elimination import Rows
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.products import (
    invoke_on_matrices,
    matrix_at,
)
from srcad.compiler.backends.native.lowering.symmetric import solve_in_place
from srcad.compiler.backends.native.lowering.views import Strided

_LARGEST_SPELLED_OUT = 4
_SPELLED_OUT: dict[str, Callable[..., Rows]] = {
    "solve": elimination.solve,
    "inverse": elimination.inverse,
    "cholesky": elimination.cholesky,
    "symmetric": elimination.solve_symmetric,
}


def _square(site: Site, a: Any) -> Strided:
    """The matrix in the precision that it is factored in: double for NumPy, its own for SciPy."""
    is_scipy = site.call.entry.name.startswith("scipy.")
    dtype = site.dtype if is_scipy else summing_dtype(site.dtype)
    matrix = site.build.with_dtype(site.build.array(a), dtype)
    if matrix.ndim < 2:
        raise Abandon
    site.build.same_length(*matrix.shape[-2:])
    return matrix


def _is_small(stack: Strided) -> bool:
    return all(isinstance(n, int) and 0 < n <= _LARGEST_SPELLED_OUT for n in stack.shape[-2:])


def _rows(build: Context, stack: Strided, point: Point) -> Rows:
    matrix = matrix_at(stack, point)
    height, width = map(known, matrix.shape)
    return [[build.load(matrix, (i, j)) for j in range(width)] for i in range(height)]


def _factorize(
    site: Site,
    routine: str,
    sizes: tuple[Atom, ...],
    inputs: list[Strided],
    options: tuple[Atom, ...] = (),
    dtype: DType | None = None,
) -> Strided:
    """Applies a routine whose result is shaped like its last input to each matrix of a stack."""
    build = site.build
    batch = build.broadcast(matrix.shape[:-2] for matrix in inputs)
    result = build.allocate((*batch, *inputs[-1].shape[-2:]), inputs[0].dtype)

    def spell_out(point: Point) -> None:
        rows = _SPELLED_OUT[routine](build, *[_rows(build, stack, point) for stack in inputs])
        for i, j in itertools.product(range(len(rows)), range(len(rows[0]))):
            build.store(result, (*point, i, j), rows[i][j])

    def invoke(point: Point) -> None:
        failed, matrices = Var(FLAG), [matrix_at(stack, point) for stack in (*inputs, result)]
        invoke_on_matrices(build, routine, sizes, matrices[:-1], matrices[-1:], [failed], options)
        build.check(build.apply("invert", failed), guards=False)

    is_spelled_out = routine in _SPELLED_OUT and all(map(_is_small, inputs))
    if result.dtype.kind == "c" and (routine == "cholesky" or not is_spelled_out):
        raise NotLowered("it has no machine code for complex numbers")
    if is_spelled_out:
        build.each(batch, spell_out)
    else:
        build.each_in_order(batch, invoke)
    return build.with_dtype(result, site.dtype if dtype is None else dtype)


def _solved(site: Site, routine: str, matrix: Strided, b: Any, *options: Atom) -> Strided:
    """The right-hand side is a matrix or a vector."""
    build = site.build
    right = build.with_dtype(build.array(b), matrix.dtype)
    if right.ndim == 0:
        raise Abandon
    columns = right.permuted([0, None]) if right.ndim == 1 else right
    build.same_length(matrix.shape[-1], columns.shape[-2])
    result = _factorize(site, routine, columns.shape[-2:], [matrix, columns], options)
    return result.without([result.ndim - 1]) if right.ndim == 1 else result


@lowers(np.linalg.solve)
def _solve(site: Site, a: Any, b: Any) -> Strided:
    return _solved(site, "solve", _square(site, a), b)


def _scipy_matrix(site: Site, a: Any, check_finite: Any, *others: Any) -> Strided:
    views = [site.build.array(operand) for operand in (a, *others)]
    if any(view.ndim > 2 or view.dtype.kind != "f" for view in views):
        raise NotLowered("it has machine code only for one matrix of floats")
    for view in views if setting(check_finite) else ():
        site.build.require_finite(view)
    return _square(site, a)


@lowers("scipy.linalg.solve_triangular")
def _solve_triangular(
    site: Site,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> Strided:
    if setting(trans) not in (0, 1, 2, "N", "T", "C"):
        raise Abandon
    matrix, is_turned = _scipy_matrix(site, a, check_finite, b), setting(trans) not in (0, "N")
    flags = bool(setting(lower)) != is_turned, bool(setting(unit_diagonal))
    matrix = matrix.swapped() if is_turned else matrix
    return _solved(site, "triangular", matrix, b, *(constant(flag, FLAG) for flag in flags))


@lowers(np.linalg.inv)
def _inv(site: Site, a: Any) -> Strided:
    matrix = _square(site, a)
    return _factorize(site, "inverse", matrix.shape[-1:], [matrix])


@lowers(np.linalg.cholesky)
def _cholesky(site: Site, a: Any, *, upper: Any = False) -> Strided:
    matrix = _square(site, a).swapped() if setting(upper) else _square(site, a)
    factor = _factorize(site, "cholesky", matrix.shape[-1:], [matrix])
    return site.build.copy(factor.swapped()) if setting(upper) else factor


@lowers("scipy.linalg.cholesky")
def _scipy_cholesky(site: Site, a: Any, lower: Any = False, *, check_finite: Any = True) -> Strided:
    return _cholesky(site, _scipy_matrix(site, a, check_finite), upper=not setting(lower))


@lowers("srcad.rules.numpy.linalg_factors.solve_symmetric")
def _solve_symmetric(site: Site, a: Any, b: Any) -> Strided:
    build, factor, right = site.build, _square(site, a), _square(site, b)
    if _is_small(factor) and _is_small(right):
        return _factorize(site, "symmetric", (), [factor, right])
    result = build.copy(right.stretched(build.broadcast([factor.shape, right.shape])))
    build.each_in_order(
        result.shape[:-2],
        lambda at: solve_in_place(build, matrix_at(factor, at), matrix_at(result, at)),
    )
    return build.with_dtype(result, site.dtype)


def _sign_and_size(build: Context, matrix: Strided, point: Point) -> list[Any]:
    if _is_small(matrix):
        product = elimination.determinant(build, _rows(build, matrix, point))
        size = build.apply("log", build.apply("absolute", product))
        return [build.apply("copysign", constant(1, matrix.dtype), product), size]
    if matrix.dtype.kind == "c":
        raise NotLowered("it has no machine code for complex numbers")
    numbers = [Var(matrix.dtype), Var(matrix.dtype)]
    inputs = [matrix_at(matrix, point)]
    invoke_on_matrices(build, "slogdet", matrix.shape[-1:], inputs, [], numbers)
    build.check(build.cast(numbers[0], FLAG), guards=False)
    return numbers


@lowers(np.linalg.slogdet)
def _slogdet(site: Site, a: Any) -> list[Strided]:
    build = site.build
    if site.dtype.kind == "c":
        raise NotLowered("it has no machine code for complex numbers")
    matrix = _square(site, a)
    results = [build.allocate(matrix.shape[:-2], site.dtype) for _ in range(2)]

    def visit(point: Point) -> None:
        for result, number in zip(results, _sign_and_size(build, matrix, point), strict=True):
            build.store(result, point, number)

    (build.each if _is_small(matrix) else build.each_in_order)(matrix.shape[:-2], visit)
    return results


def _determinant(build: Context, matrix: Strided, point: Point) -> Atom:
    if _is_small(matrix):
        return elimination.determinant(build, _rows(build, matrix, point))
    sign, size = _sign_and_size(build, matrix, point)
    return build.apply("multiply", sign, build.apply("exp", size))


def _determinants(build: Context, matrix: Strided) -> Strided:
    result = build.allocate(matrix.shape[:-2], matrix.dtype)
    each = build.each if _is_small(matrix) else build.each_in_order
    each(result.shape, lambda at: build.store(result, at, _determinant(build, matrix, at)))
    return result


@lowers(np.linalg.det)
def _det(site: Site, a: Any) -> Strided:
    return site.build.with_dtype(_determinants(site.build, _square(site, a)), site.dtype)


@lowers("srcad.rules.numpy.linalg_determinants.cofactors")
def _cofactors(site: Site, a: Any) -> Any:
    build, matrix = site.build, _square(site, a)
    determinant = _determinants(build, matrix)
    scale = determinant.permuted([*range(determinant.ndim), None, None])
    inverse = _factorize(site, "inverse", matrix.shape[-1:], [matrix], dtype=matrix.dtype)
    return site.map(partial(build.apply, "multiply"), scale, inverse.swapped())
