"""Makes the structure of a gradient."""

from typing import Any


def rebuilt(cls: Any, parts: Any) -> Any:
    """A namedtuple, a mapping or an object with these parts. No `__init__` of the user's runs."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts)
    if issubclass(cls, dict):
        return cls(parts)
    instance = next(
        base for base in cls.__mro__ if base.__module__ in ("builtins", "types")
    ).__new__(cls)
    for name, part in parts.items():
        is_slot = type(getattr(cls, name, None)).__name__ == "member_descriptor"
        if is_slot:
            getattr(cls, name).__set__(instance, part)
        else:
            vars(instance)[name] = part
    return instance
