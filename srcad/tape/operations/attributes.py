"""Attribute access, which may run properties, descriptors and `__getattr__`."""

from __future__ import annotations

import operator
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.kinds import is_heap_type
from srcad.rules.numpy.writers import FlatEntries
from srcad.tape.libraries import UNSTORED, is_frame
from srcad.tape.operations import unseen_stores
from srcad.tape.operations.indexing import write
from srcad.tape.operations.opaque import call_opaque, refusal_for, taint
from srcad.tape.operations.operands import is_involved
from srcad.tape.refusals import REGISTER_OR_STOP
from srcad.tape.values import structures
from srcad.tape.values.classes import MISSING, find, python_method, special_method

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_PARTS: dict[str, Any] = {"real": np.real, "imag": np.imag, "T": np.transpose}
_RAW_MEMORY = frozenset({"data", "ctypes", "__array_interface__", "__array_struct__"})
_SPECIAL = frozenset({*_PARTS, *_RAW_MEMORY, "flat"})
_INERT = frozenset({ModuleType, list, dict, tuple, str, int, FunctionType, np.dtype, np.ufunc})


def get_attribute(sweep: Sweep, owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind in _INERT:
        return getattr(owner, name)
    if kind is np.ndarray or kind in structures.NUMBERS:
        return _numeric(sweep, owner, name) if name in _SPECIAL else getattr(owner, name)
    if _is_foreign(sweep, owner):
        return call_opaque(sweep, getattr, (owner, name), {}, what=f"{kind.__name__}.{name}")
    for value, refusal in sweep.withheld.get((kind, name), ()) if sweep.withheld else ():
        if structures.stored(owner).get(name) is value:
            sweep.refuse(refusal.what, refusal.cause, refusal.origins, refusal.way_out)
    if name == "data" and UNSTORED in getattr(owner, "__dict__", ()):
        from srcad.tape.libraries.sparse_calls import exposed_data

        return exposed_data(sweep, owner)
    if is_frame(owner) and name not in vars(owner) and find(kind.__mro__, name) is MISSING:
        return call_opaque(sweep, kind.__getattr__, (owner, name), {})  # a column
    if kind is super:
        return _inherited(sweep, owner, name)
    try:
        if custom := python_method(kind, "__getattribute__"):
            return sweep.call(custom, owner, name)
        return usual_attribute(sweep, owner, name)
    except AttributeError:
        fallback = special_method(owner, "__getattr__") if is_heap_type(kind) else None
        if fallback is None:
            raise
    return sweep.call(fallback, name)


def _is_foreign(sweep: Sweep, owner: Any) -> bool:
    """Whether some sweep cannot see how this object holds its numbers."""
    for each in sweep.sweeps:
        if id(owner) in each.tainted or each.is_holder(owner):
            return True
    return isinstance(owner, np.ndarray) and any(each.touches(owner) for each in sweep.sweeps)


def usual_attribute(sweep: Sweep, owner: Any, name: str, /) -> Any:
    """`object.__getattribute__`."""
    kind = type(owner)
    for each in sweep.sweeps:
        if id(owner) in each.last_seen:
            unseen_stores.check(each, owner, name)
    found = find(kind.__mro__, name)
    if type(found) is property and found.fget is not None:
        return sweep.call(found.fget, owner)
    if issubclass(kind, type):
        own = find(owner.__mro__, name)
        if getter := python_method(type(own), "__get__"):
            return sweep.call(getter, own, None, owner)
        return type.__getattribute__(owner, name)
    if found is not MISSING and type(found) is not FunctionType:
        getter = python_method(type(found), "__get__")
        is_data = hasattr(type(found), "__set__")
        if isinstance(found, property) and not getter and found.fget is not None:
            return sweep.call(found.fget, owner)
        if getter and (is_data or name not in getattr(owner, "__dict__", ())):
            value = sweep.call(getter, found, owner, kind)
            unseen_stores.note(sweep, owner, name)
            return value
    if not is_heap_type(kind):  # it may find attributes in a way that Python cannot name
        return getattr(owner, name)
    native = next(c for c in kind.__mro__ if _is_native(c.__dict__.get("__getattribute__")))
    return native.__getattribute__(owner, name)  # type: ignore[call-arg]


def _is_native(method: Any) -> bool:
    return method is not None and type(method) is not FunctionType


def _inherited(sweep: Sweep, proxy: Any, name: str) -> Any:
    classes = proxy.__self_class__.__mro__
    found = find(classes[classes.index(proxy.__thisclass__) + 1 :], name)
    if proxy.__self__ is not proxy.__self_class__:
        if getter := python_method(type(found), "__get__"):
            return sweep.call(getter, found, proxy.__self__, proxy.__self_class__)
        if isinstance(found, property):
            return sweep.call(found.fget, proxy.__self__)
    return getattr(proxy, name)


def _numeric(sweep: Sweep, owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    if not structures.holds_floats(owner):
        return value
    if name == "flat":
        return FlatEntries(sweep.call(np.asarray, owner))
    if name in _RAW_MEMORY:
        for each in sweep.sweeps:
            if each.origins_of(owner):
                cause = "it gives raw access to an array's memory"
                taint(each, value, refusal_for(each, [owner], f".{name}", cause, REGISTER_OR_STOP))
        return value
    if type(owner) is np.ndarray and not sweep.is_customized():
        return value
    return (
        owner if name == "T" and type(owner) is not np.ndarray else sweep.call(_PARTS[name], owner)
    )


def set_attribute(sweep: Sweep, owner: Any, name: str, value: Any, /) -> None:
    if type(owner) is np.ndarray:
        _set_on_array(sweep, owner, name, value)
    elif custom := python_method(type(owner), "__setattr__"):
        sweep.call(custom, owner, name, value)
    else:
        set_as_usual(sweep, owner, name, value, setattr)


def set_as_usual(
    sweep: Sweep, owner: Any, name: str, value: Any, store: Any = object.__setattr__, /
) -> None:
    """`object.__setattr__`."""
    found = find(type(owner).__mro__, name)
    if setter := python_method(type(found), "__set__"):
        sweep.call(setter, found, owner, value)
    elif isinstance(found, property) and found.fset is not None:
        sweep.call(found.fset, owner, value)
    elif hasattr(type(found), "__set__") and not _keeps_objects(found):
        call_opaque(sweep, store, (owner, name, value), {}, what=f"{type(owner).__name__}.{name}")
    else:
        store(owner, name, value)
        unseen_stores.note(sweep, owner, name)


def _keeps_objects(descriptor: Any) -> bool:
    if type(descriptor) is MemberDescriptorType:
        return hasattr(descriptor.__objclass__, "__slots__")
    return type(descriptor) is GetSetDescriptorType and descriptor.__name__.startswith("__")


def _set_on_array(sweep: Sweep, array: Any, name: str, value: Any) -> None:
    if name == "flat":
        sweep.call(FlatEntries(array).__setitem__, ..., value)
    elif name == "real" or (name == "imag" and array.dtype.kind == "c"):
        write(sweep, operator.setitem, getattr(array, name), ..., value)
    elif name in ("shape", "dtype", "strides", "data"):
        for each in sweep.sweeps:
            each.saved.copy_before_write(array)
        setattr(array, name, value)
        for each in sweep.sweeps:
            if name != "shape" and is_involved(each, (array,)):
                cause = "it changes how an array's memory is read"
                each.refuse(f"setting .{name}", cause, each.origins_of(array), "Make a new array.")
    else:
        setattr(array, name, value)


def delete_attribute(sweep: Sweep, owner: Any, name: str, /) -> None:
    found = find(type(owner).__mro__, name)
    if custom := python_method(type(owner), "__delattr__"):
        sweep.call(custom, owner, name)
    elif isinstance(found, property) and found.fdel is not None:
        sweep.call(found.fdel, owner)
    else:
        delattr(owner, name)


def builtin_getattr(sweep: Sweep, owner: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return get_attribute(sweep, owner, name)
    except AttributeError:
        if default is MISSING:
            raise
    return default


def builtin_hasattr(sweep: Sweep, owner: Any, name: str, /) -> bool:
    absent = object()
    return builtin_getattr(sweep, owner, name, absent) is not absent
