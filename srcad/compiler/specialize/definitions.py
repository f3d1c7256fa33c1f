"""Functions that consume an iterable, in a form that the specialiser can inline."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_true(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_true(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def reduce(function: Callable[[Any, Any], Any], items: Any, /, *initial: Any) -> Any:
    result = initial[0] if initial else items[0]
    for item in items if initial else items[1:]:
        result = function(result, item)
    return result


def sliced(items: Iterable[Any], start: int, stop: int | None, step: int) -> Iterator[Any]:
    if stop is None or start > 0 or stop > 0:
        for position, item in enumerate(items):
            is_due = position >= start and (position - start) % step == 0
            if is_due and (stop is None or position < stop):
                yield item
            if stop is not None and position + 1 >= stop and position + 1 >= start:
                return


def zipped(items: Iterable[Any], before: Any, after: Any, row: Any) -> Iterator[Any]:
    """Python asks for an item if the sequences `before` it, given by their lengths, have one."""
    if all([length > 0 for length in before]):
        for position, item in enumerate(items):
            if any([position >= length for length in after]):
                return
            yield row(position, item)
            if any([position + 1 >= length for length in before]):
                return


def counted(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def chained(*iterables: Iterable[Any]) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


def in_pairs(items: Iterable[Any], /) -> Iterator[Any]:
    last: tuple[Any, ...] | None = None
    for item in items:
        if last is not None:
            yield last[0], item
        last = (item,)


def accumulated(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    last = None if initial is None else (initial,)
    if last is not None:
        yield initial
    for item in iterable:
        last = (item if last is None else last[0] + item if func is None else func(last[0], item),)
        yield last[0]


# The functions that join a list of arrays, given the array that has those for its rows.


def stacked(rows: Any, axis: int = 0) -> Any:
    return np.moveaxis(rows, 0, axis).copy()


def concatenated(rows: Any, axis: int = 0) -> Any:
    if rows.ndim < 2 or axis >= rows.ndim - 1 or axis < 1 - rows.ndim:
        raise ValueError("the arrays do not have the axis to be joined along")
    axis = axis % (rows.ndim - 1)
    shape = rows.shape[1:]
    joined = (*shape[:axis], len(rows) * shape[axis], *shape[axis + 1 :])
    return np.moveaxis(rows, 0, axis).copy().reshape(joined)


def stacked_as_rows(rows: Any) -> Any:
    return rows[:, None] if rows.ndim == 1 else rows if rows.ndim == 2 else concatenated(rows)


def stacked_side_by_side(rows: Any) -> Any:
    return rows if rows.ndim == 1 else concatenated(rows, 0 if rows.ndim == 2 else 1)


def stacked_as_columns(rows: Any) -> Any:
    if rows.ndim == 1:
        return rows[None]
    return stacked(rows, 1) if rows.ndim == 2 else concatenated(rows, 1)
