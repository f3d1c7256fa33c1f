"""Evaluating interpolants of several variables."""

from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate._rgi import _ndim_coords_from_arrays

from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument
from srcad.rules.scipy.interpolate_parts import (
    clamped,
    known,
    per_point,
    spline_values,
    stencil,
    weighted_sums,
)
from srcad.rules.twins import without_rule

_Grid = interpolate.RegularGridInterpolator
_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
_call_from_source = without_rule(_Grid.__call__)


@composite(
    _ndim_coords_from_arrays,
    name="scipy.interpolate._ndim_coords_from_arrays",
    result=layouts.unknown,
)
def coordinates(points: Any, ndim: Any = None) -> Any:
    """An array whose last axis holds the coordinates of each point."""
    if isinstance(points, tuple) and len(points) == 1:
        points = points[0]
    if isinstance(points, tuple):
        lines = np.broadcast_arrays(*[np.asarray(line, np.float64) for line in points])
        return np.stack(lines, axis=-1)
    points = np.asarray(points)
    return np.reshape(points, (-1, 1 if ndim is None else ndim)) if points.ndim == 1 else points


def _rows(points: Any, count: int) -> Any:
    if points.shape[-1] != count:
        raise ValueError("The requested sample points xi do not have the dimension of the grid")
    return np.reshape(np.asarray(points, np.float64), (-1, count))


def _cell(line: Any, x: Any) -> Any:
    """The indices of the two ends of the cell, and the weights of linear interpolation."""
    low = np.searchsorted(line[1:-1], x, "right")
    high = np.minimum(low + 1, len(line) - 1)
    share = (x - line[low]) / np.where(low == high, np.inf, line[high] - line[low])
    return np.stack([low, high], axis=1), np.stack([1 - share, share], axis=1)


def _product_spline(spline: Any, degrees: Any, rows: Any, nu: Any) -> Any:
    count, knots = len(degrees), spline.t
    orders = [0] * count if nu is None else [int(order) for order in nu]
    if len(orders) != count or min(orders) < 0:
        raise ValueError("nu must have an order of 0 or more for each dimension")
    stencils = [stencil(knots[k], degrees[k], rows[:, k], orders[k]) for k in range(count)]
    return weighted_sums(spline.c, stencils)


@composite(
    _Grid.__call__,
    name="scipy.interpolate.RegularGridInterpolator.__call__",
    result=layouts.unknown,
)
def on_a_grid(self: Any, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
    method = self.method if method is None else method
    is_spline = method in _DEGREES and method == self.method
    if not is_spline and (method not in ("linear", "nearest") or nu is not None):
        return _call_from_source(self, xi, method, nu=nu)
    grid, table = self.grid, np.asarray(self.values)
    count = len(grid)
    points = coordinates(xi, count)
    rows = _rows(points, count)
    lows, highs = np.array([line[0] for line in grid]), np.array([line[-1] for line in grid])
    undefined = np.any(np.isnan(rows), axis=1)
    outside = np.any((rows < lows) | (rows > highs), axis=1)
    if self.bounds_error and np.any(undefined | outside):
        raise ValueError("One of the requested xi is out of bounds")
    fills = not self.bounds_error and self.fill_value is not None
    if not self.bounds_error:
        rows = np.where((undefined | outside if fills else undefined)[:, None], lows, rows)
    if is_spline:
        values = _product_spline(self._spline, [_DEGREES[method]] * count, rows, nu)
    else:
        cells = [_cell(grid[k], rows[:, k]) for k in range(count)]
        if method == "linear":
            values = weighted_sums(table, cells)
        else:
            nearest = [np.where(w[:, 1] <= 0.5, ends[:, 0], ends[:, 1]) for ends, w in cells]
            values = table[tuple(nearest)]
    if fills:
        fill = np.asarray(self.fill_value, values.dtype)
        values = np.where(per_point(outside, values), fill, values)
    if not self.bounds_error:
        values = np.where(per_point(undefined, values), np.nan, values)
    return np.reshape(values, points.shape[:-1] + table.shape[count:])


@composite(
    interpolate.NdBSpline.__call__,
    name="scipy.interpolate.NdBSpline.__call__",
    result=layouts.unknown,
)
def product_spline(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    points, knots, degrees = np.asarray(xi), self.t, [int(degree) for degree in self.k]
    rows = _rows(points, len(degrees))
    undefined = np.isnan(rows)
    if not (self.extrapolate if extrapolate is None else extrapolate):
        lows = np.array([t[k] for t, k in zip(knots, degrees, strict=True)])
        highs = np.array([t[-k - 1] for t, k in zip(knots, degrees, strict=True)])
        undefined = undefined | (rows < lows) | (rows > highs)
    values = _product_spline(self, degrees, np.where(undefined, 0.0, rows), nu)
    values = np.where(per_point(np.any(undefined, axis=1), values), np.nan, values)
    return np.reshape(values, points.shape[:-1] + values.shape[1:])


@composite(
    interpolate.BivariateSpline.__call__,
    name="scipy.interpolate.BivariateSpline.__call__",
    result=layouts.unknown,
)
def surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    """FITPACK holds the surface, and its derivatives, at their values on the edge."""
    tx, ty, kx, ky = self.tck[0], self.tck[1], known(self.degrees[0]), known(self.degrees[1])
    if not (0 <= dx < max(kx, 1) and 0 <= dy < max(ky, 1)):
        raise UnhandledArgument("the order of a derivative must be below the degree")
    shape = len(tx) - kx - 1, len(ty) - ky - 1
    c = np.reshape(self.tck[2][: shape[0] * shape[1]], shape)
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if not grid:
        x, y = np.broadcast_arrays(x, y)
    elif x.ndim > 1 or y.ndim > 1:
        raise UnhandledArgument("the lines of a grid must be vectors")
    elif not (np.all(np.diff(np.ravel(x)) >= 0) and np.all(np.diff(np.ravel(y)) >= 0)):
        raise ValueError("x and y must be strictly increasing when `grid` is True")
    u, v = clamped(np.ravel(x), tx[kx], tx[-kx - 1]), clamped(np.ravel(y), ty[ky], ty[-ky - 1])
    if grid:
        return spline_values(ty, spline_values(tx, c, kx, u, dx).T, ky, v, dy).T
    values = weighted_sums(c, [stencil(tx, kx, u, dx), stencil(ty, ky, v, dy)])
    return np.reshape(values, x.shape)
