"""Reading and writing parts of arrays."""

from __future__ import annotations

import operator
from typing import Any, TypeGuard

import numpy as np

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Operand, Value, as_value, is_basic_index, operand_kind
from srcad.compiler.specialize import calls, primitives
from srcad.compiler.specialize.abstract import Abstract, describe
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import INT, Array, Numeric, Scalar, is_complex, is_integer, kind_of

_ACCUMULATORS = {operator.add: rt.add_to, operator.sub: rt.subtract_from}


def numeric_kind(value: Abstract) -> Numeric:
    kind = operand_kind(value)
    if not isinstance(kind, Scalar | Array):
        raise NotStatic(f"{describe(value)} is used as a number or array")
    return kind


def is_array(value: Abstract) -> TypeGuard[Value]:
    return isinstance(value, Value) and isinstance(value.kind, Array)


def length(machine: Machine, array: Value, axis: int = 0) -> Value:
    if numeric_kind(array).ndim == 0:
        raise NotStatic("a scalar has no length")
    return machine.emit(rt.dim, (array, axis), INT)


def shape(machine: Machine, value: Abstract) -> tuple[Value, ...]:
    return tuple(length(machine, as_value(value), k) for k in range(numeric_kind(value).ndim))


def size(machine: Machine, value: Abstract) -> Operand:
    total, *others = shape(machine, value) or (1,)
    for other in others:
        total = primitives.compute(machine, operator.mul, total, other)
    return total


def to_index(machine: Machine, index: Abstract) -> Operand:
    """The index as it is now: a list becomes an array, so later edits do not reach it."""
    if isinstance(index, tuple):
        return tuple(primitives.as_numeric(machine, item) for item in index)
    return primitives.as_numeric(machine, index)


def indexed_kind(array: Array, index: Operand) -> Numeric:
    items = index if isinstance(index, tuple) else (index,)
    try:
        kind = kind_of(np.zeros((1,) * array.ndim, array.dtype)[tuple(map(_sample_index, items))])
    except IndexError as error:
        raise NotStatic(f"indexing fails: {error}") from None
    assert kind is not None
    if isinstance(kind, Scalar):
        return kind
    if is_basic_index(index):
        return Array(kind.dtype, kind.ndim, array.contiguous and _selects_rows(items))
    return Array(kind.dtype, kind.ndim, kind.ndim == 1)


def _sample_index(item: Operand) -> Any:
    kind = operand_kind(item)
    if isinstance(item, slice):
        parts = item.start, item.stop, item.step
        if all(part is None or is_integer(operand_kind(part)) for part in parts):
            return slice(None)
    elif is_integer(kind):
        return 0
    elif isinstance(kind, Array) and kind.ndim and kind.dtype.kind in "biu":
        return np.full((1,) * kind.ndim, kind.dtype.kind == "b", kind.dtype)
    elif item is None or item is ...:
        return item
    raise NotStatic(f"{describe(item)} is used as an index")


def _selects_rows(items: tuple[Operand, ...]) -> bool:
    """Whether the index is integers, then at most one unit-step slice, then whole axes."""
    rest = [item for item in items if item is not None]
    while rest and is_integer(operand_kind(rest[0])):
        del rest[0]
    if rest and isinstance(rest[0], slice) and rest[0].step is None:
        del rest[0]
    return all(item is ... or item == slice(None) for item in rest)


def read(machine: Machine, array: Value, index: Abstract) -> Value:
    if isinstance(array.kind, Scalar):
        if array.kind.python is not False and not machine.derived:
            raise NotStatic("a Python number is indexed")
        array = primitives.compute(machine, np.array, array)
    kind, index = numeric_kind(array), to_index(machine, index)
    assert isinstance(kind, Array)
    return machine.emit(operator.getitem, (array, index), indexed_kind(kind, index))


def as_builtin(machine: Machine, number: Value) -> Abstract:
    """Python's own number for one of NumPy's."""
    return primitives.apply(machine, type(numeric_kind(number).dtype.type(0).item()), number)


def write(
    machine: Machine, array: Value, index: Abstract, value: Abstract, how: Any = operator.setitem
) -> None:
    """Emits one of the four primitive writes."""
    if not isinstance(array.kind, Array):
        raise NotStatic(f"an item of {describe(array)} is assigned")
    index, value = to_index(machine, index), primitives.as_numeric(machine, value)
    target, source = indexed_kind(array.kind, index), numeric_kind(value)
    if is_complex(source) and not is_complex(target):
        raise NotStatic("a complex value is stored in a real array")
    if source.ndim and isinstance(target, Scalar):
        raise NotStatic("an array is stored in one element")
    machine.emit(how, (array, index, value), None)


def can_accumulate(machine: Machine, function: Any, target: Abstract, value: Abstract) -> bool:
    """Whether `target += value` can be one write, with no separate sum."""
    entry, kind = machine.lookup(function), operand_kind(value)
    if function not in _ACCUMULATORS or entry is None or entry.user:
        return False
    into = numeric_kind(target)
    fits = isinstance(kind, Scalar | Array) and kind.ndim <= into.ndim
    return fits and into.dtype.kind in "fc" and is_complex(kind) <= is_complex(into)


def accumulate(machine: Machine, function: Any, array: Value, index: Abstract, value: Any) -> None:
    write(machine, array, index, value, _ACCUMULATORS[function])


def update(machine: Machine, function: Any, array: Value, value: Abstract) -> None:
    """`array op= value`, which overwrites the array."""
    value = primitives.as_numeric(machine, value)
    if can_accumulate(machine, function, array, value):
        accumulate(machine, function, array, ..., value)
        return
    write(machine, array, ..., updated(machine, function, array, value))


def updated(machine: Machine, function: Any, array: Value, value: Abstract) -> Abstract:
    """`array op value`, which must fit back into the array."""
    result = calls.call(machine, function, (array, value), {})
    kind, into = numeric_kind(result), numeric_kind(array)
    fits = kind.ndim == into.ndim and np.can_cast(kind.dtype, into.dtype, "same_kind")
    if not fits or function is operator.matmul:
        raise NotStatic(f"a {kind} cannot be stored back into a {into}")
    return result
