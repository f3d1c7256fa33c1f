"""`dataclasses.dataclass` for srcad's private classes, at less than half the cost to define.

The standard decorator compiles up to six methods for a class, and a first call defines a hundred
classes. Here it compiles only `__init__`. `frozen=True` makes a class hashable, and mypy refuses a
store to its fields; nothing refuses one at run time, which also makes instances quicker to build.
"""

import dataclasses
import functools
import operator
import reprlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]


@reprlib.recursive_repr()
def _repr(self: Any) -> str:
    names = (field.name for field in dataclasses.fields(self) if field.repr)
    shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
    return f"{type(self).__qualname__}({shown})"


def _comparisons(cls: type, is_hashable: bool) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(cls) if field.compare]
    # The key must be a tuple, in which even NaN equals itself, and a getter of one name gives none.
    names *= 2 if len(names) == 1 else 1
    key: Callable[[Any], Any] = operator.attrgetter(*names) if names else lambda self: ()

    def __eq__(self: Any, other: Any) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def __hash__(self: Any) -> int:
        return hash(key(self))

    return {"__eq__": __eq__, "__hash__": __hash__ if is_hashable else None}


def _dataclass(
    cls: Any = None, /, *, eq: bool = True, frozen: bool = False, **options: bool
) -> Any:
    if cls is None:
        return functools.partial(_dataclass, eq=eq, frozen=frozen, **options)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one would be made from the signature
    cls = dataclasses.dataclass(cls, repr=False, eq=False, **options)
    methods = {"__repr__": _repr} | (_comparisons(cls, is_hashable=frozen) if eq else {})
    for name, method in methods.items():
        # Python sets `__hash__` to None in a class that defines only `__eq__`.
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass
