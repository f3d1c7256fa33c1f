"""Evaluating splines of one variable."""

import math
from typing import Any

import numpy as np
from scipy import interpolate

from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument
from srcad.rules.scipy.interpolate_parts import clamped, known, per_point, spline_values, unrolled


def _evaluate(spline: Any, x: Any, extrapolate: Any, low: Any, high: Any, pieces: Any) -> Any:
    """`pieces(x)` between `low` and `high`, with what the classes share in handling the rest."""
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    x = np.asarray(x, float)
    points = low + (x - low) % (high - low) if extrapolate == "periodic" else x
    undefined = np.isnan(points)
    if not extrapolate:
        undefined = undefined | (x < np.minimum(low, high)) | (x > np.maximum(low, high))
    values = np.asarray(pieces(np.where(undefined, low, points)))
    values = np.where(per_point(undefined, values), np.nan, values)
    axis = known(spline.axis)
    own = tuple(range(x.ndim))
    return np.moveaxis(values, own, tuple([k + axis for k in own])) if axis else values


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
        offset = per_point(points - knots[piece], rows[0])
        # SciPy adds the terms from the lowest power up, which decides what an infinity gives.
        total, raised, degree = np.zeros_like(rows[0]), 1.0, known(len(c)) - 1
        for power in unrolled(known(nu), degree + 1):
            total = total + rows[degree - power] * raised * math.perm(power, known(nu))
            raised = raised * offset if power < degree else raised
        return total

    return _evaluate(self, x, extrapolate, knots[0], knots[-1], pieces)


@composite(
    interpolate.BSpline.__call__, name="scipy.interpolate.BSpline.__call__", result=layouts.unknown
)
def b_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if nu < 0:
        raise UnhandledArgument("the order of a derivative cannot be negative")
    t, c, k = self.t, self.c, known(self.k)
    return _evaluate(
        self, x, extrapolate, t[k], t[-k - 1], lambda points: spline_values(t, c, k, points, nu)
    )


def _fitpack_spline(x: Any, tck: Any, der: int, ext: Any) -> Any:
    t, c, k = np.asarray(tck[0], float), np.asarray(tck[1], float), known(tck[2])
    if not 0 <= der <= k or ext not in (0, 1, 2, 3):
        raise ValueError("0 <= der <= k and 0 <= ext <= 3 must hold")
    x = np.asarray(x, float)
    if x.size == 0:
        raise ValueError("Invalid input data")
    outside = (x < t[k]) | (x > t[-k - 1])
    if ext == 2 and np.any(outside):
        raise ValueError("Found x value not in the domain")
    # FITPACK holds a spline at its end values, but goes on extrapolating its derivatives.
    if ext == 1 or (ext == 3 and known(der) == 0):
        x = clamped(x, t[k], t[-k - 1])
    values = np.asarray(spline_values(t, c, k, x, der))
    return np.where(outside, 0.0, values) if ext == 1 else values


@composite(interpolate.splev, name="scipy.interpolate.splev", result=layouts.unknown)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        if ext != 0 or tck.c.ndim > 1:
            raise ValueError("Call the BSpline itself: splev takes none of its options.")
        return tck(x, der, True)
    if np.ndim(tck[1][0]) > 0:
        return [_fitpack_spline(x, (tck[0], c, tck[2]), der, ext) for c in tck[1]]
    return _fitpack_spline(x, tck, der, ext)


_EXTRAPOLATIONS = {0: 0, 1: 1, 2: 2, 3: 3, "extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}


@composite(
    interpolate.UnivariateSpline.__call__,
    name="scipy.interpolate.UnivariateSpline.__call__",
    result=layouts.unknown,
)
def univariate_spline(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    ext = self.ext if ext is None else ext
    if np.size(x) == 0 or ext not in _EXTRAPOLATIONS:
        raise UnhandledArgument("it is given no points, or an unknown `ext`")
    return _fitpack_spline(x, self._eval_args, nu, _EXTRAPOLATIONS[ext])


@composite(
    interpolate.BSpline.integrate,
    name="scipy.interpolate.BSpline.integrate",
    result=layouts.unknown,
)
def b_spline_integral(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    t, k, ends = self.t, known(self.k), np.array([a, b], np.float64)
    c = self.c[: len(t) - k - 1]
    areas = np.cumsum(c * per_point(t[k + 1 :] - t[: -k - 1], c) / (k + 1), axis=0)
    areas = np.concatenate([np.zeros_like(areas[:1]), areas])
    knots, low, high, turns = np.concatenate([t[:1], t, t[-1:]]), t[k], t[-k - 1], np.zeros(2)
    if extrapolate == "periodic":
        turns = np.floor((ends - low) / (high - low))
        ends = ends - turns * (high - low)
    elif not extrapolate:
        # For a spline of vectors, SciPy gives NaN on an interval that lies wholly outside.
        is_outside = (np.max(ends) < low) | (np.min(ends) > high)
        ends = clamped(ends, low, high)
        areas = np.where(is_outside, np.nan, areas) if c.ndim > 1 else areas
    at = spline_values(knots, areas, k + 1, np.concatenate([ends, np.array([low, high])]))
    return np.asarray(at[1] - at[0] + (turns[1] - turns[0]) * (at[3] - at[2]))
