"""Two-dimensional convolution, as matrix products with the windows of each image.

`conv2d` and its two gradients are each linear in both operands, and are each other's transposes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from srcad.nn.windows import Size, Window, four_axes, pair
from srcad.runtime import chain_matmul

# Windows are copied out this many numbers at a time, so that the product finds them in cache.
_CHUNK = 1 << 17


def _chunks(batch: int, numbers_per_image: int) -> Iterator[slice]:
    step = max(1, _CHUNK // max(1, numbers_per_image))
    return (slice(start, start + step) for start in range(0, batch, step))


def _columns(window: Window, x: Any, positions: Sequence[int]) -> Iterator[tuple[slice, Any]]:
    """Some images at a time, one matrix for each with a window in every column."""
    rows = x.shape[1] * math.prod(window.size)
    columns = math.prod(positions)
    for chunk in _chunks(len(x), rows * columns):
        patches = window.patches(x[chunk])[..., : positions[0], : positions[1]]
        yield chunk, patches.reshape(len(patches), rows, columns)


def _matrix(w: Any) -> Any:
    return w.reshape(len(w), math.prod(w.shape[1:]))


def _flat_images(x: Any) -> Any:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _check_channels(name: str, x: Any, w: Any, axis: int) -> None:
    if x.shape[1] != w.shape[axis]:
        raise ValueError(
            f"{name}: x of shape {x.shape} has {x.shape[1]} channels, "
            f"but w of shape {w.shape} takes {w.shape[axis]}"
        )


def conv2d(
    x: ArrayLike, w: ArrayLike, stride: Size = 1, padding: Size = 0, dilation: Size = 1
) -> Any:
    """Cross-correlates images `x` (N, C, H, W) with filters `w` (out channels, C, height, width).

    `stride`, zero `padding` and `dilation` are each one integer, or two for (height, width).
    """
    images = four_axes(x, "conv2d: x")
    filters = four_axes(w, "conv2d: w", "out channels, in channels, height, width")
    _check_channels("conv2d", images, filters, 1)
    window = Window.of(filters.shape[2:], stride, padding, dilation)
    shape = (len(images), len(filters), *window.positions(images.shape[2:]))
    out = np.empty(shape, np.result_type(images, filters))
    matrix, flat = _matrix(filters), _flat_images(out)
    for chunk, columns in _columns(window, images, shape[2:]):
        np.matmul(matrix, columns, out=flat[chunk])
    return out


def conv2d_transpose(
    x: ArrayLike,
    w: ArrayLike,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    dilation: Size = 1,
) -> Any:
    """The transpose of `conv2d`, for `x` (N, C, H, W) and `w` (C, out channels, height, width).

    With a stride, several image sizes convolve to the same size. The result has the smallest,
    plus `output_padding`.
    """
    images = four_axes(x, "conv2d_transpose: x")
    filters = four_axes(w, "conv2d_transpose: w", "in channels, out channels, height, width")
    _check_channels("conv2d_transpose", images, filters, 0)
    window = Window.of(filters.shape[2:], stride, padding, dilation)
    extra = pair(output_padding, "output_padding", 0)
    if any(extra[k] >= max(window.stride[k], window.dilation[k]) for k in (0, 1)):
        raise ValueError(f"output_padding {extra} must be smaller than the stride or the dilation")
    size = tuple(
        (length - 1) * window.stride[k] - 2 * window.padding[k] + window.span[k] + extra[k]
        for k, length in enumerate(images.shape[2:])
    )
    if min(size) < 1:
        raise ValueError(f"conv2d_transpose: padding {window.padding} leaves images of size {size}")
    return conv2d_input_gradient(images, filters, size, stride, padding, dilation)


def conv2d_input_gradient(
    g: Any, w: Any, size: Sequence[int], stride: Size, padding: Size, dilation: Size
) -> Any:
    """The gradient of `sum(g * conv2d(x, w))` in images `x` of this height and width."""
    window = Window.of(w.shape[2:], stride, padding, dilation)
    channels, taps = w.shape[1], math.prod(window.size)
    out = np.empty((len(g), channels, *size), np.result_type(g, w))
    matrix, flat = _matrix(w).T, _flat_images(g)
    for chunk in _chunks(len(g), len(matrix) * flat.shape[2]):
        columns = matrix @ np.ascontiguousarray(flat[chunk])
        parts = columns.reshape(len(columns), channels, taps, *g.shape[2:])
        out[chunk] = window.spread(parts.transpose(2, 0, 1, 3, 4), out[chunk].shape)
    return out


def conv2d_filter_gradient(
    g: Any, x: Any, size: Sequence[int], stride: Size, padding: Size, dilation: Size
) -> Any:
    """The gradient of `sum(g * conv2d(x, w))` in filters `w` of this height and width."""
    window = Window.of(size, stride, padding, dilation)
    out = np.zeros((g.shape[1], x.shape[1], *size), np.result_type(g, x))
    matrix, flat = _matrix(out), _flat_images(g)
    for chunk, columns in _columns(window, x, g.shape[2:]):
        rows = np.ascontiguousarray(flat[chunk])
        matrix += chain_matmul(rows, columns.transpose(0, 2, 1), 0).sum(axis=0)
    return out
