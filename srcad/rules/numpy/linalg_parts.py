"""Pieces that the linear algebra rules share. Matrices are the last two axes."""

from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.kinds import Numeric
from srcad.rules import layouts, shapes
from srcad.rules.conjugation import adjoint
from srcad.rules.declare import linear


def diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def identity_like(a: Any) -> Any:
    return np.eye(a.shape[-1], dtype=a.dtype)


def diagonal_matrix(values: Any) -> Any:
    return values[..., None] * identity_like(values)


def per_matrix(values: Any) -> Any:
    """One number for each matrix of a stack, shaped to multiply the stack."""
    return values if np.ndim(values) == 0 else values[..., None, None]


def inner_product(a: Any, b: Any) -> Any:
    return np.sum(a * b, axis=(-2, -1))


def reciprocal_or_zero(x: Any) -> Any:
    return 1 / np.where(x == 0, np.inf, x)


def triangle(a: Any, lower: bool, strict: bool = False) -> Any:
    if strict:
        return np.tril(a, -1) if lower else np.triu(a, 1)
    return np.tril(a) if lower else np.triu(a)


def half_diagonal(a: Any, lower: bool) -> Any:
    """One triangle of `a`, with the diagonal halved."""
    return triangle(a, lower) * (1 - identity_like(a) / 2)


def hermitian_from(a: Any, lower: bool) -> Any:
    """The Hermitian matrix that LAPACK sees when it reads only one triangle of `a`."""
    half = half_diagonal(a, lower)
    return half + adjoint(half)


def onto_triangle(g: Any, lower: bool) -> Any:
    """The transpose of `hermitian_from`: the triangle that is not read has no gradient."""
    return half_diagonal(g + adjoint(g), lower)


def entry_sizes(values: Any, vectors: Any) -> Any:
    """For each value, the size of the matrix's entries where its vector lies.

    Rounding those entries splits a repeated value, even one that is far smaller than they are.
    """
    weights, sizes = np.abs(vectors) ** 2, np.abs(values)
    of_rows = np.sum(weights * sizes[..., None, :], axis=-1, keepdims=True)
    return np.maximum(np.sum(weights * of_rows, axis=-2), sizes)


def nearly_equal(values: Any, vectors: Any) -> Any:
    """The pairs of values so close that dividing by their gap leaves too few digits."""
    eps = np.finfo(values.dtype).eps
    limit = eps ** (2 / 3) * np.abs(values) + eps**0.75 * entry_sizes(values, vectors)
    gaps = np.abs(values[..., None, :] - values[..., None])
    return gaps <= np.maximum(limit[..., None, :], limit[..., None])


def refuse_if(value: Any, undefined: Any, reason: str) -> Any:
    """A copy of `value`, unless the derivative that it is part of is `undefined` anywhere."""
    if np.any(undefined):
        raise SrcadError(reason)
    return value * 1


def _kind_of_first(value: Any, undefined: Any, reason: str) -> Numeric | None:
    return layouts.numeric(value)


@linear(refuse_if, shape=shapes.same, result=_kind_of_first)
def refuse_if_transpose(g: Any, out: Any, value: Any, undefined: Any, reason: str) -> Any:
    return g


_FREE_COLUMNS = (
    "cannot differentiate the extra vectors of a full SVD or a complete QR factorisation: "
    "the matrix does not determine them. Use only the leading vectors, or the reduced form."
)


def complete_tangent(basis: Any, d_leading: Any) -> Any:
    """The tangent of a square unitary matrix, from that of its leading columns.

    These determine one further real column. Any others get NaN.
    """
    count = d_leading.shape[-1]
    extra = basis[..., count:]
    d_extra = -basis[..., :count] @ (adjoint(d_leading) @ extra)
    if extra.shape[-1] > 1 or np.iscomplexobj(basis):
        d_extra = np.full(d_extra.shape, np.nan, d_extra.dtype)
    return np.concatenate([d_leading, d_extra], axis=-1)


def leading_cotangent(basis: Any, g: Any, count: int) -> Any:
    """The transpose of `complete_tangent`."""
    if basis.shape[-1] == count + 1 and not np.iscomplexobj(basis):
        return g[..., :count] - basis[..., count:] @ (adjoint(g[..., count:]) @ basis[..., :count])
    return refuse_if(g[..., :count], g[..., count:] != 0, _FREE_COLUMNS)
