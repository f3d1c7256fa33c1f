"""Integer arguments, which are differentiated as the floats that they equal.

Where Python or NumPy will take only an integer, such a float is turned back into one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from srcad.rules import table
from srcad.tape.refusals import Trail, trail
from srcad.tape.sweep import Sweep
from srcad.tape.values import structures


class IntegerSweep(Sweep):
    has_integers = True
    integers = 0  # the origins of the arguments that held integers

    @functools.cached_property
    def integer_uses(self) -> dict[int, Trail]:
        """Where values with these origins were first needed as integers."""
        return {}

    def link(self, function: Any) -> Callable[..., Any]:
        linked = super().link(function)
        is_leaf = table.builtin(function) is not None or not isinstance(
            function, FunctionType | MethodType | type
        )
        if (
            not is_leaf
            or function is super
            or not callable(function)
            or table.key_of(function) in _FRAME_READERS
        ):
            return linked
        return functools.partial(self.retrying, linked)

    def retrying(self, operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return operation(*args, **kwargs)
        except (TypeError, IndexError):
            # First with the leading argument left as it is, for it is most often an operand.
            for kept in (1, 0):
                used: list[int] = []
                new = [*args[:kept], *(self.as_integers(arg, used) for arg in args[kept:])]
                named = {name: self.as_integers(arg, used) for name, arg in kwargs.items()}
                if used:
                    try:
                        result = operation(*new, **named)
                    except (TypeError, IndexError):
                        if kept:
                            continue
                        raise
                    self.integer_uses.setdefault(functools.reduce(operator.or_, used), trail())
                    return result
            raise

    def as_integers(self, value: Any, used: list[int]) -> Any:
        if type(value) in (tuple, list):
            items = [self.as_integers(item, used) for item in value]
            return value if all(map(operator.is_, items, value)) else type(value)(items)
        if type(value) is slice:
            return slice(*self.as_integers((value.start, value.stop, value.step), used))
        origins = self.origins_of(value) if structures.holds_floats(value) else 0
        if not origins or origins & ~self.integers or np.iscomplexobj(value):
            return value
        if not np.all(np.isfinite(value) & (value == np.floor(value))):
            return value
        used.append(origins)
        return int(value) if type(value) is float else value.astype(int)

    def item(self, container: Any, key: Any) -> Any:
        return self.retrying(super().item, container, key)

    def set_item(self, container: Any, key: Any, value: Any) -> None:
        store = super().set_item
        self.retrying(lambda container, key: store(container, key, value), container, key)

    def floordiv(self, a: Any, b: Any) -> Any:
        return Sweep.floordiv(self, *self.as_integers((a, b), []))  # type: ignore[attr-defined]


def _retried(name: str) -> Callable[..., Any]:
    def operate(self: IntegerSweep, *operands: Any) -> Any:
        return self.retrying(MethodType(getattr(Sweep, name), self), *operands)

    return operate


for _name in ("mul", "and_", "or_", "xor", "lshift", "rshift", "invert"):
    setattr(IntegerSweep, _name, _retried(_name))

_FRAME_READERS = frozenset({globals, locals, vars})
