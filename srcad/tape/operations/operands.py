"""What a primitive is given: whether any of it is active, and how NumPy would read it."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.rules.entry import UnhandledArgument
from srcad.rules.numpy.writers import FlatEntries
from srcad.tape.values import structures
from srcad.tape.values.classes import python_method
from srcad.tape.values.reach import LEAVES, may_reach, origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

Args = Sequence[Any]
Kwargs = dict[str, Any]

OTHER_TYPE = "Convert it with np.asarray first, or wrap the value in srcad.stop_gradient."
_SEQUENCES = (list, tuple, range, collections.deque, FlatEntries)


def is_involved(sweep: Sweep, values: Args) -> bool:
    """Whether a call that is given these could read or overwrite a derivative."""
    others = []
    for value in values:
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            if sweep.touches(value):
                return True
        elif type(value) not in LEAVES:
            others.append(value)
        elif id(value) in sweep.cells or id(value) in sweep.tainted:
            return True
    return bool(others) and may_reach(sweep, others)


def as_operand(sweep: Sweep, value: Any, keeps_lists: bool = False) -> Any:
    """`value` as NumPy would read it. Raises `UnhandledArgument` if that is not certain."""
    if structures.is_plain(value):
        return value
    kind = type(value)
    if kind is np.memmap:
        return np.asarray(value)
    if id(value) not in sweep.tainted and not isinstance(value, np.ndarray):
        if kind in LEAVES or isinstance(
            value, type | np.dtype | np.random.Generator | np.random.RandomState
        ):
            return value
        if isinstance(value, _SEQUENCES) or _is_sequence_class(kind):
            items = [as_operand(sweep, item, True) for item in sweep.iterate(value)]
            return items if keeps_lists else sweep.call(np.array, items)
        if not hasattr(kind, "__array_ufunc__") and not hasattr(kind, "__array_wrap__"):
            if method := python_method(kind, "__array__"):
                return as_operand(sweep, sweep.call(method, value))
            if isinstance(value, int | float) and not origins_within(sweep, (value,)):
                return int(value) if isinstance(value, int) else sweep.outer.call(float, value)
            if method := python_method(kind, "__float__"):
                return sweep.call(method, value)
    if keeps_lists and is_table(value) and kind is not np.matrix and id(value) not in sweep.tainted:
        return as_operand(sweep, sweep.call(np.asarray, value))
    if keeps_lists and not isinstance(value, np.ndarray) and not origins_within(sweep, (value,)):
        return sweep.outer.call(np.asarray, value)
    name = f"array of dtype {value.dtype}" if kind is np.ndarray else kind.__name__
    raise UnhandledArgument(f"an operand is a {name}, for which operations may mean other things")


def is_table(value: Any) -> bool:
    """Whether this is an `np.matrix`, or one of pandas' containers."""
    kind = type(value)
    if kind is np.ndarray or kind is np.matrix:
        return kind is np.matrix
    return str(kind.__module__).partition(".")[0] == "pandas" and hasattr(kind, "__array__")


def _is_sequence_class(kind: type) -> bool:
    is_sequence = python_method(kind, "__getitem__") and python_method(kind, "__len__")
    return bool(is_sequence) and not any(
        hasattr(kind, name)
        for name in ("__array__", "__array_priority__", "__array_ufunc__", "keys")
    )


def refs_of(sweep: Sweep, operands: Args) -> tuple[list[Any], int]:
    """For each operand, None or a ref for each of its leaves; and the origins of them all."""
    found: list[Any] = []
    origins = 0
    for operand in operands:
        if type(operand) is np.ndarray or type(operand) in LEAVES:
            ref = sweep.ref(operand)
            found.append(ref and (ref,))
            origins |= ref.holder.origins if ref else 0
            continue
        refs = [sweep.ref(leaf) for leaf in structures.leaves(operand)]
        found.append(refs if any(refs) else None)
        for ref in refs:
            origins |= ref.holder.origins if ref else 0
    return found, origins
