"""Shifting, zooming and turning an image, which sample it at coordinates that they compute.

They round as SciPy does, for a coordinate just past the edge gives `cval`. `rotate` is Python on
top of `affine_transform`.
"""

from typing import Any

import numpy as np
from scipy import ndimage

from srcad.rules.declare import composite
from srcad.rules.entry import Effect, UnhandledArgument
from srcad.rules.scipy.ndimage import delivered

# Newer versions return the image as it is for a factor of 1. Older ones filter and sample it.
_COPIES_AT_ONE = bool(ndimage.zoom(np.arange(2.0), 1, mode="reflect")[0] == 0)


def _per_axis(values: Any, count: int) -> Any:
    values = np.asarray(values, np.float64)
    if values.ndim > 0 and values.shape != (count,):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return np.broadcast_to(values, (count,))


def _stretched(shape: Any, before: Any, factors: Any, after: float = 0.0) -> Any:
    """The coordinates `(index + before) * factor + after`, with one of each for each axis."""
    lines = [(np.arange(shape[k]) + before[k]) * factors[k] + after for k in range(len(shape))]
    return np.stack(np.meshgrid(*lines, indexing="ij"))


@composite(ndimage.shift, name="scipy.ndimage.shift", effect=Effect.WRITES)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    image = np.asarray(input)
    places = _stretched(image.shape, -_per_axis(shift, image.ndim), np.ones(image.ndim))
    return ndimage.map_coordinates(image, places, output, order, mode, cval, prefilter)


@composite(ndimage.zoom, name="scipy.ndimage.zoom", effect=Effect.WRITES)
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    """The factor only sets the result's shape, so it has no slope."""
    if grid_mode and mode in ("constant", "wrap"):
        raise UnhandledArgument('with `grid_mode`, use the mode "grid-constant" or "grid-wrap"')
    image = np.asarray(input)
    if _COPIES_AT_ONE and prefilter and np.all(_per_axis(zoom, image.ndim) == 1):
        return delivered(image, output, image.dtype)
    old = np.array(image.shape)
    new = np.rint(old * _per_axis(zoom, image.ndim)).astype(np.intp)
    ends, half = (0, 0.5) if grid_mode else (1, 0.0)
    factors = np.where(new == ends, 1.0, (old - ends) / np.maximum(new - ends, 1))
    places = _stretched([new[k] for k in range(image.ndim)], [half] * image.ndim, factors, -half)
    return ndimage.map_coordinates(image, places, output, order, mode, cval, prefilter)


@composite(ndimage.affine_transform, name="scipy.ndimage.affine_transform", effect=Effect.WRITES)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    image, matrix = np.asarray(input), np.asarray(matrix, np.float64)
    like, count = output if isinstance(output, np.ndarray) else image, image.ndim
    shape = like.shape if output_shape is None else tuple(output_shape)
    if matrix.ndim == 2 and matrix.shape[1] == count + 1 and len(matrix) in (count, count + 1):
        if np.any(matrix[count:] != np.eye(count + 1)[count]):
            raise ValueError("Expected homogeneous transformation matrix: check its bottom row")
        matrix, offset = matrix[:count, :count], matrix[:count, count]
    if matrix.shape not in ((count,), (count, len(shape))):
        raise RuntimeError("no proper affine matrix provided")
    offset = _per_axis(offset, count)
    if matrix.ndim == 1:
        places = _stretched(shape, offset / matrix, matrix)
    else:
        indices, places = np.indices(shape), np.multiply.outer(offset, np.ones(shape))
        for k in range(len(shape)):
            places = places + np.multiply.outer(matrix[:, k], indices[k])
    return ndimage.map_coordinates(image, places, output, order, mode, cval, prefilter)
