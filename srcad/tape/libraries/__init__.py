"""Calls into libraries whose source is not followed, but whose mathematics is known.

Their objects keep numbers in plain arrays, and those arrays carry derivatives like any others.
An *adapter* makes the real call, which gives the value and the side effects. It computes the same
numbers again from operations that have rules, and moves their derivative onto the real result.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import numpy as np

from srcad.libraries import is_jitted

# By the start of a module's name, and most specific first: the module that holds its adapter.
_ADAPTERS = {
    "scipy.sparse.linalg.": "sparse_linalg",
    "scipy.sparse._": "sparse_calls",
    "pandas.": "pandas_calls",
    "numpy.matrixlib.": "tables",
    "numba.core.registry.": "numba_calls",
    "numba.np.ufunc.dufunc.": "numba_calls",
}

# The attribute in which a sparse matrix keeps entries that have a derivative but are not stored.
UNSTORED = "_srcad_unstored"


class Unsupported(Exception):
    """An adapter has no derivative for this call, which is then treated as any unfollowed call.

    It must be raised before the call has had any effect.
    """

    def __init__(self, cause: str = "", way_out: str = "") -> None:
        super().__init__(cause)
        self.cause, self.way_out = cause, way_out


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def adapter_for(function: Any, given: Iterable[Any]) -> Callable[..., Any] | None:
    """The adapter of the function's library, or else that of an argument's."""
    if type(function) is FunctionType:
        adapter = _of_module(str(function.__globals__.get("__name__")))
    elif is_jitted(function):
        adapter = _of_module(type(function).__module__)
    else:
        adapter = _of_class(function) if issubclass(type(function), type) else None
    for value in given:
        adapter = adapter or _of_class(type(value))
    return adapter


def is_frame(value: Any) -> bool:
    """Whether this is a Series or a DataFrame, without an import of pandas."""
    kind = type(value)
    return kind.__name__ in ("Series", "DataFrame") and kind.__module__.startswith("pandas")


def shows_its_numbers(value: Any) -> bool:
    """Whether this is a sparse matrix or a table, whose arrays are all in plain sight."""
    return is_frame(value) or str(type(value).__module__).startswith("scipy.sparse._")


def has_unstored_entries(value: Any) -> bool:
    return shows_its_numbers(value) and UNSTORED in getattr(value, "__dict__", ())


def _of_class(cls: type) -> Callable[..., Any] | None:
    if cls is np.matrix:
        return _of_module("numpy.matrixlib")
    # SuperLU is written in C, and older versions name no module.
    return _of_module("scipy.sparse.linalg" if cls.__name__ == "SuperLU" else str(cls.__module__))


@functools.cache
def _of_module(module: str) -> Callable[..., Any] | None:
    for prefix, name in _ADAPTERS.items():
        if f"{module}.".startswith(prefix):
            call: Callable[..., Any] = importlib.import_module(f"{__name__}.{name}").call
            return call
    return None
