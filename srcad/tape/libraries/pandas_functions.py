"""The methods of pandas that take functions of the user's, which must run once and be followed.

Each gives its result in a tuple, or None if the call is an ordinary one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

from srcad.tape.libraries import Unsupported, carrying, pandas_moves
from srcad.tape.libraries.pandas_values import FRAMES, WAY_OUT
from srcad.tape.values.reach import may_reach

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def _pipe(sweep: Sweep, frame: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    if type(frame) not in FRAMES or not callable(func):
        return None
    return (sweep.call(func, sweep.call(frame.copy, deep=False), *args, **kwargs),)


def _assign(sweep: Sweep, frame: Any, /, **columns: Any) -> Any:
    if type(frame) is not pd.DataFrame:
        return None
    result = sweep.call(frame.copy)
    for label, value in columns.items():
        sweep.set_item(result, label, sweep.call(value, result) if callable(value) else value)
    return (result,)


def _concat(sweep: Sweep, *args: Any, **kwargs: Any) -> Any:
    if not args or not isinstance(args[0], Iterator):
        return None
    return (sweep.call(pd.concat, list(sweep.iterate(args[0])), *args[1:], **kwargs),)


def _replayed(sweep: Sweep, method: Any, frame: Any, results: list[Any], **options: Any) -> Any:
    """Has pandas put together results that are already known, in the order that it asks."""

    def assemble(known: list[Any]) -> Any:
        pending = iter(known)
        return method(frame, lambda part: next(pending), **options)

    try:
        return (pandas_moves.moved(sweep, assemble, (results,), {}),)
    except Unsupported as error:  # the function has run, so it is too late to decline
        carrying.refuse(sweep, results, method.__name__, error.cause, WAY_OUT)
        return (assemble(results),)


def _is_followed(sweep: Sweep, frame: Any, func: Any, *others: Any) -> bool:
    is_usual = type(frame) in FRAMES and callable(func) and not frame.empty
    return is_usual and any(may_reach(each, (frame, func, *others)) for each in sweep.sweeps)


def _has_plain_items(series: Any) -> bool:
    """Whether `tolist` gives what a function that is mapped over it is given."""
    return series.dtype in (float, int, bool, object) or isinstance(series.dtype, pd.StringDtype)


def _map(sweep: Sweep, frame: Any, /, func: Any = None, *args: Any, **kwargs: Any) -> Any:
    if type(frame) is not pd.Series or args or kwargs or not _is_followed(sweep, frame, func):
        return None
    if not _has_plain_items(frame):
        return None
    results = [sweep.call(func, item) for item in sweep.call(frame.tolist)]
    return _replayed(sweep, pd.Series.map, frame, results)


def _apply(
    sweep: Sweep, frame: Any, /, func: Any = None, *rest: Any, args: Any = (), **kwargs: Any
) -> Any:
    if type(frame) in FRAMES and type(func) is np.ufunc and not (rest or args or kwargs):
        return (sweep.call(func, frame),)
    if rest or type(func) is np.ufunc or not _is_followed(sweep, frame, func, args, kwargs):
        return None
    options = {"axis": kwargs.pop("axis", 0)} if frame.ndim == 2 else {}
    if not _OPTIONS_OF_APPLY.isdisjoint(kwargs) or not (options or _has_plain_items(frame)):
        return None
    if not options:
        parts = sweep.call(frame.tolist)
    elif options["axis"] in (0, "index", 1, "columns"):
        labelled = frame.items if options["axis"] in (0, "index") else frame.iterrows
        parts = [part for _, part in sweep.call(labelled)]
    else:
        return None
    results = [sweep.call(func, part, *args, **kwargs) for part in parts]
    return _replayed(sweep, type(frame).apply, frame, results, **options)


_OPTIONS_OF_APPLY = {"raw", "result_type", "by_row", "engine", "engine_kwargs", "convert_dtype"}

WITH_FUNCTIONS: dict[str, Any] = {
    "pipe": _pipe,
    "assign": _assign,
    "apply": _apply,
    "map": _map,
    "concat": _concat,
}
