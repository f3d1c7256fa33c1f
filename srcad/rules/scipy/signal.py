"""Convolution and recursive filters."""

from typing import Any

import numpy as np
from scipy import signal

from srcad.rules import layouts, shapes
from srcad.rules.axes import along
from srcad.rules.conjugation import conjugated
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.numpy.trimming import despite, unregistered
from srcad.rules.scipy.signal_parts import whole_convolution

_BOUNDARIES = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _middle(full: Any, lengths: Any, late: bool = False) -> Any:
    starts = [(full.shape[k] - lengths[k] + late) // 2 for k in range(full.ndim)]
    return full[tuple([slice(starts[k], starts[k] + lengths[k]) for k in range(full.ndim)])].copy()


def _convolution(a: Any, b: Any, mode: str, method: str) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 and b.ndim == 0:
        return a * b
    if mode == "same":
        return _middle(whole_convolution(a, b, "full", method), a.shape)
    if mode == "valid" and a.size < b.size:
        return whole_convolution(b, a, mode, method)
    return whole_convolution(a, b, mode, method)


@composite(signal.convolve, name="scipy.signal.convolve")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolution(in1, in2, mode, method)


@composite(signal.correlate, name="scipy.signal.correlate")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolution(in1, conjugated(np.flip(in2)), mode, method)


@composite(signal.oaconvolve, name="scipy.signal.oaconvolve")
@composite(signal.fftconvolve, name="scipy.signal.fftconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Any:
    return _convolution(np.multiply(in1, 1.0), np.multiply(in2, 1.0), mode, "fft")


def _planar(a: Any, b: Any, mode: str, boundary: str, fillvalue: Any, late: bool) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if mode == "valid":
        return _convolution(a, b, mode, "direct")
    widths = [(n - 1, n - 1) for n in b.shape]
    if boundary in _BOUNDARIES:
        padded = np.pad(a, widths, _BOUNDARIES[boundary])  # type: ignore[call-overload]
    elif boundary in ("fill", "pad"):
        padded = np.pad(a, widths, constant_values=fillvalue)
    else:
        raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    full = whole_convolution(padded, b, "valid", "direct")
    return full if mode == "full" else _middle(full, a.shape, late)


@composite(signal.convolve2d, name="scipy.signal.convolve2d")
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _planar(np.asarray(in1), np.asarray(in2), mode, boundary, fillvalue, False)


@composite(signal.correlate2d, name="scipy.signal.correlate2d")
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _planar(np.asarray(in1), conjugated(np.flip(in2)), mode, boundary, fillvalue, True)


def filtered(b: Any, a: Any, x: Any) -> Any:
    """`lfilter` along the last axis, from rest."""
    return signal.lfilter(b, a, x)


def filtered_tangent(tangents: Any, out: Any, b: Any, a: Any, x: Any) -> Any:
    d_b, d_a, d_x = tangents
    return filtered(d_b, a, x) - filtered(d_a, a, out) + filtered(b, a, d_x)


def _lagged_products(later: Any, earlier: Any, count: Any) -> Any:
    """For each lag, the sum of `later[..., n] * earlier[..., n - lag]`."""
    length = later.shape[-1]
    products = np.zeros(count, np.result_type(later, earlier))
    for lag in range(min(count, length)):
        products[lag] = np.sum(later[..., lag:] * earlier[..., : length - lag])
    return products


def _filtered_shape(b: Any, a: Any, x: Any) -> shapes.Lengths:
    return shapes.shape_of(x)


@explicit(
    filtered, jvp=filtered_tangent, operands=3, shape=_filtered_shape, complex=Complex.HOLOMORPHIC
)
def filtered_gradient(g: Any, out: Any, b: Any, a: Any, x: Any) -> Any:
    backward = filtered(np.ones(1, g.dtype), a, g[..., ::-1])[..., ::-1]
    return (
        _lagged_products(backward, x, len(b)),
        -_lagged_products(backward, out, len(a)),
        filtered(b, a, g[..., ::-1])[..., ::-1],
    )


def _final_state(b: Any, a: Any, x: Any, y: Any, state: Any) -> Any:
    """What each delay holds after the last sample, with `a[0]` = 1."""
    order, length = state.shape[-1], x.shape[-1]
    b, a = np.pad(b, (0, order + 1 - len(b))), np.pad(a, (0, order + 1 - len(a)))
    final = np.zeros((*y.shape[:-1], order), y.dtype)
    final[..., : max(order - length, 0)] = state[..., length:]
    for lag in range(1, min(order, length) + 1):
        delayed = x[..., -lag, None] * b[lag:] - y[..., -lag, None] * a[lag:]
        final[..., : order + 1 - lag] += delayed
    return final


@composite(signal.lfilter, name="scipy.signal.lfilter")
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(np.asarray(x), axis, -1)
    dtype = np.result_type(b.dtype, a.dtype, x.dtype, *([] if zi is None else [np.asarray(zi)]))
    if dtype.kind not in "fc":
        raise UnhandledArgument("its arguments must hold floats")
    b, a, x = np.asarray(b, dtype), np.asarray(a, dtype), np.asarray(x, dtype)
    if zi is None:
        return np.moveaxis(filtered(b, a, x), -1, axis)
    state = np.moveaxis(np.asarray(zi, dtype), axis, -1)
    if state.ndim != x.ndim or state.shape[-1] != max(len(a), len(b)) - 1:
        raise ValueError("Unexpected shape for zi")
    # The state acts as an input that the numerator has already been applied to.
    start = along(-1, x.ndim, slice(min(state.shape[-1], x.shape[-1])))
    released = np.zeros(x.shape, dtype)
    released[start] = state[start]
    y = filtered(b, a, x) + filtered(a[:1], a, released)
    final = _final_state(b / a[0], a / a[0], x, y, state)
    return np.moveaxis(y, -1, axis), np.moveaxis(final, -1, axis)


@composite(signal.sosfilt, name="scipy.signal.sosfilt")
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """SciPy requires each section's `a[0]` to be 1 and does not read it, so its slope is 0."""
    sos, x = np.atleast_2d(sos), np.asarray(x)
    if sos.ndim != 2 or sos.shape[1] != 6 or x.ndim == 0:
        raise ValueError("sos array must be shape (n_sections, 6), and x at least 1-D")
    if not np.all(sos[:, 3] == 1):
        raise ValueError("sos[:, 3] should be all ones")
    dtype = np.result_type(sos.dtype, x.dtype, *([] if zi is None else [np.asarray(zi)]))
    poles, y = np.array(sos[:, 3:]), np.array(x, dtype)
    poles[:, 0] = 1
    if zi is None:
        for k in range(len(sos)):
            y = signal.lfilter(sos[k, :3], poles[k], y, axis)
        return y
    states, lengths = np.array(zi, dtype), list(x.shape)
    lengths[axis] = 2
    if states.shape != (len(sos), *lengths):
        raise ValueError("Invalid zi shape. Each section's is that of x, with 2 along the axis.")
    for k in range(len(sos)):
        y, states[k] = signal.lfilter(sos[k, :3], poles[k], y, axis, states[k])
    return y, states


_normalize = unregistered(signal.normalize)


@composite(signal.normalize, result=layouts.unknown)
def normalize(b: Any, a: Any) -> Any:
    top, bottom = _normalize(b, a)
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    from_b, from_a = b[..., : b.shape[-1] - top.shape[-1]], a[: a.shape[0] - bottom.shape[0]]
    return despite(despite(top, from_b), from_a), despite(bottom, from_a)
