"""Second derivatives of eigenvalues and singular values that repeat.

The gradient of a function of eigenvalues is `V @ diag(g) @ V.T`, and at a tie `V` has no
derivative. Along any one direction, though, the tie splits in a definite basis: the one in which
that direction is diagonal. Taking the tangents of the values and of the gradient in that basis
gives the exact Hessian of a symmetric function. This needs the outer derivative to be in forward
mode, as it is in `hessian` and `hvp`; reverse mode refuses.
"""

from typing import Any

import numpy as np

from srcad.markers import stop_gradient
from srcad.rules import shapes
from srcad.rules.conjugation import adjoint, conjugated, real_part
from srcad.rules.declare import elementwise, explicit
from srcad.rules.entry import Complex
from srcad.rules.numpy.linalg_parts import (
    diagonal,
    diagonal_matrix,
    hermitian_from,
    inner_product,
    nearly_equal,
    per_matrix,
    reciprocal_or_zero,
    refuse_if,
)

_NOT_FORWARD = (
    "cannot take this higher derivative at a repeated eigenvalue or singular value. Use "
    "srcad.hessian, srcad.hvp or a jvp of the gradient, or write the function in terms of traces "
    "and determinants."
)
_NOT_SYMMETRIC = (
    "cannot take a second derivative at a repeated eigenvalue or singular value: the function "
    "treats its copies differently, so it has a kink there."
)


def _clusters(values: Any, vectors: Any) -> Any:
    """For ascending values, a count that stays the same from one to the next if they tie."""
    positions = np.arange(values.shape[-1])
    follows = positions[:, None] == positions - 1
    return np.cumsum(np.any(follows & ~nearly_equal(values, vectors), axis=-2), axis=-1)


def _ties(clusters: Any) -> Any:
    return (clusters[..., None] == clusters[..., None, :]) & ~np.eye(clusters.shape[-1], dtype=bool)


def undifferentiable(a: Any, is_tied: Any = True) -> Any:
    """A copy of `a`. Unlike `refused`, it lets code compile in which it is never reached."""
    return a * 1


@elementwise(undifferentiable, operands=1, shape=shapes.same)
def undifferentiable_slope(out: Any, a: Any, is_tied: Any = True) -> Any:
    return refuse_if(np.ones(a.shape, a.dtype), is_tied, _NOT_FORWARD)


def _splitting_basis(d_a: Any, a: Any, values: Any) -> Any:
    """The eigenvectors in which `d_a` is diagonal within each tie; `d_a` in them; the ties."""
    vectors = np.linalg.eigh(a)[1]
    clusters = _clusters(values, vectors)
    ties = _ties(clusters)
    turned = adjoint(vectors) @ d_a @ vectors
    if not np.any(ties):
        return vectors, turned, ties
    turned = undifferentiable(turned)
    within = np.where(clusters[..., None] == clusters[..., None, :], turned, 0)
    size = np.sqrt(stop_gradient(real_part(inner_product(conjugated(within), within))))
    # The scaled blocks have eigenvalues within 1 of their shifts, so they stay in order.
    shifts = diagonal_matrix(3 * clusters.astype(values.dtype))
    turn = np.linalg.eigh(within * per_matrix(reciprocal_or_zero(size)) + shifts)[1]
    return vectors @ turn, adjoint(turn) @ turned @ turn, ties


def tied_eigenvalues(a: Any, values: Any) -> Any:
    """A copy of the ascending eigenvalues of the Hermitian matrix `a`."""
    return values * 1


def tied_eigenvalues_tangent(tangents: Any, out: Any, a: Any, values: Any) -> Any:
    return real_part(diagonal(_splitting_basis(tangents[0], a, values)[1]))


@explicit(tied_eigenvalues, jvp=tied_eigenvalues_tangent, complex=Complex.HANDLED)
def tied_eigenvalues_gradient(g: Any, out: Any, a: Any, values: Any) -> Any:
    return with_eigenvalues(a, g, values)


def with_eigenvalues(a: Any, weights: Any, values: Any) -> Any:
    """The matrix that has the eigenvectors of `a`, with `weights` in place of its `values`."""
    vectors = np.linalg.eigh(a)[1]
    return vectors * weights[..., None, :] @ adjoint(vectors)


def _gaps(values: Any) -> Any:
    return values[..., None, :] - values[..., None]


