"""The builtin around a program: it tests and unpacks the arguments, and packs the results.

The builtin `ENTRY` takes the function's arguments, then a table of streams if it draws, and then a
`Run` if it has callbacks. It returns `MISMATCH` for arguments that its signature does not cover,
and `ABANDONED` if it gave up.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from srcad.compiler.affine.forms import INDEX, DType
from srcad.compiler.backends.native.callsites import (
    ABANDONED,
    ENTRY,
    MISMATCH,
    CallSite,
    is_plain_tuple,
)
from srcad.compiler.backends.native.codegen.program import program_text
from srcad.compiler.backends.native.loops.indices import real_dtype
from srcad.compiler.backends.native.loops.nodes import Invoke, programs_in, walk
from srcad.compiler.backends.native.lowering.function import Lowered
from srcad.compiler.backends.native.signatures import (
    LONGEST,
    Assumption,
    Layout,
    Signature,
    Unknown,
)
from srcad.compiler.backends.native.support.cpython import permanent, python_api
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
    make_complex,
    make_scalar,
    make_tuple,
    read_array,
    read_complex,
    read_scalar,
    tuple_item,
    wrap_array,
)
from srcad.compiler.backends.native.support.textual import add_text, call_text
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array, Scalar, is_complex


def build_module(function: ir.Function, signature: Signature, lowered: Lowered) -> Any:
    module, program = new_module(), lowered.program
    extras = bool(lowered.draws) + bool(lowered.callsites)
    frame = Frame.builtin(module, ENTRY, len(function.params) + extras)
    if lowered.draws:
        table = frame.arguments[len(function.params)]
        frame.state["streams"] = read_array(frame, table, INDEX, 0).data
    builder, unpacker = frame.builder, _Unpacker(frame)
    for position, (param, assumption) in enumerate(zip(function.params, signature, strict=True)):
        unpacker.read(frame.arguments[position], param, assumption, position in lowered.written)
    for value, (buffer, *_) in lowered.returned.items():
        if isinstance(value.kind, Array):
            _define_result(frame, program.outputs.index(buffer), value.kind, len(buffer.shape))
    statements = walk([statement for each in programs_in(program) for statement in each.body])
    invoked = {statement.routine for statement in statements if type(statement) is Invoke}
    # An inner loop reports an error by leaving an exception set, and carrying on.
    may_be_raising = any(routine.startswith("ufunc.") for routine in invoked)
    for number, site in enumerate(lowered.callsites):
        if f"callback.{number}" in invoked:
            _define_callback(frame, number, site, may_be_raising)
    add_text(frame, program_text(program))

    results, abandoned = stack_slot(builder, I64, len(program.outputs) + 1), stack_slot(builder, I8)
    abandoned.store(I8(0))
    unknowns = [unpacker.unknowns[unknown] for unknown in lowered.unknowns]
    run = frame.arguments[-1] if lowered.callsites else NULL
    call_text(frame, "body", [*unpacker.values, *unknowns, run, results, abandoned])
    if may_be_raising:
        _fail_if_raising(frame)
    unpacker.leave_unless(abandoned.load(I8).eq(0), ABANDONED)

    objects = dict(zip(function.params, frame.arguments, strict=False))
    for value, buffers in lowered.returned.items():
        words = [results.offset(program.outputs.index(buffer), I64) for buffer in buffers]
        objects[value] = _packed(frame, words, value.kind)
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
            numbers = _read_number(frame, item, kind)
            if isinstance(assumption, int | Unknown):
                self._match(numbers, [assumption])
            else:
                self.values += numbers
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
    return I1 if dtype.kind == "b" else storage_type(real_dtype(dtype))


def _fail_if_raising(frame: Frame) -> None:
    frame.acquire_gil()
    frame.fail_if(python_api(frame.builder, "PyErr_Occurred", PTR).ne(NULL))


def _read_number(frame: Frame, item: Value, kind: Scalar) -> list[Value]:
    if is_complex(kind):
        return read_complex(frame, item, kind.dtype)
    return [read_scalar(frame, item, kind.dtype)]


def _scalar_object(frame: Frame, parts: list[Value], kind: Scalar) -> Value:
    """A number that may be of either sort is given as NumPy's, if that is a builtin too."""
    python = kind.python or (kind.python is None and kind.dtype.kind not in "fc")
    if is_complex(kind):
        return make_complex(frame, parts, kind.dtype, python=python)
    return make_scalar(frame, parts[0], kind.dtype, python=python)


def _packed(frame: Frame, words: list[Term], kind: Any) -> Value:
    if isinstance(kind, Array):
        return words[0].load(PTR)
    return _scalar_object(frame, [word.load(_register_type(kind.dtype)) for word in words], kind)


def _nested(frame: Frame, operand: ir.Operand, objects: dict[ir.Value, Value]) -> Value:
    if isinstance(operand, tuple):
        return make_tuple(frame, [_nested(frame, item, objects) for item in operand])
    return permanent(frame.builder, None) if operand is None else objects[ir.as_value(operand)]


def _define_result(frame: Frame, position: int, kind: Array, ndim: int) -> None:
    """A complex array's buffer has one more axis than its `kind`."""
    maker = frame.subroutine(f"result.{position}", [PTR, PTR, *[I64] * ndim])
    maker.function.attributes.add("alwaysinline")
    where_object, where_data, *shape = maker.arguments
    array, layout = make_array(maker, shape[: kind.ndim], kind.dtype)
    maker.builder.store(array, where_object)
    maker.builder.store(layout.data, where_data)
    maker.finish()


def _fields(kind: Any) -> list[llvm.Type]:
    """An array is passed as its address, its strides and its lengths."""
    if type(kind) is Array:
        return [PTR, *[I64] * (2 * kind.ndim)]
    return [_register_type(kind.dtype)] * (1 + is_complex(kind))


def _define_callback(frame: Frame, number: int, site: CallSite, may_be_raising: bool) -> None:
    outputs: list[Any] = [value.kind for value in site.outputs]
    inputs: list[Any] = [value.kind for value in site.inputs]
    pointers = [
        PTR
        for kind in outputs
        for _ in range(1 + kind.ndim if type(kind) is Array else len(_fields(kind)))
    ]
    types = [*pointers, *(field for kind in inputs for field in _fields(kind)), PTR]
    callback = frame.subroutine(f"callback.{number}", types)
    callback.function.attributes.add("noinline")
    targets, given = iter(callback.arguments), iter(callback.arguments[len(pointers) :])
    objects = [callback.arguments[-1]]
    if may_be_raising:
        _fail_if_raising(callback)
    for kind in inputs:
        first, *rest = (next(given) for _ in _fields(kind))
        if isinstance(kind, Scalar):
            objects.append(_scalar_object(callback, [first, *rest], kind))
        else:
            # The strides of a complex array count its real numbers.
            steps = (Term(callback.builder, n) >> is_complex(kind) for n in rest[: kind.ndim])
            layout = Strided(first, kind.dtype, tuple(rest[kind.ndim :]), tuple(steps))
            objects.append(wrap_array(callback, layout))
    answer = call_python(callback, callback.constant(number), objects)
    for position, kind in enumerate(outputs):
        item = tuple_item(callback, answer, position)
        if isinstance(kind, Scalar):
            fields = _read_number(callback, item, kind)
        else:
            array = read_array(callback, item, kind.dtype, kind.ndim)
            fields = [array.data, *array.shape]
        for field in fields:
            callback.builder.store(field, next(targets))
    callback.finish()
