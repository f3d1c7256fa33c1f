"""Which objects are structures, which are settings, and which hide their numbers.

The tape and the compiler both go by these answers, so a gradient has one form in either.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Iterable
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from srcad import context
from srcad.errors import SrcadWarning
from srcad.kinds import is_heap_type
from srcad.libraries import is_library

_IMMUTABLE_TYPE = 1 << 8
# The classes that these modules write in Python keep nothing but what the user puts in them.
_PLAIN_MODULES = frozenset({"abc", "argparse", "collections", "collections.abc", "typing"})
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__", "tocsr")
_SETTINGS = frozenset({int, bool, str, bytes, type(None)})


class _Facts(NamedTuple):
    is_ordinary: bool
    is_array: bool
    slots: dict[str, Any]
    cached: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _facts_of_hashable(cls: type) -> _Facts:
    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    slots = {
        name: member
        for base in cls.__mro__
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name != "__dict__"
    }
    cached = {name for name in members if isinstance(members[name], functools.cached_property)}
    is_array = any(name in members for name in _ARRAY_PROTOCOLS)
    is_plain = all(map(_is_plain_base, cls.__mro__)) and cls is not object
    # An installed package's array type has invariants that a copy with other leaves would break.
    is_ordinary = is_plain and not (is_array and _is_installed(cls))
    return _Facts(is_ordinary, is_array, slots, frozenset(cached))


def _facts(cls: type) -> _Facts:
    is_hashable = type(cls) is type or type(cls).__hash__ is not None
    return (_facts_of_hashable if is_hashable else _facts_of_hashable.__wrapped__)(cls)


def _is_plain_base(base: type) -> bool:
    """A class written in C has a `__new__` of its own if it adds any state."""
    if base is object or base is SimpleNamespace:
        return True
    if not is_heap_type(base) or type(vars(base).get("__new__")) is BuiltinFunctionType:
        return False
    if base.__module__ in _PLAIN_MODULES:
        return True
    return not base.__flags__ & _IMMUTABLE_TYPE and not is_library(base.__module__)


def _is_installed(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def is_ordinary(cls: type) -> bool:
    """Whether the class is the user's, and its instances keep all their state in attributes."""
    return _facts(cls).is_ordinary


def is_dataclass(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__")


def slots(cls: type) -> dict[str, Any]:
    """The descriptor of each slot, by name."""
    return _facts(cls).slots


def cached_properties(cls: type) -> frozenset[str]:
    return _facts(cls).cached


def stored(instance: Any) -> dict[str, Any]:
    """The attributes in an instance's dict and slots."""
    cls = type(instance)
    found = dict(vars(instance)) if cls.__dictoffset__ else {}
    for name, member in slots(cls).items():
        with contextlib.suppress(AttributeError):
            found[name] = member.__get__(instance)
    return found


def store(instance: Any, name: str, value: Any) -> None:
    """Sets what `stored` reads. No property and no `__setattr__` of the class runs."""
    if name in slots(type(instance)):
        slots(type(instance))[name].__set__(instance, value)
    else:
        vars(instance)[name] = value


def blank(cls: type) -> Any:
    """An instance with no attributes. None of the class's own code runs."""
    return SimpleNamespace.__new__(cls) if issubclass(cls, SimpleNamespace) else object.__new__(cls)


def instance_of(cls: type, attributes: dict[str, Any]) -> Any:
    made = blank(cls)
    for name, value in attributes.items():
        store(made, name, value)
    return made


def is_foreign_array(value: Any) -> bool:
    """Whether this is an array that may hold floats, of another type than NumPy's."""
    if not _facts(type(value)).is_array or isinstance(value, np.ndarray | np.generic):
        return False
    dtype = getattr(value, "dtype", None)
    if hasattr(dtype, "is_floating_point"):  # PyTorch's
        return bool(dtype.is_floating_point or dtype.is_complex)  # type: ignore[union-attr]
    return getattr(dtype, "kind", "f") not in "biuSUmM"


def contains_floats(value: Any) -> bool:
    """Whether a float, or an array of them, is in this value or in its containers and objects."""
    pending: list[Iterable[Any]] = [(value,)]
    seen: set[int] = set()
    for group in pending:
        for item in group:
            cls = type(item)
            if cls in _SETTINGS or id(item) in seen:
                continue
            seen.add(id(item))
            if issubclass(cls, np.ndarray | np.generic):
                if item.dtype.kind in "fc":
                    return True
            elif issubclass(cls, float | complex):
                return True
            elif issubclass(cls, list | tuple | deque | dict):
                pending.append(item.values() if issubclass(cls, dict) else item)
            elif is_foreign_array(item):
                return True
            elif is_ordinary(cls) or is_dataclass(cls):
                pending.append(stored(item).values())
    return False


def may_gain_floats(cls: type) -> bool:
    """False if `contains_floats` is false of every instance, as it is of every function."""
    is_container = issubclass(cls, list | tuple | deque | dict) or is_dataclass(cls)
    return is_container or is_ordinary(cls) or _facts(cls).is_array


def is_structure(value: Any) -> bool:
    """Whether this is an instance of an ordinary class that is differentiated by its attributes.

    A class with `__del__` is not: a copy of its instance would free what the original needs.
    """
    cls = type(value)
    if not is_ordinary(cls) or hasattr(cls, "__del__"):
        return False
    return contains_floats(list(stored(value).values()))


def check_routes(paths: tuple[str, ...], unused: tuple[Any, ...], read: tuple[Any, ...]) -> None:
    """For compiled code: warns if an `unused` leaf lies in another array that it reads."""
    owners = {id(array if array.base is None else array.base) for array in read}
    for path, leaf in zip(paths, unused, strict=True):
        is_near = id(leaf if leaf.base is None else leaf.base) in owners
        if is_near and any(np.may_share_memory(leaf, array) for array in read):
            return warn_of_other_route(path)
    return None


def warn_of_other_route(path: str) -> None:
    """For a leaf that gets no gradient, although the function read its array."""
    frame, caller = sys._getframe(), context.caller()
    # Generated guards belong to no module.
    while frame.f_back is not None and is_library(frame.f_globals.get("__name__", "srcad")):
        # Compiled code is entered without naming its caller, which would slow every call.
        if frame.f_code.co_qualname == "Derivative.__call__":
            caller = frame.f_locals["self"].caller
        frame = frame.f_back
    message = (
        f"`{path}` gets no gradient: the function reads the same array, but by another route than "
        "this argument, such as a global, a closure or a bound method. Pass the object that holds "
        "it, as in grad(loss)(model), and read it from the argument."
    )
    with context.called_by(caller):
        context.warn(SrcadWarning, message, frame.f_code.co_filename, frame.f_lineno)
