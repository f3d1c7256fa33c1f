"""Linear systems, inverses and least squares."""

from typing import Any

import numpy as np

from srcad.markers import stop_gradient
from srcad.rules import shapes
from srcad.rules.conjugation import adjoint, real_part, transposed
from srcad.rules.declare import explicit
from srcad.rules.entry import Complex
from srcad.rules.integers import or_zeros
from srcad.rules.numpy.linalg_parts import (
    hermitian_from,
    inner_product,
    onto_triangle,
    refuse_if,
)
from srcad.rules.numpy.linalg_spectra import singular_values_gradient, singular_values_tangent
from srcad.runtime import chain, chain_matmul


def solution_shape(a: Any, b: Any, *args: Any, **kwargs: Any) -> shapes.Lengths:
    left, right = shapes.shape_of(a), shapes.shape_of(b)
    return (*shapes.broadcast_shapes(left[:-2], right[:-2]), *right[-2:])


def solve_tangent(tangents: Any, out: Any, a: Any, b: Any) -> Any:
    d_a, d_b = or_zeros(tangents[0], a), or_zeros(tangents[1], b)
    if b.ndim == 1 and a.ndim > 2:
        return np.linalg.solve(a, d_b[:, None] - d_a @ out[..., None])[..., 0]
    return np.linalg.solve(a, d_b - d_a @ out)


@explicit(
    np.linalg.solve,
    jvp=solve_tangent,
    operands=2,
    complex=Complex.HOLOMORPHIC,
    shape=solution_shape,
)
def solve_gradient(g: Any, out: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1 and a.ndim > 2:
        column = np.linalg.solve(transposed(a), g[..., None])
        return chain(-column, out[..., None, :]), column[..., 0]
    d_b = np.linalg.solve(transposed(a), g)
    if b.ndim == 1:
        return chain(-d_b[:, None], out), d_b
    return chain_matmul(-d_b, transposed(out), 0), d_b


def inv_tangent(tangents: Any, out: Any, a: Any) -> Any:
    return -out @ tangents[0] @ out


@explicit(np.linalg.inv, jvp=inv_tangent, complex=Complex.HOLOMORPHIC, shape=shapes.same)
def inv_gradient(g: Any, out: Any, a: Any) -> Any:
    return -transposed(out) @ g @ transposed(out)


_TRUNCATED = (
    "cannot differentiate a pseudo-inverse whose cutoff drops singular values that are not "
    "negligible. Lower the cutoff, or truncate the result of np.linalg.svd yourself."
)


def _untruncated(a: Any, inverse: Any) -> Any:
    """`inverse`, if it inverts all of `a`: the rules below assume that what was dropped is 0."""
    dropped = np.abs(a - a @ inverse @ a)
    size = np.abs(a)
    tolerance = np.finfo(inverse.dtype).eps ** 0.7
    truncated = inner_product(dropped, dropped) > tolerance * inner_product(size, size)
    return refuse_if(inverse, truncated, _TRUNCATED)


def pseudo_inverse_tangent(d_a: Any, inverse: Any, a: Any) -> Any:
    inverse = _untruncated(a, inverse)
    d_adjoint = adjoint(d_a)
    left = inverse @ adjoint(inverse) @ (d_adjoint - d_adjoint @ a @ inverse)
    right = (d_adjoint - inverse @ a @ d_adjoint) @ adjoint(inverse) @ inverse
    return left + right - inverse @ d_a @ inverse


def pseudo_inverse_gradient(g: Any, inverse: Any, a: Any) -> Any:
    inverse = _untruncated(a, inverse)
    g_adjoint = adjoint(g)
    left = (g_adjoint - a @ (inverse @ g_adjoint)) @ (inverse @ adjoint(inverse))
    right = adjoint(inverse) @ (inverse @ (g_adjoint - g_adjoint @ (inverse @ a)))
    return left + right - adjoint(inverse @ g_adjoint @ inverse)


def pinv_tangent(
    tangents: Any, out: Any, a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Any:
    if hermitian:
        d_a = hermitian_from(tangents[0], True)
        return pseudo_inverse_tangent(d_a, out, hermitian_from(a, True))
    return pseudo_inverse_tangent(tangents[0], out, a)


@explicit(np.linalg.pinv, jvp=pinv_tangent, complex=Complex.HANDLED)
def pinv_gradient(
    g: Any, out: Any, a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Any:
    if hermitian:
        return onto_triangle(pseudo_inverse_gradient(g, out, hermitian_from(a, True)), True)
    return pseudo_inverse_gradient(g, out, a)


def _columns(b: Any) -> Any:
    return b[:, None] if b.ndim == 1 else b


def _inverse_of_rank(a: Any, singular_values: Any, rank: Any) -> Any:
    """The pseudo-inverse that keeps as many singular values as the solver did."""
    if rank < len(singular_values):
        cutoff = (singular_values[rank - 1] + singular_values[rank]) / 2
        relative = float(cutoff / singular_values[0]) if rank > 0 else 1.0
        return _untruncated(a, np.linalg.pinv(a, stop_gradient(relative)))
    return np.linalg.pinv(a, 0.0)


def least_squares_tangent(d_a: Any, d_b: Any, out: Any, a: Any, b: Any) -> Any:
    """The tangents of the solution, of each column's squared residual, and of the spectrum."""
    d_a, d_b = or_zeros(d_a, a), or_zeros(d_b, b)
    x = _columns(out[0])
    inverse = _inverse_of_rank(a, out[3], out[2])
    residual, d_residual = _columns(b) - a @ x, _columns(d_b) - d_a @ x
    free = adjoint(d_a) @ (adjoint(inverse) @ x)
    d_x = inverse @ (d_residual + adjoint(inverse) @ (adjoint(d_a) @ residual) - a @ free) + free
    d_squares = 2 * real_part(np.sum(np.conj(residual) * d_residual, axis=0))
    return d_x[:, 0] if b.ndim == 1 else d_x, d_squares, singular_values_tangent(d_a, a)


def least_squares_gradient(g: Any, out: Any, a: Any, b: Any) -> Any:
    x, g_x = _columns(out[0]), _columns(g[0])
    inverse = _inverse_of_rank(a, out[3], out[2])
    residual = _columns(b) - a @ x
    pulled = adjoint(inverse) @ g_x
    d_b = pulled + 2 * g[1] * residual if np.size(g[1]) else pulled
    d_a = residual @ adjoint(inverse @ pulled) - d_b @ adjoint(x)
    d_a = d_a + adjoint(inverse) @ x @ adjoint(g_x - adjoint(a) @ pulled)
    return d_a + singular_values_gradient(g[3], a), d_b[:, 0] if b.ndim == 1 else d_b


def lstsq_tangent(tangents: Any, out: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    d_x, d_squares, d_spectrum = least_squares_tangent(tangents[0], tangents[1], out, a, b)
    return d_x, d_squares[: len(out[1])], None, d_spectrum


@explicit(np.linalg.lstsq, jvp=lstsq_tangent, operands=2, complex=Complex.HANDLED)
def lstsq_gradient(g: Any, out: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    return least_squares_gradient(g, out, a, b)
