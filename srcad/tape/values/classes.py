"""Looks things up in classes as the interpreter does."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

MISSING: Any = object()


def find(classes: Iterable[type], name: str) -> Any:
    """What the first of these classes to define `name` holds for it."""
    for cls in classes:
        found = cls.__dict__.get(name, MISSING)
        if found is not MISSING:
            return found
    return MISSING


def python_method(cls: type, name: str) -> FunctionType | None:
    """The method, if it is a function written in Python."""
    found = find(cls.__mro__, name)
    return found if type(found) is FunctionType else None


def special_method(value: Any, name: str) -> Any:
    """The bound method that an operator on `value` would call, or None."""
    found = find(type(value).__mro__, name)
    if found is MISSING or found is None:
        return None
    bind = getattr(type(found), "__get__", None)
    return found if bind is None else bind(found, value, type(value))
