"""`Rotation`, from SciPy 1.17 on. Before that it is compiled code that hides its quaternions.

The methods that are not defined here, and `Slerp`, are Python on top of these.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from srcad.markers import stop_gradient
from srcad.rules import layouts
from srcad.rules.axes import as_tuple
from srcad.rules.declare import composite
from srcad.rules.entry import Effect, UnhandledArgument
from srcad.rules.python.intrinsics import plainly
from srcad.rules.python.library_values import with_value
from srcad.rules.scipy import spatial_quaternions as quaternions

Method = Callable[..., Any]

IS_PYTHON = isinstance(Rotation.__init__, FunctionType)
if IS_PYTHON:
    # The modules that SciPy picks for NumPy arrays, with at most one leading axis and with more.
    _FLAT, _NESTED = Rotation([0, 0, 0, 1]), Rotation([[[0, 0, 0, 1]]])
    _NAMESPACE, _BACKENDS = _FLAT._xp, (_FLAT._backend, _NESTED._backend)


def _defines(name: str, **facts: Any) -> Callable[[Method], Method]:
    if not IS_PYTHON:
        return lambda definition: definition
    full_name = f"scipy.spatial.transform.Rotation.{name}"
    return composite(getattr(Rotation, name), name=full_name, result=layouts.unknown, **facts)


def _floats(x: Any, *lengths: int) -> Any:
    """An array that must end in axes of these lengths."""
    array = np.asarray(x, np.float64)
    if array.ndim < len(lengths) or array.shape[array.ndim - len(lengths) :] != lengths:
        raise ValueError(f"Expected an array whose shape ends in {lengths}.")
    return array


def _quat(rotation: Any) -> Any:
    return rotation._quat[0] if rotation._single else rotation._quat


def _rotation(quat: Any) -> Any:
    return Rotation(quat, normalize=False, copy=False)


@_defines("__init__", effect=Effect.WRITES)
def initialize(
    self: Any, quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> None:
    quat = _floats(quat, 4)
    if scalar_first:
        quat = np.concatenate([quat[..., 1:], quat[..., :1]], axis=-1)
    if normalize or copy:
        quat = quaternions.normalized(quat) if normalize else quat.copy()
    self._xp, self._single, self._backend = _NAMESPACE, quat.ndim == 1, _BACKENDS[quat.ndim > 2]
    self._quat = quat[None] if quat.ndim == 1 else quat


@_defines("identity")
def identity(num: Any = None, *, shape: Any = None) -> Any:
    if num is not None and shape is not None:
        raise ValueError("Only one of `num` or `shape` can be specified.")
    lengths = num if shape is None else shape
    quat = np.zeros((*(() if lengths is None else as_tuple(lengths)), 4))
    quat[..., 3] = 1.0
    return _rotation(quat)


@_defines("from_rotvec")
def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
    vectors = _floats(rotvec, 3)
    return _rotation(quaternions.from_rotvec(np.deg2rad(vectors) if degrees else vectors))


@_defines("from_euler")
def from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
    angles = np.atleast_1d(_floats(angles))
    return _rotation(quaternions.from_euler(seq, np.deg2rad(angles) if degrees else angles))


@_defines("from_mrp")
def from_mrp(mrp: Any) -> Any:
    vectors = _floats(mrp, 3)
    square = np.sum(vectors * vectors, axis=-1, keepdims=True)
    return _rotation(np.concatenate([2 * vectors, 1 - square], axis=-1) / (1 + square))


@_defines("from_matrix")
def from_matrix(matrix: Any, *, assume_valid: bool = False) -> Any:
    """The nearest rotation. SciPy skips the search for it if the matrix is one already."""
    matrix = _floats(matrix, 3, 3)
    if assume_valid:
        return _rotation(quaternions.from_orthogonal(matrix))
    plain = stop_gradient(matrix)
    if not np.all(np.linalg.det(plain) > 0):
        raise ValueError("Non-positive determinant in a rotation matrix.")
    error = np.abs(plain @ np.swapaxes(plain, -1, -2) - np.eye(3))
    is_orthogonal = np.all(error <= 1e-12 + 1e-5 * np.eye(3), axis=(-2, -1), keepdims=True)
    if not np.all(is_orthogonal):
        left, _, right = np.linalg.svd(plain)
        plain = np.where(is_orthogonal, plain, left @ right)
    nearest = quaternions.from_orthogonal(plain)
    return _rotation(quaternions.top_eigenvector(quaternions.agreement(matrix), nearest))


@_defines("as_quat")
def as_quat(self: Any, canonical: bool = False, *, scalar_first: bool = False) -> Any:
    quat = _quat(self)
    quat = quat * quaternions.canonical_sign(quat) if canonical else quat.copy()
    return np.concatenate([quat[..., 3:], quat[..., :3]], axis=-1) if scalar_first else quat


@_defines("as_matrix")
def as_matrix(self: Any) -> Any:
    return quaternions.as_matrix(_quat(self))


@_defines("as_rotvec")
def as_rotvec(self: Any, degrees: bool = False) -> Any:
    vectors = quaternions.as_rotvec(_quat(self))
    return np.rad2deg(vectors) if degrees else vectors


@_defines("as_euler")
def as_euler(self: Any, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Any:
    angles = quaternions.as_euler(_quat(self), seq)
    return np.rad2deg(angles) if degrees else angles


@_defines("as_mrp")
def as_mrp(self: Any) -> Any:
    quat = _quat(self)
    quat = quat * np.where(quat[..., 3:] < 0, -1.0, 1.0)
    return quat[..., :3] / (1 + quat[..., 3:])


@_defines("apply")
def apply(self: Any, vectors: Any, inverse: bool = False) -> Any:
    matrix, vectors = quaternions.as_matrix(_quat(self)), _floats(vectors, 3)
    matrix = matrix if inverse else np.swapaxes(matrix, -1, -2)
    return vectors @ matrix if self._single else np.sum(vectors[..., None] * matrix, axis=-2)


@_defines("__mul__")
def compose(self: Any, other: Any) -> Any:
    if not isinstance(other, Rotation):
        return NotImplemented
    return Rotation(quaternions.product(_quat(self), _quat(other)))


@_defines("__pow__")
def power(self: Any, n: Any, modulus: None = None) -> Any:
    if modulus is not None or np.ndim(n) > 0:
        raise UnhandledArgument("its rule takes one number as the exponent")
    quat = _quat(self)
    # For these two powers SciPy keeps the quaternion's sign.
    sign = np.where(abs(n) == 1, quaternions.canonical_sign(quat), 1.0)
    return _rotation(sign * quaternions.from_rotvec(n * quaternions.as_rotvec(quat)))


@_defines("inv")
def inv(self: Any) -> Any:
    return _rotation(quaternions.inverse(_quat(self)))


@_defines("magnitude")
def magnitude(self: Any) -> Any:
    return np.linalg.norm(quaternions.as_rotvec(_quat(self)), axis=-1)


@_defines("mean")
def mean(self: Any, weights: Any = None) -> Any:
    plain = plainly(Rotation.mean, self, weights)
    quat = self._quat
    weighted = quat if weights is None else quat * _floats(weights)[..., None]
    moments = np.reshape(weighted, (-1, 4)).T @ np.reshape(quat, (-1, 4))
    return _rotation(quaternions.top_eigenvector(moments, _quat(plain)))


@_defines("align_vectors")
def align_vectors(a: Any, b: Any, weights: Any = None) -> Any:
    plain, distance = plainly(Rotation.align_vectors, a, b, weights)
    a, b = np.atleast_2d(_floats(a, 3), _floats(b, 3))
    weights = np.ones(len(a)) if weights is None else _floats(weights)
    if np.any(np.isinf(weights)) or np.linalg.matrix_rank((a.T * weights) @ b) < 2:
        raise UnhandledArgument("its rule needs two directions or more, with finite weights")
    agreement = quaternions.agreement((a.T * weights) @ b)
    quat = quaternions.top_eigenvector(agreement, _quat(plain))
    misses = (a - b @ quaternions.as_matrix(quat).T) * np.sqrt(weights)[:, None]
    return _rotation(quat), with_value(np.linalg.norm(misses), np.float64(distance))
