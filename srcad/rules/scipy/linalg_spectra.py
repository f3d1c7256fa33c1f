"""SciPy's spectral and orthogonal factorisations, by the rules for NumPy's."""

from typing import Any

import numpy as np
from scipy import linalg

from srcad.markers import stop_gradient
from srcad.rules import layouts
from srcad.rules.conjugation import adjoint
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.higher_order import revision
from srcad.rules.numpy import linalg_factors as factors
from srcad.rules.numpy import linalg_spectra as spectra
from srcad.rules.numpy import linalg_systems as systems
from srcad.rules.numpy import linalg_ties as ties
from srcad.rules.numpy.linalg_parts import hermitian_from
from srcad.rules.python.library_values import library_result
from srcad.rules.scipy.linalg_options import (
    allow_overwriting,
    operand,
    overwriting,
)


def _standard_eigh(a: Any, uplo: Any, values_only: bool) -> Any:
    return (np.linalg.eigvalsh(a, uplo), None) if values_only else np.linalg.eigh(a, uplo)


def _generalized_eigh(a: Any, b: Any, lower: bool, values_only: bool) -> Any:
    uplo: Any = "L" if lower else "U"
    if b is None:
        return _standard_eigh(a, uplo, values_only)
    whiten = np.linalg.inv(np.linalg.cholesky(hermitian_from(b, lower)))
    whitened = whiten @ hermitian_from(a, lower) @ adjoint(whiten)
    values, vectors = _standard_eigh(whitened, uplo, values_only)
    return values, None if values_only else adjoint(whiten) @ vectors


@composite(linalg.eigh)
@overwriting(linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    a, b = operand(a, check_finite), None if b is None else operand(b, check_finite)
    values, vectors = _generalized_eigh(a, b, lower, eigvals_only)
    if subset_by_index is not None:
        first, last = subset_by_index
        if not 0 <= first <= last < a.shape[-1]:
            raise ValueError("Requested eigenvalue indices are not valid.")
        values = values[..., first : last + 1]
        vectors = None if eigvals_only else vectors[..., first : last + 1]
    if eigvals_only:
        return values
    # SciPy's drivers choose other signs than NumPy's, so the vectors returned are SciPy's own.
    options = {"lower": lower, "subset_by_index": subset_by_index, "driver": driver}
    wanted = library_result((values, vectors), "scipy.linalg.eigh", a, b, **options)[1]
    overlaps = np.real(np.sum(np.conj(wanted) * stop_gradient(vectors), axis=-2, keepdims=True))
    vectors = np.where(overlaps < 0, -vectors, vectors)
    return values, wanted + (vectors - stop_gradient(vectors))


@composite(linalg.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return linalg.eigh(a, b, eigvals_only=True, **options)


def eig_tangent(tangents: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return spectra.eig_tangent(tangents, out, a)


@explicit(linalg.eig, jvp=eig_tangent, complex=Complex.HANDLED, result=layouts.unknown)
def eig_gradient(g: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return spectra.eig_gradient(g, out, a)


def eigvals_tangent(tangents: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return spectra.eigvals_tangent(tangents, out, a)


@explicit(linalg.eigvals, jvp=eigvals_tangent, complex=Complex.HANDLED, result=layouts.unknown)
def eigvals_gradient(g: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return spectra.eigvals_gradient(g, out, a)


def svd_tangent(
    tangents: Any,
    out: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    return spectra.svd_tangent(tangents, out, a, full_matrices, compute_uv)


@explicit(linalg.svd, jvp=svd_tangent, complex=Complex.HANDLED)
def svd_gradient(
    g: Any,
    out: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    return spectra.svd_gradient(g, out, a, full_matrices, compute_uv)


@revision(linalg.svd)
def svd(
    out: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True, **options: Any
) -> Any:
    return ties.svd(out, a, full_matrices, compute_uv)


@composite(linalg.svdvals)
@overwriting(linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svd(operand(a, check_finite), compute_uv=False)


def _numpy_mode(mode: str) -> str:
    if mode not in ("full", "economic"):
        raise UnhandledArgument("only mode='full' and mode='economic' have a rule")
    return "complete" if mode == "full" else "reduced"


def qr_tangent(
    tangents: Any, out: Any, a: Any, *, mode: str = "full", check_finite: bool = True
) -> Any:
    return factors.qr_tangent(tangents, out, a, _numpy_mode(mode))


@explicit(linalg.qr, jvp=qr_tangent, complex=Complex.HANDLED)
def qr_gradient(g: Any, out: Any, a: Any, *, mode: str = "full", check_finite: bool = True) -> Any:
    return factors.qr_gradient(g, out, a, _numpy_mode(mode))


def _one_matrix(a: Any) -> Any:
    if a.ndim != 2:
        raise UnhandledArgument("a stack of least-squares problems has no rule")
    return a


def lstsq_tangent(
    tangents: Any, out: Any, a: Any, b: Any, cond: Any = None, *, check_finite: bool = True
) -> Any:
    d_x, d_squares, d_spectrum = systems.least_squares_tangent(
        tangents[0], tangents[1], out, _one_matrix(a), b
    )
    return d_x, np.reshape(d_squares[: np.size(out[1])], np.shape(out[1])), None, d_spectrum


@explicit(
    linalg.lstsq, jvp=lstsq_tangent, operands=2, complex=Complex.HANDLED, result=layouts.unknown
)
def lstsq_gradient(
    g: Any, out: Any, a: Any, b: Any, cond: Any = None, *, check_finite: bool = True
) -> Any:
    # From SciPy 1.18, a complex problem's sum of squares has a complex dtype.
    g = g[0], np.real(g[1]), g[2], g[3]
    return systems.least_squares_gradient(g, out, _one_matrix(a), b)


def pinv_tangent(
    tangents: Any,
    out: Any,
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    check_finite: bool = True,
) -> Any:
    return systems.pseudo_inverse_tangent(tangents[0], out, a)


@explicit(linalg.pinv, jvp=pinv_tangent, complex=Complex.HANDLED)
def pinv_gradient(
    g: Any, out: Any, a: Any, *, atol: Any = None, rtol: Any = None, check_finite: bool = True
) -> Any:
    return systems.pseudo_inverse_gradient(g, out, a)


@composite(linalg.norm, library_value=True)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(operand(a, check_finite), ord, axis, keepdims)


allow_overwriting(linalg.eig, linalg.eigvals, linalg.svd, linalg.qr, linalg.lstsq)
