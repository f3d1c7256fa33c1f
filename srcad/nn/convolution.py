"""Convolution, as matrix products with the windows of each image.

`conv2d` and its two gradients are each linear in both operands, and are each other's transposes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from srcad.nn import depthwise
from srcad.nn.windows import Padding, Size, Window, four_axes, pair
from srcad.runtime import chain_matmul

# Windows are copied out this many numbers at a time, so that the product finds them in cache.
_CHUNK = 1 << 17


def _chunks(batch: int, numbers_per_image: int) -> Iterator[slice]:
    step = max(1, _CHUNK // max(1, numbers_per_image))
    return (slice(start, start + step) for start in range(0, batch, step))


def _columns(
    window: Window, x: Any, positions: Sequence[int], groups: int
) -> Iterator[tuple[slice, Any]]:
    """Some images at a time, one matrix for each and each group, with a window in every column."""
    rows = x.shape[1] * math.prod(window.size)
    columns = math.prod(positions)
    for chunk in _chunks(len(x), rows * columns):
        patches = window.patches(x[chunk])[..., : positions[0], : positions[1]]
        yield chunk, patches.reshape(len(patches), groups, rows // groups, columns)


def _matrices(w: Any, groups: int) -> Any:
    return w.reshape(groups, len(w) // groups, math.prod(w.shape[1:]))


def _flat_images(x: Any, groups: int) -> Any:
    return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _check_channels(name: str, x: Any, w: Any, groups: Any, is_transposed: bool = False) -> None:
    if not isinstance(groups, int | np.integer) or groups < 1 or len(w) % groups:
        raise ValueError(
            f"{name}: groups must be a positive integer that divides the first length of w, whose "
            f"shape is {w.shape}, not {groups!r}"
        )
    taken = len(w) if is_transposed else w.shape[1] * groups
    if x.shape[1] != taken:
        raise ValueError(
            f"{name}: x of shape {x.shape} has {x.shape[1]} channels, "
            f"but w of shape {w.shape} takes {taken}{f' in {groups} groups' * int(groups > 1)}"
        )


def _is_depthwise(a: Any, b: Any, channels: Sequence[int], groups: int) -> bool:
    """Whether `depthwise` serves operands `a` and `b`, with these channels going in and out."""
    is_real = np.result_type(a, b) in (np.float32, np.float64) and a.size and b.size
    return bool(is_real and 1 < groups == channels[0] == channels[1])


def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    """Cross-correlates images `x` (N, C, H, W) with `w` (out channels, C / groups, height, width).

    `stride`, zero `padding` and `dilation` are each one integer, or two for (height, width).
    `padding` may also be "same" or "valid". With `groups`, each share of the filters sees its own
    share of the channels.
    """
    images = four_axes(x, "conv2d: x")
    filters = four_axes(w, "conv2d: w", "out channels, in channels, height, width")
    _check_channels("conv2d", images, filters, groups)
    window = Window.of(filters.shape[2:], stride, padding, dilation)
    shape = (len(images), len(filters), *window.positions(images.shape[2:]))
    if _is_depthwise(images, filters, (images.shape[1], len(filters)), groups):
        return depthwise.convolve(window, images, filters)
    out = np.empty(shape, np.result_type(images, filters))
    matrices, flat = _matrices(filters, groups), _flat_images(out, groups)
    for chunk, columns in _columns(window, images, shape[2:], groups):
        np.matmul(matrices, columns, out=flat[chunk])
    return out


def conv1d(
    x: ArrayLike,
    w: ArrayLike,
    stride: int = 1,
    padding: int | str = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Any:
    """As `conv2d`, for signals `x` (N, C, length) and `w` (out channels, C / groups, length)."""
    signals, filters = np.asarray(x), np.asarray(w)
    if signals.ndim != 3 or filters.ndim != 3:
        raise ValueError(
            "conv1d: x must have the axes (batch, channels, length) and w (out channels, in "
            f"channels, length), but their shapes are {signals.shape} and {filters.shape}"
        )
    sides: Any = padding if isinstance(padding, str) else (0, padding)
    images = conv2d(
        signals[:, :, None], filters[:, :, None], (1, stride), sides, (1, dilation), groups
    )
    return images[:, :, 0]


def conv2d_transpose(
    x: ArrayLike,
    w: ArrayLike,
    stride: Size = 1,
    padding: Padding = 0,
    output_padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    """The transpose of `conv2d`, for `x` (N, C, H, W) and `w` (C, out channels / groups, h, w).

    With a stride, several image sizes convolve to the same size. The result has the smallest,
    plus `output_padding`.
    """
    images = four_axes(x, "conv2d_transpose: x")
    filters = four_axes(w, "conv2d_transpose: w", "in channels, out channels, height, width")
    _check_channels("conv2d_transpose", images, filters, groups, is_transposed=True)
    window = Window.of(filters.shape[2:], stride, padding, dilation)
    extra = pair(output_padding, "output_padding", 0)
    if any(extra[k] >= max(window.stride[k], window.dilation[k]) for k in (0, 1)):
        raise ValueError(f"output_padding {extra} must be smaller than the stride or the dilation")
    margins = window.padded((0, 0))
    size = tuple(
        (length - 1) * window.stride[k] - margins[k] + window.span[k] + extra[k]
        for k, length in enumerate(images.shape[2:])
    )
    if min(size) < 1:
        raise ValueError(f"conv2d_transpose: padding {window.padding} leaves images of size {size}")
    return conv2d_input_gradient(images, filters, size, stride, padding, dilation, groups)


def conv2d_input_gradient(
    g: Any,
    w: Any,
    size: Sequence[int],
    stride: Size,
    padding: Padding,
    dilation: Size,
    groups: int = 1,
) -> Any:
    """The gradient of `sum(g * conv2d(x, w))` in images `x` of this height and width."""
    window = Window.of(w.shape[2:], stride, padding, dilation)
    channels, taps = w.shape[1] * groups, math.prod(window.size)
    if _is_depthwise(g, w, (channels, len(w)), groups):
        with np.errstate(invalid="ignore"):
            quick = depthwise.input_gradient(window, g, w, size)
        if not np.isnan(quick).any():
            return quick
    out = np.empty((len(g), channels, *size), np.result_type(g, w))
    matrices, flat = _matrices(w, groups).transpose(0, 2, 1), _flat_images(g, groups)
    # NumPy does not give BLAS a product whose inner length is 1, and is slow at it.
    product = np.multiply if len(w) == groups else np.matmul
    for chunk in _chunks(len(g), channels * taps * flat.shape[3]):
        columns = product(matrices, np.ascontiguousarray(flat[chunk]))
        parts = columns.reshape(len(columns), channels, taps, *g.shape[2:])
        out[chunk] = window.spread(parts.transpose(2, 0, 1, 3, 4), out[chunk].shape)
    return out


def conv2d_filter_gradient(
    g: Any,
    x: Any,
    size: Sequence[int],
    stride: Size,
    padding: Padding,
    dilation: Size,
    groups: int = 1,
) -> Any:
    """The gradient of `sum(g * conv2d(x, w))` in filters `w` of this height and width."""
    window = Window.of(size, stride, padding, dilation)
    if _is_depthwise(g, x, (x.shape[1], g.shape[1]), groups):
        with np.errstate(invalid="ignore"):
            quick = depthwise.filter_gradient(window, g, x)
        if not np.isnan(quick).any():
            return quick
    out = np.zeros((g.shape[1], x.shape[1] // groups, *size), np.result_type(g, x))
    matrices, flat = _matrices(out, groups), _flat_images(g, groups)
    for chunk, columns in _columns(window, x, g.shape[2:], groups):
        rows = np.ascontiguousarray(flat[chunk])
        matrices += chain_matmul(rows, columns.swapaxes(2, 3), 0).sum(axis=0)
    return out
