"""Linear filters. `gaussian_filter`, `laplace`, `sobel` and more are Python on top of these."""

from typing import Any

import numpy as np
from scipy import ndimage

from srcad.rules.axes import as_tuple, checked_axis
from srcad.rules.conjugation import conjugated
from srcad.rules.declare import composite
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


def _correlation(x: Any, weights: Any, output: Any, mode: Any, cval: Any, origins: Any) -> Any:
    if x.dtype.kind not in "fc" and output is None:
        raise UnhandledArgument("the input must hold floats")
    if weights.ndim != x.ndim:
        raise RuntimeError("filter weights array has incorrect shape.")
    before = [weights.shape[k] // 2 + origins[k] for k in range(x.ndim)]
    widths = [(before[k], weights.shape[k] - 1 - before[k]) for k in range(x.ndim)]
    if min([min(pair) for pair in widths]) < 0:
        raise ValueError("Invalid origin")
    if mode in ("constant", "grid-constant"):
        padded = np.pad(x * 1.0, widths, constant_values=cval)
    elif mode in _PADDINGS:
        padded = np.pad(x, widths, _PADDINGS[mode])
    else:
        raise RuntimeError("boundary mode not supported")
    result = whole_convolution(padded, np.flip(conjugated(weights)) * 1.0, "valid", "direct")
    if isinstance(output, np.ndarray):
        output[...] = result
        return output
    dtype = np.result_type(x, 1j) if np.iscomplexobj(weights) else x.dtype
    return result.astype(dtype if output is None else output)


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
    return _correlation(x, np.asarray(weights), output, mode, cval, _per_axis(origin, x.ndim))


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
    return _correlation(np.asarray(input), weights, output, mode, cval, mirrored)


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
    laid = np.asarray(weights)[tuple([slice(None) if k == axis else None for k in range(x.ndim)])]
    origins = [origin if k == axis else 0 for k in range(x.ndim)]
    return _correlation(x, laid, output, mode, cval, origins)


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
    return correlate1d(input, np.ones(size) / size, axis, output, mode, cval, origin)
