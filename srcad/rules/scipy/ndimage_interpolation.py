"""Sampling an image between its pixels, by splines with evenly spaced knots."""

from typing import Any

import numpy as np
from scipy import ndimage

from srcad.rules import shapes
from srcad.rules.axes import checked_axis, laid_along
from srcad.rules.declare import composite, linear
from srcad.rules.entry import Effect, UnhandledArgument
from srcad.rules.scipy.interpolate_parts import clamped, known, unrolled, weighted_sums
from srcad.rules.scipy.ndimage import by_parts, delivered, same_rank

# How each mode continues the spline's coefficients, as SciPy's prefilter assumes.
_CONTINUATIONS = {
    **dict.fromkeys(("mirror", "constant", "grid-constant", "wrap"), "mirror"),
    **dict.fromkeys(("reflect", "grid-mirror", "nearest"), "reflect"),
    "grid-wrap": "grid-wrap",
}
# SciPy pads the image by this much for the modes that its prefilter cannot follow.
_MARGIN = 12


def prefiltered(x: Any, order: int, axis: int, mode: str) -> Any:
    return ndimage.spline_filter1d(x, order, axis, np.float64, mode)


@linear(prefiltered, result=same_rank, shape=shapes.same)
def _prefilter_transpose(g: Any, out: Any, x: Any, order: int, axis: int, mode: str) -> Any:
    """The filter is symmetric, but for the end pixels, which a mirror does not repeat."""
    length = g.shape[axis]
    if mode == "mirror":
        places = np.arange(length)
        copies = laid_along(
            np.where((places == 0) | (places == length - 1), 1.0, 2.0), axis, g.ndim
        )
        return prefiltered(g / copies, order, axis, mode) * copies
    if mode == "reflect" and length < 32:
        # On a short line SciPy's filter is visibly short of that inverse, and not symmetric.
        matrix = prefiltered(np.eye(length), order, 0, mode)
        return np.moveaxis(np.moveaxis(g, axis, -1) @ matrix, -1, axis)
    return prefiltered(g, order, axis, mode)


def _check(order: int, mode: str) -> None:
    if order < 0 or order > 5:
        raise RuntimeError("spline order not supported")
    if mode not in _CONTINUATIONS:
        raise RuntimeError("boundary mode not supported")


@composite(ndimage.spline_filter1d, name="scipy.ndimage.spline_filter1d", effect=Effect.WRITES)
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    _check(order, mode)
    x = np.asarray(input)

    def real(entries: Any, border: Any) -> Any:
        entries = np.asarray(entries, np.float64)
        return prefiltered(entries, order, checked_axis(axis, x.ndim), _CONTINUATIONS[mode])

    return delivered(by_parts(real, x, 0.0), output, x.dtype)


def _folded(x: Any, length: Any, mode: str) -> Any:
    """Where in an axis of the image each coordinate or index falls."""
    last = length - 1
    if mode == "nearest":
        return clamped(x, 0, last)
    if mode == "mirror":
        cycle = x % np.maximum(2 * last, 1)
        moved = np.where(np.where(x > 0, cycle >= length, cycle > last), 2 * last - cycle, cycle)
    elif mode == "wrap":
        period = np.maximum(last, 1)
        moved = np.where(x < 0, period - (-x) % period, x % period)
    elif mode == "grid-wrap":
        moved = x % length
    else:
        cycle = x % (2 * length)
        moved = np.where(cycle >= length, 2 * length - 1 - cycle, cycle)
    return np.where((x >= 0) & (x <= last), x, moved * (last > 0))


def _uniform_basis(share: Any, order: int) -> Any:
    """The `order + 1` B-splines that reach a point which lies this far through its cell."""
    values = [np.ones(share.shape)]
    for degree in unrolled(1, order + 1):
        raised: list[Any] = [0.0]
        for j in unrolled(degree):
            raised[j] = raised[j] + values[j] * (j + 1 - share) / degree
            raised.append(values[j] * (share + (degree - 1 - j)) / degree)
        values = raised
    return np.stack(values, axis=1)


def _stencil(x: Any, length: Any, order: int, mode: str) -> Any:
    if mode in ("grid-constant", "nearest"):
        x = clamped(x, -order - 2.0, length + order + 1.0)
    elif mode != "constant":
        x = _folded(x, length, mode)
    x = x if order % 2 else x + 0.5
    cell = np.floor(x)
    indices = cell.astype(np.intp)[:, None] + (np.arange(order + 1) - order // 2)
    if mode == "grid-constant":
        indices = np.clip(indices, -1, length) + 1
    else:
        indices = _folded(indices, length, mode if mode == "nearest" else _CONTINUATIONS[mode])
    return indices, _uniform_basis(x - cell, order)


def _sampled(image: Any, points: Any, order: int, mode: str, cval: Any, prefilter: bool) -> Any:
    """`points` has a row for each axis of a real image."""
    image = np.asarray(image, np.float64)
    if prefilter and order > 1:
        if mode == "nearest":
            image, points = np.pad(image, _MARGIN, "edge"), points + _MARGIN
        elif mode == "grid-constant":
            image, points = np.pad(image, _MARGIN, constant_values=cval), points + _MARGIN
        for axis in unrolled(image.ndim):
            image = prefiltered(image, order, axis, _CONTINUATIONS[mode])
    lengths = image.shape
    if mode == "constant":
        inside = np.all((points >= 0) & (points <= np.array(lengths)[:, None] - 1), axis=0)
        points = np.where(inside, points, 0.0)
    stencils = [_stencil(points[k], lengths[k], order, mode) for k in range(image.ndim)]
    if mode == "grid-constant":
        image = np.pad(image, 1, constant_values=cval)
    values = weighted_sums(image, stencils)
    return np.where(inside, values, cval) if mode == "constant" else values


@composite(ndimage.map_coordinates, name="scipy.ndimage.map_coordinates", effect=Effect.WRITES)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    _check(order, mode)
    image, places = np.asarray(input), np.asarray(coordinates)
    if np.iscomplexobj(places):
        raise TypeError("Complex type not supported")
    if image.ndim < 1 or places.ndim < 2 or len(places) != image.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    points = np.reshape(np.asarray(places, np.float64), (image.ndim, -1))
    # SciPy casts such a coordinate to an integer, with no defined result.
    if mode != "constant" and not np.all(np.abs(points) < 1e15):
        raise UnhandledArgument("a coordinate is NaN, infinite or too large to be an index")

    def real(entries: Any, border: Any) -> Any:
        return _sampled(entries, points, known(order), mode, border, prefilter)

    values = np.reshape(by_parts(real, image, cval), places.shape[1:])
    result = delivered(values, output, image.dtype)
    if result.dtype.kind not in "fc":
        raise UnhandledArgument("its result is rounded to integers")
    return result
