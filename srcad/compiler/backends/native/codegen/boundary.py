"""The builtin around a program: it tests and unpacks the arguments, and packs the results.

The builtin `ENTRY` takes the function's arguments, and then a `Run` if it has callbacks. It returns
`MISMATCH` for arguments that its signature does not cover, and `ABANDONED` if it gave up.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from srcad.compiler.backends.native.callsites import (
    ABANDONED,
    ENTRY,
    MISMATCH,
    CallSite,
    is_plain_tuple,
)
from srcad.compiler.backends.native.codegen.program import program_text
from srcad.compiler.backends.native.loops.indices import DType
from srcad.compiler.backends.native.loops.nodes import Invoke, Role, walk
from srcad.compiler.backends.native.lowering.function import Lowered
from srcad.compiler.backends.native.signatures import (
    LONGEST,
    Assumption,
    Layout,
    Signature,
    Unknown,
)
from srcad.compiler.backends.native.support.cpython import permanent
from srcad.compiler.backends.native.support.emit import (
    I1,
    I8,
    I64,
    NULL,
    PTR,
    Strided,
    Term,
    Value,
    stack_slot,
    storage_type,
)
from srcad.compiler.backends.native.support.engine import new_module
from srcad.compiler.backends.native.support.frame import Frame
from srcad.compiler.backends.native.support.objects import (
    C_CONTIGUOUS,
    WRITEABLE,
    call_python,
    has_flags,
    is_array,
    make_array,
    make_scalar,
    make_tuple,
    read_array,
    read_scalar,
    tuple_item,
    wrap_array,
)
from srcad.compiler.backends.native.support.textual import add_text, call_text
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array, Scalar


def build_module(function: ir.Function, signature: Signature, lowered: Lowered) -> Any:
    module, program = new_module(), lowered.program
    frame = Frame.builtin(module, ENTRY, len(function.params) + bool(lowered.callsites))
    builder, unpacker = frame.builder, _Unpacker(frame)
    for position, (param, assumption) in enumerate(zip(function.params, signature, strict=True)):
        unpacker.read(frame.arguments[position], param, assumption, position in lowered.written)
    for position, buffer in enumerate(program.outputs):
        if buffer.role is Role.RESULT:
            _define_result(frame, position, buffer.dtype, len(buffer.shape))
    invoked = {statement.routine for statement in walk(program.body) if type(statement) is Invoke}
    for number, site in enumerate(lowered.callsites):
        if f"callback.{number}" in invoked:
            _define_callback(frame, number, site)
    add_text(frame, program_text(program))

    results, abandoned = stack_slot(builder, I64, len(program.outputs) + 1), stack_slot(builder, I8)
    abandoned.store(I8(0))
    unknowns = [unpacker.unknowns[unknown] for unknown in lowered.unknowns]
    run = frame.arguments[-1] if lowered.callsites else NULL
    call_text(frame, "body", [*unpacker.values, *unknowns, run, results, abandoned])
    unpacker.leave_unless(abandoned.load(I8).eq(0), ABANDONED)

    objects = dict(zip(function.params, frame.arguments, strict=False))
    for position, value in enumerate(lowered.returned):
        objects[value] = _packed(frame, results.offset(position, I64), value.kind)
    (returned,) = function.body.yields
    flat = returned if is_plain_tuple(returned) else tuple(ir.values_in(returned))
    frame.finish(_nested(frame, flat, objects))
    return module


class _Unpacker:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.values: list[Value] = []
        self.unknowns: dict[Unknown, Term] = {}
        self.exits: dict[Any, Any] = {}

    def leave_unless(self, condition: Value, answer: Any = MISMATCH) -> None:
        builder = self.frame.builder
        if answer not in self.exits:
            self.exits[answer] = builder.append_basic_block("leave")
            with builder.goto_block(self.exits[answer]):
                self.frame.leave(permanent(builder, answer))
        onward = builder.append_basic_block("on")
        builder.cbranch(condition, onward, self.exits[answer]).set_weights([1 << 20, 1])
        builder.position_at_end(onward)

    def read(self, item: Value, param: ir.Value, assumption: Assumption, is_written: bool) -> None:
        frame, kind = self.frame, param.kind
        if isinstance(kind, Scalar):
            number = read_scalar(frame, item, kind.dtype)
            if isinstance(assumption, int | Unknown):
                self._match([number], [assumption])
            else:
                self.values.append(number)
        elif isinstance(kind, Array):
            assert isinstance(assumption, Layout)
            self.leave_unless(is_array(frame, item, kind.dtype, kind.ndim))
            flags = C_CONTIGUOUS * (assumption.strides is None) | WRITEABLE * is_written
            self.leave_unless(has_flags(frame, item, flags))
            array = read_array(frame, item, kind.dtype, kind.ndim)
            self._match(array.shape, assumption.shape)
            self._match(array.strides, assumption.strides or ())
            self.values.append(array.data)

    def _match(self, numbers: Sequence[Value], assumed: Sequence[int | Unknown]) -> None:
        for number, wanted in zip(numbers, assumed, strict=False):
            actual = Term(self.frame.builder, number)
            if isinstance(wanted, int):
                self.leave_unless(actual.eq(wanted))
            elif wanted in self.unknowns:
                self.leave_unless(actual.eq(self.unknowns[wanted]))
            else:
                self.leave_unless((actual >= wanted.low) & (actual <= LONGEST))
                self.unknowns[wanted] = actual


def _register_type(dtype: DType) -> Any:
    return I1 if dtype.kind == "b" else storage_type(dtype)


def _scalar_object(frame: Frame, number: Value, kind: Scalar) -> Value:
    """A number that may be of either sort is given as NumPy's, if that is a `float` too."""
    python = kind.python or (kind.python is None and kind.dtype.kind != "f")
    return make_scalar(frame, number, kind.dtype, python=python)


