"""The rest of `numpy.linalg`, in terms of other functions."""

import math
from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.declare import composite, zero_gradient
from srcad.rules.entry import View
from srcad.rules.numpy.linalg_parts import identity_like
from srcad.rules.numpy.linalg_spectra import matching_order
from srcad.rules.numpy.trimming import despite
from srcad.rules.python.intrinsics import plainly
from srcad.rules.python.library_values import with_value

zero_gradient(np.linalg.matrix_rank)


@composite(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return np.linalg.svd(x, compute_uv=False)


@composite(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(x1, x2)


@composite(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(x1, x2)


@composite(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return np.cross(x1, x2, axis=axis)


@composite(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(x1, x2, axes=axes)


@composite(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return np.vecdot(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1))


@composite(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(x, offset, -2, -1), axis=-1, dtype=dtype)


@composite(np.linalg.diagonal, view=View.MAYBE)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@composite(np.linalg.matrix_transpose, view=View.ALWAYS)
def matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(x, -1, -2)


@composite(np.linalg.matrix_power, operands=1, view=View.MAYBE)
def matrix_power(a: Any, n: int) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if not isinstance(n, int | np.integer):
        raise TypeError("exponent must be an integer")
    if n == 0:
        return np.zeros(a.shape, a.dtype) + identity_like(a)
    square = np.linalg.inv(a) if n < 0 else a
    power, remaining = square, abs(n) - 1
    while remaining > 0:
        if remaining % 2 == 1:
            power = power @ square
        remaining = remaining // 2
        if remaining > 0:
            square = square @ square
    return power


@composite(np.linalg.multi_dot, sequence=True)
def multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if np.ndim(arrays[-1]) == 1:
        product = arrays[-1]
        for factor in arrays[-2::-1]:
            product = np.dot(factor, product)
        return product
    product = arrays[0]
    for factor in arrays[1:]:
        product = np.dot(product, factor)
    return product


@composite(np.linalg.tensorinv, operands=1)
def tensorinv(a: Any, ind: int = 2) -> Any:
    a = np.asarray(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    inverse = np.linalg.inv(np.reshape(a, (math.prod(a.shape[ind:]), -1)))
    return np.reshape(inverse, a.shape[ind:] + a.shape[:ind])


@composite(np.linalg.tensorsolve, operands=2)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if axes is not None:
        a = np.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    shape = a.shape[b.ndim :]
    matrix = np.reshape(a, (-1, math.prod(shape)))
    return np.reshape(np.linalg.solve(matrix, np.ravel(b)), shape)


@composite(np.roots, result=layouts.unknown)
def roots(p: Any) -> Any:
    p = np.atleast_1d(p)
    if p.ndim > 1:
        raise ValueError("Input must be a rank-1 array.")
    used = np.flatnonzero(p)
    if len(used) == 0 or used[0] == len(p) - 1:
        return despite(np.zeros(0), p[:-1])
    p = despite(p[used[0] :], p[: used[0]])
    degree = len(p) - 1
    shift = np.eye(degree - 1, degree, dtype=(p / p[0]).dtype)
    # Trailing zero coefficients stay in, as the roots at 0 depend on them.
    found = np.linalg.eigvals(np.concatenate([-p[None, 1:] / p[0], shift]))
    if p[-1] != 0:
        return found
    # NumPy leaves them out, which changes the order of all the roots.
    wanted = plainly(np.roots, p)
    return with_value(found[matching_order(found, wanted)], wanted)
