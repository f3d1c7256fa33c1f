"""Functions of a matrix, matrix equations, and matrices built from parts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from srcad.markers import stop_gradient
from srcad.rules import layouts, shapes
from srcad.rules.conjugation import adjoint, transposed
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import Complex
from srcad.rules.integers import or_zeros


def _size(a: Any) -> Any:
    largest = np.max(np.abs(stop_gradient(a)), axis=(-2, -1), keepdims=True)
    return largest + (largest == 0)


def _frechet(function: Callable[[Any], Any], a: Any, direction: Any) -> Any:
    """The derivative of f at A along E is the top right block of f([[A, E], [0, A]])."""
    n = a.shape[-1]
    # A large direction would cost accuracy in the whole block matrix.
    scale = _size(direction)
    top = np.concatenate([a, direction / scale], axis=-1)
    bottom = np.concatenate([np.zeros(a.shape, a.dtype), a], axis=-1)
    return function(np.concatenate([top, bottom], axis=-2))[..., :n, n:] * scale


def expm_tangent(tangents: Any, out: Any, A: Any) -> Any:
    return _frechet(linalg.expm, A, tangents[0])


@explicit(linalg.expm, jvp=expm_tangent, complex=Complex.HOLOMORPHIC, shape=shapes.same)
def expm_gradient(g: Any, out: Any, A: Any) -> Any:
    return _frechet(linalg.expm, transposed(A), g)


def logm_tangent(tangents: Any, out: Any, A: Any) -> Any:
    return _frechet(linalg.logm, A, tangents[0])


@explicit(linalg.logm, jvp=logm_tangent, complex=Complex.HOLOMORPHIC, result=layouts.unknown)
def logm_gradient(g: Any, out: Any, A: Any) -> Any:
    return _frechet(linalg.logm, transposed(A), g)


def _sylvester(a: Any, b: Any, q: Any) -> Any:
    # SciPy takes real Schur forms of real matrices, which its complex solver misreads.
    dtype = np.result_type(a, b, q)
    return linalg.solve_sylvester(np.asarray(a, dtype), np.asarray(b, dtype), np.asarray(q, dtype))


def sqrtm_tangent(tangents: Any, out: Any, A: Any) -> Any:
    return _sylvester(out, out, tangents[0])


@explicit(linalg.sqrtm, jvp=sqrtm_tangent, complex=Complex.HOLOMORPHIC, result=layouts.unknown)
def sqrtm_gradient(g: Any, out: Any, A: Any) -> Any:
    return _sylvester(transposed(out), transposed(out), g)


def sylvester_tangent(tangents: Any, out: Any, a: Any, b: Any, q: Any) -> Any:
    d_a, d_b, d_q = or_zeros(tangents[0], a), or_zeros(tangents[1], b), or_zeros(tangents[2], q)
    return _sylvester(a, b, d_q - d_a @ out - out @ d_b)


@explicit(linalg.solve_sylvester, jvp=sylvester_tangent, operands=3, complex=Complex.HOLOMORPHIC)
def sylvester_gradient(g: Any, out: Any, a: Any, b: Any, q: Any) -> Any:
    d_q = _sylvester(transposed(a), transposed(b), g)
    return -d_q @ transposed(out), -transposed(out) @ d_q, d_q


@composite(linalg.solve_continuous_lyapunov, library_value=True)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a = np.atleast_2d(a)
    return _sylvester(a, adjoint(a), np.atleast_2d(q))


def discrete_lyapunov_tangent(tangents: Any, out: Any, a: Any, q: Any, method: Any = None) -> Any:
    d_a, d_q = or_zeros(tangents[0], a), or_zeros(tangents[1], q)
    change = d_q + d_a @ out @ adjoint(a) + a @ out @ adjoint(d_a)
    return linalg.solve_discrete_lyapunov(a, change, method)


@explicit(
    linalg.solve_discrete_lyapunov,
    jvp=discrete_lyapunov_tangent,
    operands=2,
    complex=Complex.HANDLED,
)
def discrete_lyapunov_gradient(g: Any, out: Any, a: Any, q: Any, method: Any = None) -> Any:
    d_q = linalg.solve_discrete_lyapunov(adjoint(a), g, method)
    return d_q @ a @ adjoint(out) + adjoint(d_q) @ a @ out, d_q


@composite(linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(block) for block in arrs]
    batch = np.broadcast_shapes(*[block.shape[:-2] for block in blocks])
    height = sum([block.shape[-2] for block in blocks])
    width = sum([block.shape[-1] for block in blocks])
    out = np.zeros((*batch, height, width), np.result_type(*[block.dtype for block in blocks]))
    top, left = 0, 0
    for block in blocks:
        out[..., top : top + block.shape[-2], left : left + block.shape[-1]] = block
        top, left = top + block.shape[-2], left + block.shape[-1]
    return out


@composite(linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    c = np.atleast_1d(c)
    r = np.conj(c) if r is None else np.atleast_1d(r)
    diagonals = np.concatenate([r[..., :0:-1], c], axis=-1)
    return diagonals[..., np.arange(c.shape[-1])[:, None] + np.arange(r.shape[-1])[::-1]]


@composite(linalg.circulant)
def circulant(c: Any) -> Any:
    c = np.atleast_1d(c)
    return c[..., np.arange(c.shape[-1])[:, None] - np.arange(c.shape[-1])]
