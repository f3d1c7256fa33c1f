"""Discrete Fourier transforms, by the loops that NumPy itself calls."""

import importlib
from functools import partial
from typing import Any

import numpy as np

from srcad.compiler.affine.forms import Index
from srcad.compiler.backends.native.loops.indices import DOUBLE, Atom, constant
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.shaping import named_axes, rolled
from srcad.compiler.backends.native.lowering.ufuncs import run_inner_loop
from srcad.compiler.backends.native.lowering.views import Strided

_COMPLEX = np.dtype(complex)


def _scale(build: Context, norm: Any, length: Index, is_inverse: bool) -> Atom:
    if norm not in (None, "backward", "ortho", "forward"):
        raise Abandon
    one, count = constant(1, DOUBLE), build.cast(length, DOUBLE)
    if norm == "ortho":
        return build.apply("divide", one, build.apply("sqrt", count))
    return build.apply("divide", one, count) if is_inverse != (norm == "forward") else one


def _transform(
    name: str, site: Site, a: Any, n: Any = None, axis: Any = -1, norm: Any = None
) -> Strided:
    build, view = site.build, site.build.array(a)
    along = build.normal_axis(setting(axis), view.ndim)
    view = build.with_dtype(view, DOUBLE if name == "rfft" else _COMPLEX)
    given = view.shape[along]
    default = (given - 1) * 2 if name == "irfft" else given
    (length,) = build.lengths(default if n is None else n)
    build.check(build.both(build.apply("greater", length, 0), build.apply("greater", given, 0)))
    made = build.quotient(length, 2) + 1 if name == "rfft" else length
    shape = (*view.shape[:along], made, *view.shape[along + 1 :])
    result = build.allocate(shape, DOUBLE if name == "irfft" else _COMPLEX)
    order = [*(k for k in range(view.ndim) if k != along), along]
    batch = view.permuted(order).shape[:-1]
    scale = build.cell(_scale(build, setting(norm), length, name.startswith("i")))
    operands = [view.permuted(order), scale.stretched(batch), result.permuted(order)]
    loops = importlib.import_module("numpy.fft._pocketfft_umath")
    if name != "rfft":
        run_inner_loop(build, getattr(loops, name), operands, batch, (given, made))
    else:
        for parity, ufunc in enumerate((loops.rfft_n_even, loops.rfft_n_odd)):
            with build.when(build.apply("equal", build.apply("bitwise_and", length, 1), parity)):
                run_inner_loop(build, ufunc, operands, batch, (given, made))
    build.watch_all(result)
    return build.with_dtype(result, site.dtype)


for _name in ("fft", "ifft", "rfft", "irfft"):
    lowers(f"numpy.fft.{_name}")(partial(_transform, _name))


def _shifted(sign: int, site: Site, x: Any, axes: Any = None) -> Strided:
    build, view = site.build, site.build.array(x)
    chosen = range(view.ndim) if axes is None else named_axes(build, axes, view.ndim)
    if not chosen:
        raise NotLowered("it shifts along no axis")
    for axis in chosen:
        view = rolled(build, view, build.quotient(view.shape[axis], 2) * sign, axis)
    return view


lowers("numpy.fft.fftshift")(partial(_shifted, 1))
lowers("numpy.fft.ifftshift")(partial(_shifted, -1))


@lowers("srcad.rules.numpy.fourier.fit_length")
def _fit_length(site: Site, x: Any, length: Any, axis: Any) -> Strided:
    build, view = site.build, site.build.array(x)
    along = build.normal_axis(setting(axis), view.ndim)
    (wanted,) = build.lengths(length)
    result = build.full((*view.shape[:along], wanted, *view.shape[along + 1 :]), site.dtype, 0)
    common = build.smaller(wanted, view.shape[along])
    build.assign(result.narrowed(along, 0, common), view.narrowed(along, 0, common))
    return result
