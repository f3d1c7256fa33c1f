"""`scipy.fft`: the transforms that NumPy has too, and the cosine and sine transforms."""

from typing import Any

import numpy as np
from scipy import fft

from srcad.rules.axes import laid_along
from srcad.rules.declare import composite, linear
from srcad.rules.numpy.fourier import as_input, opposite, passes, transform_shape


def _along_one_axis(transform: Any) -> Any:
    def definition(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(x, n, axis, norm)  # `overwrite_x` allows a write, and promises none

    return definition


def _along_axes(transform: Any, default: Any) -> Any:
    def definition(
        x: Any,
        s: Any = None,
        axes: Any = default,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(x, _listed(s), _listed(axes), norm)

    return definition


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, int) else value


def _shifting(shift: Any) -> Any:
    def definition(x: Any, axes: Any = None) -> Any:
        return shift(x, axes)

    return definition


def _frequencies(frequencies: Any) -> Any:
    def definition(n: int, d: Any = 1.0) -> Any:
        return frequencies(n, d)

    return definition


def _define(name: str, definition: Any) -> None:
    composite(getattr(fft, name), name=f"scipy.fft.{name}")(definition)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _define(_name, _along_one_axis(getattr(np.fft, _name)))
for _name in ("fft", "ifft", "rfft", "irfft"):
    _define(f"{_name}2", _along_axes(getattr(np.fft, f"{_name}n"), (-2, -1)))
    _define(f"{_name}n", _along_axes(getattr(np.fft, f"{_name}n"), None))
for _name in ("fftshift", "ifftshift"):
    _define(_name, _shifting(getattr(np.fft, _name)))
for _name in ("fftfreq", "rfftfreq"):
    _define(_name, _frequencies(getattr(np.fft, _name)))


def _inverse_type(type: int) -> int:
    return 5 - type if type in (2, 3) else type


def _doubled(g: Any, axis: int, first: bool, last: bool) -> Any:
    """Weights along an axis of `g` that are 2 at the chosen ends and 1 elsewhere."""
    k = np.arange(g.shape[axis])
    ends = (first & (k == 0)) | (last & (k == g.shape[axis] - 1))
    return laid_along((1 + ends).astype(np.float32), axis, g.ndim)


def _transposed(transform: Any, g: Any, type: int, axis: int, norm: Any, ends: Any) -> Any:
    """Unless it is orthogonal, a transform counts the terms at some ends half as much."""
    uneven = norm != "ortho"
    if uneven and type in (1, 2):
        g = g * _doubled(g, axis, *ends)
    d_x = transform(g, _inverse_type(type), None, axis, norm)
    return d_x / _doubled(g, axis, *ends) if uneven and type in (1, 3) else d_x


def real_transform_shape(x: Any, type: int = 2, *args: Any, **kwargs: Any) -> Any:
    return transform_shape(x, *args, **kwargs)


@linear(fft.dct, name="scipy.fft.dct", shape=real_transform_shape)
def dct(
    g: Any, out: Any, x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None
) -> Any:
    return as_input(_transposed(fft.dct, g, type, axis, norm, (True, type == 1)), x, n, axis)


@linear(fft.dst, name="scipy.fft.dst", shape=real_transform_shape)
def dst(
    g: Any, out: Any, x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None
) -> Any:
    return as_input(_transposed(fft.dst, g, type, axis, norm, (False, type != 1)), x, n, axis)


def _inverse(transform: Any) -> Any:
    def definition(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        return transform(x, _inverse_type(type), n, axis, opposite(norm))

    return definition


def _repeated(transform: Any) -> Any:
    def definition(x: Any, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        for n, axis in passes(x, _listed(s), _listed(axes)):
            x = transform(x, type, n, axis, norm)
        return x

    return definition


for _name in ("dct", "dst"):
    _define(f"i{_name}", _inverse(getattr(fft, _name)))
    _define(f"{_name}n", _repeated(getattr(fft, _name)))
    _define(f"i{_name}n", _repeated(getattr(fft, f"i{_name}")))
