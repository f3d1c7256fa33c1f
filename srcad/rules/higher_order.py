"""What changes for a call whose derivative is differentiated again.

A first derivative at a kink follows a convention, but a second one built on that convention can be
wrong even for a smooth function: `abs(x) ** 2` would have no curvature at 0. So the square of a
magnitude is differentiated without the root, and any other use of a kink gives a warning. The tape
and the compiler both apply the facts in this module, and only under an outer derivative.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from srcad.datatypes import dataclass
from srcad.rules import table
from srcad.rules.entry import Entry, Rule

R = TypeVar("R", bound=Rule)


@dataclass(frozen=True)
class Kink:
    """`at` and `square` take `(out, *args)`."""

    name: str
    # Where the call has no derivative.
    at: Rule
    # For a magnitude, its square in smooth operations; None for a call that has no such square.
    square: Rule | None = None


kinks: dict[Entry, Kink] = {}
# `revise(out, *args)` gives the result again, with a derivative that can be differentiated.
revisions: dict[Entry, Rule] = {}


def kinked(*functions: Any, at: Rule, square: Rule | None = None, name: str = "") -> None:
    for entry in map(table.declared_so_far, functions):
        kinks[entry] = Kink(name or entry.name, at, square)


def revision(*functions: Any) -> Callable[[R], R]:
    def register(revise: R) -> R:
        revisions.update(dict.fromkeys(map(table.declared_so_far, functions), revise))
        return revise

    return register


def at_zero(out: Any, *args: Any, **kwargs: Any) -> Any:
    return out == 0


def at_tie(out: Any, *args: Any) -> Any:
    count = 0
    for operand in args:
        count = count + (operand == out)
    return count > 1


def squared_size(out: Any, x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if np.iscomplexobj(x) else x * x


def sum_of_squares(out: Any, *coordinates: Any) -> Any:
    return sum([x * (1.0 * x) for x in coordinates])


class Multiple(NamedTuple):
    """`factor` times a magnitude, whose square is `square`."""

    square: Any
    factor: Any = 1


def follow(
    call: Callable[..., Any], entry: Entry, args: Sequence[Any], known: Sequence[Multiple | None]
) -> Any:
    """What an operation makes of the operands that are `known` to be multiples of magnitudes.

    That is another `Multiple`, or the result itself without the root, or None for anything else.
    `call(function, *args)` does the arithmetic.
    """
    function, first = entry.function, known[0]

    def product(a: Multiple, b: Multiple) -> Any:
        return call(operator.mul, call(operator.mul, a.factor, b.factor), a.square)

    if function is np.multiply:
        if first and known[1] and first.square is known[1].square:
            return product(first, known[1])
        for multiple, other in zip(known, args[::-1], strict=True):
            if multiple:
                return Multiple(multiple.square, call(operator.mul, multiple.factor, other))
    if first is None:
        return None
    if function is np.divide:
        return Multiple(first.square, call(np.divide, first.factor, args[1]))
    if function is np.negative:
        return Multiple(first.square, call(operator.neg, first.factor))
    if function is np.square:
        return product(first, first)
    is_power = entry.name in ("numpy.power", "numpy.float_power", "math.pow")
    if is_power and _is_positive_even(args[1]):
        square = product(first, first)
        return square if args[1] == 2 else call(operator.pow, square, int(args[1]) // 2)
    return None


def _is_positive_even(exponent: Any) -> bool:
    is_number = isinstance(exponent, int | float | np.integer | np.floating)
    return bool(is_number and 0 < exponent < np.inf and exponent % 2 == 0)
