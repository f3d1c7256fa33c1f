"""Linear filters. `gaussian_filter`, `laplace`, `sobel` and more are Python on top of these."""

import warnings
from typing import Any

import numpy as np
from scipy import ndimage

from srcad.markers import stop_gradient
from srcad.rules import layouts
from srcad.rules.axes import along, as_tuple, checked_axis
from srcad.rules.conjugation import conjugated
from srcad.rules.declare import composite, explicit, linear
from srcad.rules.entry import Effect, UnhandledArgument
from srcad.rules.scipy.signal_parts import whole_convolution

_PADDINGS: dict[str, Any] = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def filtered_inside(x: Any, weights: Any, axis: Any) -> Any:
    """SciPy's correlation, where the weights lie wholly on `x`; along `axis` unless that is None.

    No other routine gives its values: it skips weights of 0 or nearly 0, NaN under them or not.
    """
    first = [-(length // 2) for length in weights.shape]
    if axis is None:
        whole = ndimage.correlate(x, weights, mode="constant", origin=first)
    else:
        whole = ndimage.correlate1d(x, np.ravel(weights), axis, origin=first[axis])
    return whole[
        tuple(slice(n - m + 1) for n, m in zip(x.shape, weights.shape, strict=True))
    ].copy()


def same_rank(x: Any, *settings: Any) -> Any:
    return layouts.with_rank(x, x.ndim)


def _weighted_windows(x: Any, factors: Any) -> Any:
    """A correlation in which a factor of 0 cancels a NaN or infinity in `x`."""
    finite, factors = np.isfinite(x), np.flip(factors)
    plain = whole_convolution(x, factors, "valid", "direct")
    if np.all(finite):
        return plain
    reached = whole_convolution(1.0 * ~finite, 1.0 * (factors != 0), "valid", "direct") > 0
    clean = whole_convolution(np.where(finite, x, 0.0), factors, "valid", "direct")
    return np.where(reached, stop_gradient(plain), clean)


def _filtered_tangent(tangents: Any, out: Any, x: Any, weights: Any, axis: Any) -> Any:
    return filtered_inside(tangents[0], weights, axis) + _weighted_windows(x, tangents[1])


@explicit(filtered_inside, jvp=_filtered_tangent, operands=2, result=same_rank)
def _filtered_gradient(g: Any, out: Any, x: Any, weights: Any, axis: Any) -> Any:
    padded = np.pad(g, [(length - 1, length - 1) for length in weights.shape])
    return filtered_inside(padded, np.flip(weights), axis), _weighted_windows(x, g)


def window_means(x: Any, size: int, axis: int) -> Any:
    """SciPy keeps a running sum, so a NaN or a huge entry affects the rest of its line."""
    whole = ndimage.uniform_filter1d(x, size, axis, origin=-(size // 2))
    return whole[along(axis, x.ndim, slice(x.shape[axis] - size + 1))].copy()


@linear(window_means, result=same_rank)
def _window_means_transpose(g: Any, out: Any, x: Any, size: int, axis: int) -> Any:
    padded = np.pad(g, [(size - 1, size - 1) if k == axis else (0, 0) for k in range(g.ndim)])
    return filtered_inside(padded, _along(np.ones(size) / size, axis, g.ndim), axis)


def _along(vector: Any, axis: int, ndim: int) -> Any:
    return vector[tuple([slice(None) if k == axis else None for k in range(ndim)])]


def _extended(x: Any, lengths: Any, origins: Any, mode: Any, cval: Any) -> Any:
    """A real array in double precision, with the border that a filter of these lengths reads."""
    before = [lengths[k] // 2 + origins[k] for k in range(x.ndim)]
    widths = [(before[k], lengths[k] - 1 - before[k]) for k in range(x.ndim)]
    if min([min(pair) for pair in widths]) < 0:
        raise ValueError("Invalid origin")
    if mode in ("constant", "grid-constant"):
        return np.pad(np.asarray(x, np.float64), widths, constant_values=cval)
    if mode not in _PADDINGS:
        raise RuntimeError("boundary mode not supported")
    return np.pad(np.asarray(x, np.float64), widths, _PADDINGS[mode])


def _joined(real: Any, imaginary: Any) -> Any:
    """Multiplying by `1j` would spread a NaN from one part to the other."""
    result = real.astype(np.complex128)
    result.imag[...] = imaginary
    return result


def by_parts(function: Any, x: Any, cval: Any) -> Any:
    """A linear `function(x, cval)` of real numbers, applied to complex ones too."""
    if not np.iscomplexobj(x):
        return function(x, cval)
    return _joined(function(np.real(x), np.real(cval)), function(np.imag(x), np.imag(cval)))


def delivered(result: Any, output: Any, dtype: Any) -> Any:
    """Follows `output`, which is an array to fill, a dtype, or None for `dtype`."""
    target = dtype if output is None else output.dtype if isinstance(output, np.ndarray) else output
    if output is None and np.dtype(target).kind not in "fc":
        raise UnhandledArgument("the input must hold floats")
    if np.iscomplexobj(result) and np.dtype(target).kind != "c":
        if isinstance(output, np.ndarray):
            raise RuntimeError("output must have complex dtype")
        warnings.warn("promoting specified output dtype to complex", stacklevel=1)
        target = np.promote_types(target, np.complex64)
    if not isinstance(output, np.ndarray):
        return result.astype(target)
    if output.shape != result.shape:
        raise RuntimeError("output shape not correct")
    output[...] = result
    return output


def _correlation(
    x: Any, weights: Any, axis: Any, output: Any, mode: Any, cval: Any, origins: Any
) -> Any:
    if weights.ndim != x.ndim or weights.size == 0:
        raise RuntimeError("filter weights array has incorrect shape.")
    if axis is None and mode in ("reflect", "grid-mirror"):
        for k in range(x.ndim):
            if x.shape[k] > 1 and weights.shape[k] // 2 + origins[k] >= 4 * x.shape[k]:
                raise UnhandledArgument("SciPy reads outside the input for a filter this long")

    def with_weights(part: Any) -> Any:
        def real(entries: Any, border: Any) -> Any:
            padded = _extended(entries, weights.shape, origins, mode, border)
            return filtered_inside(padded, np.asarray(part, np.float64), axis)

        return by_parts(real, x, cval)

    if not np.iscomplexobj(weights):
        return delivered(with_weights(weights), output, x.dtype)
    first, second = with_weights(np.real(weights)), with_weights(-np.imag(weights))
    result = _joined(np.real(first) - np.imag(second), np.real(second) + np.imag(first))
    return delivered(result, output, np.result_type(x.dtype, np.complex64))


def _per_axis(origin: Any, ndim: int) -> Any:
    return as_tuple(origin) * ndim if np.ndim(origin) == 0 else tuple(origin)


@composite(ndimage.correlate, name="scipy.ndimage.correlate", effect=Effect.WRITES)
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    x = np.asarray(input)
    return _correlation(x, np.asarray(weights), None, output, mode, cval, _per_axis(origin, x.ndim))


@composite(ndimage.convolve, name="scipy.ndimage.convolve", effect=Effect.WRITES)
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights = conjugated(np.flip(weights))
    origins = _per_axis(origin, weights.ndim)
    mirrored = [weights.shape[k] % 2 - 1 - origins[k] for k in range(weights.ndim)]
    return _correlation(np.asarray(input), weights, None, output, mode, cval, mirrored)


@composite(ndimage.correlate1d, name="scipy.ndimage.correlate1d", effect=Effect.WRITES)
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x = np.asarray(input)
    axis = checked_axis(axis, x.ndim)
    laid = _along(np.asarray(weights), axis, x.ndim)
    origins = [origin if k == axis else 0 for k in range(x.ndim)]
    return _correlation(x, laid, axis, output, mode, cval, origins)


@composite(ndimage.uniform_filter1d, name="scipy.ndimage.uniform_filter1d", effect=Effect.WRITES)
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    x = np.asarray(input)
    axis = checked_axis(axis, x.ndim)
    lengths = [size if k == axis else 1 for k in range(x.ndim)]
    origins = [origin if k == axis else 0 for k in range(x.ndim)]

    def real(entries: Any, border: Any) -> Any:
        return window_means(_extended(entries, lengths, origins, mode, border), size, axis)

    return delivered(by_parts(real, x, cval), output, x.dtype)
