"""What a `for` loop runs over, in a form from which the tape and a piece can take turns.

    enumerate(zip(xs, ys), 1)    is described as    ("enumerate", ("zip", ("items", xs), ...), 1)

A description gives the item at any position. Other iterables are only asked for their next item.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.tape.values.reach import may_reach

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

Description = tuple[Any, ...]
WRAPPERS = (enumerate, zip, reversed)
_SEQUENCES = ("range", "items", "numbers")


@dataclass(frozen=True)
class Wrapped:
    """A call of one of the `WRAPPERS` that has not been made."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def made(sweep: Sweep, iterable: Any) -> Any:
    if type(iterable) is not Wrapped:
        return iterable
    args = (made(sweep, arg) for arg in iterable.args)
    return sweep.call(iterable.function, *args, **iterable.kwargs)


def described(sweep: Sweep, iterable: Any) -> Description | None:
    kind = type(iterable)
    if kind is getattr(sys.modules.get("pandas"), "Series", None):
        # It gives `item(k)` of the array that it holds when the loop starts.
        is_plain = isinstance(iterable.dtype, np.dtype) and iterable.dtype in (float, int)
        is_constant = is_plain and not any(may_reach(s, (iterable,)) for s in sweep.sweeps)
        return ("numbers", iterable.to_numpy()) if is_constant else None
    if kind is range:
        return ("range", iterable.start, iterable.step, iterable)
    if kind is list or kind is tuple or (kind is np.ndarray and iterable.ndim):
        return ("items", iterable)
    if kind is not Wrapped or not iterable.args:
        return None
    function, (first, *rest), kwargs = iterable.function, iterable.args, iterable.kwargs
    if function is zip:
        parts = [described(sweep, each) for each in iterable.args]
        if not all(parts) or kwargs.keys() - {"strict"}:
            return None
        is_even = len({length(part) for part in parts if part}) == 1
        return ("zip", *parts) if is_even or not kwargs.get("strict") else None
    part = described(sweep, first)
    if part is None or function is enumerate:
        starts = [*rest, *(value for key, value in kwargs.items() if key == "start")] or [0]
        fits = part and [*map(type, starts)] == [int] and len(rest) + len(kwargs) <= 1
        return ("enumerate", part, starts[0]) if fits and kwargs.keys() <= {"start"} else None
    is_fixed = part[0] == "range" or (part[0] == "items" and type(first) is not list)
    return ("reversed", part, length(part) - 1) if is_fixed and not rest and not kwargs else None


def length(items: Description) -> int:
    """A list may grow while the loop runs, so this is asked before each pass."""
    if items[0] == "zip":
        return min(map(length, items[1:]))
    return len(items[-1]) if items[0] in _SEQUENCES else length(items[1])


def item_at(sweep: Sweep, items: Description, position: int) -> Any:
    match items:
        case ("range", start, step, _):
            return start + position * step
        case ("zip", *parts):
            return tuple([item_at(sweep, part, position) for part in parts])
        case ("enumerate", part, start):
            return start + position, item_at(sweep, part, position)
        case ("reversed", part, last):
            return item_at(sweep, part, last - position)
        case ("numbers", array):
            return sweep.call(np.ndarray.item, array, position)
    return sweep.item(items[1], position)


def for_piece(items: Description) -> Description:
    """Without the ranges themselves, which a guard would take for constants."""
    if items[0] in _SEQUENCES:
        return items[:3]
    return tuple(for_piece(part) if type(part) is tuple else part for part in items)
