"""Piecewise linear interpolation."""

from typing import Any

import numpy as np

from srcad.kinds import Array, Kind, Scalar
from srcad.rules import layouts, shapes
from srcad.rules.declare import explicit
from srcad.rules.entry import Complex
from srcad.rules.variants import unusual_calls
from srcad.runtime import chain, scatter_add


def _segments(x: Any, xp: Any, fp: Any) -> Any:
    """For each point: the knots on either side, its share of the way, and the slope there."""
    last = xp.shape[0] - 1
    above = np.searchsorted(xp, x, "right")
    if np.ndim(x) == 0:  # as in a loop, where a ufunc takes ten times as long as a builtin
        high = min(max(int(above), 1), last)
        low = max(high - 1, 0)
    else:
        high = np.minimum(np.maximum(above, 1), last)
        low = np.maximum(high - 1, 0)
    level = (x < xp[0]) | (x > xp[last]) | (xp[high] == xp[low])
    width = np.where(level, 1.0, xp[high] - xp[low])
    share = np.where(level, x >= xp[last], (x - xp[low]) / width)
    return low, high, share, np.where(level, 0.0, (fp[high] - fp[low]) / width)


def _interp_tangent(
    tangents: Any, out: Any, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None
) -> Any:
    low, high, share, slope = _segments(x, np.asarray(xp, float), fp * 1.0)
    tangent = np.zeros(np.shape(x))
    if tangents[0] is not None:
        tangent = tangent + chain(tangents[0], slope)
    if tangents[1] is not None:
        tangent = tangent - chain(_blend(tangents[1], low, high, share), slope)
    if tangents[2] is not None:
        tangent = tangent + _blend(tangents[2], low, high, share)
    if left is not None:
        tangent = np.where(x < xp[0], 0.0 if tangents[3] is None else tangents[3], tangent)
    if right is not None:
        tangent = np.where(x > xp[-1], 0.0 if tangents[4] is None else tangents[4], tangent)
    return tangent[()]


def _blend(table: Any, low: Any, high: Any, share: Any) -> Any:
    return chain(table[low], 1 - share) + chain(table[high], share)


def _spread(g: Any, length: Any, low: Any, high: Any, share: Any) -> Any:
    """The transpose of `_blend`."""
    table = np.zeros(length, np.result_type(g, np.float64))
    scatter_add(table, low, chain(g, 1 - share))
    scatter_add(table, high, chain(g, share))
    return table


def _interpolated_kind(x: Any, xp: Any, fp: Any, *ends: Any) -> Kind | None:
    points, table = layouts.numeric(x), layouts.numeric(fp)
    if points is None or table is None:
        return None
    dtype = np.dtype(complex if table.dtype.kind == "c" else float)
    return Array(dtype, points.ndim, True) if points.ndim else Scalar(dtype)


@explicit(
    np.interp,
    jvp=_interp_tangent,
    operands=5,
    result=_interpolated_kind,
    shape=shapes.same,
    complex=Complex.HOLOMORPHIC,
    discards=True,
)
def interp(g: Any, out: Any, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    low, high, share, slope = _segments(x, np.asarray(xp, float), fp * 1.0)
    d_left = d_right = None
    if left is not None:
        d_left, g = np.sum(np.where(x < xp[0], g, 0)), np.where(x < xp[0], 0, g)
    if right is not None:
        d_right, g = np.sum(np.where(x > xp[-1], g, 0)), np.where(x > xp[-1], 0, g)
    d_x = chain(g, slope)
    d_xp = _spread(-d_x, xp.shape[0], low, high, share)
    d_fp = _spread(g, xp.shape[0], low, high, share)
    return d_x, d_xp, d_fp, d_left, d_right


@unusual_calls(np.interp)
def periodic_interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if period is None:
        return np.interp(x, xp, fp, left, right)
    if period == 0:
        raise ValueError("period must be a non-zero value")
    if np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp):
        raise ValueError("fp and xp must be 1-D sequences of the same length")
    period = abs(period)
    knots = np.asarray(xp, float) % period
    order = np.argsort(knots)
    knots, table = knots[order], np.asarray(fp)[order]
    knots = np.concatenate((knots[-1:] - period, knots, knots[:1] + period))
    table = np.concatenate((table[-1:], table, table[:1]))
    return np.interp(np.asarray(x, float) % period, knots, table)
