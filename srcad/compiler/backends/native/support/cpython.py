"""The C interfaces of Python and NumPy, as compiled code sees them."""

from __future__ import annotations

import builtins
import ctypes
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.compiler.backends.native.support.emit import Builder, Term, Type, Value, address_of, call
from srcad.compiler.backends.native.support.engine import Library
from srcad.compiler.backends.native.support.symbols import symbol_family

# An object's own fields follow its header, whose last word is its type.
HEADER = object.__basicsize__
TUPLE_ITEMS = tuple.__basicsize__
_METH_FASTCALL = 0x80
# Positions in NumPy's table of functions, which its ABI fixes.
_NUMPY_SLOTS = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
    "_PyDataType_GetArrFuncs": 365,
}


def _python_function(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


capsule_name: Callable[[object], bytes] = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    _python_function("PyCapsule_GetName")
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    _python_function("PyCapsule_GetPointer")
)


def capsule_pointer(capsule: object) -> int:
    return int(_capsule_pointer(capsule, capsule_name(capsule)))


def numpy_function(name: str) -> int:
    table = capsule_pointer(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API)
    return int(ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[_NUMPY_SLOTS[name]])


def _permanent_object(name: str) -> int:
    space, _, member = name.partition(".")
    if space == "dtype":
        return id(np.dtype(member))
    found = getattr({"numpy": np, "builtins": builtins}.get(space), member, _permanent_object)
    return id(found)


_PYTHON = symbol_family(__name__, "python", _python_function)
_NUMPY = symbol_family(__name__, "numpy", numpy_function)
_OBJECT = symbol_family(__name__, "object", _permanent_object)


def python_api(builder: Builder, name: str, result: Type, *arguments: Value) -> Term:
    """Calls a function of Python's or NumPy's C API. Nearly all of them need the GIL."""
    prefix = _NUMPY if name in _NUMPY_SLOTS else _PYTHON
    return call(builder, prefix + name, result, *arguments)


def permanent(builder: Builder, value: Any) -> Term:
    """A borrowed reference to a builtin constant, a numeric dtype, or a Python or NumPy type."""
    if isinstance(value, np.dtype):
        name, value = f"dtype.{value.char}", np.dtype(value.char)
    elif isinstance(value, type):
        name = f"{value.__module__}.{value.__name__}"
    else:
        name = f"builtins.{value}"
    if _permanent_object(name) != id(value):
        raise ValueError(f"{value!r} has no fixed address; pass it as a constant")
    return address_of(builder, _OBJECT + name)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def as_builtin(library: Library, name: str, constants: Sequence[object] = ()) -> Callable[..., Any]:
    """The function of `Frame.builtin(module, name, ...)` as a Python builtin.

    Its code reaches `constants[i]` as `frame.constant(i)`. It keeps the library alive.
    """
    definition = _MethodDefinition(name.encode(), library.address(name), _METH_FASTCALL, None)
    pointer, reference = ctypes.c_void_p, ctypes.py_object
    create = ctypes.PYFUNCTYPE(reference, pointer, reference, reference)
    # A builtin reads its definition while it dies, after it has let go of `self` but before it
    # lets go of `__module__`. So the definition rides on the latter.
    module = _ModuleName("srcad")
    module.definition = definition
    function: Callable[..., Any] = create(_python_function("PyCFunction_NewEx"))(
        ctypes.addressof(definition), (*constants, library, module), module
    )
    return function


class _ModuleName(str):
    definition: _MethodDefinition
