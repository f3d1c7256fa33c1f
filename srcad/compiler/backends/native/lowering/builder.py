"""Emits buffers, loops and kernels."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import DType, Index, Var, next_serial
from srcad.compiler.backends.native.loops.dependence import may_overlap
from srcad.compiler.backends.native.loops.indices import (
    ADDRESS,
    DOUBLE,
    Atom,
    constant,
    counter,
    dtype_of,
    is_static,
    real_dtype,
)
from srcad.compiler.backends.native.loops.nodes import (
    Address,
    Allocate,
    Branch,
    Buffer,
    For,
    Kernel,
    Load,
    Role,
    Statement,
    Store,
    Stride,
)
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.scalars import ScalarBuilder
from srcad.compiler.backends.native.lowering.views import Shape, Strided

Point = tuple[Index, ...]
Numbers = Strided | Atom


def summing_dtype(dtype: DType) -> DType:
    """The dtype in which a long running sum is as accurate as NumPy's pairwise one."""
    return np.promote_types(dtype, DOUBLE) if dtype.kind in "fc" else dtype


def is_tiny(shape: Sequence[Any]) -> bool:
    """Whether work of this shape is best spelled out entry by entry, to live in registers."""
    return is_static(shape) and max(shape, default=1) <= 3 and math.prod(shape) <= 27


