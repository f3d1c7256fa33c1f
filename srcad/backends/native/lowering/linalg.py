"""Factorisations. A matrix that has none is left to the fallback, which raises NumPy's error."""

from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.backends.native.loops.indices import FLAG, Atom, Var
from srcad.backends.native.lowering.builder import Point
from srcad.backends.native.lowering.context import Site, lowers, setting
from srcad.backends.native.lowering.outcomes import Abandon
from srcad.backends.native.lowering.products import invoke_on_matrices, matrix_at, with_dtype
from srcad.backends.native.lowering.views import View


def _square(site: Site, a: Any) -> View:
    matrix = with_dtype(site.build, site.build.array(a), site.dtype)
    if matrix.ndim < 2:
        raise Abandon
    site.build.same_length(*matrix.shape[-2:])
    return matrix


def _factorize(
    site: Site,
    routine: str,
    sizes: tuple[Atom, ...],
    inputs: list[View],
    options: tuple[Atom, ...] = (),
) -> View:
    """Applies a routine whose result is shaped like its last input to each matrix of a stack."""
    build = site.build
    batch = build.broadcast(matrix.shape[:-2] for matrix in inputs)
    result = build.allocate((*batch, *inputs[-1].shape[-2:]), site.dtype)

    def visit(point: Point) -> None:
        failed, matrices = Var(FLAG), [matrix_at(stack, point) for stack in (*inputs, result)]
        invoke_on_matrices(build, routine, sizes, matrices[:-1], matrices[-1:], [failed], options)
        build.check(build.apply("invert", failed))

    build.each_in_order(batch, visit)
    return result


def solved(site: Site, a: Any, b: Any, solve: Callable[[View, View], View]) -> View:
    """Applies a solver for a matrix on the right to either a matrix or a vector."""
    build, matrix = site.build, _square(site, a)
    right = with_dtype(build, build.array(b), site.dtype)
    if right.ndim == 0:
        raise Abandon
    columns = right.permuted([0, None]) if right.ndim == 1 else right
    build.same_length(matrix.shape[-1], columns.shape[-2])
    result = solve(matrix, columns)
    return result.without([result.ndim - 1]) if right.ndim == 1 else result


@lowers(np.linalg.solve)
def _solve(site: Site, a: Any, b: Any) -> View:
    def solve(matrix: View, columns: View) -> View:
        return _factorize(site, "solve", columns.shape[-2:], [matrix, columns])

    return solved(site, a, b, solve)


@lowers(np.linalg.inv)
def _inv(site: Site, a: Any) -> View:
    matrix = _square(site, a)
    return _factorize(site, "inverse", matrix.shape[-1:], [matrix])


@lowers(np.linalg.cholesky)
def _cholesky(site: Site, a: Any, *, upper: Any = False) -> View:
    matrix = _square(site, a).swapped() if setting(upper) else _square(site, a)
    factor = _factorize(site, "cholesky", matrix.shape[-1:], [matrix])
    return site.build.copy(factor.swapped()) if setting(upper) else factor


@lowers(np.linalg.slogdet)
def _slogdet(site: Site, a: Any) -> list[View]:
    build, matrix = site.build, _square(site, a)
    results = [build.allocate(matrix.shape[:-2], site.dtype) for _ in range(2)]

    def visit(point: Point) -> None:
        numbers = [Var(site.dtype), Var(site.dtype)]
        inputs = [matrix_at(matrix, point)]
        invoke_on_matrices(build, "slogdet", matrix.shape[-1:], inputs, [], numbers)
        for result, number in zip(results, numbers, strict=True):
            build.store(result, point, number)

    build.each_in_order(matrix.shape[:-2], visit)
    return results


@lowers(np.linalg.det)
def _det(site: Site, a: Any) -> Any:
    def signed(sign: Atom, size: Atom) -> Atom:
        return site.build.apply("multiply", sign, site.build.apply("exp", size))

    return site.map(signed, *_slogdet(site, a))
