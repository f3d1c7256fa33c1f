"""How the operations of a sweep apply to values that have a leading axis of directions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import Call, Operand, Value, as_value, operand_kind, values_in
from srcad.compiler.specialize import arrays
from srcad.errors import NotStatic
from srcad.kinds import Array, is_integer
from srcad.rules.entry import Form

_ALL = slice(None)


class Carrier:
    """`wide` has, for each value that depends on a direction, the array of all `count` of them."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.wide: dict[Value, Value] = {}
        self.count: Operand = None

    def has(self, operand: Operand) -> bool:
        return any(value in self.wide for value in values_in(operand))

    def __getitem__(self, operand: Operand) -> Value:
        return self.wide[as_value(operand)]

    def spread(self, operand: Operand) -> Value:
        """With the axis, whether or not it differs from one direction to the next."""
        if self.has(operand):
            return self[operand]
        shape = self.count, *self.builder.shape(operand)
        return self.builder.compute(np.broadcast_to, operand, shape)

    def aligned(self, operand: Operand, ndim: int) -> Operand:
        """Ready to be broadcast against a wide value that had `ndim` axes."""
        if not self.has(operand):
            return operand
        missing = ndim - _ndim(operand)
        wide = self[operand]
        return self.builder.read(wide, (_ALL, *[None] * missing)) if missing else wide

    def one(self, value: Value, position: Operand) -> Operand:
        """The value along one direction, with the kind that it had."""
        found = self.builder.as_kind(self.builder.read(self.wide[value], position), value)
        return self.builder.copy(found) if getattr(value.kind, "contiguous", False) else found


# A rule takes the call's own arguments, and returns None for a form that it does not handle.
Rule = Callable[..., Operand | None]
_RULES: dict[Any, Rule] = {}


def _rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def results(carrier: Carrier, call: Call, keeps_dtype: bool = True) -> list[Value] | None:
    if call.entry.user or call.unpack or not call.results:
        return None
    (result,), function = call.results, call.entry.function
    is_comparison = call.entry.form is Form.ZERO and isinstance(function, np.ufunc)
    if call.entry.form is Form.ELEMENTWISE or is_comparison or function is np.where:
        found = _elementwise(carrier, call)
    elif function in _RULES:
        try:
            found = _RULES[function](carrier, function, *call.args, **call.kwargs)
        except TypeError as error:  # a keyword that the rule does not take
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            found = None
    else:
        found = None
    dtype = arrays.numeric_kind(result).dtype
    if found is None:
        return None
    return [as_value(carrier.builder.in_dtype(found, dtype) if keeps_dtype else found)]


def _ndim(operand: Operand) -> int:
    return arrays.numeric_kind(operand).ndim


def _elementwise(carrier: Carrier, call: Call) -> Operand | None:
    function, ndim = call.entry.function, _ndim(call.results[0])
    if call.kwargs or not (isinstance(function, np.ufunc) or function in (np.where, rt.chain)):
        return None
    args = [carrier.aligned(arg, ndim) for arg in call.args]
    is_operator = getattr(call.function, "__module__", None) == "_operator"
    return carrier.builder.apply(call.function if is_operator else function, *args)


def _wide_index(carrier: Carrier, index: Operand) -> tuple[Operand, ...] | None:
    """Index arrays that stand apart would move their axes in front of the directions."""
    items = index if type(index) is tuple else (index,)
    kinds = [operand_kind(item) for item in items]
    advanced = [k for k, kind in enumerate(kinds) if isinstance(kind, Array) or is_integer(kind)]
    has_array = any(isinstance(kind, Array) for kind in kinds)
    if carrier.has(index) or (has_array and advanced[-1] - advanced[0] >= len(advanced)):
        return None
    return _ALL, *items


def write(carrier: Carrier, call: Call) -> None:
    target, (index, value) = call.subject, call.args[1:]
    assert isinstance(target.kind, Array)
    wide_index, ndim = _wide_index(carrier, index), arrays.indexed_kind(target.kind, index).ndim
    if wide_index is None or _ndim(value) > ndim:
        raise NotStatic("a write cannot carry many directions")
    place = ... if index is ... else wide_index
    carrier.builder.emit(call.function, carrier[target], place, carrier.aligned(value, ndim))


@_rule(operator.getitem)
def _read(carrier: Carrier, function: Any, array: Value, index: Operand) -> Operand | None:
    wide_index = _wide_index(carrier, index)
    if wide_index is None:
        return None
    found = carrier.builder.read(carrier[array], wide_index)
    # One element was a number, which no later write could change.
    is_number = not isinstance(arrays.indexed_kind(array.kind, index), Array)  # type: ignore[arg-type]
    return carrier.builder.copy(found) if is_number else found


