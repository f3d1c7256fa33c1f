"""Copies a list of like rows into arrays, one for each field. Guards do this on every call.

[(0, 1, 0.5), (1, 2, 0.25)]    ->    [0, 1], [1, 2], [0.5, 0.25]
[[1, 2], [0], [0, 1, 3]]       ->    the ends [0, 2, 3, 6], and [1, 2, 0, 0, 1, 3]
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from srcad.kinds import kind_of
from srcad.runtime import row_spans

# A layout is one of these, the type of a number, or `(class, keys, layouts of the fields)`.
OTHER, RAGGED, STACKED, JOINED = "other", "ragged", "stacked", "joined"
Layout = Any

_NUMBERS = (int, float, bool, np.float64, np.float32, np.int64, np.int32)
_WIDEST_ROW = 8


class Table(NamedTuple):
    layout: Layout
    arrays: list[Any]
    # The objects that were read, in groups.
    sources: list[Sequence[Any]]
    takes_arrays: bool


def tabulate_with_arrays(rows: Any) -> Table:
    """Also copies the arrays in the rows, for code that writes to no array from outside."""
    return tabulate(rows, takes_arrays=True)


def tabulate(rows: Any, takes_arrays: bool = False) -> Table:
    table = Table(None, [], [[rows]], takes_arrays)
    is_flat = type(rows) is not np.ndarray or (rows.ndim == 1 and rows.dtype == object)
    return table._replace(layout=_add(table, list(rows), 0) if is_flat else OTHER)


def _add(table: Table, items: Sequence[Any], depth: int) -> Layout:
    cls, *others = set(map(type, items)) or (int,)
    if others or depth > 2:
        return OTHER
    table.sources.append(items)
    if cls in _NUMBERS:
        try:
            table.arrays.append(np.array(items, cls))
        except OverflowError:
            return OTHER
        return cls
    if cls is np.ndarray and table.takes_arrays:
        return _add_arrays(table, items)
    if cls is dict and len(names := set(map(tuple, items))) == 1:
        keys = names.pop()
        if all(type(key) is str for key in keys):
            return cls, keys, _fields(table, [*map(dict.values, items)], depth)
    if cls is not list and cls is not tuple:
        return OTHER
    lengths = [*map(len, items)]
    if min(lengths) == max(lengths) <= _WIDEST_ROW:
        return cls, None, _fields(table, items, depth)
    if cls is tuple or depth:
        return OTHER
    table.arrays.append(np.cumsum([0, *lengths]))
    return RAGGED, None, (_add(table, [*itertools.chain.from_iterable(items)], depth + 1),)


def _add_arrays(table: Table, items: Sequence[Any]) -> Layout:
    """Arrays of one shape are stacked, and those that differ in their first length are joined."""
    dtypes, shapes = {item.dtype for item in items}, {item.shape for item in items}
    if len(dtypes) > 1 or kind_of(items[0]) is None or () in shapes:
        return OTHER
    if len(shapes) == 1:
        table.arrays.append(np.array(items))
        return STACKED
    if len({shape[1:] for shape in shapes}) > 1:
        return OTHER
    table.arrays.extend([np.concatenate(items), row_spans(items)])
    return JOINED


def _fields(table: Table, rows: Sequence[Any], depth: int) -> tuple[Layout, ...]:
    return tuple(_add(table, column, depth + 1) for column in zip(*rows, strict=True))
