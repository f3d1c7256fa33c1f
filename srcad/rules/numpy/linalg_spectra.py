"""Eigenvalues, singular values and their vectors.

Where values repeat they keep a finite derivative, but their vectors have none: reverse mode
refuses if those vectors are used, and forward mode gives them NaN. The same goes for the values
themselves where they share one vector. Complex vectors follow the phase that LAPACK gives them,
which makes one entry of each, its anchor, real.
"""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.conjugation import adjoint, conjugated, real_part
from srcad.rules.declare import explicit
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.higher_order import revision
from srcad.rules.numpy import linalg_ties
from srcad.rules.numpy.linalg_parts import (
    complete_tangent,
    diagonal,
    diagonal_matrix,
    entry_sizes,
    hermitian_from,
    leading_cotangent,
    nearly_equal,
    onto_triangle,
    reciprocal_or_zero,
    refuse_if,
)

_REPEATED = (
    "cannot differentiate the vectors of a repeated eigenvalue or singular value: the matrix does "
    "not determine them. Use only the values, or a matrix function such as scipy.linalg.sqrtm."
)
_CLOSE = (
    "cannot differentiate the vectors of nearly equal eigenvalues or singular values: rounding "
    "errors swamp the result. Use only the values, or a matrix function such as scipy.linalg.sqrtm."
)
_DEFECTIVE = (
    "cannot differentiate a repeated eigenvalue that has too few eigenvectors, or a repeated root: "
    "its slope is infinite. Use np.trace, np.linalg.det or a matrix function such as "
    "scipy.linalg.expm."
)
_NULL = (
    "cannot differentiate the vector of a zero singular value of a rectangular matrix: the matrix "
    "does not determine it. Use only the vectors of the other singular values."
)
_ZERO = (
    "cannot differentiate a zero singular value whose vectors the matrix does not determine. "
    "Leave it out, or ask for the values alone, with compute_uv=False."
)
_SPLIT = (
    "cannot differentiate one copy of a repeated eigenvalue or singular value apart from the "
    "others. Use a matrix function such as scipy.linalg.logm, or ask for the values alone, with "
    "np.linalg.eigvalsh or compute_uv=False."
)


def _inverse_gaps(values: Any, vectors: Any) -> Any:
    """1 / (values[j] - values[i]), or 0 where they agree to rounding; and those pairs i != j."""
    gaps = values[..., None, :] - values[..., None]
    rounding = 16 * np.finfo(values.dtype).eps * entry_sizes(values, vectors)
    close = np.abs(gaps) <= np.maximum(rounding[..., None, :], rounding[..., None])
    repeated = close & ~np.eye(values.shape[-1], dtype=bool)
    return reciprocal_or_zero(np.where(close, 0, gaps)), repeated


def _close_pairs(values: Any, vectors: Any) -> Any:
    return nearly_equal(values, vectors) & ~np.eye(values.shape[-1], dtype=bool)


def _unless_swamped(overlaps: Any, values: Any, vectors: Any) -> Any:
    """The overlaps of the vectors with their cotangents, unless a close pair's all but cancel.

    Their difference is divided by the gap. It cancels if the function needs only the pair's span.
    """
    eps, mirrored = np.finfo(values.dtype).eps, adjoint(overlaps)
    cancels = np.abs(overlaps - mirrored) < eps**0.5 * (np.abs(overlaps) + np.abs(mirrored))
    return refuse_if(overlaps, cancels & _are_close(values, vectors), _CLOSE)


def _are_close(values: Any, vectors: Any) -> Any:
    gaps, eps = np.abs(values[..., None, :] - values[..., None]), np.finfo(values.dtype).eps
    return (gaps > 0) & (gaps < eps ** (2 / 3) * entry_sizes(values, vectors)[..., None])


def _undetermined(d_vectors: Any, columns: Any) -> Any:
    return np.where(columns[..., None, :], np.nan, d_vectors)


def _column_products(a: Any, b: Any) -> Any:
    return np.sum(conjugated(a) * b, axis=-2, keepdims=True)


def _row(vectors: Any, index: int) -> Any:
    return (np.arange(vectors.shape[-2]) == index)[:, None]


def _phase_weights(vectors: Any, anchors: Any) -> Any:
    """The weights w for which column k turns by -sum(w[:, k] * tangent[:, k].imag)."""
    entries = np.real(vectors)
    # An anchor that is zero up to rounding fixes no phase.
    usable = anchors & (np.abs(entries) > np.finfo(entries.dtype).eps ** 0.5)
    return reciprocal_or_zero(np.where(usable, entries, 0))


