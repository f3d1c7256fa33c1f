"""Matrix and tensor products."""

import math
import operator
from typing import Any

import numpy as np

from srcad.rules import layouts, shapes
from srcad.rules.axes import as_tuple, checked_axis
from srcad.rules.conjugation import conjugated, transposed
from srcad.rules.declare import composite, multilinear
from srcad.rules.numpy.reshaping import permuted
from srcad.runtime import chain, chain_matmul, unbroadcast


@multilinear(np.matmul, operator.matmul, shape=shapes.matrix_product)
def matmul_transposes(g: Any, out: Any, a: Any, b: Any) -> Any:
    if a.ndim == 1 and b.ndim == 1:
        return chain(g, b), chain(g, a)
    if a.ndim == 2 and b.ndim == 1:
        return chain(g[:, None], b), chain_matmul(g, a, 0)
    if a.ndim == 1 and b.ndim == 2:
        return chain_matmul(b, g, 1), chain(g, a[:, None])
    if b.ndim == 1:
        return chain(g[..., None], b), unbroadcast(chain(g[..., None], a), b.shape)
    if a.ndim == 1:
        rows = g[..., None, :]
        return unbroadcast(chain(rows, b).sum(axis=-1), a.shape), chain(rows, a[:, None])
    if a.ndim > 2 and b.ndim == 2:
        # One product over all the rows, and not one for each matrix of the stack.
        count = math.prod(a.shape[:-1])
        rows, g_rows = np.reshape(a, (count, b.shape[0])), np.reshape(g, (count, b.shape[1]))
        return chain_matmul(g, b.T, 0), chain_matmul(rows.T, g_rows, 1)
    return (
        unbroadcast(chain_matmul(g, transposed(b), 0), a.shape),
        unbroadcast(chain_matmul(transposed(a), g, 1), b.shape),
    )


@composite(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = np.asanyarray(a), np.asanyarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return a @ b if a.ndim == 1 or b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


def _flat(a: Any) -> Any:
    return np.asarray(a) if np.ndim(a) == 1 else np.ravel(a)


@composite(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return conjugated(_flat(a)) @ _flat(b)


@composite(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = np.asanyarray(a), np.asanyarray(b)
    return np.dot(a, b if b.ndim < 2 or a.ndim == 0 else transposed(b))


@composite(np.outer)
def outer(a: Any, b: Any) -> Any:
    return _flat(a)[:, None] * _flat(b)


@composite(np.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = conjugated(np.asanyarray(x1)), np.asanyarray(x2)
    if np.ndim(x1) == 0 or np.ndim(x2) == 0:
        raise ValueError("vecdot: an operand does not have enough dimensions")
    if axis != -1:
        x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    return x1 @ x2 if x2.ndim == 1 else (x1[..., None, :] @ x2[..., None])[..., 0, 0]


if hasattr(np, "matvec"):

    @composite(np.matvec)
    def matvec(x1: Any, x2: Any, /) -> Any:
        x1, x2 = np.asanyarray(x1), np.asanyarray(x2)
        if x1.ndim < 2:
            raise ValueError("matvec: the matrix does not have enough dimensions")
        return x1 @ x2 if x2.ndim == 1 else (x1 @ x2[..., None])[..., 0]

    @composite(np.vecmat)
    def vecmat(x1: Any, x2: Any, /) -> Any:
        return np.matvec(np.swapaxes(x2, -1, -2), conjugated(np.asanyarray(x1)))


def merged(a: Any, counts: list[int]) -> Any:
    """`a` with each run of `counts[k]` axes made into one axis."""
    if counts == [1] * len(counts):
        return a
    lengths, start = [], 0
    for count in counts:
        length = a.shape[start] if count else 1
        for axis in range(start + 1, start + count):
            length = length * a.shape[axis]
        lengths.append(length)
        start = start + count
    return np.reshape(a, tuple(lengths))


@composite(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if isinstance(axes, (int, np.integer)):
        axes = list(range(-axes, 0)), list(range(axes))
    summed_a = [checked_axis(axis, a.ndim) for axis in as_tuple(axes[0])]
    summed_b = [checked_axis(axis, b.ndim) for axis in as_tuple(axes[1])]
    count = len(summed_a)
    if count != len(summed_b):
        raise ValueError("shape-mismatch for sum")
    # The product itself checks the last of the lengths.
    for k in range(count - 1):
        if a.shape[summed_a[k]] != b.shape[summed_b[k]]:
            raise ValueError("shape-mismatch for sum")
    kept_a = [axis for axis in range(a.ndim) if axis not in summed_a]
    kept_b = [axis for axis in range(b.ndim) if axis not in summed_b]
    left = merged(permuted(a, kept_a + summed_a), [len(kept_a), count])
    right = merged(permuted(b, summed_b + kept_b), [count, len(kept_b)])
    if len(kept_a) == 1 and len(kept_b) == 1:
        return left @ right
    lengths = [a.shape[axis] for axis in kept_a] + [b.shape[axis] for axis in kept_b]
    return np.reshape(left @ right, tuple(lengths))


@composite(np.kron)
def kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    a = np.array(a, copy=None, subok=True, ndmin=ndim)
    b = np.array(b, copy=None, subok=True, ndmin=ndim)
    if ndim == 0:
        return a * b
    return merged(a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim], [2] * ndim)


def _components(a: Any) -> Any:
    return [a[k] if a.ndim == 1 else a[..., k] for k in range(3)]


_TAKES_PLANAR_VECTORS = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"


@composite(np.cross, result=layouts.unknown)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        raise ValueError("At least one array has zero dimension")
    a = np.asarray(a) if axisa == -1 else np.moveaxis(np.asarray(a), axisa, -1)
    b = np.asarray(b) if axisb == -1 else np.moveaxis(np.asarray(b), axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        return _planar_cross(a, b, axisc)
    return _spatial_cross(a, b, axisc)


def _spatial_cross(a: Any, b: Any, axisc: int) -> Any:
    a0, a1, a2 = _components(a)
    b0, b1, b2 = _components(b)
    components = [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
    return np.array(components) if a.ndim == 1 and b.ndim == 1 else np.stack(components, axisc)


def _planar_cross(a: Any, b: Any, axisc: int) -> Any:
    """Vectors of two components lie in the plane z = 0."""
    if not _TAKES_PLANAR_VECTORS:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    if a.shape[-1] not in (2, 3) or b.shape[-1] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if a.shape[-1] == b.shape[-1]:
        return np.asarray(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])
    a = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, 3 - a.shape[-1])])
    b = np.pad(b, [(0, 0)] * (b.ndim - 1) + [(0, 3 - b.shape[-1])])
    return _spatial_cross(a, b, axisc)
