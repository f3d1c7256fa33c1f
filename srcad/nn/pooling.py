"""Pooling, and the linear maps that its derivatives are made of."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from srcad.nn.windows import Size, Window, four_axes


def _window(size: Size, stride: Size | None, padding: Size) -> Window:
    window = Window.of(size, size if stride is None else stride, padding)
    if any(2 * window.padding[k] > window.size[k] for k in (0, 1)):
        raise ValueError(f"padding {window.padding} is more than half the window {window.size}")
    return window


def _taps(window: Window, x: Any, fill: Any) -> list[Any]:
    return list(window.taps(window.pad(x, fill), window.positions(x.shape[2:])))


def _combine(ufunc: np.ufunc, taps: list[Any]) -> Any:
    total = taps[0].copy()
    for tap in taps[1:]:
        ufunc(total, tap, out=total)
    return total


def max_pool2d(x: ArrayLike, size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """The largest value in each window of images `x` (N, C, H, W). Ties share the gradient.

    `stride` defaults to `size`. The padding is never chosen.
    """
    images = four_axes(x, "max_pool2d: x")
    lowest = -np.inf if images.dtype.kind in "fc" else images.min(initial=0)
    return _combine(np.maximum, _taps(_window(size, stride, padding), images, lowest))


def avg_pool2d(x: ArrayLike, size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """The mean of each window of images `x` (N, C, H, W).

    `stride` defaults to `size`. The padding counts as zeros.
    """
    images = four_axes(x, "avg_pool2d: x")
    window = _window(size, stride, padding)
    floats = images.astype(np.result_type(images, 1.0), copy=False)
    return _combine(np.add, _taps(window, floats, 0)) / math.prod(window.size)


def avg_pool2d_gradient(
    g: Any, shape: Sequence[int], size: Size, stride: Size | None, padding: Size
) -> Any:
    """The gradient of `sum(g * avg_pool2d(x))` in images `x` of this shape."""
    window = _window(size, stride, padding)
    taps = math.prod(window.size)
    return np.ascontiguousarray(window.spread(np.broadcast_to(g / taps, (taps, *g.shape)), shape))


def max_shares(x: Any, out: Any, size: Size, stride: Size | None, padding: Size) -> Any:
    """For each place in the window, on a new first axis, its share in `out = max_pool2d(x)`."""
    window = _window(size, stride, padding)
    chosen = np.stack([tap == out for tap in _taps(window, x, np.nan)])
    if np.isnan(out).any():
        chosen |= _taps(window, np.isnan(x), False)
    return chosen / chosen.sum(axis=0, dtype=x.dtype)


def gather_windows(x: Any, size: Size, stride: Size | None, padding: Size) -> Any:
    """For each place in the window, on a new first axis, what it sees of the zero-padded `x`."""
    return np.stack(_taps(_window(size, stride, padding), x, 0))


def scatter_windows(
    parts: Any, shape: Sequence[int], size: Size, stride: Size | None, padding: Size
) -> Any:
    """The transpose of `gather_windows`."""
    return np.ascontiguousarray(_window(size, stride, padding).spread(parts, shape))