def _phase_change(vectors: Any, d_vectors: Any, anchors: Any) -> Any:
    return -1j * _column_products(_phase_weights(vectors, anchors), np.imag(d_vectors))


def _phase_cotangent(vectors: Any, overlaps: Any, anchors: Any) -> Any:
    return -1j * _phase_weights(vectors, anchors) * np.imag(overlaps)


def hermitian_tangent(d_a: Any, values: Any, vectors: Any, lower: bool) -> Any:
    turned = adjoint(vectors) @ hermitian_from(d_a, lower) @ vectors
    d_vectors = vectors @ (turned * _inverse_gaps(values, vectors)[0])
    if np.iscomplexobj(vectors):
        anchors = _row(vectors, 0 if lower else vectors.shape[-2] - 1)
        d_vectors = d_vectors + vectors * _phase_change(vectors, d_vectors, anchors)
    free = np.any(_close_pairs(values, vectors), axis=-2)
    return real_part(diagonal(turned)), _undetermined(d_vectors, free)


def hermitian_gradient(g: Any, values: Any, vectors: Any, lower: bool) -> Any:
    g_values, g_vectors = g
    if np.iscomplexobj(vectors):
        anchors = _row(vectors, 0 if lower else vectors.shape[-2] - 1)
        overlaps = _column_products(vectors, g_vectors)
        g_vectors = g_vectors + _phase_cotangent(vectors, overlaps, anchors)
    inverse_gaps, repeated = _inverse_gaps(values, vectors)
    g_vectors = refuse_if(g_vectors, _uses(g_vectors, repeated), _REPEATED)
    g_values = _checked_repeats(g_values, values, repeated)
    overlaps = _unless_swamped(adjoint(vectors) @ g_vectors, values, vectors)
    turned = overlaps * inverse_gaps + diagonal_matrix(g_values)
    return onto_triangle(vectors @ turned @ adjoint(vectors), lower)


def _uses(g_vectors: Any, repeated: Any) -> Any:
    return np.any(repeated, axis=-2, keepdims=True) & (g_vectors != 0)


def _checked_repeats(g_values: Any, values: Any, repeated: Any) -> Any:
    """Refuses unequal weights on a repeated 0 or 1, where the values alone have a kink.

    A product with those values, or with their logarithms, hides that the vectors were used.
    """
    sizes = np.abs(g_values[..., None]) + np.abs(g_values[..., None, :])
    gaps = np.abs(g_values[..., None] - g_values[..., None, :])
    unequal = repeated & (gaps > np.finfo(values.dtype).eps ** 0.5 * sizes)
    return refuse_if(g_values, unequal & ((values == 0) | (values == 1))[..., None], _SPLIT)


def eigh_tangent(tangents: Any, out: Any, a: Any, UPLO: Any = "L") -> Any:
    return hermitian_tangent(tangents[0], out[0], out[1], UPLO in ("L", "l"))


@explicit(np.linalg.eigh, jvp=eigh_tangent, complex=Complex.HANDLED)
def eigh_gradient(g: Any, out: Any, a: Any, UPLO: Any = "L") -> Any:
    return hermitian_gradient(g, out[0], out[1], UPLO in ("L", "l"))


def eigvalsh_tangent(tangents: Any, out: Any, a: Any, UPLO: Any = "L") -> Any:
    vectors = np.linalg.eigh(a, UPLO)[1]
    moved = hermitian_from(tangents[0], UPLO in ("L", "l")) @ vectors
    return real_part(np.sum(conjugated(vectors) * moved, axis=-2))


@explicit(np.linalg.eigvalsh, jvp=eigvalsh_tangent, complex=Complex.HANDLED)
def eigvalsh_gradient(g: Any, out: Any, a: Any, UPLO: Any = "L") -> Any:
    vectors = np.linalg.eigh(a, UPLO)[1]
    return onto_triangle(vectors * g[..., None, :] @ adjoint(vectors), UPLO in ("L", "l"))


def _largest_real(vectors: Any) -> Any:
    sizes = np.where(np.imag(vectors) == 0, np.abs(vectors), 0)
    return np.arange(vectors.shape[-2])[:, None] == np.argmax(sizes, axis=-2)[..., None, :]


def _defective(values: Any, vectors: Any) -> Any:
    """Which values are repeated and share one vector."""
    parallel = np.abs(adjoint(vectors) @ vectors) > 1 - np.finfo(values.dtype).eps ** 0.5
    return np.any(_inverse_gaps(values, vectors)[1] & parallel, axis=-2)


def _values_tangent(turned: Any, values: Any, vectors: Any) -> Any:
    return np.where(_defective(values, vectors), np.nan, diagonal(turned))


