"""`np.pad`: a primitive for zeros, and the other modes one axis at a time."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.axes import along, laid_along
from srcad.rules.declare import linear
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.shapes import Lengths
from srcad.rules.variants import unusual_calls
from srcad.runtime import chain

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    "edge": None,
    "wrap": None,
    "empty": None,
} | dict.fromkeys(_STATISTICS, "stat_length")


def _pairs(values: Any, ndim: int) -> Any:
    """One (before, after) for each axis, from any of the short forms."""
    if isinstance(values, dict):
        by_axis = {axis % ndim: pair for axis, pair in values.items()}
        return [_pairs(by_axis.get(axis, 0), 1)[0] for axis in range(ndim)]
    if values is None or np.ndim(values) == 0:
        return [(values, values)] * ndim
    if np.ndim(values) == 1:
        return [(values[0], values[-1])] * ndim
    rows = [values[0 if len(values) == 1 else axis] for axis in range(ndim)]
    return [(row[0], row[-1]) for row in rows]


def _padded_lengths(array: Any, pad_width: Any) -> Lengths:
    return layouts.unknown_lengths(array)


@linear(np.pad, shape=_padded_lengths, complex=Complex.HANDLED)
def pad(g: Any, out: Any, array: Any, pad_width: Any) -> Any:
    widths, shape = _pairs(pad_width, np.ndim(array)), np.shape(array)
    return g[tuple([slice(widths[k][0], widths[k][0] + shape[k]) for k in range(len(shape))])]


@unusual_calls(np.pad)
def pad_in_mode(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if not isinstance(mode, str):
        raise UnhandledArgument("a function as the mode is not supported")
    if mode not in _OPTIONS or [name for name in options if name != _OPTIONS[mode]]:
        raise ValueError("unsupported mode, or unsupported keyword arguments for the mode")
    if mode == "empty" or (mode == "constant" and not options):
        return np.pad(array, pad_width)
    padded = np.array(array) if np.ndim(array) == 0 else np.asarray(array)
    if padded.dtype.kind not in "fc" and mode in ("mean", "median", "linear_ramp"):
        raise UnhandledArgument("this mode rounds integers")
    widths = _pairs(pad_width, padded.ndim)
    for axis in range(padded.ndim):
        before, after = widths[axis]
        if before < 0 or after < 0:
            raise ValueError("index can't contain negative values")
        head = _border(padded, axis, 0, before, mode, options)
        tail = _border(padded, axis, 1, after, mode, options)
        padded = np.concatenate((head, padded, tail), axis)
    return padded


def _border(a: Any, axis: int, side: int, width: Any, mode: str, options: Any) -> Any:
    """What goes before (side 0) or after (side 1) `a` along one axis."""
    n = a.shape[axis]
    shape = (*a.shape[:axis], width, *a.shape[axis + 1 :])
    if mode == "constant":
        return np.full(shape, _pairs(options["constant_values"], a.ndim)[axis][side], a.dtype)
    if n == 0 and width > 0:
        raise ValueError("can't extend an empty axis using modes other than 'constant' or 'empty'")
    if mode == "linear_ramp":
        end = _pairs(options.get("end_values", 0), a.ndim)[axis][side]
        edge = a[along(axis, a.ndim, -side)]
        ramp = np.linspace(end, edge, width, False, dtype=a.dtype, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    if mode in _STATISTICS:
        length = _pairs(options.get("stat_length"), a.ndim)[axis][side]
        if length is not None:
            a = a[along(axis, a.ndim, slice(max(n - length, 0), n) if side else slice(length))]
        return np.broadcast_to(_STATISTICS[mode](a, axis=axis, keepdims=True), shape)
    places = np.arange(width) + (n if side else -width)
    if mode == "edge":
        return a[along(axis, a.ndim, np.clip(places, 0, n - 1))]
    if mode == "wrap":
        return a[along(axis, a.ndim, places % n)]
    if options.get("reflect_type") != "odd":
        return _mirrored(a, axis, places, mode == "symmetric", False)
    # Reflecting about the nearer end keeps the other one, which may be huge or NaN, out of it.
    onward = np.arange(width) + n
    tail = _mirrored(a if side else np.flip(a, axis), axis, onward, mode == "symmetric", True)
    return tail if side else np.flip(tail, axis)


def _mirrored(a: Any, axis: int, places: Any, repeats_edge: bool, odd: bool) -> Any:
    """The entries at `places` of `a` reflected at both its ends, again and again."""
    n = a.shape[axis]
    period = 2 * n if repeats_edge else max(2 * n - 2, 1)
    phase = places % period
    backward = phase >= n
    values = a[along(axis, a.ndim, np.where(backward, period - int(repeats_edge) - phase, phase))]
    if not odd:
        return values
    first, last = a[along(axis, a.ndim, slice(1))], a[along(axis, a.ndim, slice(-1, None))]
    turns = laid_along((places // period).astype(a.dtype), axis, a.ndim)
    backward = laid_along(backward, axis, a.ndim)
    return np.where(backward, 2 * last - values, values) + chain(2 * turns, last - first)
