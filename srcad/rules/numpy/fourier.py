"""Discrete Fourier transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.axes import laid_along
from srcad.rules.conjugation import conjugated
from srcad.rules.declare import composite, linear
from srcad.rules.entry import Complex


def fit_length(x: Any, length: int, axis: int) -> Any:
    """`x` cut or padded with zeros along an axis, as a transform does to its input."""
    shape = list(x.shape)
    shape[axis] = length
    fitted = np.zeros(shape, x.dtype)
    common = tuple(slice(min(pair)) for pair in zip(shape, x.shape, strict=True))
    fitted[common] = x[common]
    return fitted


@linear(fit_length)
def fit_length_transpose(g: Any, out: Any, x: Any, length: int, axis: int) -> Any:
    return fit_length(g, x.shape[axis], axis)


def as_input(g: Any, a: Any, n: Any, axis: int) -> Any:
    return g if n is None else fit_length(g, a.shape[axis], axis)


def opposite(norm: Any) -> Any:
    """The normalisation that gives the inverse transform the scale of the forward one."""
    if norm == "ortho":
        return norm
    return "backward" if norm == "forward" else "forward"


def _multiplicities(half: Any, n: int, axis: int) -> Any:
    """How often each term of a half spectrum stands in the whole one."""
    k = np.arange(n // 2 + 1)
    counts = np.where((k == 0) | (2 * k == n), 1, 2).astype(np.float32)
    return laid_along(counts, axis, half.ndim)


def transform_shape(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> shapes.Lengths:
    lengths = list(shapes.shape_of(a))
    if n is not None:
        lengths[axis] = n
    return tuple(lengths)


@linear(np.fft.fft, shape=transform_shape)
def fft(g: Any, out: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return as_input(np.fft.fft(g, axis=axis, norm=norm), a, n, axis)


@linear(np.fft.ifft, shape=transform_shape)
def ifft(g: Any, out: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return as_input(np.fft.ifft(g, axis=axis, norm=norm), a, n, axis)


@linear(np.fft.rfft, complex=Complex.HANDLED)
def rfft(g: Any, out: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    length = a.shape[axis] if n is None else n
    d_a = np.fft.irfft(g / _multiplicities(g, length, axis), length, axis, opposite(norm))
    return as_input(d_a, a, n, axis)


@linear(np.fft.irfft, complex=Complex.HANDLED)
def irfft(g: Any, out: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    spectrum = np.fft.rfft(g, axis=axis, norm=opposite(norm))
    return as_input(spectrum * _multiplicities(g, g.shape[axis], axis), a, n, axis)


@composite(np.fft.hfft, operands=1)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return np.fft.irfft(conjugated(a), n, axis, opposite(norm))


@composite(np.fft.ihfft, operands=1)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return np.conj(np.fft.rfft(a, n, axis, opposite(norm)))


def passes(a: Any, s: Any, axes: Any) -> Any:
    """The length (None for the default) and the axis of each one-dimensional transform."""
    if axes is None:
        axes = tuple(range(-(np.ndim(a) if s is None else len(s)), 0))
    if s is None:
        return [(None, axis) for axis in axes]
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return [(np.shape(a)[axes[k]] if s[k] == -1 else s[k], axes[k]) for k in range(len(axes))]


def along_each(transform: Callable[..., Any], a: Any, steps: Any, norm: Any) -> Any:
    for n, axis in steps:
        a = transform(a, n, axis, norm)
    return a


@composite(np.fft.fftn, operands=1)
def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    return along_each(np.fft.fft, a, passes(a, s, axes)[::-1], norm)


@composite(np.fft.ifftn, operands=1)
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    return along_each(np.fft.ifft, a, passes(a, s, axes)[::-1], norm)


@composite(np.fft.rfftn, operands=1)
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    steps = passes(a, s, axes)[::-1]
    return along_each(np.fft.fft, along_each(np.fft.rfft, a, steps[:1], norm), steps[1:], norm)


@composite(np.fft.irfftn, operands=1)
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    steps = passes(a, s, axes)
    return along_each(np.fft.irfft, along_each(np.fft.ifft, a, steps[:-1], norm), steps[-1:], norm)


@composite(np.fft.fft2, operands=1)
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return fftn(a, s, axes, norm)


@composite(np.fft.ifft2, operands=1)
def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return ifftn(a, s, axes, norm)


@composite(np.fft.rfft2, operands=1)
def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return rfftn(a, s, axes, norm)


@composite(np.fft.irfft2, operands=1)
def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return irfftn(a, s, axes, norm)


@linear(np.fft.fftshift, shape=shapes.same)
def fftshift(g: Any, out: Any, x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(g, axes)


@linear(np.fft.ifftshift, shape=shapes.same)
def ifftshift(g: Any, out: Any, x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(g, axes)


@composite(np.fft.fftfreq)
def fftfreq(n: int, d: Any = 1.0) -> Any:
    return ((np.arange(_count(n)) + n // 2) % n - n // 2) * (1.0 / (n * d))


@composite(np.fft.rfftfreq)
def rfftfreq(n: int, d: Any = 1.0) -> Any:
    return np.arange(_count(n) // 2 + 1) * (1.0 / (n * d))


def _count(n: Any) -> Any:
    if not isinstance(n, int | np.integer):
        raise ValueError("n should be an integer")
    return n