def _values_cotangent(g: Any, values: Any, vectors: Any) -> Any:
    return refuse_if(g, _defective(values, vectors) & (g != 0), _DEFECTIVE)


def eig_tangent(tangents: Any, out: Any, a: Any) -> Any:
    values, vectors = out
    turned = np.linalg.solve(vectors, tangents[0] @ vectors)
    d_vectors = vectors @ (turned * _inverse_gaps(values, vectors)[0])
    d_vectors = d_vectors - vectors * real_part(_column_products(vectors, d_vectors))
    if np.iscomplexobj(vectors):
        d_vectors = d_vectors + vectors * _phase_change(vectors, d_vectors, _largest_real(vectors))
    d_values = _values_tangent(turned, values, vectors)
    return d_values, _undetermined(d_vectors, np.any(_close_pairs(values, vectors), axis=-2))


@explicit(np.linalg.eig, jvp=eig_tangent, complex=Complex.HANDLED, result=layouts.unknown)
def eig_gradient(g: Any, out: Any, a: Any) -> Any:
    values, vectors = out
    inverse_gaps = _inverse_gaps(values, vectors)[0]
    g_vectors = refuse_if(g[1], _uses(g[1], _close_pairs(values, vectors)), _REPEATED)
    overlaps = _column_products(vectors, g_vectors)
    if np.iscomplexobj(vectors):
        g_vectors = g_vectors + _phase_cotangent(vectors, overlaps, _largest_real(vectors))
    g_vectors = g_vectors - vectors * real_part(overlaps)
    g_values = _values_cotangent(g[0], values, vectors)
    # As in `_unless_swamped`, but here each overlap has cancelled by itself.
    turned, sizes = adjoint(vectors) @ g_vectors, np.sum(np.abs(g[1]), axis=-2, keepdims=True)
    cancels = (turned != 0) & (np.abs(turned) < np.finfo(values.dtype).eps ** 0.5 * sizes)
    turned = refuse_if(turned, cancels & _are_close(values, vectors), _CLOSE)
    turned = turned * conjugated(inverse_gaps) + diagonal_matrix(g_values)
    return np.linalg.solve(adjoint(vectors), turned @ adjoint(vectors))


def _vectors_in_order(values: Any, a: Any) -> Any:
    """The eigenvectors for `values`, which LAPACK may order differently when it finds both."""
    found, vectors = np.linalg.eig(a)
    return np.take_along_axis(vectors, matching_order(found, values)[..., None, :], axis=-1)


def matching_order(found: Any, wanted: Any) -> Any:
    """The positions in `found` of the values `wanted`, which are the same up to rounding."""
    return np.take_along_axis(np.argsort(_ranks(found), axis=-1), _ranks(wanted), axis=-1)


def _ranks(values: Any) -> Any:
    # Sorting along a slanted line keeps rounding from swapping values with equal real parts.
    position = np.real(values) + 0.7390851332151607 * np.imag(values)
    return np.argsort(np.argsort(position, axis=-1), axis=-1)


def eigvals_tangent(tangents: Any, out: Any, a: Any) -> Any:
    vectors = _vectors_in_order(out, a)
    return _values_tangent(np.linalg.solve(vectors, tangents[0] @ vectors), out, vectors)


@explicit(np.linalg.eigvals, jvp=eigvals_tangent, complex=Complex.HANDLED, result=layouts.unknown)
def eigvals_gradient(g: Any, out: Any, a: Any) -> Any:
    vectors = _vectors_in_order(out, a)
    g_values = _values_cotangent(g, out, vectors)
    return np.linalg.solve(adjoint(vectors), g_values[..., None] * adjoint(vectors))


def singular_values_tangent(d_a: Any, a: Any) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return real_part(np.sum(conjugated(u) * (d_a @ adjoint(vh)), axis=-2)) * (s > 0)


