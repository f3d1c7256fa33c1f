"""Python objects in compiled code: reading them, making them and calling them.

Every object made here belongs to the frame (see `Frame.own`), so callers count no references.
A scalar has the `storage_type` of its dtype, except that a bool is an i1.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.compiler.backends.native.support import heap
from srcad.compiler.backends.native.support.cpython import (
    HEADER,
    TUPLE_ITEMS,
    permanent,
    python_api,
)
from srcad.compiler.backends.native.support.emit import (
    F64,
    I1,
    I8,
    I32,
    I64,
    NULL,
    PTR,
    VOID,
    Builder,
    Record,
    Strided,
    Term,
    Value,
    Variable,
    address_of,
    c_strides,
    coerce,
    count,
    product,
    stack_array,
    storage_type,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.frame import STATE, Frame, acquire
from srcad.compiler.backends.native.support.routines import Group

C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400
_ARRAY = {
    "data": PTR,
    "ndim": I32,
    "shape": PTR,
    "strides": PTR,
    "base": PTR,
    "dtype": PTR,
    "flags": I32,
}

_group = Group("objects", Effort.LEAST)
_views = Group("views", Effort.LEAST)


def _array_fields(builder: Builder, array: Value) -> Record:
    return Record(builder, Term(builder, array).offset(HEADER), _ARRAY)


def _has_type(frame: Frame, item: Value, cls: type) -> Value:
    """Whether the object's type is exactly this type of Python's or NumPy's."""
    builder = frame.builder
    return Term(builder, item).offset(HEADER - 8).load(PTR).eq(permanent(builder, cls)).value


def is_array(frame: Frame, item: Value, dtype: np.dtype[Any], ndim: int) -> Value:
    """Whether the object is an exact, aligned `ndarray` of this dtype and number of axes."""
    builder = frame.builder
    answer = Variable(builder, I1(0))
    with builder.if_then(_has_type(frame, item, np.ndarray)):
        fields = _array_fields(builder, item)
        # An unpickled dtype is a new object, so compare its kind, byte order and size instead.
        descriptor = fields["dtype"].offset(HEADER)
        kind, order = descriptor.offset(8).load(I8), descriptor.offset(10).load(I8)
        foreign = ord(">" if np.little_endian else "<")
        same = kind.eq(ord(dtype.kind)) & order.ne(foreign)
        same &= descriptor.offset(24).load(I64).eq(dtype.itemsize)
        answer.set(same & fields["ndim"].eq(ndim) & has_flags(frame, item, ALIGNED))
    return answer.get().value


def has_flags(frame: Frame, array: Value, flags: int) -> Value:
    return (_array_fields(frame.builder, array)["flags"] & flags).eq(flags).value


def read_array(frame: Frame, array: Value, dtype: np.dtype[Any], ndim: int) -> Strided:
    """The layout of an array that passes `is_array`. Nothing is checked or copied."""
    fields = _array_fields(frame.builder, array)
    lengths, steps, shift = fields["shape"], fields["strides"], dtype.itemsize.bit_length() - 1
    shape = [lengths.offset(axis, I64).load(I64).value for axis in range(ndim)]
    in_bytes = [steps.offset(axis, I64).load(I64) for axis in range(ndim)]
    # Complex entries may lie a whole number and a half apart, which must match no signature.
    if dtype.kind == "c":
        in_bytes = [(n & dtype.itemsize - 1).eq(0).select(n, 1 << 62) for n in in_bytes]
    strides = [(n >> shift).value for n in in_bytes]
    return Strided(fields["data"].value, dtype, tuple(shape), tuple(strides))


def read_scalar(frame: Frame, item: Value, dtype: np.dtype[Any]) -> Value:
    """A Python or NumPy number, or an array without axes, converted to a real dtype.

    What is no such number raises `TypeError`, and an integer beyond 64 bits `OverflowError`.
    """
    builder, failed = frame.builder, Variable(frame.builder, I1(0))
    frame.acquire_gil()
    if dtype.kind == "f":
        number = _read_float(builder, item, failed.slot)
        number = number.cast("fptrunc", storage_type(dtype))
    elif dtype.kind == "b":
        truth = python_api(builder, "PyObject_IsTrue", I32, item)
        failed.set(truth < 0)
        number = truth > 0
    else:
        number = _read_integer(builder, item, failed.slot, dtype == np.uint64)
        number = number.cast("trunc", storage_type(dtype))
    frame.fail_if(failed.get())
    return number.value


