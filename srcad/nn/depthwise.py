"""Convolution with one filter for each channel.

Its windows have too few numbers for the usual matrix product to pay for copying them out. But in a
padded image whose rows lie end to end, each tap of a filter sees one long run of memory, at a fixed
offset. So the work is done on whole runs, and the entries that straddle two rows are dropped. With
a stride, the image is first dealt into phases, one for each remainder of its row and its column.

The gradients multiply those dropped entries by zeros. So where an operand holds a NaN or an
infinity, they may give a NaN where there is none.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from srcad.nn.windows import Window

# Images are padded this many bytes at a time, so that their shifted copies stay in cache.
_CHUNK_BYTES = 1 << 18


class _Runs(NamedTuple):
    """How images of one size lie in runs: by phase, then row, with a spare row of zeros."""

    window: Window
    image: Sequence[int]
    dtype: Any
    height: int  # of a phase
    width: int
    rows: int  # of the result
    columns: int

    @classmethod
    def of(cls, window: Window, image: Sequence[int], dtype: Any) -> "_Runs":
        (down, across), (height, width) = window.stride, window.padded(image)
        phase = -(-height // down) + 1, -(-width // across)
        return cls(window, image, dtype, *phase, *window.positions(image))

    @property
    def length(self) -> int:
        """Of the run that one tap sees."""
        return self.rows * self.width

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.window.stride, self.height, self.width)

    @property
    def step(self) -> int:
        return max(1, _CHUNK_BYTES // (math.prod(self.shape) * int(self.dtype.itemsize)))

    @property
    def taps(self) -> list[tuple[int, int]]:
        """For each tap, the phase that it sees and where in that its run starts."""
        down, across = self.window.stride
        places = itertools.product(*map(range, (0, 0), self.window.span, self.window.dilation))
        return [
            (i % down * across + j % across, i // down * self.width + j // across)
            for i, j in places
        ]

    def chunks(self, count: int) -> Iterator[slice]:
        return (slice(start, min(start + self.step, count)) for start in range(0, count, self.step))

    def parts(self, images: Any, phases: Any) -> Iterator[tuple[Any, Any]]:
        """For each phase, a view of its pixels in `images`, and one of their places in `phases`."""
        (down, across), (top, left) = self.window.stride, self.window.padding
        for i, j in itertools.product(range(down), range(across)):
            pixels = images[:, i::down, j::across]
            (row, p), (column, q) = divmod(top + i, down), divmod(left + j, across)
            yield pixels, phases[:, p, q, row:, column:][:, : pixels.shape[1], : pixels.shape[2]]

    def dealt(self, x: Any) -> Iterator[tuple[slice, Any]]:
        """Some of the images at a time, with the axes (image, phase, place in the run)."""
        images = x.reshape(-1, *self.image)
        phases = np.zeros((min(self.step, len(images)), *self.shape), self.dtype)
        for chunk in self.chunks(len(images)):
            used = phases[: chunk.stop - chunk.start]
            for pixels, places in self.parts(images[chunk], used):
                places[...] = pixels
            yield chunk, used.reshape(len(used), -1, self.height * self.width)


def _shifted(runs: Any, length: int, count: int, offset: int) -> Any:
    """For each image, `count` views of `length` numbers, each `offset` later than the last."""
    strides = runs.strides[0], offset * runs.itemsize, runs.itemsize
    return as_strided(runs, (len(runs), count, length), strides, writeable=False)


def convolve(window: Window, x: Any, w: Any) -> Any:
    runs = _Runs.of(window, x.shape[2:], np.result_type(x, w))
    filters = np.tile(w[:, 0].astype(runs.dtype), (len(x), 1, 1))
    out = np.empty((len(filters), runs.rows, runs.columns), runs.dtype)
    (tall, wide), (down, across) = window.size, window.dilation
    for chunk, phases in runs.dealt(x):
        if window.stride == (1, 1):
            # Each row of the filter slides along the whole run, which copies fewer numbers. Their
            # results are then added up, each a row further on than the last.
            size = (runs.height - 1) * runs.width
            by_row = filters[chunk] @ _shifted(phases, size, wide, across).copy()
            staggered = _shifted(by_row, runs.length, tall, size + down * runs.width)
            total = np.ones(tall, runs.dtype) @ staggered
        else:
            seen = np.stack([phases[:, p, at : at + runs.length] for p, at in runs.taps], axis=1)
            total = filters[chunk].reshape(len(seen), 1, -1) @ seen
        out[chunk] = total.reshape(-1, runs.rows, runs.width)[..., : runs.columns]
    return out.reshape(*x.shape[:2], runs.rows, runs.columns)


def filter_gradient(window: Window, g: Any, x: Any) -> Any:
    runs = _Runs.of(window, x.shape[2:], np.result_type(g, x))
    cotangents = g.reshape(-1, *g.shape[2:])
    out = np.empty((len(runs.taps), len(cotangents)), runs.dtype)
    spaced = np.zeros((min(runs.step, len(cotangents)), runs.rows, runs.width), runs.dtype)
    for chunk, phases in runs.dealt(x):
        spaced[: len(phases), : g.shape[2], : g.shape[3]] = cotangents[chunk]
        weights = spaced[: len(phases)].reshape(len(phases), -1)
        for k, (phase, at) in enumerate(runs.taps):
            np.vecdot(phases[:, phase, at : at + runs.length], weights, out=out[k, chunk])
    by_channel = out.reshape(-1, *g.shape[:2]).sum(axis=1)
    return by_channel.T.copy().reshape(g.shape[1], 1, *window.size)


def input_gradient(window: Window, g: Any, w: Any, image: Sequence[int]) -> Any:
    back = window.reversed()
    is_whole = window.positions(image) == g.shape[2:]
    if window.stride == (1, 1) and is_whole and min(*back.padding, *back.end_padding) >= 0:
        return convolve(back, g, w[:, :, ::-1, ::-1])
    runs = _Runs.of(window, image, np.result_type(g, w))
    cotangents = g.reshape(-1, *g.shape[2:])
    # Each phase is a sum of the cotangent at a few delays, with the weights of the taps on it.
    delays, size = sorted({at for _, at in runs.taps}), runs.height * runs.width
    weights = np.zeros((len(w), runs.shape[0] * runs.shape[1], len(delays)), runs.dtype)
    for tap, (phase, at) in zip(w.reshape(len(w), -1).T, runs.taps, strict=True):
        weights[:, phase, delays.index(at)] = tap
    weights = np.tile(weights, (len(g), 1, 1))
    out = np.empty((len(cotangents), *image), runs.dtype)
    spaced = np.zeros((min(runs.step, len(out)), 2 * runs.height, runs.width), runs.dtype)
    for chunk in runs.chunks(len(out)):
        used = spaced[: chunk.stop - chunk.start]
        used[:, runs.height : runs.height + g.shape[2], : g.shape[3]] = cotangents[chunk]
        flat = used.reshape(len(used), -1)
        delayed = np.stack([flat[:, size - at : 2 * size - at] for at in delays], axis=1)
        phases = (weights[chunk] @ delayed).reshape(len(used), *runs.shape)
        for pixels, places in runs.parts(out[chunk], phases):
            pixels[...] = places
    return out.reshape(*g.shape[:2], *image)