def _packed(frame: Frame, word: Term, kind: Any) -> Value:
    if isinstance(kind, Array):
        return word.load(PTR)
    return _scalar_object(frame, word.load(_register_type(kind.dtype)), kind)


def _nested(frame: Frame, operand: ir.Operand, objects: dict[ir.Value, Value]) -> Value:
    if isinstance(operand, tuple):
        return make_tuple(frame, [_nested(frame, item, objects) for item in operand])
    return permanent(frame.builder, None) if operand is None else objects[ir.as_value(operand)]


def _define_result(frame: Frame, position: int, dtype: DType, ndim: int) -> None:
    maker = frame.subroutine(f"result.{position}", [PTR, PTR, *[I64] * ndim])
    maker.function.attributes.add("alwaysinline")
    where_object, where_data, *shape = maker.arguments
    array, layout = make_array(maker, shape, dtype)
    maker.builder.store(array, where_object)
    maker.builder.store(layout.data, where_data)
    maker.finish()


def _fields(kind: Any) -> list[llvm.Type]:
    """An array is passed as its address, its strides and its lengths."""
    return [PTR, *[I64] * (2 * kind.ndim)] if type(kind) is Array else [_register_type(kind.dtype)]


def _define_callback(frame: Frame, number: int, site: CallSite) -> None:
    outputs: list[Any] = [value.kind for value in site.outputs]
    inputs: list[Any] = [value.kind for value in site.inputs]
    pointers = [PTR for kind in outputs for _ in range(1 + kind.ndim)]
    types = [*pointers, *(field for kind in inputs for field in _fields(kind)), PTR]
    callback = frame.subroutine(f"callback.{number}", types)
    callback.function.attributes.add("noinline")
    targets, given = iter(callback.arguments), iter(callback.arguments[len(pointers) :])
    objects = [callback.arguments[-1]]
    for kind in inputs:
        first, *rest = (next(given) for _ in _fields(kind))
        if isinstance(kind, Scalar):
            objects.append(_scalar_object(callback, first, kind))
        else:
            layout = Strided(first, kind.dtype, tuple(rest[kind.ndim :]), tuple(rest[: kind.ndim]))
            objects.append(wrap_array(callback, layout))
    answer = call_python(callback, callback.constant(number), objects)
    for position, kind in enumerate(outputs):
        item = tuple_item(callback, answer, position)
        if isinstance(kind, Scalar):
            fields = [read_scalar(callback, item, kind.dtype)]
        else:
            array = read_array(callback, item, kind.dtype, kind.ndim)
            fields = [array.data, *array.shape]
        for field in fields:
            callback.builder.store(field, next(targets))
    callback.finish()
