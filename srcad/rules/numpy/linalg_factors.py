"""The Cholesky and QR factorisations."""

from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.conjugation import adjoint
from srcad.rules.declare import explicit
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.integers import or_zeros
from srcad.rules.numpy.linalg_parts import (
    complete_tangent,
    half_diagonal,
    hermitian_from,
    leading_cotangent,
)
from srcad.rules.numpy.linalg_systems import solution_shape
from srcad.runtime.dense import SMALL_SYSTEM, solve_triangular


def _factor_tangent(factor: Any, d_a: Any) -> Any:
    inverse = np.linalg.inv(factor)
    return factor @ half_diagonal(inverse @ d_a @ adjoint(inverse), True)


def cholesky_tangent(tangents: Any, out: Any, a: Any, /, *, upper: bool = False) -> Any:
    factor = adjoint(out) if upper else out
    d_factor = _factor_tangent(factor, hermitian_from(tangents[0], not upper))
    return adjoint(d_factor) if upper else d_factor


@explicit(np.linalg.cholesky, jvp=cholesky_tangent, complex=Complex.HANDLED, shape=shapes.same)
def cholesky_gradient(g: Any, out: Any, a: Any, /, *, upper: bool = False) -> Any:
    factor, g_factor = (adjoint(out), adjoint(g)) if upper else (out, g)
    if not np.iscomplexobj(out):
        return half_diagonal(solve_symmetric(factor, g_factor), not upper)
    left = np.linalg.solve(adjoint(factor), hermitian_from(adjoint(factor) @ g_factor, True))
    return half_diagonal(np.linalg.solve(adjoint(factor), adjoint(left)), not upper)


def solve_symmetric(factor: Any, right: Any) -> Any:
    """The symmetric `s` for which `s @ factor` has the lower triangle of `right`.

    The factor is real and lower triangular. By halves, this takes a fifth of the arithmetic that
    the closed form does.
    """
    if factor.ndim > 2 or right.ndim > 2 or len(factor) <= SMALL_SYSTEM:
        product, inverse = factor.mT @ right, np.linalg.inv(factor.mT)
        middle = np.where(np.tri(product.shape[-1], dtype=bool), product, product.mT)
        return inverse @ middle @ inverse.mT
    s = np.empty(right.shape, np.result_type(factor, right))
    top, rest = slice(len(s) // 2), slice(len(s) // 2, None)
    corner, below = factor[top, top], factor[rest, top]
    s[rest, rest] = solve_symmetric(factor[rest, rest], right[rest, rest])
    s[top, rest] = solve_triangular(corner.T, right[rest, top].T - below.T @ s[rest, rest])
    s[rest, top] = s[top, rest].T
    s[top, top] = solve_symmetric(corner, right[top, top] - s[top, rest] @ below)
    return s


def solve_symmetric_tangent(tangents: Any, out: Any, factor: Any, right: Any) -> Any:
    change = or_zeros(tangents[1], right) - out @ or_zeros(tangents[0], factor)
    return solve_symmetric(factor, change)


@explicit(solve_symmetric, jvp=solve_symmetric_tangent, operands=2, shape=solution_shape)
def solve_symmetric_gradient(g: Any, out: Any, factor: Any, right: Any) -> Any:
    d_right = _factor_tangent(factor, g + adjoint(g))
    return -np.tril(out @ d_right), d_right


_RAW = "mode='raw' returns Householder reflectors, which have no rule"


def _reduced_qr_tangent(d_a: Any, q: Any, r: Any) -> Any:
    count = q.shape[-1]
    scaled = d_a[..., :count] @ np.linalg.inv(r[..., :count])
    inside = adjoint(q) @ scaled
    lower = half_diagonal(inside, True)
    turn = lower - adjoint(lower)
    return q @ (turn - inside) + scaled, np.triu(adjoint(q) @ d_a - turn @ r)


def _reduced_qr_gradient(g_q: Any, g_r: Any, q: Any, r: Any) -> Any:
    count = q.shape[-1]
    g_r = np.triu(g_r)
    inside = adjoint(q) @ g_q
    g_turn = inside - g_r @ adjoint(r)
    g_scaled = g_q + q @ (half_diagonal(g_turn - adjoint(g_turn), True) - inside)
    widened = adjoint(np.linalg.inv(r[..., :count])) @ np.eye(count, r.shape[-1], dtype=r.dtype)
    return q @ g_r + g_scaled @ widened


def qr_tangent(tangents: Any, out: Any, a: Any, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise UnhandledArgument(_RAW)
    if mode == "r":
        return _reduced_qr_tangent(tangents[0], np.linalg.qr(a)[0], out)[1]
    q, r = out
    if mode == "reduced":
        return _reduced_qr_tangent(tangents[0], q, r)
    count = min(a.shape[-2], a.shape[-1])
    d_q, d_r = _reduced_qr_tangent(tangents[0], q[..., :count], r[..., :count, :])
    return complete_tangent(q, d_q), np.eye(a.shape[-2], count, dtype=r.dtype) @ d_r


@explicit(np.linalg.qr, jvp=qr_tangent, complex=Complex.HANDLED)
def qr_gradient(g: Any, out: Any, a: Any, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise UnhandledArgument(_RAW)
    if mode == "r":
        q = np.linalg.qr(a)[0]
        return _reduced_qr_gradient(np.zeros(q.shape, q.dtype), g, q, out)
    q, r = out
    if mode == "reduced":
        return _reduced_qr_gradient(g[0], g[1], q, r)
    count = min(a.shape[-2], a.shape[-1])
    g_q = leading_cotangent(q, g[0], count)
    return _reduced_qr_gradient(g_q, g[1][..., :count, :], q[..., :count], r[..., :count, :])
