"""NumPy's functions on `np.matrix` and on pandas' containers, where they read them as arrays.

The sums of SciPy's older sparse classes are `np.matrix` objects, so those need derivatives too.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.rules import outputs, table
from srcad.rules.entry import Effect
from srcad.tape.libraries import Unsupported, carrying, words
from srcad.tape.operations.operands import Args, Kwargs, is_table
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array
from srcad.tape.values.reach import LEAVES

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_LAYOUT = frozenset({"shape", "ndim", "size", "dtype", "A", "T"})
# What the methods that `np.matrix` defines anew do to the plain array.
_MATRIX_METHODS: dict[str, Any] = {
    "__getitem__": operator.getitem,
    "__mul__": np.dot,
    "__rmul__": lambda matrix, other: np.dot(other, matrix),
    "__pow__": np.linalg.matrix_power,
    "A1": np.ravel,
    "I": np.linalg.inv,
    **{
        name: getattr(np.ndarray, name)
        for name in words("sum mean std var prod max min ravel flatten squeeze tolist")
    },
}


def varies(sweep: Sweep, value: Any) -> bool:
    """Whether a number, an array or a table has a derivative."""
    if isinstance(value, np.ndarray) or not is_table(value):
        return carrying.is_active(sweep, value)
    from srcad.tape.libraries import pandas_values

    return pandas_values.varies(sweep, value)


def as_array(sweep: Sweep, value: Any) -> Array:
    """`np.asarray(value)` with its derivative, which must be an array of numbers."""
    if isinstance(value, np.ndarray) and type(value) in (np.ndarray, np.matrix):
        array = np.asarray(value)
    elif not is_table(value):
        array = sweep.call(np.asarray, value)
    elif varies(sweep, value):
        from srcad.tape.libraries import pandas_values

        array = pandas_values.values_of(sweep, value)
    else:
        array = np.asarray(value)
    if not structures.is_plain(array):
        raise Unsupported(f"it is given a {type(value).__name__} that holds more than numbers")
    return array


def _is_data(value: Any) -> bool:
    """Whether a function that is given this can run twice, for it runs none of the user's code."""
    if type(value) is list or type(value) is tuple:
        return all(map(_is_data, value))
    is_array = type(value) is np.ndarray or is_table(value)
    return is_array or type(value) in LEAVES or isinstance(value, np.dtype | slice | type)


def read_as_arrays(
    sweep: Sweep, function: Any, args: Args, kwargs: Kwargs, on_arrays: Any = None
) -> Any:
    """A call with the derivative that it has for plain arrays, if it has the same result too."""
    if on_arrays is None:
        entry = table.builtin(function)
        if entry is None or entry.effect is not Effect.NONE:
            raise Unsupported
    if not _is_data((*args, *kwargs.values())) or outputs.needs_out(function, args, kwargs):
        raise Unsupported

    def plain(value: Any) -> Any:
        return as_array(sweep, value) if is_table(value) else value

    with carrying.computing_again():
        named = {name: plain(value) for name, value in kwargs.items()}
        again = sweep.call(on_arrays or function, *map(plain, args), **named)
    result = function(*args, **kwargs)
    parts, others = list(structures.leaves(result)), list(structures.leaves(again))
    if len(parts) != len(others) or not all(
        (structures.is_plain(part) or type(part) is np.matrix) and carrying.agrees(part, other)
        for part, other in zip(parts, others, strict=True)
    ):
        raise Unsupported
    return structures.with_leaves(
        result, map(carrying.carried, [sweep] * len(parts), parts, others)
    )


def call(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The adapter for `np.matrix`."""
    if any(carrying.is_tainted(sweep, value) for value in (*args, *kwargs.values())):
        raise Unsupported
    name = getattr(function, "__name__", "")
    if function is getattr and type(args[0]) is np.matrix:
        member = getattr(np.matrix, args[1], None)
        if args[1] in _LAYOUT or callable(member):
            return getattr(*args)
        if not isinstance(member, property):
            raise Unsupported
        function, name, args = member.fget, args[1], args[:1]
    if function is np.ndarray.__setitem__ and type(args[0]) is np.matrix:
        index = np.asarray(args[1]) if type(args[1]) is np.matrix else args[1]
        return sweep.set_item(np.asarray(args[0]), index, args[2])
    if not str(getattr(function, "__qualname__", "")).startswith("matrix."):
        return read_as_arrays(sweep, function, args, kwargs)
    if name not in _MATRIX_METHODS:
        raise Unsupported
    return read_as_arrays(sweep, function, args, kwargs, _MATRIX_METHODS[name])
