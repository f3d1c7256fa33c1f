"""Arithmetic on tangents and cotangents."""

import cmath
from typing import Any

import numpy as np

from srcad.errors import RuleError
from srcad.runtime.arrays import accurate_sum


def chain(g: Any, slope: Any) -> Any:
    """`g * slope`, but exactly 0 wherever `g` is, even if the slope is NaN or infinite."""
    product = g * slope
    if isinstance(product, np.ndarray):
        undefined = np.isnan(product)
        if undefined.any():
            product[undefined & (g == 0)] = 0
        return product
    return type(product)(0) if g == 0 and cmath.isnan(product) else product


def chain_matmul(a: Any, b: Any, side: int) -> Any:
    """`a @ b`, where zeros of operand number `side` cancel NaN and infinity in the other."""
    product = a @ b
    if not np.isnan(product).any():
        return product
    finite = np.isfinite(a if side else b)
    if side:
        clean, reached = np.where(finite, a, 0) @ b, ~finite @ (b != 0)
    else:
        clean, reached = a @ np.where(finite, b, 0), (a != 0) @ ~finite
    return np.where(reached, product, clean)[()]


def unbroadcast(g: Any, shape: tuple[int, ...]) -> Any:
    """Sums `g` over the axes along which a value of `shape` was broadcast. May return `g`."""
    if g.shape == shape:
        return g
    extra = g.ndim - len(shape)
    stretched = (extra + axis for axis, length in enumerate(shape) if length == 1)
    return accurate_sum(g, (*range(extra), *stretched)).reshape(shape)


def cast(g: Any, dtype: Any) -> Any:
    """`g` in `dtype`, as a new value; a real dtype keeps the real part."""
    if np.dtype(dtype).kind != "c":
        g = g.real
    return g.astype(dtype) if isinstance(g, np.ndarray) else np.dtype(dtype).type(g)


def conform(g: Any, shape: tuple[int, ...], dtype: Any, what: str) -> Any:
    """A new value of `dtype` from what a rule returned, which must have `shape`. None is zero."""
    if g is None:
        return np.zeros(shape, dtype)[()]
    if np.shape(g) != shape:
        raise RuleError(f"{what} must have shape {shape}, but has shape {np.shape(g)}")
    return cast(np.asarray(g)[()], dtype)