def make_scalar(frame: Frame, number: Value, dtype: np.dtype[Any], *, python: bool) -> Value:
    """A builtin float, int or bool if `python`, else the NumPy scalar of a real dtype."""
    builder, value = frame.builder, Term(frame.builder, number, storage_type(dtype))
    if dtype.kind == "b" and python:
        return value.ne(0).select(permanent(builder, True), permanent(builder, False)).value
    frame.acquire_gil()
    if not python:
        stored = value.cast("zext", I8) if dtype.kind == "b" else value
        data = stack_array(builder, [stored], stored.type)
        made = python_api(builder, "PyArray_Scalar", PTR, data, permanent(builder, dtype), NULL)
    elif dtype.kind == "f":
        made = python_api(builder, "PyFloat_FromDouble", PTR, value.cast("fpext", F64))
    elif dtype.kind == "u":
        made = python_api(builder, "PyLong_FromUnsignedLongLong", PTR, value.cast("zext", I64))
    else:
        made = python_api(builder, "PyLong_FromLongLong", PTR, value.cast("sext", I64))
    return frame.own(made)


def read_complex(frame: Frame, item: Value, dtype: np.dtype[Any]) -> list[Value]:
    """The real and imaginary parts of any number."""
    number = Term(frame.builder, call_python(frame, permanent(frame.builder, complex), [item]))
    part = storage_type(np.finfo(dtype).dtype)
    return [number.offset(HEADER + 8 * k).load(F64).cast("fptrunc", part).value for k in (0, 1)]


def make_complex(
    frame: Frame, parts: Sequence[Value], dtype: np.dtype[Any], *, python: bool
) -> Value:
    builder = frame.builder
    frame.acquire_gil()
    if python:
        return frame.own(python_api(builder, "PyComplex_FromDoubles", PTR, *parts))
    data = stack_array(builder, parts, parts[0].type)
    return frame.own(
        python_api(builder, "PyArray_Scalar", PTR, data, permanent(builder, dtype), NULL)
    )


def make_array(frame: Frame, shape: Sequence[Value], dtype: np.dtype[Any]) -> tuple[Value, Strided]:
    """A new C-ordered `ndarray` that owns its data, and its layout."""
    builder = frame.builder
    frame.acquire_gil()
    lengths = stack_array(builder, shape)
    array = frame.own(_new_array(builder, permanent(builder, dtype), len(shape), lengths))
    data = _array_fields(builder, array)["data"].value
    strides = tuple(map(coerce, c_strides(builder, shape)))
    return array, Strided(data, dtype, tuple(map(coerce, shape)), strides)


def wrap_array(frame: Frame, layout: Strided) -> Value:
    """An `ndarray` that views this call's memory, for `call_python`.

    Should it outlive the call, as in a traceback, its contents mean nothing, but the call's heap
    is kept for it.
    """
    builder = frame.builder
    steps = [product(builder, [stride, layout.dtype.itemsize]) for stride in layout.strides]
    geometry = len(steps), stack_array(builder, layout.shape), stack_array(builder, steps)
    dtype = permanent(builder, layout.dtype)
    return frame.own(_view(builder, frame.state.address, dtype, *geometry, layout.data))


def make_tuple(frame: Frame, items: Sequence[Value]) -> Value:
    frame.acquire_gil()
    return frame.own(_new_tuple(frame.builder, stack_array(frame.builder, items, PTR), len(items)))


def tuple_item(frame: Frame, items: Value, index: int) -> Value:
    """A borrowed item of what is known to be a long enough tuple."""
    return Term(frame.builder, items).offset(TUPLE_ITEMS + 8 * index).load(PTR).value


