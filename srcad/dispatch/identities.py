"""Text by which another process can tell that an object is the one that code was compiled for."""

from __future__ import annotations

import enum
import hashlib
import sys
import types
from typing import Any

import numpy as np

from srcad.dispatch import jobs
from srcad.kinds import is_heap_type
from srcad.rules.entry import Entry

_WRITTEN_OUT = (
    *(bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType),
    *(np.dtype, np.finfo, np.iinfo, types.UnionType, types.NotImplementedType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType),
    types.MemberDescriptorType,
)


class Unrecognizable(Exception):
    """Nothing but its address tells this object from others."""


def identity(value: Any) -> str:
    cls = type(value)
    if isinstance(value, enum.Enum):
        return f"{identity(cls)}.{value.name}={_if_constant(value.value)}"
    if isinstance(value, np.generic):
        return f"{value.dtype!r}({value.tobytes()!r})"
    if isinstance(value, (*_WRITTEN_OUT, jobs.Job)):
        return hex(value) if type(value) is int else f"{cls.__name__} {value!r}"
    if cls in (tuple, frozenset, dict):
        items = [identity(item) for item in (value.items() if cls is dict else value)]
        return f"{cls.__name__}({', '.join(sorted(items) if cls is frozenset else items)})"
    if cls is slice:
        return "slice" + identity((value.start, value.stop, value.step))
    if cls is types.CodeType:
        return _code(value)
    if cls is types.FunctionType:
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).items())
        return f"{_named(value)} {_code(value.__code__)} {[*map(_if_constant, defaults)]}"
    if cls is types.MethodType:
        return identity((value.__func__, value.__self__))
    if cls is types.BuiltinFunctionType:
        return f"{value.__qualname__} of {identity(value.__self__)}"
    if isinstance(value, types.ModuleType):
        return _module(value.__name__)
    if isinstance(value, type):
        return " < ".join(map(_class, value.__mro__))
    if cls is Entry:
        return f"{value.form.name}{identity((value.function, value.gradient, value.jvp))}"
    if cls in (property, staticmethod, classmethod):
        return cls.__name__  # what they hold is read, and checked, on its own
    if cls is np.ufunc or cls is type(np.sum):
        return f"{_named(value)} {getattr(value, 'types', '')} {_module('scipy')}"
    return f"{identity(cls)} {_name_in_module(value)}"


def _if_constant(value: Any) -> str:
    """An object that can change is never built into code, so its class says enough."""
    if type(value) is tuple:
        return f"({', '.join(map(_if_constant, value))})"
    is_constant = isinstance(value, (*_WRITTEN_OUT, np.generic, np.ufunc, frozenset))
    if is_constant or isinstance(value, types.BuiltinFunctionType | types.ModuleType):
        return identity(value)
    if isinstance(value, enum.Enum):
        return f"{_named(type(value))}.{value.name}"
    return _named(value if callable(value) and hasattr(value, "__name__") else type(value))


def _module(name: Any) -> str:
    package = sys.modules.get(str(name).partition(".")[0])
    return f"{name} {vars(package).get('__version__') if package else None}"


def _named(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or value.__name__
    return f"{_module(getattr(value, '__module__', None))} {name}"


def _code(code: types.CodeType) -> str:
    parts = (
        *(code.co_filename, code.co_qualname, code.co_firstlineno, code.co_linetable),
        *(code.co_code, code.co_exceptiontable, code.co_consts, code.co_flags),
        *(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
    )
    text = ascii([identity(part) if type(part) is tuple else part for part in parts])
    return hashlib.sha256(text.encode()).hexdigest()


def _class(cls: type) -> str:
    """Its members' names, and the defaults with which the specialiser makes instances."""
    if not is_heap_type(cls):
        return _named(cls)
    members = vars(cls)
    names = sorted((name, type(member).__name__) for name, member in members.items())
    fields = [
        (field.name, field.init, field.kw_only, field.default, field.default_factory)
        for field in members.get("__dataclass_fields__", {}).values()
    ]
    facts = members.get("_fields"), tuple(members.get("_field_defaults", {}).items()), *fields
    # Pickling and copying leave `__slotnames__` behind.
    shown = [pair for pair in names if pair[0] != "__slotnames__"]
    return f"{_named(cls)} {shown} {_if_constant(facts)}"


def _name_in_module(value: Any) -> str:
    for module in (getattr(value, "__module__", None), type(value).__module__):
        for name, member in vars(sys.modules.get(str(module), sys)).items():
            if member is value:
                return f"{module}.{name}"
    raise Unrecognizable(type(value).__name__)
