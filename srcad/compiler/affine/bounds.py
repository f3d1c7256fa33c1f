"""Bounds a form by replacing its newest variable with that variable's own bounds, again and again.

    0 <= i <= n - 1,  0 <= j <= i        n - j  >=  n - i  >=  1

A variable's bounds name only older ones, so this ends.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from srcad.compiler.affine.forms import Index, Var, terms_of

# So many times may more than one bound be tried. The time is exponential in this.
_EFFORT = 5


def own_bounds(variable: Var, is_lower: bool) -> Sequence[Index]:
    return variable.lows if is_lower else variable.highs


def lower_bounds(
    index: Index,
    is_unwanted: Callable[[Var], object] = bool,
    bounds_of: Callable[[Var, bool], Sequence[Index]] = own_bounds,
    effort: int = _EFFORT,
) -> Iterator[Index]:
    """Forms without the unwanted variables, each of which is at most `index`."""
    for variable, factor in reversed(terms_of(index)):
        if is_unwanted(variable):
            bounds = bounds_of(variable, factor > 0)
            if len(bounds) > 1:
                bounds, effort = (bounds if effort else bounds[:1]), max(effort - 1, 0)
            rest = index + variable * -factor
            for bound in bounds:
                yield from lower_bounds(rest + bound * factor, is_unwanted, bounds_of, effort)
            return
    yield index


def lowest(index: Index) -> float:
    if isinstance(index, int):
        return index
    return max((n for n in lower_bounds(index) if isinstance(n, int)), default=-math.inf)


def highest(index: Index) -> float:
    return -lowest(-index)


def at_most(small: Index, large: Index) -> bool:
    """Whether `small <= large` is certain."""
    return lowest(large - small) >= 0