@_rule(rt.snapshot, np.copy, rt.cast, float, np.float64, np.float32)
def _copy(carrier: Carrier, function: Any, x: Value, dtype: Any = None) -> Operand | None:
    is_alias = function in (np.float64, np.float32) and arrays.is_array(x)
    return None if is_alias else carrier.builder.copy(carrier[x])


@_rule(np.array)
def _array(carrier: Carrier, function: Any, items: Operand, dtype: Any = None) -> Operand | None:
    def gathered(item: Operand) -> Operand:
        if not isinstance(item, list | tuple):
            return carrier.spread(item)
        return carrier.builder.apply(np.stack, tuple(map(gathered, item)), 1)

    return carrier.builder.copy(gathered(items))


def _shifted(axis: Any) -> Any:
    return tuple(map(_shifted, axis)) if isinstance(axis, tuple | list) else axis + (axis >= 0)


@_rule(np.stack, np.concatenate)
def _join(carrier: Carrier, function: Any, items: Operand, axis: Any = 0) -> Operand | None:
    if type(axis) is not int or not isinstance(items, list | tuple):
        return None
    if not all(map(operand_kind, items)):
        return None
    return carrier.builder.apply(function, tuple(map(carrier.spread, items)), _shifted(axis))


@_rule(np.sum, np.mean)
def _reduce(
    carrier: Carrier, function: Any, x: Value, axis: Any = None, *, keepdims: Any = False
) -> Operand | None:
    if values_in((axis, keepdims)):
        return None
    axes = _shifted(tuple(range(_ndim(x))) if axis is None else axis)
    return carrier.builder.apply(function, carrier[x], axes, keepdims=keepdims)


@_rule(np.cumsum, np.expand_dims, np.squeeze, np.swapaxes)
def _along(carrier: Carrier, function: Any, x: Value, *axes: Any, axis: Any = None) -> Any:
    axes = axes or (0 if axis is None and function is np.cumsum and _ndim(x) == 1 else axis,)
    if values_in(axes) or None in axes or (len(axes) > 1 and function is not np.swapaxes):
        return None
    return carrier.builder.apply(function, carrier[x], *_shifted(axes))


@_rule(np.roll)
def _roll(carrier: Carrier, function: Any, x: Value, shift: Any, axis: Any = None) -> Any:
    axis = 0 if axis is None and _ndim(x) == 1 else axis
    if axis is None or values_in(axis):
        return None
    return carrier.builder.apply(np.roll, carrier[x], shift, _shifted(axis))


@_rule(np.transpose)
def _transpose(carrier: Carrier, function: Any, x: Value, axes: Any = None) -> Operand | None:
    axes = range(_ndim(x))[::-1] if axes is None else axes
    if values_in(axes):
        return None
    return carrier.builder.apply(np.transpose, carrier[x], (0, *_shifted(tuple(axes))))


@_rule(np.real, np.conjugate)
def _same(carrier: Carrier, function: Any, x: Value) -> Operand:
    return carrier.builder.apply(function, carrier[x])


def _lengths(shape: Operand) -> tuple[Operand, ...] | None:
    lengths = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    return lengths if all(is_integer(operand_kind(length)) for length in lengths) else None


@_rule(np.reshape, np.ravel, np.broadcast_to)
def _reshape(carrier: Carrier, function: Any, x: Value, shape: Operand = -1) -> Operand | None:
    if (lengths := _lengths(shape)) is None:
        return None
    if function is np.broadcast_to:
        wide = carrier.aligned(x, len(lengths))
        return carrier.builder.apply(function, wide, (carrier.count, *lengths))
    return carrier.builder.apply(np.reshape, carrier[x], (carrier.count, *lengths))


@_rule(rt.unbroadcast)
def _unbroadcast(carrier: Carrier, function: Any, x: Value, shape: Operand) -> Operand | None:
    if (lengths := _lengths(shape)) is None:
        return None
    builder, wide = carrier.builder, carrier[x]
    if extra := tuple(range(1, 1 + _ndim(x) - len(lengths))):
        wide = builder.compute(np.sum, wide, extra)
    kind = Array(arrays.numeric_kind(x).dtype, len(lengths) + 1)
    return builder.emit(rt.unbroadcast, wide, (carrier.count, *lengths), kind=kind)


@_rule(np.matmul, rt.chain_matmul)
def _matmul(carrier: Carrier, function: Any, a: Operand, b: Operand, *side: int) -> Operand | None:
    if carrier.has(a) == carrier.has(b) or max(_ndim(a), _ndim(b)) > 2:
        return None
    builder, function = carrier.builder, function if side else operator.matmul
    if carrier.has(a):
        return builder.apply(function, carrier[a], b, *side)
    if _ndim(b) == 2:
        return builder.apply(function, a, carrier[b], *side)
    other_side = (1 - each for each in side)
    return builder.apply(function, carrier[b], builder.apply(np.transpose, a), *other_side)
