"""Emits the arithmetic that both transforms need, with its kinds and shapes."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Hashable, Iterator
from dataclasses import field, replace
from typing import Any, TypeVar, overload

import numpy as np

from srcad import runtime as rt
from srcad.budgets import Budget
from srcad.compiler.analysis import effects
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.errstate import errors_are_watched
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Number,
    Operand,
    Origin,
    Value,
    as_value,
    operand_kind,
)
from srcad.compiler.optimize.settings import Settings
from srcad.compiler.specialize import Machine, arrays, primitives
from srcad.compiler.specialize.abstract import as_operand
from srcad.datatypes import dataclass
from srcad.kinds import Array, Kind, Scalar, Stack, is_complex

_Labelled = TypeVar("_Labelled", bound=Operand)
_DOUBLES = (np.dtype(np.float64), np.dtype(np.complex128))


@dataclass
class Builder:
    machine: Machine
    shapes: Shapes
    settings: Settings
    # Whether `chain` was made plain somewhere, so that a NaN in the result may be spurious.
    optimistic: bool = field(default=False, init=False)
    # Whether the function expects undefined values, so that the careful form is taken at once.
    is_wary: bool = field(default=False, init=False)
    # Whether a NaN made now is sure to show in the unit's result: no user's code sees it first.
    shows_nan: bool = field(default=True, init=False)
    # Whether the block at hand is to be differentiated more than once.
    is_higher_order: bool = field(default=False, init=False)
    # Under a budget, the most that the backward sweeps so far will hold.
    saved_bytes: float = field(default=0, init=False)
    # What a rule on numbers came to, by its entry and the kinds of its operands.
    inlined_partials: dict[Hashable, Block] = field(default_factory=dict, init=False)

    @contextlib.contextmanager
    def keeping_to(self, budget: Budget | None) -> Iterator[None]:
        before, self.settings = self.settings, replace(self.settings, budget=budget)
        try:
            yield
        finally:
            self.settings = before

    @contextlib.contextmanager
    def deriving(self, block: Block) -> Iterator[None]:
        machine = self.machine
        before = machine.derived, machine.origin
        machine.derived = True
        try:
            with machine.inside(block):
                yield
        finally:
            machine.derived, machine.origin = before

    def watch_errors(self, block: Block) -> None:
        """Keeps unread arithmetic, if a handler or the caller could see it go wrong."""
        inputs = self.machine.inputs
        is_watched = errors_are_watched()
        inputs.fact(inputs.constant(errors_are_watched), "{0}()", None, is_watched)
        if is_watched or self.machine.ignored_handlers:
            effects.watch_errors(block)

    def at(self, origin: Origin | None) -> None:
        self.machine.origin = origin

    def apply(self, function: Any, *args: Operand, **kwargs: Operand) -> Operand:
        """Emits a call and infers its kind. A call on constants is made at once."""
        return as_operand(primitives.apply(self.machine, function, *args, **kwargs))

    def compute(self, function: Any, *args: Operand, **kwargs: Operand) -> Value:
        """As `apply`, for a call whose result is known only at run time."""
        return as_value(self.apply(function, *args, **kwargs))

    @overload
    def emit(self, function: Any, *args: Operand) -> None: ...
    @overload
    def emit(self, function: Any, *args: Operand, kind: Kind) -> Value: ...
    def emit(self, function: Any, *args: Operand, kind: Kind | None = None) -> Value | None:
        """Emits a call just as it is given."""
        return self.machine.emit(function, args, kind)

    def repeat(self, call: Call, *args: Operand) -> Value:
        """The same view, of another array."""
        (result,) = call.results
        kind, base = result.kind, operand_kind(args[0])
        assert isinstance(kind, Array) and isinstance(base, Array)
        dtype = arrays.numeric_kind(call.subject).dtype
        like = Array(base.dtype if kind.dtype == dtype else kind.dtype, kind.ndim)
        kind = kind if base.contiguous else like
        view: Value = self.machine.emit(call.function, args, kind, call.kwargs, call.entry)
        return view

    def read(self, array: Operand, index: Operand) -> Value:
        return arrays.read(self.machine, as_value(array), index)

    def shape(self, value: Operand) -> tuple[Operand, ...]:
        return arrays.shape(self.machine, value)

    def size(self, shape: tuple[Operand, ...]) -> Operand:
        return functools.reduce(functools.partial(self.apply, operator.mul), shape or (1,))

    def require(self, condition: Operand) -> None:
        """Where `condition` is false, hopeful code gives way to the code as it was written."""
        self.emit(rt.require, condition)
        call = self.machine.block.body[-1]
        assert isinstance(call, Call)
        call.is_watched = True

    def zeros(self, like: Operand) -> Operand:
        kind = arrays.numeric_kind(like)
        if isinstance(kind, Scalar):
            zero = kind.dtype.type(0)
            number: Number = zero.item() if kind.dtype in _DOUBLES else zero
            return number
        fresh = Array(kind.dtype, kind.ndim, True)
        return self.emit(np.zeros, self.shape(like), kind.dtype, kind=fresh)

    def zero_item(self, array: Operand) -> Operand:
        """The zero that clears a part of the array."""
        return self.zeros(arrays.numeric_kind(array).dtype.type(0))

    @overload
    def copy(self, value: Value) -> Value: ...
    @overload
    def copy(self, value: Operand) -> Operand: ...
    def copy(self, value: Operand) -> Operand:
        """A snapshot, in C order, of an array; a number as it is."""
        kind = operand_kind(value)
        if not isinstance(kind, Array):
            return value
        return self.emit(rt.snapshot, value, kind=Array(kind.dtype, kind.ndim, True))

    def add(self, a: Operand, b: Operand, like: Value) -> Operand:
        return self.as_kind(self.apply(operator.add, a, b), like)

    def conjugate(self, value: Operand) -> Operand:
        return self.apply(np.conjugate, value) if is_complex(operand_kind(value)) else value

    def reduce_to(self, g: Operand, like: Operand, has_its_shape: bool = False) -> Operand:
        """A cotangent with the shape and kind of `like`, from one of what it was broadcast to."""
        if _are_like_numbers(g, like):
            return g
        given, wanted = arrays.numeric_kind(g).ndim, arrays.numeric_kind(like).ndim
        if given and not wanted:
            g = self.apply(np.sum, g)
        elif given < wanted:
            g = self.apply(np.broadcast_to, g, self.shape(like))
        elif given > wanted or (given and not has_its_shape):
            kind = Array(arrays.numeric_kind(g).dtype, wanted)
            g = self.emit(rt.unbroadcast, g, self.shape(like), kind=kind)
        return self.as_kind(g, like)

    def spread_to(self, t: Operand, like: Operand, has_its_shape: bool = False) -> Operand:
        """A tangent with the shape and kind of `like`, from one that broadcasts to it."""
        given, wanted = arrays.numeric_kind(t).ndim, arrays.numeric_kind(like).ndim
        t = self.in_dtype(t, arrays.numeric_kind(like).dtype)
        if wanted and (given < wanted or not has_its_shape):
            t = self.apply(np.broadcast_to, t, self.shape(like))
        return self.as_kind(t, like)

    @overload
    def in_dtype(self, value: Value, dtype: np.dtype[Any]) -> Value: ...
    @overload
    def in_dtype(self, value: Operand, dtype: np.dtype[Any]) -> Operand: ...
    def in_dtype(self, value: Operand, dtype: np.dtype[Any]) -> Operand:
        kind = arrays.numeric_kind(value)
        if kind.dtype == dtype:
            return value
        if type(value) is not Value:
            number: Number = rt.cast(value, dtype)
            return number
        result = Array(dtype, kind.ndim) if isinstance(kind, Array) else Scalar(dtype)
        return self.emit(rt.cast, value, dtype, kind=result)

    def as_kind(self, value: Operand, like: Operand) -> Operand:
        """In the dtype of `like`, and an array without axes only if `like` is one."""
        if _are_like_numbers(value, like):
            return value
        kind = arrays.numeric_kind(like)
        if isinstance(kind, Scalar) and arrays.is_array(value):
            value = self.read(value, ())
        value = self.in_dtype(value, kind.dtype)
        if isinstance(kind, Array) and not arrays.is_array(value):
            value = self.emit(np.array, value, kind=Array(kind.dtype, 0, True))
        return value

    def same_shape(self, a: Operand, b: Operand) -> bool:
        return _are_like_numbers(a, b) or self.shapes.same(self.shapes.of(a), self.shapes.of(b))


def _are_like_numbers(a: Operand, b: Operand) -> bool:
    """Whether both are scalars of one dtype, as most values of a long program are."""
    first, second = operand_kind(a), operand_kind(b)
    return type(first) is Scalar and type(second) is Scalar and first.dtype == second.dtype


def derivative_kind(kind: Kind) -> Kind:
    """The widest kind that a tangent or cotangent of such a value can have."""
    if isinstance(kind, Stack):
        return Stack(derivative_kind(kind.item))
    if isinstance(kind, Array):
        return Array(kind.dtype, kind.ndim)
    assert isinstance(kind, Scalar)
    return Scalar(kind.dtype, None if kind.dtype in _DOUBLES else False)


def label(operand: _Labelled, role: str, of: Value) -> _Labelled:
    """Names a new value after the one it belongs to, as `d_x`."""
    value: Operand = operand
    if type(value) is Value and value.name is None and value.role is None:
        value.role, value.of = role, of
    return operand


def label_if_named(operand: Operand, role: str, of: Value) -> Operand:
    """As `label`, but the derivative of a nameless value is named for how it is computed."""
    return operand if of.name is None and of.role is None else label(operand, role, of)
