"""Tangents or cotangents, during one pass over a tape.

A missing shadow is zero. A shadow starts as a plain value, which may be shared and is never
written to. Once part of a buffer is read or written, its shadow becomes a private block of memory
laid out like the primal's, and each view of the primal has the same view of that block.

A pass may carry many directions together. They lie along one more axis, the last, where they
disturb neither broadcasting nor indexing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import runtime
from srcad.tape.levels import PLAIN, Level
from srcad.tape.refusals import Refusal
from srcad.tape.values import structures
from srcad.tape.values.buffers import (
    Array,
    Buffer,
    BufferView,
    Cell,
    Ref,
    Region,
    overlaps_itself,
    part_of,
)


class Refused(Exception):
    """Carries a refusal out of a pass."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Shadows:
    def __init__(self, level: Level, directions: int | None, origins: int) -> None:
        self.level = level
        self.tail = () if directions is None else (directions,)
        self.is_plain = level is PLAIN and directions is None
        # Only the exact `np.add.at` has a rule, for a sweep outside this pass to follow.
        self.scatter_add = runtime.scatter_add if level.sweeps else runtime.gather_gradient
        self.origins = origins  # those that this pass is concerned with
        self.values: dict[Any, Any] = {}
        self.blocks: dict[Any, tuple[Array, Array]] = {}  # the memory, and the root's view of it
        # Going forward, an unknown tangent is NaN, and these say why.
        self.refusals: list[Refusal] = []
        # A step may put off a costly tangent as unknown, unless the pass is thorough.
        self.is_thorough = self.has_put_off = False

    def has(self, ref: Ref) -> bool:
        holder = ref.holder
        return holder in self.values or holder in self.blocks

    def peek(self, ref: Ref) -> Any:
        """The shadow, which a later write may change, or None."""
        if type(ref) is not BufferView and ref not in self.blocks:
            return self.values.get(ref)
        return self.view(ref) if self.has(ref) else None  # type: ignore[arg-type]

    def get(self, ref: Ref) -> Any:
        """The shadow as a value that later writes do not change, or None."""
        if type(ref) is not BufferView and ref not in self.blocks:
            return self.values.get(ref)
        return self.level.copy(self.peek(ref)) if self.has(ref) else None

    def take(self, holder: Cell | Buffer) -> Any:
        """Removes a shadow that is complete, and returns it."""
        if holder in self.blocks:
            return self.blocks.pop(holder)[1]
        return self.values.pop(holder, None)

    def view(self, region: Region) -> Array:
        """The shadow as an array to write to."""
        buffer = region.holder
        block, whole = self.blocks.get(buffer) or self._new_block(buffer)
        return whole if region is buffer else self._laid_over(block, region)

    def _new_block(self, buffer: Buffer) -> tuple[Array, Array]:
        part = part_of(buffer.dtype)
        block = np.zeros((*self.tail, -(-buffer.size // part.itemsize)), part)
        whole = self._laid_over(block, buffer)
        if buffer in self.values:
            self.level.call(operator.setitem, whole, ..., self.values.pop(buffer))
        self.blocks[buffer] = block, whole
        return block, whole

    def _laid_over(self, block: Array, region: Region) -> Array:
        shape = region.shape + self.tail
        if 0 in shape:
            return np.zeros(shape, region.dtype)
        strides = region.strides + block.strides[:-1]
        return np.ndarray(shape, region.dtype, block, region.offset, strides)

    def add(self, ref: Ref, g: Any) -> None:
        """Accumulates `g`, which has the shape and dtype of `ref`."""
        if type(ref) is not BufferView and ref not in self.blocks:
            old = self.values.get(ref)
            self.values[ref] = g if old is None else self.level.call(operator.add, old, g)
        elif type(ref) is BufferView and overlaps_itself(ref):
            self._scatter(ref, g)
        else:
            self.level.call(operator.iadd, self.view(ref), g)  # type: ignore[arg-type]

    def _scatter(self, view: BufferView, g: Any) -> None:
        self.view(view)
        block, call = self.blocks[view.holder][0].T, self.level.call
        scatter = self.scatter_add
        steps: Sequence[Any] = np.indices(view.shape, sparse=True)
        offsets = view.offset + sum(n * s for n, s in zip(steps, view.strides, strict=True))
        positions = offsets // block.itemsize
        if view.dtype.kind == "c":
            call(scatter, block, positions + 1, call(np.imag, g))
            g = call(np.real, g)
        call(scatter, block, positions, g)

    def contribute(self, ref: Ref, g: Any) -> None:
        """Accumulates a cotangent of whatever `ref` was broadcast and converted to."""
        g, shape, call = self.level.as_numpy(g), ref.shape + self.tail, self.level.call
        if g.shape != shape:
            # It may lack leading axes of length 1, as in `row[:] = [[1, 2]]`.
            if g.ndim < len(shape):
                g = call(np.reshape, g, (1,) * (len(shape) - g.ndim) + g.shape)
            g = call(runtime.unbroadcast, g, shape)
        self.add(ref, g if g.dtype == ref.dtype else call(runtime.cast, g, ref.dtype))

    def define(self, holder: Cell | Buffer, tangent: Any) -> None:
        """Sets the tangent of a new value, broadcast and converted to fit it."""
        tangent, shape = self.level.as_numpy(tangent), holder.shape + self.tail
        if tangent.dtype != holder.dtype:
            tangent = self.level.call(runtime.cast, tangent, holder.dtype)
        if tangent.shape != shape:
            tangent = self.level.call(np.broadcast_to, tangent, shape)
        self.values[holder] = tangent

    def zeros(self, like: Ref) -> Any:
        return np.zeros(like.shape + self.tail, like.dtype)[()]

    def lifted(self, factor: Any) -> Any:
        """A primal number or array, ready to multiply a shadow."""
        return factor[..., None] if self.tail and type(factor) is np.ndarray else factor

    def index(self, index: tuple[Any, ...]) -> tuple[Any, ...]:
        """The index into a shadow that stands for this one into the primal."""
        is_open = self.tail and any(part is ... for part in index)
        return (*index, slice(None)) if is_open else index

    def each(self, compute: Callable[[list[Any]], list[Any]], given: Sequence[Any]) -> list[Any]:
        """`compute(given)`, one direction at a time. Both lists may hold None."""
        call = self.level.call
        if not self.tail:
            return compute([g if g is None else self.level.as_numpy(g) for g in given])
        found = [
            compute([g if g is None else self._direction(g, k) for g in given])
            for k in range(self.tail[0])
        ]
        stacked = []
        for parts in zip(*found, strict=True):
            known = next((part for part in parts if part is not None), None)
            if known is not None:
                filled = [np.zeros_like(known) if part is None else part for part in parts]
                known = np.moveaxis(call(np.array, filled), 0, -1)
            stacked.append(known)
        return stacked

    def _direction(self, shadow: Array, k: int) -> Any:
        return shadow[..., k] if shadow.ndim > 1 else self.level.call(operator.getitem, shadow, k)

    def matters(self, g: Any) -> bool:
        """Whether this shadow, or a derivative of it that is being taken, may be other than 0."""
        if g is None:
            return False
        parts = list(structures.leaves(g))
        is_active = any(sweep.origins_of(part) for sweep in self.level.sweeps for part in parts)
        return is_active or any(np.any(part != 0) for part in parts)

    def unknown(self, holders: Sequence[Cell | Buffer], refusal: Refusal) -> None:
        """Going forward: the refusal is raised later, if these tangents reach the result."""
        self.refusals.append(refusal)
        for holder in holders:
            self.define(holder, complex(np.nan, np.nan))
