"""Vector and matrix norms. Each has slope 0 at 0, and ties for the extreme share evenly."""

from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.conjugation import conjugated, real_part
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import Complex
from srcad.rules.higher_order import kinked, squared_size
from srcad.rules.numpy.linalg_spectra import singular_values_gradient
from srcad.runtime import chain


def _axes(x: Any, axis: Any) -> Any:
    if axis is None:
        return tuple(range(np.ndim(x)))
    return axis if isinstance(axis, tuple) else (axis,)


def _is_euclidean(x: Any, ord: Any, axis: Any) -> Any:
    if ord is None or isinstance(ord, str):
        return ord != "nuc"
    return len(_axes(x, axis)) == 1 and ord == 2


def _kept(reduced: Any, axis: Any, keepdims: bool) -> Any:
    return reduced if axis is None or keepdims else np.expand_dims(reduced, axis)


def _shares(sizes: Any, largest: Any, axis: int) -> Any:
    if largest:
        chosen = sizes == np.max(sizes, axis=axis, keepdims=True)
    else:
        chosen = sizes == np.min(sizes, axis=axis, keepdims=True)
    weights = chosen.astype(sizes.dtype)
    return weights / np.sum(weights, axis=axis, keepdims=True)


def _vector_slope(norm: Any, x: Any, ord: Any, axis: int) -> Any:
    if ord == 0:
        return np.zeros(x.shape, x.dtype)
    if ord == 1:
        return np.sign(x)
    if abs(ord) == np.inf:
        return np.sign(x) * _shares(np.abs(x), ord > 0, axis)
    ratio = np.abs(x) / (norm + (norm == 0))
    return np.sign(x) * (ratio + (ratio == 0)) ** (ord - 1) * (norm != 0)


def _matrix_slope(x: Any, ord: Any, axes: Any) -> Any:
    if ord == "nuc" or abs(ord) == 2:
        matrices = np.moveaxis(x, axes, (-2, -1))
        s = np.linalg.svd(matrices, compute_uv=False)
        weights = np.ones(s.shape, s.dtype) if ord == "nuc" else _shares(s, ord > 0, -1)
        return np.moveaxis(singular_values_gradient(weights, matrices), (-2, -1), axes)
    summed, compared = (axes[0], axes[1]) if abs(ord) == 1 else (axes[1], axes[0])
    return np.sign(x) * _shares(np.sum(np.abs(x), axis=summed, keepdims=True), ord > 0, compared)


def _slope(out: Any, x: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    axes = _axes(x, axis)
    if len(axes) == 1:
        return _vector_slope(_kept(out, axis, keepdims), x, ord, axes[0])
    return _matrix_slope(x, ord, axes)


def norm_tangent(
    tangents: Any, out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    if _is_euclidean(x, ord, axis):
        along = real_part(chain(tangents[0], conjugated(x)))
        return np.sum(along, axis=axis, keepdims=keepdims) / (out + (out == 0))
    along = real_part(chain(tangents[0], conjugated(_slope(out, x, ord, axis, keepdims))))
    return np.sum(along, axis=axis, keepdims=keepdims)


def norm_shape(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> shapes.Lengths:
    return shapes.reduced(x, axis, keepdims=keepdims)


@explicit(np.linalg.norm, jvp=norm_tangent, complex=Complex.HANDLED, shape=norm_shape)
def norm_gradient(
    g: Any, out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    if _is_euclidean(x, ord, axis):
        return chain(_kept(chain(g, 1 / (out + (out == 0))), axis, keepdims), x)
    return chain(_kept(g, axis, keepdims), _slope(out, x, ord, axis, keepdims))


def _at_kink(out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if _is_euclidean(x, ord, axis) or isinstance(ord, str) or not 0 < ord < 2:
        return out == 0
    return x == 0


def _squared(out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if _is_euclidean(x, ord, axis):
        return np.sum(squared_size(out, x), axis=axis, keepdims=keepdims)
    return None


kinked(np.linalg.norm, at=_at_kink, square=_squared)


@composite(np.linalg.matrix_norm, operands=1)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@composite(np.linalg.vector_norm, operands=1)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if axis is not None and not isinstance(axis, tuple):
        return np.linalg.norm(x, ord, axis, keepdims)
    axes = _axes(x, axis)
    rest = np.ndim(x) - len(axes)
    moved = np.moveaxis(np.asarray(x), axes, tuple(range(rest, np.ndim(x))))
    norm = np.linalg.norm(np.reshape(moved, (*moved.shape[:rest], -1)), ord, -1)
    return np.expand_dims(norm, axes) if keepdims else norm


# Older versions of NumPy give a complex matrix's condition number a complex dtype.
_IS_COND_COMPLEX = bool(np.iscomplexobj(np.linalg.cond(np.eye(1) * 1j, 1)))


def _infinite_if_singular(number: Any, x: Any) -> Any:
    return np.where(np.isnan(number) & ~np.any(np.isnan(x), axis=(-2, -1)), np.inf, number)[()]


@composite(np.linalg.cond, operands=1)
def cond(x: Any, p: Any = None) -> Any:
    if 0 in np.shape(x)[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p is None or p in (2, -2):
        s = np.linalg.svd(x, compute_uv=False)
        return _infinite_if_singular(
            s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1], x
        )
    number = np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(np.linalg.inv(x), p, (-2, -1))
    return number + 0j if _IS_COND_COMPLEX and np.iscomplexobj(x) else number
