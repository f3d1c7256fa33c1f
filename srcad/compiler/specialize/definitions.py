"""Functions that consume an iterable, in a form that the specialiser can inline."""

from collections.abc import Callable, Iterable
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
