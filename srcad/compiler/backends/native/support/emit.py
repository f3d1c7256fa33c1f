"""Types and shorthand for writing LLVM IR. All pointers are opaque."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from srcad.datatypes import dataclass

Builder = Any  # an `ir.IRBuilder`
Type = Any  # an `ir.Type`
Value = Any  # an `ir.Value`; most functions here also take a Python number

VOID = ir.VoidType()
I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
PTR = ir.PointerType()
NULL = ir.Constant(PTR, None)


@dataclass(frozen=True, slots=True)
class Strided:
    """An array in memory. `shape` and `strides` hold i64 values or ints, and count elements."""

    data: Value
    dtype: np.dtype[Any]
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]


def storage_type(dtype: np.dtype[Any]) -> Type:
    """How one real element lies in memory; a bool is a byte."""
    if dtype.kind == "f":
        return {4: F32, 8: F64}[dtype.itemsize]
    return ir.IntType(8 * dtype.itemsize)


def coerce(value: Value, type: Type = I64) -> Value:
    """A Python number as a constant of this type; a value as it is."""
    if isinstance(value, Term):
        return value.value
    if isinstance(value, int | float):
        scalar = type.element if isinstance(type, ir.VectorType) else type
        number = int(value) if isinstance(scalar, ir.IntType) else float(value)
        return ir.Constant(type, number if scalar is type else [number] * type.count)
    return value


def known(value: Value) -> Any:
    """The Python number that a value is sure to be, or None."""
    value = value.value if isinstance(value, Term) else value
    if isinstance(value, ir.Constant):
        value = value.constant
    return value if isinstance(value, int | float) else None


def is_float(type: Type) -> bool:
    return (type.element if isinstance(type, ir.VectorType) else type) in (F32, F64)


class Term(ir.Value):  # type: ignore[misc]
    """A value whose Python operators emit instructions. Integers are signed."""

    def __init__(self, builder: Builder, value: Value, type: Type = I64) -> None:
        self.builder = builder
        self.value = coerce(value, type)
        self.type = self.value.type

    def get_reference(self) -> Any:
        return self.value.get_reference()

    def _binary(self, integer: str, real: str, other: Value, swap: bool = False) -> Term:
        operands = self.value, coerce(other, self.type)
        emit = getattr(self.builder, real if is_float(self.type) else integer)
        return Term(self.builder, emit(*(operands[::-1] if swap else operands)))

    def _compare(self, relation: str, other: Value) -> Term:
        if not is_float(self.type):
            emit = self.builder.icmp_signed
        else:
            emit = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return Term(self.builder, emit(relation, self.value, coerce(other, self.type)))

    def __add__(self, other: Value) -> Term:
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Value) -> Term:
        return self._binary("sub", "fsub", other)

    def __rsub__(self, other: Value) -> Term:
        return self._binary("sub", "fsub", other, swap=True)

    def __mul__(self, other: Value) -> Term:
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: Value) -> Term:
        return self._binary("", "fdiv", other)

    def __rtruediv__(self, other: Value) -> Term:
        return self._binary("", "fdiv", other, swap=True)

    def __floordiv__(self, other: Value) -> Term:
        """Rounds towards zero, as machines do."""
        return self._binary("sdiv", "", other)

    def __and__(self, other: Value) -> Term:
        return self._binary("and_", "", other)

    def __or__(self, other: Value) -> Term:
        return self._binary("or_", "", other)

    def __xor__(self, other: Value) -> Term:
        return self._binary("xor", "", other)

    def __lshift__(self, other: Value) -> Term:
        return self._binary("shl", "", other)

    def __rshift__(self, other: Value) -> Term:
        return self._binary("ashr", "", other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Term:
        emit = self.builder.fneg if is_float(self.type) else self.builder.neg
        return Term(self.builder, emit(self.value))

    def __invert__(self) -> Term:
        return self ^ -1

    def __abs__(self) -> Term:
        return intrinsic(self.builder, "fabs", self)

    def __lt__(self, other: Value) -> Term:
        return self._compare("<", other)

    def __le__(self, other: Value) -> Term:
        return self._compare("<=", other)

    def __gt__(self, other: Value) -> Term:
        return self._compare(">", other)

    def __ge__(self, other: Value) -> Term:
        return self._compare(">=", other)

    def eq(self, other: Value) -> Term:
        return self._compare("==", other)

    def ne(self, other: Value) -> Term:
        return self._compare("!=", other)

    def select(self, chosen: Value, otherwise: Value) -> Term:
        type = getattr(chosen, "type", getattr(otherwise, "type", I64))
        choices = coerce(chosen, type), coerce(otherwise, type)
        return Term(self.builder, self.builder.select(self.value, *choices))

    def at_most(self, limit: Value) -> Term:
        """Keeps a NaN."""
        return self._compare(">", limit).select(limit, self)

    def at_least(self, limit: Value) -> Term:
        """Keeps a NaN."""
        return self._compare("<", limit).select(limit, self)

    def cast(self, how: str, type: Type) -> Term:
        """Converts by the instruction `how`, as "zext" or "bitcast"."""
        return Term(self.builder, getattr(self.builder, how)(self.value, type))

    def offset(self, index: Value, element: Type = I8) -> Term:
        moved = self.builder.gep(self.value, [coerce(index)], source_etype=element)
        moved.type = PTR
        return Term(self.builder, moved)

    def load(self, type: Type, align: int | None = None) -> Term:
        return Term(self.builder, self.builder.load(self.value, typ=type, align=align))

    def store(self, value: Value, align: int | None = None) -> None:
        self.builder.store(coerce(value), self.value, align=align)


def stack_slot(builder: Builder, type: Type, count: int = 1) -> Term:
    """Room in the function's own frame, reserved once even if asked for inside a loop."""
    entry = builder.function.entry_basic_block
    slot = ir.AllocaInstr(entry, type if count == 1 else ir.ArrayType(type, count), None, "")
    slot.type = PTR
    entry.instructions.insert(0, slot)
    if builder.block is entry:
        builder.position_at_end(entry)
    return Term(builder, slot)


