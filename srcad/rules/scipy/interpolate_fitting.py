"""Making splines that pass through data.

SciPy checks the arguments and makes the object. Its knots and coefficients are then given their
derivatives in the data and the sites, from the linear system that defines them.
"""

from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate._bsplines import _periodic_knots
from scipy.interpolate._ndbspline import make_ndbspl

from srcad.markers import stop_gradient
from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import Effect, UnhandledArgument
from srcad.rules.python.intrinsics import plainly
from srcad.rules.python.library_values import with_value
from srcad.rules.scipy.interpolate_parts import (
    coefficients,
    grid_coefficients,
    not_a_knot,
    spline_values,
)

_SMOOTHING = "a smoothing spline picks its knots by search; only one with s=0 has a rule"
_NAMED_CONDITIONS = {"not-a-knot": None, "clamped": [(1, 0.0)], "natural": [(2, 0.0)]}


def _inexact(values: Any) -> Any:
    values = np.asarray(values)
    return np.asarray(values, np.complex128 if np.iscomplexobj(values) else np.float64)


def _conditions(side: Any, y: Any) -> Any:
    """The orders of the derivatives that are given at one end, and a row of values for each."""
    pairs = list((_NAMED_CONDITIONS[side] if isinstance(side, str) else side) or ())
    rows = [np.reshape(value + np.zeros(y.shape[1:]), (1, *y.shape[1:])) for _, value in pairs]
    return [int(order) for order, _ in pairs], rows


def _periodic_coefficients(t: Any, k: int, x: Any, y: Any) -> Any:
    """A banded system with `k - 1` derivatives at the ends left open, which are then matched."""
    left, right = range(1, k // 2 + 1), range(1, (k - 1) // 2 + 1)
    count, values = k - 1, np.reshape(np.concatenate([y[:-1], y[:1]]), (len(y), -1))
    sides = np.zeros((len(y) + count, count + values.shape[1]), y.dtype)
    sides[len(left) : len(left) + len(y), count:] = values
    sides[: len(left), : len(left)] = np.eye(len(left))
    sides[len(left) + len(y) :, len(left) : count] = np.eye(len(right))
    c = coefficients(t, k, x, sides, left, right)
    ends = [spline_values(t, c, k, x[[0, -1]], order) for order in range(1, k)]
    jumps = np.stack([end[1] - end[0] for end in ends])
    c = c[:, count:] - c[:, :count] @ np.linalg.solve(jumps[:, :count], jumps[:, count:])
    return np.reshape(c, (len(c), *y.shape[1:]))


@composite(
    interpolate.make_interp_spline,
    name="scipy.interpolate.make_interp_spline",
    result=layouts.unknown,
)
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    plain = plainly(interpolate.make_interp_spline, x, y, k, t, bc_type, axis, check_finite)
    x, y = np.asarray(x, np.float64), np.moveaxis(_inexact(y), axis, 0)
    if k == 0 or (k == 1 and t is None):
        t, c = np.concatenate([x[:k], x, x[-1:]]), np.ascontiguousarray(y)
        return interpolate.BSpline.construct_fast(t, c, k, plain.extrapolate, plain.axis)
    if isinstance(bc_type, str) and bc_type == "periodic":
        t = _periodic_knots(x, k)
        c = _periodic_coefficients(t, k, x, y)
    else:
        sides = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
        (left, first), (right, last) = _conditions(sides[0], y), _conditions(sides[1], y)
        if t is None and (left or right):
            t = np.concatenate([np.ones(k) * x[0], x, np.ones(k) * x[-1]])
        t = not_a_knot(x, k) if t is None else np.asarray(t, np.float64)
        c = coefficients(t, k, x, np.concatenate([*first, y, *last]), left, right)
    t, c = with_value(t, stop_gradient(plain.t)), with_value(c, stop_gradient(plain.c))
    return interpolate.BSpline.construct_fast(t, c, k, plain.extrapolate, plain.axis)


@composite(make_ndbspl, name="scipy.interpolate.make_ndbspl", result=layouts.unknown)
def spline_on_a_grid(points: Any, values: Any, k: Any = 3, **solver: Any) -> Any:
    """SciPy's solver is iterative, and stops at once for values of 0. The derivative is exact."""
    plain = plainly(make_ndbspl, points, values, k, **solver)
    sites = [np.asarray(line, np.float64) for line in points]
    degrees = [int(degree) for degree in plain.k]
    knots = [not_a_knot(sites[axis], degrees[axis]) for axis in range(len(sites))]
    c = grid_coefficients(knots, degrees, sites, _inexact(values))
    return interpolate.NdBSpline(tuple(knots), with_value(c, stop_gradient(plain.c)), k)


def _overwrite(array: Any, defined: Any) -> None:
    """Gives the leading entries of one of FITPACK's arrays the derivative of `defined`."""
    array[: len(defined)] = with_value(defined, array[: len(defined)])


def _fit_curve(tck: Any, x: Any, y: Any, low: Any, high: Any) -> None:
    x = np.asarray(x, np.float64)
    t = not_a_knot(x, tck[2], low, high)
    _overwrite(tck[1], coefficients(t, tck[2], x, np.asarray(y, np.float64)))
    _overwrite(tck[0], t)


@composite(interpolate.splrep, name="scipy.interpolate.splrep", result=layouts.unknown)
def splrep(x: Any, y: Any, *, xb: Any = None, xe: Any = None, k: int = 3, s: Any = None) -> Any:
    if s:
        raise UnhandledArgument(_SMOOTHING)
    tck = plainly(interpolate.splrep, x, y, xb=xb, xe=xe, k=k, s=s)
    _fit_curve(tck, x, y, xb, xe)
    return tck


_Curve, _Surface = interpolate.InterpolatedUnivariateSpline, interpolate.RectBivariateSpline


@composite(
    _Curve.__init__,
    name="scipy.interpolate.InterpolatedUnivariateSpline.__init__",
    effect=Effect.WRITES,
)
def fit_curve(
    self: Any, x: Any, y: Any, w: Any = None, bbox: Any = (None, None), *args: Any, **kwargs: Any
) -> None:
    plainly(_Curve.__init__, self, x, y, w, bbox, *args, **kwargs)
    # These are views of the arrays that the other methods read.
    _fit_curve(self._eval_args, x, y, bbox[0], bbox[1])


@composite(
    _Surface.__init__, name="scipy.interpolate.RectBivariateSpline.__init__", effect=Effect.WRITES
)
def fit_surface(
    self: Any,
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = (None, None, None, None),
    kx: int = 3,
    ky: int = 3,
    s: Any = 0,
    *args: Any,
    **kwargs: Any,
) -> None:
    if s:
        raise UnhandledArgument(_SMOOTHING)
    plainly(_Surface.__init__, self, x, y, z, bbox, kx, ky, s, *args, **kwargs)
    sites = [np.ravel(np.asarray(line, np.float64)) for line in (x, y)]
    knots = not_a_knot(sites[0], kx, bbox[0], bbox[1]), not_a_knot(sites[1], ky, bbox[2], bbox[3])
    c = grid_coefficients(knots, (kx, ky), sites, np.asarray(z, np.float64))
    for array, defined in zip(self.tck, (*knots, np.ravel(c)), strict=True):
        _overwrite(array, defined)
