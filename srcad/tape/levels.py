"""The stack of sweeps, and plain Python at the bottom of it.

A sweep does no arithmetic itself. It asks the level outside it, which is `PLAIN` for a first
derivative and another sweep for a higher one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


class Level:
    """Plain Python: no derivative is taken of what runs here."""

    # This sweep and those outside it, innermost first.
    sweeps: tuple[Sweep, ...] = ()

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def alias(self, new: Any, old: Any) -> Any:
        """Gives the new scalar the derivative of the old one, and returns it."""
        for sweep in self.sweeps:
            sweep.share_cell(new, old)
        return new

    def fresh(self, number: Any) -> Any:
        """An equal scalar that is a new object."""
        return self.alias(new_scalar(number), number)

    def as_numpy(self, value: Any) -> Any:
        """A Python number as a NumPy scalar, which has a shape and never raises on overflow."""
        if type(value) is complex:
            return self.alias(np.complex128(value), value)
        return self.alias(np.float64(value), value) if type(value) in (float, int) else value

    def copy(self, array: Any) -> Any:
        return self.call(np.copy, array) if self.sweeps else array.copy(order="K")


def new_scalar(number: Any) -> Any:
    if type(number) is float:
        return number * 1.0
    return complex(number.real, number.imag) if type(number) is complex else number.copy()


PLAIN = Level()


class Operator:
    """A callable of srcad's own that takes derivatives, and so must know its level."""

    def at_level(self, level: Level, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


# The same for plain functions such as `vjp`: what to call, with the level first, in their place.
at_level: dict[Any, Callable[..., Any]] = {}