def stack_array(builder: Builder, values: Sequence[Value], type: Type = I64) -> Term:
    array = stack_slot(builder, type, max(len(values), 1))
    for index, value in enumerate(values):
        array.offset(index, type).store(coerce(value, type))
    return array


class Variable:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, builder: Builder, initial: Value, type: Type = I64) -> None:
        self.type = coerce(initial, type).type
        self.slot = stack_slot(builder, self.type)
        self.set(initial)

    def get(self) -> Term:
        return self.slot.load(self.type)

    def set(self, value: Value) -> None:
        self.slot.store(coerce(value, self.type))


class Record:
    """Named fields at an address, eight bytes apart."""

    def __init__(self, builder: Builder, address: Value, layout: Mapping[str, Type]) -> None:
        self.address = Term(builder, address)
        self.layout = layout

    def field(self, name: str) -> Term:
        return self.address.offset(list(self.layout).index(name), I64)

    def __getitem__(self, name: str) -> Term:
        return self.field(name).load(self.layout[name])

    def __setitem__(self, name: str, value: Value) -> None:
        self.field(name).store(coerce(value, self.layout[name]))


@contextlib.contextmanager
def repeat(builder: Builder) -> Iterator[Any]:
    """Loops for ever. Yields `proceed_if(condition)`, which leaves the loop where it is false."""
    head, done = builder.append_basic_block("loop"), builder.append_basic_block("done")

    def proceed_if(condition: Value) -> None:
        body = builder.append_basic_block("pass")
        builder.cbranch(condition, body, done)
        builder.position_at_end(body)

    builder.branch(head)
    builder.position_at_end(head)
    yield proceed_if
    builder.branch(head)
    builder.position_at_end(done)


@contextlib.contextmanager
def count(builder: Builder, start: Value, stop: Value, step: Value = 1) -> Iterator[Term]:
    """Loops over `range(start, stop, step)`, for a positive step."""
    index = Variable(builder, start)
    with repeat(builder) as proceed_if:
        current = index.get()
        proceed_if(current < stop)
        yield current
        index.set(builder.add(current.value, coerce(step), flags=["nsw"]))


