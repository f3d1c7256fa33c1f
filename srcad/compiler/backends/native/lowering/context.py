"""What the lowering of a function shares, and what the lowering of one call is given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, TypeVar

import numpy as np

from srcad.compiler.affine.forms import INDEX, DType, Index, Linear, Var
from srcad.compiler.backends.native.callsites import CallSite, is_native_dtype
from srcad.compiler.backends.native.loops.indices import (
    DOUBLE,
    Atom,
    Const,
    constant,
    dtype_of,
    known,
)
from srcad.compiler.backends.native.loops.nodes import Buffer
from srcad.compiler.backends.native.lowering.builder import Builder, Numbers, Point
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.ownership import LoopUses, Ownership
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.lowering.views import Shape, Strided, shape_of
from srcad.compiler.ir import nodes as ir
from srcad.datatypes import dataclass
from srcad.kinds import Array, Scalar, kind_of

_LARGEST_LITERAL = 256


@dataclass
class Lessons:
    """What earlier attempts at lowering the same function found out."""

    # For a carried array or a stack, which items of its layout change as the program runs.
    varying: dict[ir.Value, set[int]] = field(default_factory=lambda: defaultdict(set))
    # The carried arrays that cannot be copied, and the stacks that cannot keep just a place.
    by_pointer: set[ir.Value] = field(default_factory=set)
    by_copy: set[ir.Value] = field(default_factory=set)
    # The shapes of carried arrays that start undefined.
    shapes: dict[ir.Value, Shape] = field(default_factory=dict)
    written: set[ir.Value] = field(default_factory=set)
    # Whether machine code may draw random numbers itself.
    draws: bool = True
    # The subroutines lowered so far, each with the signature that it serves.
    procedures: dict[Any, Any] = field(default_factory=dict)


class Context(Builder):
    def __init__(self, ownership: Ownership, lessons: Lessons) -> None:
        super().__init__()
        self.ownership = ownership
        self.lessons = lessons
        self.values: dict[ir.Value, Any] = {}
        self.callsites: list[CallSite] = []
        self.calls_back_often = False
        self.draws: list[ir.Call] = []
        # The products that are made only when they are used, with the calls that use them.
        self.deferred: dict[ir.Call, ir.Call] = {}
        # For a vector whose sum can be had without its entries, that sum with one axis.
        self.known_sums: dict[Strided, Strided] = {}
        # For the result of an inner branch, the cell of the outer result that it becomes.
        self.cells: dict[ir.Value, Any] = {}
        self.loop_uses: list[LoopUses] = []
        self.watched_by_caller: frozenset[str] = frozenset()
        # Why a call is made through Python.
        self.reasons: dict[ir.Call, str] = {}
        self.capacities: dict[Buffer, float] = defaultdict(int)
        # Buffers whose address is kept by something at this depth of loops.
        self.kept: list[tuple[Buffer, int]] = []
        # The buffers that each pass of a loop overwrites with the next value of a parameter.
        self.recycled: dict[Buffer, ir.Value] = {}

    def read(self, operand: ir.Operand) -> Any:
        return ir.map_values(operand, self.values.__getitem__)

    def number(self, operand: Any) -> Atom:
        if isinstance(operand, (Linear, Const)):
            return operand  # type: ignore[return-value]
        if isinstance(operand, Strided) and operand.ndim == 0:
            return self.load(operand)
        kind = kind_of(operand)
        if kind is None or kind.ndim or not is_native_dtype(kind.dtype):
            raise NotLowered(f"an argument is a {type(operand).__name__}")
        if type(operand) is int and not -(2**63) <= operand < 2**63:
            raise NotLowered("an integer has over 64 bits")
        return constant(operand, kind.dtype)

    def integer(self, operand: Any) -> Index:
        number = self.number(operand)
        if dtype_of(number).kind not in "iu":
            raise NotLowered("an index or length is not an integer")
        return as_index(self.cast(number, INDEX))

    def lengths(self, shape: Any) -> Shape:
        items = shape if isinstance(shape, list | tuple) else (shape,)
        lengths = tuple(self.moderate(self.integer(item)) for item in items)
        for length in lengths:
            self.check(self.apply("greater_equal", length, 0))
        return lengths

    def numbers(self, operand: Any) -> Numbers:
        """An array or a number, from anything that `np.asarray` takes."""
        if type(operand) is Var or isinstance(operand, Strided):
            return operand
        if type(operand) is float:
            return constant(operand, DOUBLE)
        if isinstance(operand, Listed):
            return operand.as_array()
        if isinstance(operand, np.ndarray) and operand.ndim:
            if not 0 < operand.size <= _LARGEST_LITERAL:
                raise NotLowered("an argument is a large constant")
            operand = list(operand)
        if isinstance(operand, list | tuple):
            return self.stacked([self.numbers(item) for item in operand])
        return self.number(operand)

    def array(self, operand: Any) -> Strided:
        numbers = self.numbers(operand)
        return numbers if isinstance(numbers, Strided) else self.cell(numbers)

    def stacked(
        self, items: Sequence[Numbers], axis: int = 0, dtype: DType | None = None
    ) -> Strided:
        if not items:
            raise NotLowered("a list is empty")
        if dtype is None:
            dtype = np.result_type(*map(numeric_dtype, items))
        shape = shape_of(items[0])
        for item in items[1:]:
            shape = self.same_shape(shape, shape_of(item))
        axis = self.normal_axis(axis, len(shape) + 1)
        result = self.allocate((*shape[:axis], len(items), *shape[axis:]), dtype)
        for position, item in enumerate(items):
            self.assign(result.at(axis, position), item)
        return result

    def same_shape(self, a: Shape, b: Shape) -> Shape:
        if len(a) != len(b):
            raise Abandon
        return tuple(map(self.same_length, a, b))


class Listed:
    """A run-time list, which NumPy functions read as an array."""

    def as_array(self) -> Strided:
        raise NotImplementedError


def numeric_dtype(numbers: Numbers) -> DType:
    return numbers.dtype if isinstance(numbers, Strided) else dtype_of(numbers)


def setting(operand: Any) -> Any:
    """The value of an argument that has to be known at compile time, such as an axis."""
    if isinstance(operand, list | tuple):
        return tuple(map(setting, operand))
    if isinstance(operand, Linear | Strided | ir.Value):
        raise NotLowered("an option is known only at run time")
    return operand if known(operand) is None else known(operand)


@dataclass(slots=True)
class Site:
    """One call that is being lowered."""

    build: Context
    call: ir.Call

    @property
    def dtype(self) -> DType:
        kind = self.call.results[0].kind
        assert type(kind) is Scalar or type(kind) is Array
        return kind.dtype

    @property
    def is_written(self) -> bool:
        """Whether anything may write to the result."""
        return self.build.ownership.is_written(self.call.results[0])

    def map(self, compute: Callable[..., Atom], *operands: Any) -> Numbers:
        """The result of applying a function to operands that broadcast together."""
        build, inputs = self.build, [*map(self.build.numbers, operands)]
        if Strided not in map(type, inputs):
            return build.cast(compute(*inputs), self.dtype)

        def at(point: Point) -> Atom:
            return build.cast(compute(*[build.entry(item, point) for item in inputs]), self.dtype)

        shape = build.broadcast(map(shape_of, inputs))
        if not shape:
            return at(())
        views = [item.stretched(shape) for item in inputs if isinstance(item, Strided)]
        # Along an axis that every operand repeats on, one entry serves.
        distinct = tuple(
            1 if not self.is_written and all(view.repeats(k) for view in views) else length
            for k, length in enumerate(shape)
        )
        result = build.tabulate(distinct, self.dtype, at)
        return result if distinct == shape else result.stretched(shape)


Lowering = Callable[..., Any]
L = TypeVar("L", bound=Lowering)

LOWERINGS: dict[Any, list[Lowering]] = {}


def lowers(*functions: Any) -> Callable[[L], L]:
    """Declares `lowering(site, *args)` for callables, their classes, or their entries' names.

    If it does not take a call's arguments, or raises `NotLowered`, the next one declared is tried.
    """

    def register(lowering: L) -> L:
        for function in functions:
            LOWERINGS.setdefault(function, []).append(lowering)
        return lowering

    return register
