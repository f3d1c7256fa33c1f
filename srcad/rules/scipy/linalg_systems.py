"""SciPy's solvers, and the Cholesky and LU factorisations that feed them."""

from typing import Any

import numpy as np
from scipy import linalg

from srcad.markers import stop_gradient
from srcad.rules import layouts, shapes
from srcad.rules.conjugation import adjoint, conjugated, transposed
from srcad.rules.declare import composite, explicit, zero_gradient
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.integers import or_zeros
from srcad.rules.numpy import linalg_determinants as determinants
from srcad.rules.numpy import linalg_factors as factors
from srcad.rules.numpy.linalg_parts import half_diagonal, hermitian_from, triangle
from srcad.rules.numpy.linalg_systems import solution_shape
from srcad.rules.scipy.linalg_options import (
    allow_overwriting,
    operand,
    overwriting,
)


def _applied(matrix: Any, x: Any, vectors: bool) -> Any:
    return (matrix @ x[..., None])[..., 0] if vectors and x.ndim > 1 else matrix @ x


def _solve_triangular(a: Any, b: Any, trans: Any, lower: bool, unit: bool, vectors: bool) -> Any:
    """SciPy would take a stack of vectors for one matrix."""
    if vectors and b.ndim > 1:
        return _solve_triangular(a, b[..., None], trans, lower, unit, False)[..., 0]
    return linalg.solve_triangular(a, b, trans, lower, unit, check_finite=False)


def _oriented(a: Any, trans: Any) -> Any:
    if trans in (0, "N"):
        return a
    return transposed(a) if trans in (1, "T") else adjoint(a)


