"""Truth, comparisons and arithmetic on abstract values."""

from __future__ import annotations

import enum
import operator
from numbers import Number
from types import MethodType
from typing import Any

import gast
import numpy as np

from srcad.compiler.ir.nodes import Value, operand_kind
from srcad.compiler.specialize import (
    arrays,
    attributes,
    calls,
    choices,
    containers,
    lists,
    outside,
    populations,
    primitives,
    queues,
)
from srcad.compiler.specialize.abstract import (
    Abstract,
    Closure,
    Conflict,
    Either,
    External,
    Handle,
    NumberType,
    Partial,
    Ref,
    describe,
    is_constant,
    is_leaf,
)
from srcad.compiler.specialize.machine import Machine, plain_entry
from srcad.errors import NotStatic
from srcad.kinds import BOOL, Opaque, Scalar, is_heap_type
from srcad.rules.entry import Effect

FUNCTIONS: dict[type, Any] = {
    gast.Add: operator.add,
    gast.Sub: operator.sub,
    gast.Mult: operator.mul,
    gast.Div: operator.truediv,
    gast.FloorDiv: operator.floordiv,
    gast.Mod: operator.mod,
    gast.Pow: operator.pow,
    gast.MatMult: operator.matmul,
    gast.LShift: operator.lshift,
    gast.RShift: operator.rshift,
    gast.BitAnd: operator.and_,
    gast.BitOr: operator.or_,
    gast.BitXor: operator.xor,
    gast.USub: operator.neg,
    gast.UAdd: operator.pos,
    gast.Invert: operator.invert,
    gast.Lt: operator.lt,
    gast.LtE: operator.le,
    gast.Gt: operator.gt,
    gast.GtE: operator.ge,
    gast.Eq: operator.eq,
    gast.NotEq: operator.ne,
}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_ON_OBJECTS = (operator.add, operator.sub, operator.mul, operator.truediv)
_ARRAY_HOOKS = (
    *("__array__", "__array_ufunc__", "__array_priority__", "__array_interface__"),
    *("__array_struct__", "__array_wrap__", "__buffer__", "__getitem__", "__getattr__"),
)


def truth(machine: Machine, value: Abstract) -> Abstract:
    """A bool, or a boolean scalar."""
    if isinstance(value, Either):
        return choices.by_cases(machine, value, lambda each: truth(machine, each))
    if isinstance(value, Value):
        kind = arrays.numeric_kind(value)
        if isinstance(kind, Scalar) and kind.dtype == bool:
            return value
        return machine.emit(bool, (value,), BOOL)
    if isinstance(value, Ref | External) and (
        outside.appended(machine, value) or lists.is_long(machine, value)
    ):
        return truth(machine, containers.length(machine, value))
    if containers.is_sequence(value) or queues.is_queue(value):
        return bool(containers.items_of(machine, value))
    if containers.is_dict(value):
        return bool(containers.keys_of(machine, value))
    if is_constant(value):
        return bool(value)
    custom = any(attributes.has_special(machine, value, name) for name in ("__bool__", "__len__"))
    if isinstance(value, Closure | Partial | External | Ref) and not custom:
        return True
    raise NotStatic(f"the truth of {describe(value)} is needed")


def negate(machine: Machine, value: Abstract) -> Abstract:
    condition = truth(machine, value)
    if isinstance(condition, Value):
        return machine.emit(operator.not_, (condition,), BOOL)
    return not condition


