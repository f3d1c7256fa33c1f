"""Sliding windows, and convolutions in any number of axes as sums over them."""

from dataclasses import replace
from typing import Any

import numpy as np

from srcad.compiler.affine.bounds import at_most
from srcad.compiler.affine.forms import Index
from srcad.compiler.backends.native.loops.indices import DOUBLE, FALSE, FLAG, constant, largest_size
from srcad.compiler.backends.native.lowering.builder import Point, summing_dtype
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.views import Shape, Strided

# With more taps than this, SciPy's FFT is quicker, and a sum needs double precision.
_MOST_TAPS = 512
_EPSILON = np.finfo(float).eps


def _windows(build: Context, view: Strided, widths: Shape, axes: list[int]) -> Strided:
    """A view with one more axis for each window."""
    for width, axis in zip(widths, axes, strict=True):
        build.check(build.apply("less_equal", width, view.shape[axis]))
        view = view.narrowed(axis, 0, build.larger(view.shape[axis] - width + 1, 0))
        view = replace(view, shape=(*view.shape, width), steps=(*view.steps, view.steps[axis]))
    return view


@lowers("numpy.lib.stride_tricks.sliding_window_view")
def _sliding_window_view(site: Site, x: Any, window_shape: Any, axis: Any = None) -> Strided:
    build, view = site.build, site.build.array(x)
    if site.is_written:
        raise NotLowered("the array under its windows is written to")
    named = range(view.ndim) if axis is None else np.ravel(setting(axis))
    widths, axes = (
        build.lengths(window_shape),
        [build.normal_axis(int(k), view.ndim) for k in named],
    )
    if len(widths) != len(axes):
        raise Abandon
    return _windows(build, view, widths, axes)


def _slide(build: Context, signal: Strided, taps: Strided, margins: Shape, out: Strided) -> None:
    """Adds the start of the convolution of a signal that has `margins` of zeros on each side."""
    if any(margin != 0 for margin in margins):
        if taps.dtype.kind in "fc":  # The zeros are no terms, and must not meet an infinity.
            build.require_finite(taps)
        shape = tuple(n + margin * 2 for n, margin in zip(signal.shape, margins, strict=True))
        padded = inside = build.full(shape, signal.dtype, 0)
        for axis, margin in enumerate(margins):
            inside = inside.narrowed(axis, margin, signal.shape[axis])
        build.assign(inside, signal)
        signal = padded
    for axis, width in enumerate(taps.shape):
        taps = taps.narrowed(axis, width - 1, width, -1)
    windows = _windows(build, signal, taps.shape, [*range(taps.ndim)])
    times, plus = ("bitwise_and", "bitwise_or") if out.dtype == FLAG else ("multiply", "add")

    def add(point: Point) -> None:
        factors = build.load(windows, point), build.load(taps, point[out.ndim :])
        term = build.apply(times, *(build.cast(factor, out.dtype) for factor in factors))
        build.store(out, point[: out.ndim], term, plus)

    build.each((*out.shape, *taps.shape), add)


def _convolved(site: Site, a: Strided, b: Strided, mode: str) -> Strided:
    """The larger of the two is the signal, whichever that is at run time."""
    build, dtype = site.build, site.dtype
    if dtype.kind not in "fcb":
        raise NotLowered(f"it has no machine code for {dtype}")
    if a.ndim != b.ndim or a.ndim == 0:
        raise NotLowered("its operands have an unusual number of axes")
    lengths: list[Index] = []
    margins: list[Index] = []
    for m, n in zip(a.shape, b.shape, strict=True):
        short, long = build.smaller(m, n), build.larger(m, n)
        build.check(build.apply("greater", short, 0))
        lengths.append({"full": m + n - 1, "same": long, "valid": long - short + 1}[mode])
        margins.append(build.quotient(short, 2) if mode == "same" else 0)
    is_long = min(largest_size(a.shape), largest_size(b.shape)) > _MOST_TAPS
    out = build.full(build.lengths(lengths), summing_dtype(dtype) if is_long else dtype, 0)
    is_in_order = build.apply("greater_equal", build.product(a.shape), build.product(b.shape))
    cases = (is_in_order, a, b), (build.apply("invert", is_in_order), b, a)
    for condition, signal, taps in cases:
        if mode == "valid" and any(map(at_most, (n + 1 for n in signal.shape), taps.shape)):
            build.check(build.apply("invert", condition))
        elif condition != FALSE:
            with build.when(condition):
                full = tuple(width - 1 for width in taps.shape)
                _slide(build, signal, taps, full if mode == "full" else tuple(margins), out)
    return build.with_dtype(out, dtype)


@lowers(np.convolve)
def _convolve(site: Site, a: Any, v: Any, mode: Any = "full") -> Strided:
    signal, taps = site.build.array(a), site.build.array(v)
    if signal.ndim != 1 or mode not in ("full", "same", "valid"):
        raise NotLowered("its mode or its number of axes is unusual")
    return _convolved(site, signal, taps, mode)


@lowers("srcad.rules.scipy.signal_parts.whole_convolution")
def _whole_convolution(site: Site, a: Any, b: Any, mode: Any, method: Any) -> Strided:
    build, operands = site.build, [site.build.array(a), site.build.array(b)]
    if mode not in ("full", "valid") or method not in ("direct", "auto", "fft"):
        raise NotLowered("its mode or its method is unusual")
    if method != "direct":
        if min(largest_size(each.shape) for each in operands) > _MOST_TAPS:
            raise NotLowered("an FFT may be quicker")
        for operand in operands:  # An FFT would spread one NaN over the whole result.
            if operand.dtype.kind in "fc":
                build.require_finite(operand)
    return _convolved(site, operands[0], operands[1], mode)


@lowers("srcad.rules.scipy.ndimage.filtered_inside")
def _filtered_inside(site: Site, x: Any, weights: Any, axis: Any) -> Strided:
    build, apply = site.build, site.build.apply
    signal, taps = build.array(x), build.array(weights)
    if not signal.dtype == taps.dtype == DOUBLE or signal.ndim != taps.ndim:
        raise NotLowered("it has machine code only in double precision")
    windows = _windows(build, signal, taps.shape, [*range(taps.ndim)])
    out, tiny = build.full(windows.shape[: taps.ndim], DOUBLE, 0), constant(_EPSILON, DOUBLE)

    def is_plain(point: Point) -> None:
        """Along one axis, SciPy takes weights that are nearly symmetric to be exactly so."""
        mirrored = tuple(n - 1 - k for n, k in zip(taps.shape, point, strict=True))
        for operation in "add", "subtract":
            gap = apply(operation, build.load(taps, point), build.load(taps, mirrored))
            is_clear = apply("greater", apply("absolute", gap), tiny)
            build.check(build.either(build.is_zero(gap), is_clear), guards=False)

    def add(point: Point) -> None:
        weight = build.load(taps, point[out.ndim :])
        term = apply("multiply", weight, build.load(windows, point))
        if axis is None:
            counts = apply("greater", apply("absolute", weight), tiny)
            term = build.select(counts, term, constant(0, DOUBLE))
        build.store(out, point[: out.ndim], term, "add")

    if axis is not None:
        build.each(taps.shape, is_plain)
    build.each(windows.shape, add)
    return out
