"""Calls that write their result into an array: `out=` and `where=`, once for every entry.

Such a call is replaced by `call_with_out`, which is differentiated like any Python function.
This goes for entries with no derivative too: `np.floor(x, out=x)` overwrites one.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from srcad.rules import table
from srcad.rules.entry import Complex, Effect, Entry, Form
from srcad.rules.variants import variant

_UFUNC_KEYWORDS = ("out", "where", "dtype", "casting")


def entry_for_call(
    function: Any, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Entry:
    """`entry`, or a composite that stands in for it where the call has unusual arguments.

    Only the number and names of the arguments are read.
    """
    if needs_out(function, args, kwargs):
        return _entry_with_out(function, entry.name)
    return variant(entry, args, kwargs)


@cache
def _entry_with_out(function: Any, name: str) -> Entry:
    def with_out(*args: Any, **kwargs: Any) -> Any:
        return call_with_out(function, args, kwargs)

    return Entry(
        function, name, Form.COMPOSITE, definition=with_out, operands=None, complex=Complex.HANDLED
    )


def needs_out(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the call has arguments that `call_with_out` handles in place of the rule."""
    if isinstance(function, np.ufunc):
        return len(args) > function.nin or any(name in kwargs for name in _UFUNC_KEYWORDS)
    entry = table.builtin(function) if "out" in kwargs else None
    if entry is None or entry.effect is Effect.OBSERVABLE:  # a draw takes its size from `out`
        return False
    return entry.name.startswith("numpy.")


def call_with_out(function: Any, args: Any, kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, as a call that makes a new array and then a write."""
    if isinstance(function, np.ufunc):
        return _call_ufunc(function, args, kwargs)
    result = function(*args, **_without(kwargs, ("out",)))
    out = kwargs["out"]
    if out is None:
        return result
    if out.shape != np.shape(result):
        raise ValueError("output array has the wrong shape")
    out[...] = result
    return out


def _without(kwargs: Any, names: Any) -> Any:
    return {name: value for name, value in kwargs.items() if name not in names}


def _call_ufunc(ufunc: Any, args: Any, kwargs: Any) -> Any:
    inputs = args[: ufunc.nin]
    targets = args[ufunc.nin :] if len(args) > ufunc.nin else kwargs.get("out")
    if not isinstance(targets, tuple):
        targets = (targets,)
    where = kwargs.get("where", True)
    casting = kwargs.get("casting", "same_kind")
    if kwargs.get("dtype") is not None:
        inputs = [_converted(x, kwargs["dtype"]) for x in inputs]
    options = _without(kwargs, _UFUNC_KEYWORDS)
    if where is True:
        results = ufunc(*inputs, **options)
    else:
        # NumPy does not compute the entries left out, so they must not warn.
        with np.errstate(all="ignore"):
            results = ufunc(*inputs, **options)
    if ufunc.nout == 1:
        return _store(results, targets[0], where, casting)
    targets = targets + (None,) * (ufunc.nout - len(targets))
    return tuple([_store(results[k], targets[k], where, casting) for k in range(ufunc.nout)])


def _converted(x: Any, dtype: Any) -> Any:
    """An input as the loop for `dtype` reads it. A bool or real result keeps wider inputs."""
    x = np.asarray(x)
    kind = np.dtype(dtype).kind
    return x if kind == "b" or (np.iscomplexobj(x) and kind != "c") else x.astype(dtype)


def _store(result: Any, out: Any, where: Any, casting: Any) -> Any:
    if out is None:
        return result if where is True else np.where(where, result, np.zeros((), result.dtype))
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError("cannot cast the ufunc's result to the dtype of its output array")
    out[...] = result if where is True else np.where(where, result, out)
    return out
