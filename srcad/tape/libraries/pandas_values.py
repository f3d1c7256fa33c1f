"""The arrays inside a Series or a DataFrame.

pandas keeps columns of one dtype together in *blocks*, with one row for each column. It has no
public way to reach them without copies, so this file alone reads `_mgr`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

from srcad.tape.libraries import Unsupported, carrying
from srcad.tape.values.buffers import Array
from srcad.tape.values.reach import LEAVES, may_reach

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

WAY_OUT = "Convert it with .to_numpy() first, or wrap the value in srcad.stop_gradient."
FRAMES = (pd.Series, pd.DataFrame)


def blocks(frame: Any) -> Iterator[tuple[Any, Any]]:
    """Each block's values, with the positions of its columns; for a Series, with None."""
    for block in frame._mgr.blocks:
        yield block.values, block.mgr_locs.as_array if frame.ndim == 2 else None


def with_blocks(frame: Any, change: Callable[[Any], Any]) -> Any:
    """Another frame with the same labels, and `change(values)` for each block."""
    other = frame.copy(deep=False)
    other._mgr = frame._mgr.apply(change)
    return other


def is_floats(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "fc"


def varies(sweep: Sweep, value: Any) -> bool:
    """Whether a pandas object has a derivative. Only its plain numbers may have one."""
    is_frame = type(value) in FRAMES
    arrays = [block.values for block in value._mgr.blocks] if is_frame else []
    for each in sweep.sweeps:
        if each.tainted:
            parts = value, *arrays, *(value.axes if is_frame else ())
            if not each.tainted.keys().isdisjoint(map(id, parts)):
                raise Unsupported("", WAY_OUT)
    if not is_frame and not isinstance(value, pd.Index):
        _require_constant(sweep, value)
    found = False
    for values in arrays:
        if is_floats(values):
            found = found or carrying.is_active(sweep, values)
        elif values.dtype == object and LEAVES.issuperset(map(type, values.flat)):
            found = found or carrying.any_active(sweep, values.flat)
        elif values.dtype == object:
            _require_constant(sweep, values)
    return found


def _require_constant(sweep: Sweep, value: Any) -> None:
    if any(may_reach(each, (value,)) for each in sweep.sweeps):
        raise Unsupported("a derivative can only be in the float columns of a table", WAY_OUT)


def values_of(sweep: Sweep, frame: Any) -> Array:
    """`frame.to_numpy()` with its derivative. It may be a view."""
    if frame.ndim == 1 and is_floats(values := frame._mgr.blocks[0].values):
        return values  # type: ignore[no-any-return]
    parts = list(blocks(frame))
    if not all(type(values) is np.ndarray and values.dtype.kind in "biufc" for values, _ in parts):
        raise Unsupported("it holds columns that are not plain numbers", WAY_OUT)
    if frame.ndim == 1 or (len(parts) == 1 and _is_in_order(parts[0][1], frame)):
        return parts[0][0].T  # type: ignore[no-any-return]
    columns = np.empty(frame.shape[::-1], np.result_type(np.int8, *(v.dtype for v, _ in parts)))
    for values, positions in parts:
        sweep.set_item(columns, positions, values)
    return columns.T


def _is_in_order(positions: Array, frame: Any) -> bool:
    return bool(np.array_equal(positions, np.arange(frame.shape[1])))


def attach(sweep: Sweep, frame: Any, again: Any, overwrites: bool = False) -> bool:
    """Gives a frame the derivative of an array of its shape. False if their numbers differ."""
    if np.shape(again) != frame.shape:
        return False
    pairs = []
    for values, positions in blocks(frame):
        is_whole = positions is None or _is_in_order(positions, frame)
        source = again if positions is None else again.T
        source = source if is_whole else sweep.item(source, positions)
        if type(values) is not np.ndarray or values.dtype.kind not in "biufc":
            return False
        if not carrying.agrees(values, source):
            return False
        if overwrites or not carrying.is_active(sweep, values):  # a view has its derivative
            pairs.append((values, source))
    for values, source in pairs:
        carrying.carry(sweep, values, source)
    return True


def with_derivative(sweep: Sweep, result: Any, again: Any, overwrites: bool = False) -> Any:
    """The real result, a frame, an array or a number, with the derivative of `again`."""
    if type(result) in FRAMES:
        if attach(sweep, result, again, overwrites):
            return result
    elif carrying.agrees(result, again):
        return carrying.carried(sweep, result, again)
    raise Unsupported("its rule does not handle this call", WAY_OUT)