def _are_unequal(weights: Any, d_weights: Any, values: Any, turned: Any) -> Any:
    """The pairs whose weights differ by more than the curvature along the direction explains."""
    eps, splits = np.finfo(values.dtype).eps, np.abs(_gaps(real_part(diagonal(turned))))
    sizes = per_matrix(np.max(np.abs(values), axis=-1))
    explained = 100 * np.abs(_gaps(d_weights)) * (np.abs(_gaps(values)) + eps * sizes)
    excess = np.abs(_gaps(weights)) - eps**0.5 * per_matrix(np.max(np.abs(weights), axis=-1))
    are_split = splits > eps**0.5 * per_matrix(np.max(np.abs(turned), axis=(-2, -1)))
    return are_split & (excess * splits > explained)


def with_eigenvalues_tangent(tangents: Any, out: Any, a: Any, weights: Any, values: Any) -> Any:
    d_a, d_weights = tangents
    vectors, turned, ties = _splitting_basis(d_a, a, values)
    is_kink = ties & _are_unequal(weights, d_weights, values, turned)
    d_weights = refuse_if(d_weights, is_kink, _NOT_SYMMETRIC)
    gaps = _gaps(tied_eigenvalues(a, values))
    quotients = _gaps(weights) * reciprocal_or_zero(np.where(ties, 0, gaps))
    return vectors @ (turned * quotients + diagonal_matrix(d_weights)) @ adjoint(vectors)


@explicit(with_eigenvalues, jvp=with_eigenvalues_tangent, operands=2, complex=Complex.HANDLED)
def with_eigenvalues_gradient(g: Any, out: Any, a: Any, weights: Any, values: Any) -> Any:
    vectors = np.linalg.eigh(a)[1]
    turned, ties = adjoint(vectors) @ g @ vectors, _ties(_clusters(values, vectors))
    gaps = _gaps(tied_eigenvalues(a, values))
    quotients = _gaps(weights) * reciprocal_or_zero(np.where(ties, 0, gaps))
    is_used = ties & per_matrix(np.any(g != 0, axis=(-2, -1)))
    return (
        refuse_if(vectors @ (turned * quotients) @ adjoint(vectors), is_used, _NOT_FORWARD),
        real_part(diagonal(turned)),
    )


def _may_tie(values: Any) -> Any:
    """A quick test of sorted values, which errs towards True."""
    limit = 4 * np.finfo(values.dtype).eps ** (2 / 3) * np.sum(np.abs(values), -1, keepdims=True)
    return np.any(np.abs(values[..., 1:] - values[..., :-1]) <= limit)


def eigenvalues(out: Any, a: Any, UPLO: Any = "L") -> Any:
    return tied_eigenvalues(hermitian_from(a, UPLO in ("L", "l")), stop_gradient(out))


def eigenvalues_and_vectors(out: Any, a: Any, UPLO: Any = "L") -> Any:
    return eigenvalues(out[0], a, UPLO), out[1]


def _by_squares(s: Any, a: Any) -> Any:
    gram = adjoint(a) @ a if a.shape[-2] >= a.shape[-1] else a @ adjoint(a)
    return np.sqrt(tied_eigenvalues(gram, s[..., ::-1] ** 2))[..., ::-1] * 1


def _by_embedding(s: Any, a: Any) -> Any:
    """`[[0, a], [a.T, 0]]` has the eigenvalues `s` and `-s`, so it stays smooth where `s` is 0."""
    stack, rows, columns, count = a.shape[:-2], a.shape[-2], a.shape[-1], s.shape[-1]
    embedded = np.zeros((*stack, rows + columns, rows + columns), a.dtype)
    embedded[..., rows:, :rows] = adjoint(a)
    embedded[..., :rows, rows:] = a
    zeros = np.zeros((*stack, rows + columns - 2 * count), s.dtype)
    values = tied_eigenvalues(embedded, np.concatenate([-s, zeros, s[..., ::-1]], axis=-1))
    return (values[..., ::-1][..., :count] - values[..., :count]) / 2


def singular_values(out: Any, a: Any, has_vectors: bool) -> Any:
    s = stop_gradient(out)
    is_tied = _may_tie(np.concatenate([s, -s[..., -1:]], axis=-1))
    if is_tied and np.all(s > 1e-3 * s[..., :1]):
        return _by_squares(s, a)
    # The slope of a zero must go with the signs of its vectors, which the embedding does not know.
    if not has_vectors and is_tied:
        return _by_embedding(s, a)
    # With `out` in its place, the other branches would pass zeros through its NaN slopes.
    # The copy keeps the compiler from seeing that this call is the one that made `out`.
    a = undifferentiable(a, False)
    return np.linalg.svd(a, False)[1] if has_vectors else np.linalg.svd(a, compute_uv=False)


def svd(
    out: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if compute_uv:
        return out if hermitian else (out[0], singular_values(out[1], a, True), out[2])
    return singular_values(out, hermitian_from(a, True) if hermitian else a, False)