def identical(machine: Machine, left: Abstract, right: Abstract) -> bool:
    if left is right and not isinstance(left, int | float | str | tuple):
        return True
    if isinstance(left, External) and isinstance(right, External):
        reads = left.read, right.read
        if all(read.parent is not None and type(read.value) is not MethodType for read in reads):
            return machine.inputs.compared.setdefault(reads, left.read.value is right.read.value)
    elif all(isinstance(each, External) or _is_unique(each) for each in (left, right)):
        return False
    for this, other in ((left, right), (right, left)):
        is_other_class = isinstance(this, type) and not issubclass(this, Number | np.generic)
        if isinstance(other, NumberType) and is_other_class:
            return False
        if isinstance(other, Conflict | Either) or (type(other) is Handle and this is not None):
            break
        singleton = is_constant(this) and not isinstance(this, int | float | complex | str | tuple)
        kind = operand_kind(other)
        maybe_bool = isinstance(other, Value) and isinstance(kind, Scalar) and kind.dtype == bool
        if singleton or (isinstance(this, bool) and not maybe_bool):
            return this is other
    raise NotStatic(f"the identity of {describe(left)} and {describe(right)} is compared")


def _is_unique(value: Abstract) -> bool:
    """Whether this is an object that the code has made, and that nothing else stands for."""
    return isinstance(value, Ref) and not (value.frozen or value.is_copied)


def compare(machine: Machine, op: Any, left: Abstract, right: Abstract) -> Abstract:
    if isinstance(left, Either):
        return choices.by_cases(machine, left, lambda each: compare(machine, op, each, right))
    if isinstance(right, Either):
        return choices.by_cases(machine, right, lambda each: compare(machine, op, left, each))
    if isinstance(op, gast.Is | gast.IsNot) or _compares_identity(machine, op, left):
        same = populations.are_same(machine, left, right)
        if same is not None:
            return same if isinstance(op, gast.Is | gast.Eq) else negate(machine, same)
    if isinstance(op, gast.Is | gast.IsNot):
        return identical(machine, left, right) == isinstance(op, gast.Is)
    if isinstance(op, gast.In | gast.NotIn):
        found = containers.contains(machine, right, left)
        return found if isinstance(op, gast.In) else negate(machine, found)
    return binary(machine, FUNCTIONS[type(op)], left, right)


def _compares_identity(machine: Machine, op: Any, item: Abstract) -> bool:
    if not (isinstance(op, gast.Eq | gast.NotEq) and isinstance(item, Ref)) or not (
        item.item or item.is_record
    ):
        return False
    return all(attributes.home_of(machine, item, name) is object for name in ("__eq__", "__ne__"))


def unary(machine: Machine, function: Any, operand: Abstract) -> Abstract:
    if is_leaf(operand):
        return calls.call(machine, function, (operand,), {})
    return attributes.call_special(machine, operand, _method(function))


def binary(machine: Machine, function: Any, left: Abstract, right: Abstract) -> Abstract:
    sides = left, right
    if _is_defined_by_a_namedtuple(machine, function, left, right):
        return _overloaded(machine, function, left, right)
    if any(map(is_text, sides)):
        return _on_text(machine, function, left, right)
    plain = [is_leaf(side) or containers.is_sequence(side) for side in sides]
    if all(map(is_leaf, sides)) or (all(plain) and any(map(_takes_sequences, sides))):
        return calls.call(machine, function, sides, {})
    if is_constant(sides):
        return calls.adopt(machine, primitives.evaluate_now(function.__name__, function, sides, {}))
    if all(plain) or (any(map(containers.is_sequence, sides)) and any(map(is_constant, sides))):
        return containers.combine(machine, function, left, right)
    is_with_token = function in (operator.eq, operator.ne) and any(map(_equals_only_itself, sides))
    if is_with_token and any(isinstance(operand_kind(side), Scalar) for side in sides):
        return function is operator.ne
    return _overloaded(machine, function, left, right)


def _is_defined_by_a_namedtuple(
    machine: Machine, function: Any, left: Abstract, right: Abstract
) -> bool:
    def defines(side: Abstract, method: str) -> bool:
        return isinstance(side, tuple) and attributes.has_special(machine, side, method)

    if function in _COMPARISONS:  # Python falls back from one comparison on another
        methods = [_method(comparison) for comparison in _COMPARISONS]
        return any(defines(side, method) for side in (left, right) for method in methods)
    return defines(left, _method(function)) or defines(right, _method(function, "r"))


