"""Evaluating splines. The classes that build them are Python, and need no rules."""

import math
from typing import Any

import numpy as np
from scipy import interpolate

from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument


def _per_point(values: Any, table: Any) -> Any:
    """`values`, one for each point, shaped to multiply a `table` that starts with their axes."""
    return np.reshape(values, np.shape(values) + (1,) * (np.ndim(table) - np.ndim(values)))


def _evaluate(spline: Any, x: Any, extrapolate: Any, low: Any, high: Any, pieces: Any) -> Any:
    """`pieces(x)` between `low` and `high`, with what the classes share in handling the rest."""
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    x = np.asarray(x, float)
    points = low + (x - low) % (high - low) if extrapolate == "periodic" else x
    values = np.asarray(pieces(points))
    if not extrapolate:
        outside = (x < np.minimum(low, high)) | (x > np.maximum(low, high))
        values = np.where(_per_point(outside, values), np.nan, values)
    own = list(range(x.ndim))
    return np.moveaxis(values, own, [axis + spline.axis for axis in own])


@composite(
    interpolate.PPoly.__call__, name="scipy.interpolate.PPoly.__call__", result=layouts.unknown
)
def piecewise_polynomial(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not isinstance(self, interpolate.PPoly):
        raise UnhandledArgument("only polynomials in the power basis are supported")
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    knots, c = self.x, self.c
    direction = 1.0 if knots[-1] >= knots[0] else -1.0

    def pieces(points: Any) -> Any:
        piece = np.searchsorted(direction * knots[1:-1], direction * points, "right")
        rows = c[:, piece]
        offset = _per_point(points - knots[piece], rows[0])
        total = 0 * rows[0]
        for power in range(len(c) - 1, nu - 1, -1):
            total = total * offset + math.perm(power, nu) * rows[len(c) - 1 - power]
        return total

    return _evaluate(self, x, extrapolate, knots[0], knots[-1], pieces)


def _de_boor(t: Any, c: Any, k: int, x: Any, nu: int) -> Any:
    """The first `nu` rounds take differences, and the rest blend."""
    count = len(t) - k - 1
    span = k + np.searchsorted(t[k + 1 : count], x, "right")
    rows = [c[span - k + j] for j in range(k + 1)]
    if nu > k:
        return 0 * rows[0]
    for stage in range(1, k + 1):
        for j in range(k, stage - 1, -1):
            left, right = t[span - k + j], t[span + 1 + j - stage]
            slope = (rows[j] - rows[j - 1]) / _per_point(right - left, rows[j])
            if stage <= nu:
                rows[j] = (k + 1 - stage) * slope
            else:
                rows[j] = rows[j - 1] + _per_point(x - left, slope) * slope
    return rows[k]


@composite(
    interpolate.BSpline.__call__, name="scipy.interpolate.BSpline.__call__", result=layouts.unknown
)
def b_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    t, c, k = self.t, self.c, self.k
    return _evaluate(self, x, extrapolate, t[k], t[-k - 1], lambda x: _de_boor(t, c, k, x, nu))


def _fitpack_spline(x: Any, tck: Any, der: int, ext: Any) -> Any:
    t, c, k = np.asarray(tck[0]), np.asarray(tck[1]), tck[2]
    if not 0 <= der <= k:
        raise ValueError("0 <= der <= k must hold")
    x = np.asarray(x, float)
    outside = (x < t[k]) | (x > t[-k - 1])
    if ext == 2 and np.any(outside):
        raise ValueError("Found x value not in the domain")
    if ext == 3:
        x = np.where(outside, np.clip(x, t[k], t[-k - 1]), x)
    values = _de_boor(t, c, k, x, der)
    return np.where(outside, 0.0, values) if ext == 1 else np.asarray(values)


@composite(interpolate.splev, name="scipy.interpolate.splev", result=layouts.unknown)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        if ext != 0:
            raise ValueError("Extrapolation mode is not supported by BSpline.")
        return tck(x, der, True)
    if np.ndim(tck[1][0]) > 0:
        return [_fitpack_spline(x, (tck[0], c, tck[2]), der, ext) for c in tck[1]]
    return _fitpack_spline(x, tck, der, ext)