def singular_values_gradient(g: Any, a: Any) -> Any:
    """Like `abs`, a singular value has slope 0 at 0."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u * np.where(s > 0, g, 0)[..., None, :] @ vh


def _loose_zeros(u: Any, s: Any, repeated: Any) -> Any:
    """Which singular values are zeros whose vectors the matrix does not determine.

    The one zero of a real square matrix keeps the slope that goes with the signs of its vectors.
    """
    if u.shape[-2] > u.shape[-1] or np.iscomplexobj(u):
        return s == 0
    return (s == 0) & np.any(repeated, axis=-2)


def _tall_svd_tangent(d_a: Any, u: Any, s: Any, v: Any) -> Any:
    turned = adjoint(u) @ d_a @ v
    inverse_gaps, repeated = _inverse_gaps(s, v)
    together = (turned + adjoint(turned)) * inverse_gaps / 2
    apart = (turned - adjoint(turned)) * reciprocal_or_zero(s[..., None] + s[..., None, :]) / 2
    d_u, d_v = u @ (together + apart), v @ (together - apart)
    free = np.any(_close_pairs(s, v), axis=-2)
    if u.shape[-2] > u.shape[-1]:
        outside = (d_a @ v - u @ turned) * reciprocal_or_zero(s)[..., None, :]
        d_u = _undetermined(d_u + outside, s == 0)
    if np.iscomplexobj(u):
        phase = _phase_change(v, d_v, _row(v, 0))
        d_u, d_v = _undetermined(d_u + u * phase, s == 0), d_v + v * phase
    d_s = np.where(_loose_zeros(u, s, repeated), 0, real_part(diagonal(turned)))
    return _undetermined(d_u, free), d_s, _undetermined(d_v, free)


def _tall_svd_gradient(g_u: Any, g_s: Any, g_v: Any, u: Any, s: Any, v: Any) -> Any:
    inverse_gaps, repeated = _inverse_gaps(s, v)
    g_u = refuse_if(g_u, np.any(_uses(g_u, repeated)) | np.any(_uses(g_v, repeated)), _REPEATED)
    # A product with such a zero hides from `g_u` and `g_v` that its vectors were used.
    g_s = refuse_if(g_s, _loose_zeros(u, s, repeated) & (g_s != 0), _ZERO)
    g_s = _checked_repeats(g_s, s, repeated)
    if np.iscomplexobj(u):
        overlaps = _column_products(u, g_u) + _column_products(v, g_v)
        g_v = g_v + _phase_cotangent(v, overlaps, _row(v, 0))
    left, right = adjoint(u) @ g_u, adjoint(v) @ g_v
    together = _unless_swamped(left + right, s, v) * inverse_gaps / 2
    apart = (left - right) * reciprocal_or_zero(s[..., None] + s[..., None, :]) / 2
    turned = together + adjoint(together) + apart - adjoint(apart)
    d_left = u @ (turned + diagonal_matrix(g_s))
    if u.shape[-2] > u.shape[-1]:
        outside = refuse_if(g_u - u @ left, (s[..., None, :] == 0) & (g_u != 0), _NULL)
        d_left = d_left + outside * reciprocal_or_zero(s)[..., None, :]
    return d_left @ adjoint(v)


_HERMITIAN = "hermitian=True has a rule only for the values; np.linalg.eigh has one for the vectors"


def svd_tangent(
    tangents: Any,
    out: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    d_a = tangents[0]
    if not compute_uv:
        if hermitian:
            return singular_values_tangent(hermitian_from(d_a, True), hermitian_from(a, True))
        return singular_values_tangent(d_a, a)
    if hermitian:
        raise UnhandledArgument(_HERMITIAN)
    s = out[1]
    u, v = out[0][..., : s.shape[-1]], adjoint(out[2])[..., : s.shape[-1]]
    if a.shape[-2] >= a.shape[-1]:
        d_u, d_s, d_v = _tall_svd_tangent(d_a, u, s, v)
    else:
        d_v, d_s, d_u = _tall_svd_tangent(adjoint(d_a), v, s, u)
    if full_matrices:
        d_u, d_v = complete_tangent(out[0], d_u), complete_tangent(adjoint(out[2]), d_v)
    return d_u, d_s, adjoint(d_v)


@explicit(np.linalg.svd, jvp=svd_tangent, complex=Complex.HANDLED)
def svd_gradient(
    g: Any,
    out: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    if not compute_uv:
        if hermitian:
            return onto_triangle(singular_values_gradient(g, hermitian_from(a, True)), True)
        return singular_values_gradient(g, a)
    g_u, g_s, g_v = g[0], g[1], adjoint(g[2])
    if hermitian:
        raise UnhandledArgument(_HERMITIAN)
    u, s, v = out[0], out[1], adjoint(out[2])
    if full_matrices:
        count = s.shape[-1]
        g_u, g_v = leading_cotangent(u, g_u, count), leading_cotangent(v, g_v, count)
        u, v = u[..., :count], v[..., :count]
    if a.shape[-2] >= a.shape[-1]:
        return _tall_svd_gradient(g_u, g_s, g_v, u, s, v)
    return adjoint(_tall_svd_gradient(g_v, g_s, g_u, v, s, u))


revision(np.linalg.eigvalsh)(linalg_ties.eigenvalues)
revision(np.linalg.eigh)(linalg_ties.eigenvalues_and_vectors)
revision(np.linalg.svd)(linalg_ties.svd)