def declare(module: Any, name: str, result: Type, parameters: Sequence[Type]) -> Any:
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, parameters), name)
    return module.globals[name]


def call(builder: Builder, name: str, result: Type, *arguments: Value) -> Term:
    """Calls the symbol `name`, declaring it from the arguments' types. Python ints are i64."""
    values = [coerce(argument) for argument in arguments]
    function = declare(builder.module, name, result, [value.type for value in values])
    return Term(builder, builder.call(function, values))


def call_pointer(builder: Builder, address: Value, result: Type, *arguments: Value) -> Term:
    values = [coerce(argument) for argument in arguments]
    callee = Term(builder, address)
    callee.function_type = ir.FunctionType(result, [value.type for value in values])
    return Term(builder, builder.call(callee, values))


def intrinsic(builder: Builder, name: str, first: Value, *rest: Value) -> Term:
    """Calls an intrinsic whose operands and result have one type, as "sqrt" or "fmuladd"."""
    type = first.type
    operands = [coerce(operand, type) for operand in (first, *rest)]
    return call(builder, f"llvm.{name}.{type_suffix(type)}", type, *operands)


def muladd(a: Term, b: Value, c: Value) -> Term:
    """`a * b + c`, rounded once where the CPU can."""
    return intrinsic(a.builder, "fmuladd", a, b, c)


def spread(number: Term, lanes: int) -> Term:
    """A vector with this number in every lane."""
    builder = number.builder
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, I32(0))
    return Term(builder, builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None)))


def type_suffix(type: Type) -> str:
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{type.element.intrinsic_name}"
    return str(type.intrinsic_name)


def address_of(builder: Builder, symbol: Any) -> Term:
    """The address of a function or variable of this module, or of the outside symbol so named."""
    module = builder.module
    if isinstance(symbol, str):
        symbol = module.globals.get(symbol) or ir.GlobalVariable(module, I8, symbol)
    return Term(builder, ir.FormattedConstant(PTR, symbol.get_reference()))


def static(builder: Builder, name: str, initial: Any, *, constant: bool = False) -> Term:
    """The address of the module's own variable `name`, defined on first use."""
    if name not in builder.module.globals:
        variable = ir.GlobalVariable(builder.module, initial.type, name)
        variable.initializer, variable.linkage = initial, "internal"
        variable.global_constant = constant
    return address_of(builder, name)


def text(builder: Builder, string: str) -> Term:
    data = bytearray(string.encode(errors="backslashreplace") + b"\0")
    name = "text." + hashlib.sha256(data).hexdigest()[:20]
    return static(builder, name, ir.Constant(ir.ArrayType(I8, len(data)), data), constant=True)


def clear(builder: Builder, address: Value, size: Value) -> None:
    fill = builder.module.declare_intrinsic("llvm.memset", [PTR, I64])
    builder.call(fill, [address, I8(0), coerce(size), I1(0)])


def move(builder: Builder, target: Value, source: Value, size: Value) -> None:
    """Copies `size` bytes; the two ranges may overlap."""
    copy = builder.module.declare_intrinsic("llvm.memmove", [PTR, PTR, I64])
    builder.call(copy, [target, source, coerce(size), I1(0)])


def c_strides(builder: Builder, shape: Sequence[Value]) -> tuple[Value, ...]:
    strides: list[Value] = [1]
    for length in reversed(shape[1:]):
        strides.append(product(builder, [strides[-1], length]))
    return tuple(strides[::-1][: len(shape)])


def product(builder: Builder, factors: Sequence[Value]) -> Value:
    """The product of some i64 values, as an int if all of them are known."""
    constant = functools.reduce(int.__mul__, [n for n in map(known, factors) if n is not None], 1)
    result: Value = constant
    for factor in factors:
        if known(factor) is None:
            result = Term(builder, factor) * result
    return result
