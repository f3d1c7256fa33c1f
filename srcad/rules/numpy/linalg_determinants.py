"""Determinants. Their first two derivatives stay finite at singular matrices."""

from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.conjugation import adjoint, conjugated, transposed
from srcad.rules.declare import explicit
from srcad.rules.entry import Complex
from srcad.rules.numpy.linalg_parts import diagonal, diagonal_matrix, inner_product, per_matrix
from srcad.rules.numpy.reductions import products_of_others


def cofactors(a: Any) -> Any:
    """The matrix of signed minors, which is the derivative of the determinant."""
    determinant = np.linalg.det(a)
    if np.all(determinant != 0) or not np.isfinite(a).all():
        return per_matrix(determinant) * transposed(np.linalg.inv(a))
    u, s, vh = np.linalg.svd(a)
    return per_matrix(np.linalg.det(u @ vh)) * np.conj(u * products_of_others(s)[..., None, :] @ vh)


def cofactors_along(a: Any, direction: Any) -> Any:
    """The derivative of `cofactors`, worked out in the bases that make `a` diagonal."""
    u, s, vh = np.linalg.svd(a)
    same = np.eye(s.shape[-1], dtype=bool)
    pairs = np.where(same, 0, products_of_others(np.where(same, 1, s[..., None, :])))
    turned = adjoint(u) @ direction @ adjoint(vh)
    change = diagonal_matrix(np.sum(pairs * diagonal(turned)[..., None, :], axis=-1))
    change = change - pairs * transposed(turned)
    return per_matrix(np.linalg.det(u @ vh)) * (conjugated(u) @ change @ conjugated(vh))


def _cofactors_curvature(a: Any, first: Any, second: Any) -> Any:
    inverse = np.linalg.inv(a)
    p, q = inverse @ first, inverse @ second
    trace_p = per_matrix(np.sum(diagonal(p), axis=-1))
    trace_q = per_matrix(np.sum(diagonal(q), axis=-1))
    scale = trace_p * trace_q - per_matrix(inner_product(p, transposed(q)))
    mixed = p @ q + q @ p - trace_p * q - trace_q * p
    return scale * cofactors(a) + cofactors(a) @ transposed(mixed)


def cofactors_along_tangent(tangents: Any, out: Any, a: Any, direction: Any) -> Any:
    return _cofactors_curvature(a, direction, tangents[0]) + cofactors_along(a, tangents[1])


@explicit(
    cofactors_along,
    jvp=cofactors_along_tangent,
    operands=2,
    complex=Complex.HOLOMORPHIC,
    shape=shapes.same,
)
def cofactors_along_gradient(g: Any, out: Any, a: Any, direction: Any) -> Any:
    return _cofactors_curvature(a, direction, g), cofactors_along(a, g)


def cofactors_tangent(tangents: Any, out: Any, a: Any) -> Any:
    return cofactors_along(a, tangents[0])


@explicit(cofactors, jvp=cofactors_tangent, complex=Complex.HOLOMORPHIC, shape=shapes.same)
def cofactors_gradient(g: Any, out: Any, a: Any) -> Any:
    return cofactors_along(a, g)


def batch_shape(a: Any, *args: Any, **kwargs: Any) -> shapes.Lengths:
    return shapes.shape_of(a)[:-2]


def det_tangent(tangents: Any, out: Any, a: Any) -> Any:
    return inner_product(tangents[0], cofactors(a))


@explicit(np.linalg.det, jvp=det_tangent, complex=Complex.HOLOMORPHIC, shape=batch_shape)
def det_gradient(g: Any, out: Any, a: Any) -> Any:
    return per_matrix(g) * cofactors(a)


def slogdet_tangent(tangents: Any, out: Any, a: Any) -> Any:
    d_log = inner_product(tangents[0], transposed(np.linalg.inv(a)))
    if np.iscomplexobj(a):
        return 1j * out[0] * np.imag(d_log), np.real(d_log)
    return 0 * out[0], d_log


@explicit(np.linalg.slogdet, jvp=slogdet_tangent, complex=Complex.HANDLED)
def slogdet_gradient(g: Any, out: Any, a: Any) -> Any:
    g_log = g[1] + 1j * np.imag(np.conj(out[0]) * g[0]) if np.iscomplexobj(a) else g[1]
    return per_matrix(g_log) * adjoint(np.linalg.inv(a))
