"""Convolution, interpolation and correlation."""

from typing import Any

import numpy as np

from srcad.kinds import Array, Kind, Scalar
from srcad.markers import stop_gradient
from srcad.rules import layouts, shapes
from srcad.rules.conjugation import conjugated
from srcad.rules.declare import composite, explicit, multilinear
from srcad.rules.entry import Complex
from srcad.rules.variants import unusual_calls
from srcad.runtime import chain, scatter_add


def _slid(g: Any, other: Any, operand: Any) -> Any:
    """The gradient of one operand of a full convolution. Zeros of `g` cancel NaN in the other."""
    kernel = np.ravel(other)[::-1]
    finite = np.isfinite(kernel)
    gradient = np.convolve(g, kernel, "valid")
    if not np.all(finite):
        clean = np.convolve(g, np.where(finite, kernel, 0), "valid")
        gradient = np.where(np.convolve(g != 0, ~finite, "valid"), gradient, clean)
    return gradient if np.ndim(operand) else gradient[0]


@multilinear(np.convolve)
def convolve(g: Any, out: Any, a: Any, v: Any, mode: Any = "full") -> Any:
    if mode != "full":
        cut = np.size(a) + np.size(v) - 1 - g.shape[0]
        g = np.pad(g, (cut // 2, cut - cut // 2))
    return _slid(g, v, a), _slid(g, a, v)


@composite(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = np.asarray(a), conjugated(np.asarray(v))
    # Of an odd number of entries to cut, the longer operand decides which end loses more.
    if mode != "valid" and mode != "full" and v.shape[0] > a.shape[0]:
        return np.convolve(v, a[::-1], mode)[::-1].copy()
    return np.convolve(a, v[::-1], mode)


def _segments(x: Any, xp: Any, fp: Any) -> Any:
    """For each point: the knots on either side, its share of the way, and the slope there."""
    last = xp.shape[0] - 1
    high = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), last)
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


def _variables(m: Any, rowvar: bool, dtype: Any) -> Any:
    """One row of observations for each variable."""
    if np.ndim(m) > 2:
        raise ValueError("the data has more than 2 dimensions")
    rows = np.array(m, dtype, copy=None, ndmin=2)
    return rows if rowvar or np.ndim(m) < 2 else rows.T


def _checked_weights(weights: Any, count: Any) -> Any:
    weights = np.asarray(weights, float)
    if weights.shape != (count,):
        raise RuntimeError("incompatible numbers of samples and weights")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


@composite(np.cov, result=layouts.unknown)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    data = [np.asarray(m)] if y is None else [np.asarray(m), np.asarray(y)]
    if dtype is None:
        dtype = np.result_type(*[part.dtype for part in data], np.float64)
    rows = _variables(data[0], rowvar, dtype)
    if y is not None:
        rows = np.concatenate((rows, _variables(data[1], rowvar, dtype)))
    if ddof is None:
        ddof = 0 if bias else 1
    if fweights is None and aweights is None:
        centred = rows - np.mean(rows, axis=1, keepdims=True)
        moments = centred @ conjugated(centred).T / max(rows.shape[1] - ddof, 0)
    else:
        moments = np.asarray(_weighted_moments(rows, ddof, fweights, aweights), dtype)
    if y is None and (data[0].ndim < 2 or moments.shape[0] == 1):
        return np.reshape(moments, ())
    return moments


def _weighted_moments(rows: Any, ddof: Any, fweights: Any, aweights: Any) -> Any:
    frequency = 1.0 if fweights is None else _checked_weights(fweights, rows.shape[1])
    reliability = 1.0 if aweights is None else _checked_weights(aweights, rows.shape[1])
    weights = frequency * reliability
    total = np.sum(weights)
    centred = rows - (rows @ weights / total)[:, None]
    freedom = total - ddof * np.sum(weights * reliability) / total
    return centred @ conjugated(centred * weights).T / np.maximum(freedom, 0.0)


@composite(np.corrcoef, result=layouts.unknown)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    moments = np.cov(x, y, rowvar, dtype=dtype)
    if moments.ndim == 0:
        return moments / moments
    spread = np.sqrt(np.real(np.diagonal(moments)))
    ratios = moments / spread[:, None] / spread
    if np.iscomplexobj(ratios):
        return ratios
    # Clipping only undoes rounding, so it must not flatten the curvature at a perfect correlation.
    return ratios + stop_gradient(np.clip(ratios, -1, 1) - ratios)
