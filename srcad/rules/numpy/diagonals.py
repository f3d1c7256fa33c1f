"""Diagonals and triangles."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.declare import composite, linear
from srcad.rules.entry import Complex, View
from srcad.rules.shapes import Lengths, shape_of
from srcad.runtime import unbroadcast


def _diagonal_lengths(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Lengths:
    lengths = shape_of(a)
    if not layouts.is_constant(axis1, axis2):
        return (None,) * (len(lengths) - 1)
    rest = [
        n for k, n in enumerate(lengths) if k not in (axis1 % len(lengths), axis2 % len(lengths))
    ]
    is_square = offset == 0 and lengths[axis1] == lengths[axis2]
    return (*rest, lengths[axis1] if is_square else None)


def _on_diagonal(values: Any, a: Any, offset: int, axis1: int, axis2: int) -> Any:
    """Zeros shaped like `a`, with `values` on one diagonal."""
    spread = np.zeros(a.shape, np.asarray(values).dtype)
    plane = (
        spread
        if (a.ndim, axis1, axis2) == (2, 0, 1)
        else np.moveaxis(spread, (axis1, axis2), (-2, -1))
    )
    if offset != 0:
        plane = plane[..., max(-offset, 0) :, max(offset, 0) :]
    steps = np.arange(min(plane.shape[-2], plane.shape[-1]))
    plane[(slice(None),) * (a.ndim - 2) + (steps, steps)] = values
    return spread


# The view is read-only, so the same call on a shadow could not receive a gradient.
@linear(
    np.diagonal,
    np.ndarray.diagonal,
    view=View.MAYBE,
    shape=_diagonal_lengths,
    complex=Complex.HANDLED,
    discards=True,
)
def diagonal(g: Any, out: Any, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return _on_diagonal(g, a, offset, axis1, axis2)


def _trace_lengths(a: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Lengths:
    return _diagonal_lengths(a, *args[:3], **kwargs)[:-1]


@linear(np.trace, np.ndarray.trace, shape=_trace_lengths, complex=Complex.HANDLED, discards=True)
def trace(
    g: Any, out: Any, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Any:
    return _on_diagonal(g if a.ndim == 2 else g[..., None], a, offset, axis1, axis2)


def _diagflat_lengths(v: Any, k: Any = 0) -> Lengths:
    return shape_of(v) * 2 if k == 0 and len(shape_of(v)) == 1 else (None, None)


@linear(np.diagflat, shape=_diagflat_lengths, complex=Complex.HANDLED, total=True)
def diagflat(g: Any, out: Any, v: Any, k: int = 0) -> Any:
    entries = np.diagonal(g) if k == 0 else np.diagonal(g, k)
    return entries.copy() if np.ndim(v) == 1 else np.reshape(entries.copy(), np.shape(v))


@composite(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    if np.ndim(v) == 1:
        return np.diagflat(v) if k == 0 else np.diagflat(v, k)
    if np.ndim(v) == 2:
        return np.diagonal(v) if k == 0 else np.diagonal(v, k)
    raise ValueError("Input must be 1- or 2-d.")


def _triangle_lengths(m: Any, k: Any = 0) -> Lengths:
    return shape_of(m) * 2 if len(shape_of(m)) == 1 else shape_of(m)


@linear(np.tril, shape=_triangle_lengths, complex=Complex.HANDLED, discards=True)
def tril(g: Any, out: Any, m: Any, k: int = 0) -> Any:
    return np.tril(g, k) if m.ndim > 1 else unbroadcast(np.tril(g, k), m.shape)


@linear(np.triu, shape=_triangle_lengths, complex=Complex.HANDLED, discards=True)
def triu(g: Any, out: Any, m: Any, k: int = 0) -> Any:
    return np.triu(g, k) if m.ndim > 1 else unbroadcast(np.triu(g, k), m.shape)
