"""Unit quaternions along a last axis, with the scalar part last, as `Rotation` keeps them.

Each formula is smooth through the identity, where most fits start.
"""

from typing import Any

import numpy as np

from srcad.markers import stop_gradient
from srcad.rules.entry import UnhandledArgument


def _squares(v: Any) -> Any:
    return np.sum(v * v, axis=-1, keepdims=True)


def _parts(q: Any) -> Any:
    return q[..., 0], q[..., 1], q[..., 2], q[..., 3]


def _matrix(rows: Any) -> Any:
    return np.stack([np.stack(row, axis=-1) for row in rows], axis=-2)


def normalized(q: Any) -> Any:
    length = np.sqrt(_squares(q))
    if not np.all(length > 0):
        raise ValueError("Found zero norm quaternions in `quat`.")
    return q / length


def canonical_sign(q: Any) -> Any:
    """The factor that makes the first of w, x, y and z that is not 0 positive."""
    x, y, z, w = _parts(q)
    leading = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
    return np.where(leading < 0, -1.0, 1.0)[..., None]


def inverse(q: Any) -> Any:
    return q * np.array([-1.0, -1.0, -1.0, 1.0])


def product(p: Any, q: Any) -> Any:
    (a, b, c, d), (x, y, z, w) = _parts(p), _parts(q)
    vector = [
        d * x + w * a + (b * z - c * y),
        d * y + w * b + (c * x - a * z),
        d * z + w * c + (a * y - b * x),
    ]
    return np.stack([*vector, d * w - a * x - b * y - c * z], axis=-1)


def from_rotvec(v: Any) -> Any:
    square = _squares(v) / 4
    small = square < 1e-3
    near, half_angle = np.where(small, square, 0.0), np.sqrt(np.where(small, 1.0, square))
    sinc: Any = 1.0
    cosine: Any = 1.0
    for n in (8, 6, 4, 2):
        sinc, cosine = 1 - near * sinc / (n * (n + 1)), 1 - near * cosine / (n * (n - 1))
    vector = v * np.where(small, sinc, np.sin(half_angle) / half_angle) / 2
    return np.concatenate([vector, np.where(small, cosine, np.cos(half_angle))], axis=-1)


def as_rotvec(q: Any) -> Any:
    q = q * canonical_sign(q)
    vector, w = q[..., :3], q[..., 3:]
    square = _squares(vector)
    small = square < 1e-3 * w * w
    sine, cosine = np.sqrt(np.where(small, 1.0, square)), np.where(small, w, 1.0)
    near, series = np.where(small, square, 0.0) / (cosine * cosine), 0.0
    for n in (13, 11, 9, 7, 5, 3, 1):
        series = 1 / n - near * series
    return 2 * np.where(small, series / cosine, np.arctan2(sine, w) / sine) * vector


def as_matrix(q: Any) -> Any:
    x, y, z, w = _parts(q)
    xx, yy, zz, ww = x * x, y * y, z * z, w * w
    return _matrix(
        [
            [xx - yy - zz + ww, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), yy - xx - zz + ww, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), zz - xx - yy + ww],
        ]
    )


def agreement(m: Any) -> Any:
    """The symmetric matrix `K` for which `q @ K @ q` is `sum(as_matrix(q) * m)`."""
    trace = m[..., 0, 0] + m[..., 1, 1] + m[..., 2, 2]
    turn = [m[..., 2, 1] - m[..., 1, 2], m[..., 0, 2] - m[..., 2, 0], m[..., 1, 0] - m[..., 0, 1]]
    rows = [[m[..., i, j] + m[..., j, i] for j in range(3)] + [turn[i]] for i in range(3)]
    for i in range(3):
        rows[i][i] = rows[i][i] - trace
    return _matrix([*rows, [*turn, trace]])


def from_orthogonal(m: Any) -> Any:
    """Shepperd's method: each row of this table is a multiple of the quaternion."""
    table = agreement(m) + np.eye(4)
    best = np.argmax(np.stack([table[..., k, k] for k in range(4)], axis=-1), axis=-1)
    return normalized(np.sum(table * (np.arange(4) == best[..., None])[..., None], axis=-2))


def top_eigenvector(matrix: Any, known: Any) -> Any:
    """`known`, which belongs to the largest eigenvalue, with its derivative in the matrix.

    Each Newton step from it doubles the number of right derivatives, here up to the seventh. The
    rule of `eigh` would also need the other eigenvalues to differ, and they often tie.
    """
    start = stop_gradient(known)[..., None]
    q, size = start, np.max(np.abs(stop_gradient(matrix)), axis=(-2, -1), keepdims=True)
    for _ in range(3):
        image, row = matrix @ q, np.swapaxes(q, -1, -2)
        value = row @ image
        q = q + np.linalg.solve(value * np.eye(4) - matrix + size * (q @ row), image - value * q)
        q = q / np.sqrt(np.swapaxes(q, -1, -2) @ q)
    return (start + (q - stop_gradient(q)))[..., 0]


def _axes(sequence: str) -> Any:
    """The numbers of the axes, and whether they stay fixed in space."""
    letters = sequence.lower()
    axes = ["xyz".find(letters[k]) for k in range(len(letters))]
    repeats = [k for k in range(1, len(axes)) if axes[k] == axes[k - 1]]
    if sequence not in (letters, sequence.upper()) or not 0 < len(axes) < 4:
        raise ValueError("Expected up to 3 axes, all from 'xyz' or all from 'XYZ'")
    if min(axes) < 0 or repeats:
        raise ValueError("Expected axes from 'xyz' or 'XYZ', and consecutive ones to differ")
    return axes, sequence == letters


def from_euler(sequence: str, angles: Any) -> Any:
    axes, extrinsic = _axes(sequence)
    if angles.shape[-1] != len(axes):
        raise ValueError("Expected last dimension of `angles` to match number of sequence axes")
    sines, cosines, zero = np.sin(angles / 2), np.cos(angles / 2), np.zeros(angles.shape[:-1])
    total = None
    for k in range(len(axes)):
        vector = [sines[..., k] if axis == axes[k] else zero for axis in range(3)]
        turn = np.stack([*vector, cosines[..., k]], axis=-1)
        total = turn if k == 0 else product(turn, total) if extrinsic else product(total, turn)
    return total


def as_euler(q: Any, sequence: str) -> Any:
    """The method of Bernardes and Viollet, as in SciPy."""
    axes, extrinsic = _axes(sequence)
    if len(axes) != 3:
        raise ValueError("Expected 3 axes")
    i, j, last = axes if extrinsic else axes[::-1]
    k = 3 - i - j
    sign = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = q[..., 3], q[..., i], q[..., j], q[..., k] * sign
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    if np.any((middle <= 1e-7) | (middle >= np.pi - 1e-7)):
        raise UnhandledArgument("Euler angles have no derivative at gimbal lock")
    half_sum, half_difference = np.arctan2(b, a), np.arctan2(d, c)
    first, third = half_sum - half_difference, half_sum + half_difference
    if last != i:
        middle, third = middle - np.pi / 2, third * sign
    angles = np.stack([first, middle, third] if extrinsic else [third, middle, first], axis=-1)
    # SciPy wraps the angles in two ways, which differ for an angle of exactly pi.
    if q.ndim > 2:
        return (angles + np.pi) % (2 * np.pi) - np.pi
    return angles + 2 * np.pi * (1.0 * (angles < -np.pi) - 1.0 * (angles > np.pi))