def call_python(frame: Frame, function: Value, arguments: Sequence[Value]) -> Value:
    """Returns `function(*arguments)`. If that raises, so does the compiled call."""
    builder = frame.builder
    frame.acquire_gil()
    vector = stack_array(builder, arguments, PTR)
    return frame.own(_call(builder, function, vector, len(arguments)))


def _note_failure(builder: Builder, suspect: Term, failed: Term) -> None:
    with builder.if_then(suspect, likely=False):
        failed.store(python_api(builder, "PyErr_Occurred", PTR).ne(NULL))


@_group.routine(F64, PTR, PTR)
def _read_float(builder: Builder, item: Term, failed: Term) -> Value:
    number = python_api(builder, "PyFloat_AsDouble", F64, item)
    _note_failure(builder, number.eq(-1), failed)
    return number


@_group.routine(I64, PTR, PTR, I1)
def _read_integer(builder: Builder, item: Term, failed: Term, unsigned: Term) -> Value:
    number = Variable(builder, 0)
    with builder.if_else(unsigned) as (wide, signed):
        with wide:
            number.set(python_api(builder, "PyLong_AsUnsignedLongLongMask", I64, item))
        with signed:
            number.set(python_api(builder, "PyLong_AsLongLong", I64, item))
    _note_failure(builder, number.get().eq(-1), failed)
    return number.get()


def _from_descriptor(builder: Builder, dtype: Term, *layout: Value) -> Term:
    python_api(builder, "Py_IncRef", VOID, dtype)
    cls = permanent(builder, np.ndarray)
    return python_api(builder, "PyArray_NewFromDescr", PTR, cls, dtype, *layout, NULL)


@_group.routine(PTR, PTR, I32, PTR)
def _new_array(builder: Builder, dtype: Term, ndim: Term, shape: Term) -> Value:
    return _from_descriptor(builder, dtype, ndim, shape, NULL, NULL, I32(0))


@_group.routine(PTR, PTR, I64)
def _new_tuple(builder: Builder, items: Term, length: Term) -> Value:
    made = python_api(builder, "PyTuple_New", PTR, length)
    with builder.if_then(made.ne(NULL)), count(builder, 0, length) as index:
        item = items.offset(index, PTR).load(PTR)
        python_api(builder, "Py_IncRef", VOID, item)
        made.offset(TUPLE_ITEMS).offset(index, PTR).store(item)
    return made


@_views.routine(PTR, PTR, PTR, I64)
def _call(builder: Builder, function: Term, items: Term, length: Term) -> Value:
    arguments = _new_tuple(builder, items, length)
    with builder.if_then(arguments.eq(NULL)):
        builder.ret(NULL)
    result = python_api(builder, "PyObject_Call", PTR, function, arguments, NULL)
    python_api(builder, "Py_DecRef", VOID, arguments)
    return result


@_views.routine(VOID, PTR)
def _drop_keeper(builder: Builder, keeper: Term) -> None:
    inherited = Variable(builder, python_api(builder, "PyCapsule_GetContext", PTR, keeper))
    with builder.if_then(inherited.get().ne(NULL)):
        heap.give_back(builder, inherited.slot)


@_views.routine(PTR, PTR, PTR, I32, PTR, PTR, PTR)
def _view(builder: Builder, address: Term, dtype: Term, *rest: Term) -> Value:
    ndim, shape, strides, data = rest
    state = Record(builder, address, STATE)
    acquire(builder, address)
    with builder.if_then(state["keeper"].eq(NULL)):
        destructor = address_of(builder, _drop_keeper.declared_in(builder.module))
        state["keeper"] = python_api(builder, "PyCapsule_New", PTR, address, NULL, destructor)
        with builder.if_then(state["keeper"].eq(NULL)):
            builder.ret(NULL)
    # Given null, which only an empty array can have, NumPy would allocate.
    data = data.eq(NULL).select(dtype, data)
    view = _from_descriptor(builder, dtype, ndim, shape, strides, data, I32(WRITEABLE))
    with builder.if_then(view.ne(NULL)):
        python_api(builder, "Py_IncRef", VOID, state["keeper"])
        python_api(builder, "PyArray_SetBaseObject", I32, view, state["keeper"])
    return view
