"""Arrays at compile time: affine windows on buffers. Nothing here emits code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from srcad.compiler.affine.forms import DType, Index
from srcad.compiler.backends.native.loops.nodes import Buffer, Subscripts
from srcad.datatypes import dataclass

Shape = tuple[Index, ...]
Step = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Strided:
    """Entry 0 is `buffer[start]`, and moving along axis k adds `steps[k]` to the subscripts."""

    buffer: Buffer
    shape: Shape
    start: Subscripts
    steps: tuple[Step, ...]

    @staticmethod
    def of(buffer: Buffer) -> Strided:
        axes = range(len(buffer.shape))
        steps = tuple(tuple(int(j == k) for j in axes) for k in axes)
        return Strided(buffer, buffer.shape, (0,) * len(axes), steps)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> Shape:
        return tuple(_dot(self.buffer.strides, step) for step in self.steps)

    @property
    def is_whole(self) -> bool:
        return self == Strided.of(self.buffer)

    @property
    def _standstill(self) -> Step:
        return (0,) * len(self.start)

    def repeats(self, axis: int) -> bool:
        """Whether all entries along this axis are one and the same."""
        return not any(self.steps[axis]) or self.shape[axis] == 1

    def locate(self, point: Sequence[Index]) -> Subscripts:
        return tuple(
            first + _dot(point, [step[k] for step in self.steps])
            for k, first in enumerate(self.start)
        )

    def permuted(self, axes: Iterable[int | None]) -> Strided:
        """These axes in this order. None makes an axis of length 1, and one left out stays at 0."""
        pairs = [
            (1, self._standstill) if k is None else (self.shape[k], self.steps[k]) for k in axes
        ]
        return self._with_axes(pairs)

    def without(self, axes: Iterable[int]) -> Strided:
        dropped = set(axes)
        return self.permuted(k for k in range(self.ndim) if k not in dropped)

    def narrowed(self, axis: int, first: Index, length: Index, step: int = 1) -> Strided:
        pairs = list(zip(self.shape, self.steps, strict=True))
        pairs[axis] = length, tuple(step * n for n in self.steps[axis])
        start = self.locate([first if k == axis else 0 for k in range(self.ndim)])
        return replace(self._with_axes(pairs), start=start)

    def at(self, axis: int, position: Index) -> Strided:
        return self.narrowed(axis, position, 1).without([axis])

    def swapped(self, first: int = -2, second: int = -1) -> Strided:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.permuted(axes)

    def diagonal(self, length: Index) -> Strided:
        """The last two axes as one that moves along both."""
        both = tuple(a + b for a, b in zip(self.steps[-2], self.steps[-1], strict=True))
        return self._with_axes([*zip(self.shape[:-2], self.steps, strict=False), (length, both)])

    def stretched(self, shape: Shape) -> Strided:
        """Broadcast to a shape that it is known to fit."""
        padded = self.permuted([*[None] * (len(shape) - self.ndim), *range(self.ndim)])
        steps = [
            self._standstill if own == 1 else step
            for own, step in zip(padded.shape, padded.steps, strict=True)
        ]
        return self._with_axes(list(zip(shape, steps, strict=True)))

    def _with_axes(self, axes: Sequence[tuple[Index, Step]]) -> Strided:
        shape, steps = tuple(length for length, _ in axes), tuple(step for _, step in axes)
        return Strided(self.buffer, shape, self.start, steps)


def _dot(indices: Sequence[Index], factors: Sequence[int]) -> Index:
    total: Index = 0
    for index, factor in zip(indices, factors, strict=True):
        if factor:
            total += index if factor == 1 else index * factor
    return total


def shape_of(operand: object) -> Shape:
    return operand.shape if isinstance(operand, Strided) else ()