def _method(function: Any, prefix: str = "") -> str:
    return f"__{prefix}{function.__name__.rstrip('_')}__"


def _equals_only_itself(value: Abstract) -> bool:
    is_member = isinstance(value, enum.Enum) and type(value).__eq__ is object.__eq__
    return value is None or is_member


def _takes_sequences(value: Abstract) -> bool:
    kind = operand_kind(value)
    return arrays.is_array(value) or (
        isinstance(kind, Scalar) and kind.python is False and kind.dtype.kind in "fc"
    )


def is_text(value: Abstract) -> bool:
    return isinstance(value, str) or operand_kind(value) == Opaque(str)


def _on_text(machine: Machine, function: Any, left: Abstract, right: Abstract) -> Abstract:
    if is_constant((left, right)):
        return primitives.evaluate_now(function.__name__, function, (left, right), {})
    if function in (operator.eq, operator.ne):
        other = right if isinstance(left, str) else left
        if isinstance(operand_kind(other), Scalar) or containers.is_sequence(other):
            return function is operator.ne
    joined = function is operator.add and is_text(left) and is_text(right)
    if joined or (function is operator.mod and isinstance(left, str)):
        operands = primitives.to_operand(machine, (left, right))
        return machine.emit(
            function, operands, Opaque(str), entry=plain_entry(function, Effect.NONE)
        )
    raise NotStatic(f"{function.__name__} is applied to text")


def _overloaded(machine: Machine, function: Any, left: Abstract, right: Abstract) -> Abstract:
    classes = containers.class_of(left), containers.class_of(right)
    subclass_first = classes[0] is not classes[1] and issubclass(classes[1], classes[0])
    if not subclass_first and attributes.has_special(machine, left, _method(function)):
        result = attributes.call_special(machine, left, _method(function), right)
    elif function not in _COMPARISONS and getattr(operand_kind(left), "python", False):
        result = attributes.call_special(machine, right, _method(function, "r"), left)
    elif function in _ON_OBJECTS and _is_left_to_the_object(machine, left, right):
        number = primitives.apply(
            machine, type(arrays.numeric_kind(left).dtype.type(0).item()), left
        )
        result = attributes.call_special(machine, right, _method(function, "r"), number)
    elif function is operator.matmul and arrays.is_array(left) and _is_sparse(classes[1]):
        result = attributes.call_special(machine, right, "__rmatmul__", left)
    else:
        result = NotImplemented
    if result is NotImplemented:
        raise NotStatic(f"{function.__name__} is applied to {describe(left)} and {describe(right)}")
    return result


def _is_left_to_the_object(machine: Machine, number: Any, other: Abstract) -> bool:
    """NumPy gives Python's own number to the operator of an object that is unlike an array."""
    kind = operand_kind(number)
    if not (
        isinstance(kind, Scalar) and kind.dtype.char in "dDl" and isinstance(other, Ref | External)
    ):
        return False
    is_plain = all(map(is_heap_type, containers.class_of(other).__mro__[:-1]))
    return is_plain and not any(attributes.home_of(machine, other, name) for name in _ARRAY_HOOKS)


def _is_sparse(cls: type) -> bool:
    """NumPy leaves a product to SciPy's sparse matrices, for their `__array_priority__`."""
    return cls.__module__.startswith("scipy.sparse._")


def in_place(machine: Machine, function: Any, target: Abstract, value: Abstract) -> Abstract:
    """`target op= value`: overwrites an array or list, and makes a new number."""
    if arrays.is_array(target) and function is not operator.matmul:
        arrays.update(machine, function, target, value)
        return target
    if containers.is_list(target) and function is operator.add:
        containers.extend(machine, target, value)
        return target
    special = _method(function, "i")
    if arrays.is_array(target) or attributes.has_special(machine, target, special):
        return attributes.call_special(machine, target, special, value)
    return binary(machine, function, target, value)