class Builder(ScalarBuilder):
    def __init__(self) -> None:
        super().__init__()
        # For each loop around the statement being lowered, the most passes it can make.
        self.passes: list[float] = []
        # For each loop or branch around it, a serial that separates inside from outside.
        self.borders: list[int] = []
        # For each of those, the statements that it will follow.
        self.outer_bodies: list[list[Statement]] = []
        self.loops: list[For] = []
        self.depths: dict[Buffer, int] = {}
        self.births: dict[Buffer, tuple[list[Statement], Allocate]] = {}

    @contextmanager
    def region(self, body: list[Statement]) -> Iterator[None]:
        self.borders.append(next_serial())
        self.outer_bodies.append(self.body)
        try:
            with self.scope(body):
                yield
        finally:
            self.borders.pop()
            self.outer_bodies.pop()

    @contextmanager
    def loop(self, count: Index | None) -> Iterator[Var]:
        index = counter(2**61 if count is None else count)
        statement = For(index, count, [])
        self.passes.append(math.inf if count is None else max(highest(count), 0))
        self.loops.append(statement)
        try:
            with self.region(statement.body):
                self.borders[-1] = index.serial
                yield index
        finally:
            self.passes.pop()
            self.loops.pop()
        self.emit(statement)

    @contextmanager
    def when(self, condition: Atom) -> Iterator[None]:
        branch = Branch(condition, [], [])
        with self.region(branch.then):
            yield
        self.emit(branch)

    def each(self, shape: Shape, visit: Callable[[Point], None]) -> None:
        """Visits every point of a box, in no particular order."""
        if 0 in shape:
            return
        if is_tiny(shape):
            self.each_in_order(shape, visit)
            return
        point = tuple(0 if length == 1 else counter(length) for length in shape)
        axes = tuple(axis for axis in point if isinstance(axis, Var))
        kernel = Kernel(axes, tuple(length for length in shape if length != 1), [])
        with self.scope(kernel.body):
            visit(point)
        self.emit(kernel)

    def each_in_order(self, shape: Shape, visit: Callable[[Point], None], at: Point = ()) -> None:
        if is_tiny(shape):
            for rest in itertools.product(*(range(int(highest(n))) for n in shape)):
                visit((*at, *rest))
        else:
            with self.loop(shape[0]) as index:
                self.each_in_order(shape[1:], visit, (*at, index))

    def packed_strides(self, shape: Shape) -> Shape:
        return tuple(self.product(shape[k + 1 :]) for k in range(len(shape)))

    def is_packed(self, view: Strided) -> bool:
        """Whether it is known to be C-contiguous."""
        wanted = zip(view.shape, view.strides, self.packed_strides(view.shape), strict=True)
        return all(length == 1 or stride == packed for length, stride, packed in wanted)

    def allocate(self, shape: Shape, dtype: DType) -> Strided:
        statement = Allocate(Buffer(dtype, shape, self.packed_strides(shape)), self.product(shape))
        self.emit(statement)
        self.depths[statement.buffer] = len(self.passes)
        self.births[statement.buffer] = self.body, statement
        return Strided.of(statement.buffer)

    def part(self, base: Buffer, offset: Index, shape: Shape) -> Strided:
        """A run of another buffer's memory, as a C-contiguous array."""
        key = base, offset, shape
        if key not in self.computed:
            strides = self.packed_strides(shape)
            self.computed[key] = Buffer(base.dtype, shape, strides, Role.PART, base, offset)
        return Strided.of(self.computed[key])

    def component(self, view: Strided, part: int) -> Strided:
        """A complex array's real (0) or imaginary (1) parts, in the same memory."""
        base = view.buffer
        if (base, part) not in self.computed:
            dtype, strides = real_dtype(base.dtype), tuple(n * 2 for n in base.strides)
            self.computed[base, part] = Buffer(dtype, base.shape, strides, Role.PART, base, part)
        return replace(view, buffer=self.computed[base, part])

    def cell(self, value: Atom) -> Strided:
        view = self.allocate((), dtype_of(value))
        self.store(view, (), value)
        return view

    def load(self, view: Strided, point: Point = (), result: Var | None = None) -> Var:
        result = result or Var(view.dtype)
        self.emit(Load(result, view.buffer, view.locate(point)))
        return result

    def store(self, view: Strided, point: Point, value: Atom, combine: str | None = None) -> None:
        if view.dtype.kind == "c" and combine not in (None, "add"):
            raise NotLowered("it has no machine code for complex numbers")
        self.emit(Store(view.buffer, view.locate(point), self.cast(value, view.dtype), combine))

    def require_finite(self, view: Strided) -> None:
        load = partial(self.load, view)
        self.each(view.shape, lambda at: self.check(self.is_finite(load(at)), guards=False))

    def address(self, view: Strided) -> Var:
        result = Var(ADDRESS)
        self.emit(Address(result, view.buffer, view.start))
        return result

    def described(self, view: Strided) -> list[Var | Stride]:
        """The address and strides, for a routine to find the array by."""
        return [self.address(view), *(Stride(view.buffer, step) for step in view.steps)]

    def entry(self, numbers: Numbers, point: Point) -> Atom:
        """The entry that broadcasting puts at this point."""
        if not isinstance(numbers, Strided):
            return numbers
        own = zip(numbers.shape, point[len(point) - numbers.ndim :], strict=True)
        return self.load(numbers, tuple(0 if length == 1 else index for length, index in own))

    def tabulate(self, shape: Shape, dtype: DType, compute: Callable[[Point], Atom]) -> Strided:
        result = self.allocate(shape, dtype)
        self.each(shape, lambda point: self.store(result, point, compute(point)))
        return result

    def full(self, shape: Shape, dtype: DType, number: float) -> Strided:
        return self.tabulate(shape, dtype, lambda point: constant(number, dtype))

    def copy(self, view: Strided, dtype: DType | None = None) -> Strided:
        dtype = view.dtype if dtype is None else dtype
        return self.tabulate(view.shape, dtype, lambda point: self.load(view, point))

    def with_dtype(self, view: Strided, dtype: DType) -> Strided:
        return view if view.dtype == dtype else self.copy(view, dtype)

    def watch_all(self, view: Strided, may_underflow: bool = False) -> None:
        """As `watch`, for results that were summed in memory or came from a routine."""
        if self.watched:
            load = partial(self.load, view)
            self.each(view.shape, lambda at: self.watch(load(at), may_underflow=may_underflow))

    def fitted(self, numbers: Numbers, shape: Shape) -> Numbers:
        """Checks that these can be assigned to an array of this shape."""
        if not isinstance(numbers, Strided):
            return numbers
        surplus = max(numbers.ndim - len(shape), 0)
        for own, wanted in zip(numbers.shape[::-1], [*shape[::-1], *[1] * surplus], strict=False):
            if own != 1:
                self.same_length(own, wanted)
        return numbers.without(range(surplus))

    def apart_from(self, target: Strided, numbers: Numbers) -> Numbers:
        """The same numbers, in memory that writing to `target` leaves alone."""
        if isinstance(numbers, Strided) and can_meet(numbers, target):
            return self.copy(numbers)
        return numbers

    def assign(self, target: Strided, numbers: Numbers, combine: str | None = None) -> None:
        if combine is None and numbers == target:
            return
        source = self.apart_from(target, self.fitted(numbers, target.shape))
        self.each(target.shape, lambda at: self.store(target, at, self.entry(source, at), combine))
        if combine is not None:
            self.watch_all(target)

    def normal_axis(self, axis: int, ndim: int) -> int:
        if not -ndim <= axis < ndim:
            raise Abandon
        return axis % ndim


def can_meet(a: Strided, b: Strided) -> bool:
    """As `may_overlap`, while pointers may still be given more targets."""
    return _is_pointer(a.buffer) or _is_pointer(b.buffer) or may_overlap(a.buffer, b.buffer)


def _is_pointer(buffer: Buffer) -> bool:
    return buffer.role is Role.POINTER if buffer.base is None else _is_pointer(buffer.base)