def solve_triangular_tangent(
    tangents: Any,
    out: Any,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Any:
    d_a = _oriented(triangle(or_zeros(tangents[0], a), lower, unit_diagonal), trans)
    change = or_zeros(tangents[1], b) - _applied(d_a, out, b.ndim == 1)
    return _solve_triangular(a, change, trans, lower, unit_diagonal, b.ndim == 1)


@explicit(
    linalg.solve_triangular,
    jvp=solve_triangular_tangent,
    operands=2,
    complex=Complex.HANDLED,
    shape=solution_shape,
)
def solve_triangular_gradient(
    g: Any,
    out: Any,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Any:
    back = 2 if trans in (0, "N") else 0
    matrix = conjugated(a) if trans in (1, "T") else a
    d_b = _solve_triangular(matrix, g, back, lower, unit_diagonal, b.ndim == 1)
    outer = d_b[..., None] * conjugated(out)[..., None, :] if b.ndim == 1 else d_b @ adjoint(out)
    return -triangle(_oriented(outer, trans), lower, unit_diagonal), d_b


def cholesky_tangent(
    tangents: Any, out: Any, a: Any, lower: bool = False, *, check_finite: bool = True
) -> Any:
    trans, d_a = 0 if lower else 2, hermitian_from(tangents[0], lower)
    once = linalg.solve_triangular(out, d_a, trans, lower, check_finite=False)
    whitened = linalg.solve_triangular(out, adjoint(once), trans, lower, check_finite=False)
    return out @ half_diagonal(whitened, True) if lower else half_diagonal(whitened, False) @ out


@explicit(linalg.cholesky, jvp=cholesky_tangent, complex=Complex.HANDLED, shape=shapes.same)
def cholesky_gradient(
    g: Any, out: Any, a: Any, lower: bool = False, *, check_finite: bool = True
) -> Any:
    return factors.cholesky_gradient(g, out, a, upper=not lower)


# Up to SciPy 1.17, the triangle that is not read stays as it was, and the flag is no array.
_SAMPLE = linalg.cho_factor(np.ones((2, 2)) + np.eye(2))
_KEEPS_OTHER_TRIANGLE, _FLAG_IS_ARRAY = bool(_SAMPLE[0][1, 0]), type(_SAMPLE[1]) is np.ndarray


@composite(linalg.cho_factor)
@overwriting(linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    factor = linalg.cholesky(a, lower, check_finite=check_finite)
    if _KEEPS_OTHER_TRIANGLE:
        factor = factor + triangle(a, not lower, strict=True)
    return factor, np.array(lower) if _FLAG_IS_ARRAY else lower


@composite(linalg.cho_solve)
@overwriting(linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, b = operand(c_and_lower[0], check_finite), operand(b, check_finite)
    if c_and_lower[1]:  # which may be known only at run time
        return _solved_with_factor(factor, b, True)
    return _solved_with_factor(factor, b, False)


def _solved_with_factor(factor: Any, b: Any, lower: bool) -> Any:
    half = _solve_triangular(factor, b, 0 if lower else 2, lower, False, b.ndim == 1)
    return _solve_triangular(factor, half, 2 if lower else 0, lower, False, b.ndim == 1)


def _as_assumed(a: Any, assume_a: Any, lower: bool) -> Any:
    """The matrix that SciPy takes `a` for, from the entries that it reads."""
    if assume_a in (None, "gen", "general", "banded"):
        return a
    if assume_a in ("sym", "symmetric"):
        return triangle(a, lower) + transposed(triangle(a, lower, strict=True))
    if assume_a in ("her", "hermitian"):
        return hermitian_from(a, lower)
    if assume_a in ("pos", "positive definite"):
        np.linalg.cholesky(stop_gradient(a), upper=not lower)  # raises if it is not
        return hermitian_from(a, lower)
    if assume_a in ("lower triangular", "upper triangular"):
        return triangle(a, assume_a == "lower triangular")
    if assume_a in ("diagonal", "tridiagonal"):
        width = 0 if assume_a == "diagonal" else 1
        return np.triu(np.tril(a, width), -width)
    raise ValueError(f"{assume_a} is not a recognized matrix structure")


@composite(linalg.solve)
@overwriting(linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = np.atleast_2d(operand(a, check_finite)), np.atleast_1d(operand(b, check_finite))
    if transposed and assume_a not in (None, "gen", "general"):
        raise UnhandledArgument("transposed=True has a rule only for a general matrix")
    return np.linalg.solve(_oriented(_as_assumed(a, assume_a, lower), int(transposed)), b)


@composite(linalg.inv)
@overwriting(linalg.inv)
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: Any = None,
    lower: bool = False,
) -> Any:
    return np.linalg.inv(_as_assumed(operand(a, check_finite), assume_a, lower))


def det_tangent(tangents: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return determinants.det_tangent(tangents, out, a)


@explicit(linalg.det, jvp=det_tangent, complex=Complex.HOLOMORPHIC)
def det_gradient(g: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return determinants.det_gradient(g, out, a)


def row_order(pivots: Any, rows: int) -> Any:
    """The rows of a matrix in the order that LAPACK's successive swaps leave them."""
    order = np.empty((*pivots.shape[:-1], rows), np.intp)
    for index in np.ndindex(pivots.shape[:-1]):
        swapped = list(range(rows))
        for row, pivot in enumerate(pivots[index].tolist()):
            swapped[row], swapped[pivot] = swapped[pivot], swapped[row]
        order[index] = swapped
    return order


def _order_kind(pivots: Any, rows: Any) -> Any:
    return layouts.of_dtype(np.intp, pivots.ndim, True)


zero_gradient(row_order, result=_order_kind)


def _rows(a: Any, order: Any) -> Any:
    if order.ndim == 1:
        return a[..., order, :]
    return np.take_along_axis(np.broadcast_to(a, order.shape + a.shape[-1:]), order[..., None], -2)


def _square_factors(lu: Any) -> Any:
    """L and U, each filled out to a square by the identity."""
    if lu.ndim < 2:
        raise UnhandledArgument("only a matrix has a rule")
    rows, columns = lu.shape[-2], lu.shape[-1]
    fit = np.eye(columns, rows, dtype=lu.dtype)
    filling = np.eye(columns, dtype=lu.dtype) * (np.arange(columns) >= rows)
    return np.tril(lu, -1) @ fit + np.eye(rows, dtype=lu.dtype), fit @ np.triu(lu) + filling


def lu_factor_tangent(tangents: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    lower, upper = _square_factors(out[0])
    inner = _solve_triangular(
        lower, _rows(tangents[0], row_order(out[1], a.shape[-2])), 0, True, True, False
    )
    inner = transposed(_solve_triangular(upper, transposed(inner), 1, False, False, False))
    return lower @ np.tril(inner, -1) + np.triu(inner) @ upper, None


@explicit(linalg.lu_factor, jvp=lu_factor_tangent, complex=Complex.HOLOMORPHIC)
def lu_factor_gradient(g: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    lower, upper = _square_factors(out[0])
    inner = np.tril(transposed(lower) @ g[0], -1) + np.triu(g[0] @ transposed(upper))
    inner = transposed(_solve_triangular(upper, transposed(inner), 0, False, False, False))
    inner = _solve_triangular(lower, inner, 1, True, True, False)
    return _rows(inner, np.argsort(row_order(out[1], a.shape[-2]), axis=-1))


def _each_factored(a: Any, check_finite: bool) -> Any:
    """Before SciPy 1.16, `lu` took a stack of matrices and `lu_factor` did not."""
    if a.ndim <= 2:
        return linalg.lu_factor(a, check_finite=check_finite)
    pairs = [_each_factored(matrix, check_finite) for matrix in a]
    return np.stack([pair[0] for pair in pairs]), np.stack([pair[1] for pair in pairs])


@composite(linalg.lu, result=layouts.unknown)
@overwriting(linalg.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    both, pivots = _each_factored(np.asarray(a), check_finite)
    rows, count = both.shape[-2], pivots.shape[-1]
    lower = np.tril(both[..., :count], -1) + np.eye(rows, count, dtype=both.dtype)
    upper = np.triu(both[..., :count, :])
    order = np.argsort(row_order(pivots, rows), axis=-1)
    if permute_l:
        return _rows(lower, order), upper
    if p_indices:
        return order.astype(np.int32), lower, upper
    return np.eye(rows, dtype=np.real(both).dtype)[order], lower, upper


@composite(linalg.lu_solve)
@overwriting(linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    both, b = lu_and_piv[0], operand(b, check_finite)
    if b.shape[0 if b.ndim == 1 else -2] != both.shape[-1]:
        raise ValueError(f"Shapes of lu {both.shape} and b {b.shape} are incompatible")
    order = row_order(lu_and_piv[1], both.shape[-2])
    x = b[:, None] if b.ndim == 1 else b
    if trans == 0:
        x = _solve_triangular(both, _rows(x, order), 0, True, True, False)
        x = _solve_triangular(both, x, 0, False, False, False)
    else:
        x = _solve_triangular(both, x, trans, False, False, False)
        x = _rows(_solve_triangular(both, x, trans, True, True, False), np.argsort(order, axis=-1))
    return x[..., 0] if b.ndim == 1 else x


def _band_indices(ab: Any, above: Any) -> Any:
    """The row that each stored entry of a banded matrix is in, and whether there is such a row."""
    if ab.ndim != 2:
        raise UnhandledArgument("a stack of banded matrices has no rule")
    rows = np.arange(ab.shape[1]) + np.arange(ab.shape[0])[:, None] - above
    return np.clip(rows, 0, ab.shape[1] - 1), (rows >= 0) & (rows < ab.shape[1])


def _transposed_band(ab: Any, below: Any) -> Any:
    columns, inside = _band_indices(ab, below)
    return np.where(inside, np.take_along_axis(ab[::-1], columns, 1), 0)


def solve_banded_tangent(
    tangents: Any, out: Any, l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True
) -> Any:
    d_rows = _transposed_band(or_zeros(tangents[1], ab), l_and_u[0])
    neighbours = out[_band_indices(ab, l_and_u[0])[0]]
    moved = np.sum((d_rows if b.ndim == 1 else d_rows[..., None]) * neighbours, axis=0)
    return linalg.solve_banded(l_and_u, ab, or_zeros(tangents[2], b) - moved, check_finite=False)


def _banded_kind(l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True) -> Any:
    """With mixed dtypes, SciPy's result depends on the size of the system."""
    is_plain = ab.ndim == 2 and b.ndim in (1, 2) and ab.dtype == b.dtype and b.dtype.char in "fdFD"
    return layouts.with_rank(b, b.ndim) if is_plain else None


@explicit(
    linalg.solve_banded,
    jvp=solve_banded_tangent,
    operands=3,
    complex=Complex.HOLOMORPHIC,
    result=_banded_kind,
)
def solve_banded_gradient(
    g: Any, out: Any, l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True
) -> Any:
    below, above = l_and_u[0], l_and_u[1]
    d_b = linalg.solve_banded((above, below), _transposed_band(ab, below), g, check_finite=False)
    rows, inside = _band_indices(ab, above)
    outer = d_b[rows] * out
    return None, -np.where(inside, outer if b.ndim == 1 else np.sum(outer, axis=-1), 0), d_b


allow_overwriting(
    linalg.solve_triangular, linalg.cholesky, linalg.det, linalg.lu_factor, linalg.solve_banded
)
