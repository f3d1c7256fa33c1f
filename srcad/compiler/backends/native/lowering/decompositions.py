"""The rest of `np.linalg`, by the loops that NumPy itself calls, always in double precision.

Where NumPy would raise, a loop fills its results with NaN. That is left to the fallback.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.compiler.affine.forms import DType, Index
from srcad.compiler.backends.native.loops.indices import DOUBLE
from srcad.compiler.backends.native.lowering.builder import summing_dtype
from srcad.compiler.backends.native.lowering.context import Site, lowers, setting
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.ufuncs import run_inner_loop
from srcad.compiler.backends.native.lowering.views import Shape, Strided
from srcad.kinds import Array, Scalar

_LOOPS = importlib.import_module("numpy.linalg._umath_linalg")


def _matrices(site: Site, a: Any, *, square: bool = True, at_least: DType = DOUBLE) -> Strided:
    build, view = site.build, site.build.array(a)
    if view.ndim < 2:
        raise Abandon
    if square:
        build.same_length(*view.shape[-2:])
    for length in view.shape[-2:]:
        build.check(build.apply("greater", length, 0))
    return build.with_dtype(view, np.promote_types(view.dtype, at_least))


def _decompose(
    site: Site,
    name: str,
    inputs: Sequence[Strided],
    lengths: Sequence[Index],
    *outputs: tuple[Shape, DType],
) -> Any:
    """`lengths` are those of the loop's signature. Each output has a shape for one matrix."""
    build, ufunc = site.build, getattr(_LOOPS, name, None)
    if ufunc is None:
        raise NotLowered("it has no machine code for this version of NumPy")
    batch = build.broadcast(view.shape[:-2] for view in inputs)
    results = [build.allocate((*batch, *shape), dtype) for shape, dtype in outputs]
    given = [view.stretched((*batch, *view.shape[-2:])) for view in inputs]
    run_inner_loop(build, ufunc, [*given, *results], batch, lengths)
    for position, value in enumerate(site.call.results):
        assert isinstance(value.kind, Scalar | Array)
        build.require_finite(results[position])
        results[position] = build.with_dtype(results[position], value.kind.dtype)
    return results if len(results) > 1 else results[0]


def _triangle(UPLO: Any) -> str:
    if str(setting(UPLO)).upper() not in ("L", "U"):
        raise Abandon
    return "lo" if UPLO.upper() == "L" else "up"


@lowers(np.linalg.eigh)
def _eigh(site: Site, a: Any, UPLO: Any = "L") -> Any:
    matrix = _matrices(site, a)
    n = matrix.shape[-1]
    outputs = ((n,), DOUBLE), ((n, n), matrix.dtype)
    return _decompose(site, f"eigh_{_triangle(UPLO)}", [matrix], [n], *outputs)


@lowers(np.linalg.eigvalsh)
def _eigvalsh(site: Site, a: Any, UPLO: Any = "L") -> Any:
    matrix = _matrices(site, a)
    n = matrix.shape[-1]
    return _decompose(site, f"eigvalsh_{_triangle(UPLO)}", [matrix], [n], ((n,), DOUBLE))


@lowers(np.linalg.svd)
def _svd(site: Site, a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    matrix = _matrices(site, a, square=False)
    site.build.require_finite(matrix)  # LAPACK may never return from an infinite entry.
    (m, n), dtype = matrix.shape[-2:], matrix.dtype
    p = site.build.smaller(m, n)
    if not setting(compute_uv):
        return _decompose(site, "svd", [matrix], [m, n, p], ((p,), DOUBLE))
    name, left, right = ("svd_f", m, n) if setting(full_matrices) else ("svd_s", p, p)
    outputs = ((m, left), dtype), ((p,), DOUBLE), ((right, n), dtype)
    return _decompose(site, name, [matrix], [m, n, p], *outputs)


@lowers(np.linalg.solve)
def _solve(site: Site, a: Any, b: Any) -> Strided:
    build, dtype = site.build, summing_dtype(site.dtype)
    matrix, right = _matrices(site, a, at_least=dtype), build.array(b)
    columns = right.permuted([0, None]) if right.ndim == 1 else right
    columns = _matrices(site, columns, square=False, at_least=dtype)
    shape = build.same_length(matrix.shape[-1], columns.shape[-2]), columns.shape[-1]
    result: Strided = _decompose(site, "solve", [matrix, columns], shape, (shape, dtype))
    return result.without([result.ndim - 1]) if right.ndim == 1 else result


@lowers(np.linalg.inv)
def _inv(site: Site, a: Any) -> Any:
    matrix = _matrices(site, a)
    return _decompose(site, "inv", [matrix], matrix.shape[-1:], (matrix.shape[-2:], matrix.dtype))


@lowers(np.linalg.cholesky)
def _cholesky(site: Site, a: Any, *, upper: Any = False) -> Any:
    matrix, name = _matrices(site, a), "cholesky_up" if setting(upper) else "cholesky_lo"
    return _decompose(site, name, [matrix], matrix.shape[-1:], (matrix.shape[-2:], matrix.dtype))


@lowers(np.linalg.det)
def _det(site: Site, a: Any) -> Any:
    matrix = _matrices(site, a)
    return _decompose(site, "det", [matrix], matrix.shape[-1:], ((), matrix.dtype))


@lowers(np.linalg.slogdet)
def _slogdet(site: Site, a: Any) -> Any:
    matrix = _matrices(site, a)
    return _decompose(
        site, "slogdet", [matrix], matrix.shape[-1:], ((), matrix.dtype), ((), DOUBLE)
    )


@lowers("srcad.rules.numpy.linalg_parts.refuse_if")
def _refuse_if(site: Site, value: Any, undefined: Any, reason: Any) -> Any:
    build, flags = site.build, site.build.array(undefined)
    build.each(flags.shape, lambda at: build.check(build.is_zero(build.load(flags, at)), False))
    return site.map(lambda number: number, value)
