"""Windows that slide over a batch of images, as convolution and pooling both need."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Pair = tuple[int, int]
Size = int | Sequence[int]
Padding = Size | str


def pair(value: Any, name: str, least: int) -> Pair:
    """A setting for (height, width), given as one integer or two."""
    both = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value, value)
    if len(both) != 2 or not all(isinstance(n, int | np.integer) for n in both):
        raise TypeError(f"{name} must be an integer or a pair of integers, not {value!r}")
    if min(both) < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
    return int(both[0]), int(both[1])


def four_axes(value: Any, name: str, layout: str = "batch, channels, height, width") -> Any:
    array = np.asarray(value)
    if array.ndim != 4:
        raise ValueError(f"{name} must have the axes ({layout}), but has shape {array.shape}")
    return array


class Window(NamedTuple):
    size: Pair
    stride: Pair
    padding: Pair  # above, and on the left
    dilation: Pair
    end_padding: Pair  # below, and on the right

    @classmethod
    def of(cls, size: Size, stride: Size, padding: Padding, dilation: Size = 1) -> "Window":
        sides = (0, 0) if isinstance(padding, str) else pair(padding, "padding", 0)
        sizes, strides = pair(size, "the window size", 1), pair(stride, "stride", 1)
        window = cls(sizes, strides, sides, pair(dilation, "dilation", 1), sides)
        if not isinstance(padding, str) or padding == "valid":
            return window
        if padding != "same":
            raise ValueError(f'padding must be "same", "valid" or integers, not {padding!r}')
        if strides != (1, 1):
            raise ValueError(f'padding="same" needs a stride of 1, not {stride!r}; give integers')
        # As in PyTorch, an odd row or column of padding goes at the end.
        tall, wide = window.span
        before = (tall - 1) // 2, (wide - 1) // 2
        return window._replace(padding=before, end_padding=(tall // 2, wide // 2))

    def reversed(self) -> "Window":
        """With a stride of 1, the window that leads from a result back to the size of its image."""
        tall, wide = self.span
        before, after = ((tall - 1 - a, wide - 1 - b) for a, b in (self.padding, self.end_padding))
        return self._replace(padding=before, end_padding=after)

    @property
    def span(self) -> Pair:
        """The height and width that one window covers."""
        return (
            self.dilation[0] * (self.size[0] - 1) + 1,
            self.dilation[1] * (self.size[1] - 1) + 1,
        )

    def padded(self, image: Sequence[int]) -> Pair:
        (top, left), (bottom, right) = self.padding, self.end_padding
        return top + image[0] + bottom, left + image[1] + right

    def positions(self, image: Sequence[int]) -> Pair:
        """How many windows fit down and across an image of this height and width."""
        room, span = self.padded(image), self.span
        if room[0] < span[0] or room[1] < span[1]:
            raise ValueError(f"a window that spans {span} does not fit a padded image of {room}")
        return (room[0] - span[0]) // self.stride[0] + 1, (room[1] - span[1]) // self.stride[1] + 1

    def interior(self, padded: Any) -> Any:
        (top, left), (bottom, right) = self.padding, self.end_padding
        return padded[:, :, top : padded.shape[2] - bottom, left : padded.shape[3] - right]

    def pad(self, x: Any, fill: Any = 0) -> Any:
        if self.padding == self.end_padding == (0, 0):
            return x
        padded = np.full((*x.shape[:2], *self.padded(x.shape[2:])), fill, x.dtype)
        self.interior(padded)[...] = x
        return padded

    def patches(self, x: Any) -> Any:
        """A view of the zero-padded `x`, with axes (batch, channels, *size, *positions)."""
        every = sliding_window_view(self.pad(x), self.span, axis=(-2, -1))
        (down, across), (tall, wide) = self.stride, self.dilation
        return every[:, :, ::down, ::across, ::tall, ::wide].transpose(0, 1, 4, 5, 2, 3)

    def taps(self, padded: Any, positions: Sequence[int]) -> Iterator[Any]:
        """For each place in the window, row by row, a view of what it sees at every position."""
        down, across = self.stride
        for top in range(0, self.span[0], self.dilation[0]):
            for left in range(0, self.span[1], self.dilation[1]):
                yield padded[:, :, top::down, left::across][:, :, : positions[0], : positions[1]]

    def spread(self, parts: Any, shape: Sequence[int]) -> Any:
        """The images of `shape` in which `parts[k]` is added up wherever tap k looks."""
        padded = np.zeros((*shape[:2], *self.padded(shape[2:])), parts.dtype)
        for tap, part in zip(self.taps(padded, parts.shape[-2:]), parts, strict=True):
            tap += part
        return self.interior(padded)
