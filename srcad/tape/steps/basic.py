"""The steps on a tape that apply no rule: reads, writes, and calls that were not followed.

A tape is read backward for cotangents and forward for tangents, any number of times.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import runtime
from srcad.datatypes import dataclass
from srcad.tape.refusals import Refusal
from srcad.tape.steps.shadows import Refused, Shadows
from srcad.tape.values.buffers import Buffer, BufferView, Cell, Ref, Region, overlaps_itself

Holder = Cell | Buffer
Index = tuple[Any, ...]


class Step:
    __slots__ = ()

    def backward(self, shadows: Shadows) -> None:
        raise NotImplementedError

    def forward(self, shadows: Shadows) -> None:
        raise NotImplementedError

    @property
    def prefers_reverse(self) -> bool:
        """Whether the user gave this step a meaning for reverse mode alone."""
        return False


def may_repeat(index: Index) -> bool:
    """Whether this index could name an entry twice."""
    return any(type(part) is np.ndarray and part.dtype != bool for part in index)


@dataclass(slots=True, eq=False)
class Read(Step):
    """`result = source[index]`, where that is a number or a copy."""

    result: Holder
    source: Region
    index: Index

    def backward(self, shadows: Shadows) -> None:
        g = shadows.take(self.result)
        if g is None:
            return
        if shadows.is_plain and type(self.result) is Cell:
            shadows.view(self.source)[self.index] += g
            return
        index, source = shadows.index(self.index), self.source
        add = shadows.scatter_add if may_repeat(index) else runtime.add_to
        if type(source) is BufferView and overlaps_itself(source):
            spread = shadows.zeros(source)
            shadows.level.call(add, spread, index, g)
            shadows.add(source, spread)
        else:
            shadows.level.call(add, shadows.view(source), index, g)

    def forward(self, shadows: Shadows) -> None:
        whole = shadows.peek(self.source)
        if whole is not None:
            part = shadows.level.call(operator.getitem, whole, shadows.index(self.index))
            is_view = type(part) is np.ndarray and part.base is not None
            shadows.values[self.result] = shadows.level.copy(part) if is_view else part


@dataclass(slots=True, eq=False)
class Write(Step):
    """`operation(target, index, value)`, which sets, adds or subtracts, on each identity."""

    operation: Callable[[Any, Any, Any], None]
    targets: Sequence[Region]
    index: Index
    value: Ref | None

    def _covers(self, target: Region) -> bool:
        is_all = len(self.index) == 1 and self.index[0] is ...
        return (
            is_all
            and type(target) is Buffer
            and target.size == math.prod(target.shape) * target.dtype.itemsize
        )

    def backward(self, shadows: Shadows) -> None:
        call, index, total = shadows.level.call, shadows.index(self.index), None
        overwrites = self.operation is operator.setitem
        for target in self.targets:
            if not shadows.has(target):
                continue
            if overwrites and self.value is None and self._covers(target):
                # Zeros in its place would look active to a sweep outside this pass.
                shadows.take(target.holder)
                continue
            shadow = shadows.view(target)
            if self.value is not None:
                g = call(operator.getitem, shadow, index)
                if type(g) is np.ndarray and g.base is not None:
                    g = shadows.level.copy(g)
                total = g if total is None else call(operator.add, total, g)
            if overwrites:
                call(operator.setitem, shadow, index, 0)
        if total is None or self.value is None:
            return
        if self.operation is runtime.subtract_from:
            total = call(operator.neg, total)
        elif overwrites and may_repeat(self.index):
            last = runtime.last_writes(self.targets[0].shape, self.index)
            total = call(np.where, shadows.lifted(np.asarray(last)), total, 0)
        shadows.contribute(self.value, total)

    def forward(self, shadows: Shadows) -> None:
        tangent = None if self.value is None else shadows.get(self.value)
        index, call = shadows.index(self.index), shadows.level.call
        for target in self.targets:
            if tangent is not None:
                fitting = tangent if target.dtype.kind == "c" else call(np.real, tangent)
                call(self.operation, shadows.view(target), index, fitting)
            elif self.operation is operator.setitem and shadows.has(target):
                call(operator.setitem, shadows.view(target), index, 0)


@dataclass(slots=True, eq=False)
class Rename(Step):
    """`result` is `source` under a new identity."""

    result: Holder
    source: Ref

    def backward(self, shadows: Shadows) -> None:
        if (g := shadows.take(self.result)) is not None:
            shadows.add(self.source, g)

    def forward(self, shadows: Shadows) -> None:
        if (tangent := shadows.get(self.source)) is not None:
            shadows.values[self.result] = tangent


@dataclass(slots=True, eq=False)
class Unknown(Step):
    """Results whose derivative cannot be had. That matters only if one passes through them."""

    results: Sequence[Holder]
    refusal: Refusal

    def backward(self, shadows: Shadows) -> None:
        for result in self.results:
            g = shadows.take(result)
            if self.refusal.origins & shadows.origins and shadows.matters(g):
                raise Refused(self.refusal)

    def forward(self, shadows: Shadows) -> None:
        if self.refusal.origins & shadows.origins:
            shadows.unknown(self.results, self.refusal)
