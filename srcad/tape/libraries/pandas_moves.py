"""Operations that only move the numbers of a table about: building, selecting and assigning.

The operation runs a second time, with a serial number in place of each number that has a
derivative. So pandas itself says where each one goes, however it aligns them.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

from srcad.tape.libraries import Unsupported, carrying, pandas_values
from srcad.tape.libraries.pandas_values import FRAMES, WAY_OUT, blocks, is_floats
from srcad.tape.operations.operands import Args, Kwargs
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array, root_of

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# Serial numbers are exact as floats, and lie where data hardly does. Each is checked all the same.
_FIRST = 7_345_678_901_234_567.0
_NOT_MOVED = "it does more with these numbers than move them between float columns"
_EMPTY = pd.Series(dtype=float)
INDEXERS = {type(getattr(_EMPTY, name)): name for name in ("loc", "iloc", "at", "iat")}


class _Numbering:
    def __init__(self, sweep: Sweep, sorts: bool, writes: bool) -> None:
        self.sweep, self.sorts, self.writes = sweep, sorts, writes
        # For each array or number: itself, its contents now, and where each serial number is.
        self.sources: list[tuple[Any, Array, Array | None]] = []
        self.starts = [0]
        # The serial numbers of the blocks that may be written to, by the block.
        self.before: dict[int, Array] = {}
        # They wait until everything is checked, and until every source has been read.
        self.pending: list[Callable[[], None]] = []

    def _numbers(self, values: Any) -> Array:
        """NaN stays, for pandas skips it. If the call sorts, the order of the values does too."""
        flat = np.array(values).ravel()
        order = np.argsort(flat, kind="stable") if self.sorts else None
        ranks = np.arange(flat.size) if order is None else np.argsort(order)
        numbers = np.where(np.isnan(flat), np.nan, _FIRST + self.starts[-1] + ranks)
        self.sources.append((values, flat, order))
        self.starts.append(self.starts[-1] + flat.size)
        return numbers.reshape(np.shape(values))

    def _of_block(self, values: Any) -> Any:
        if type(values) is np.ndarray and values.dtype == object:
            if carrying.any_active(self.sweep, values.flat):
                return np.frompyfunc(self.of, 1, 1)(values)
        elif is_floats(values) and carrying.is_active(self.sweep, values):
            numbers = self._numbers(values)
            if self.writes:
                self.before[id(values)] = numbers.copy()
            return numbers
        return values.copy() if self.writes else values

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in FRAMES:
            return pandas_values.with_blocks(value, self._of_block)
        if kind in INDEXERS:
            return getattr(self.of(value.obj), INDEXERS[kind])
        if kind is np.ndarray:
            return self._of_block(value)
        if kind in structures.FLOATS:
            return self._numbers(value)[()] if carrying.is_active(self.sweep, value) else value
        if isinstance(value, type | np.dtype | str) and value in (np.float32, "float32"):
            return np.float64
        items = structures.children(value)
        if items is None:
            return value
        return structures.rebuilt(value, {key: self.of(item) for key, item in items.items()})

    def _read(self, serials: Array) -> tuple[Array, Array]:
        """What these stand for, twice: for its derivative, and for its value before the call."""
        sweep = self.sweep
        owners = np.searchsorted(self.starts, serials, "right") - 1
        by_owner = np.argsort(owners, kind="stable")
        used, firsts = np.unique(owners[by_owner], return_index=True)
        parts, contents = [], []
        for k, own in zip(used, np.split(serials[by_owner], firsts[1:]), strict=True):
            source, flat, order = self.sources[k]
            places = own - self.starts[k] if order is None else order[own - self.starts[k]]
            contents.append(flat[places])
            if np.ndim(source):
                parts.append(sweep.item(source, np.unravel_index(places, source.shape)))
            else:
                parts.append([source] * len(places))
        if len(parts) == 1:
            return sweep.call(np.asarray, parts[0]), contents[0]
        back = np.argsort(by_owner)
        return sweep.item(sweep.call(np.concatenate, parts), back), np.concatenate(contents)[back]

    def transfer(self, real: Any, numbered: Any) -> Any:
        """`real`, which has the derivatives that its twin shows once `pending` has run."""
        kind = type(real)
        if kind in FRAMES:
            _require(type(numbered) is kind and all(map(pd.Index.equals, real.axes, numbered.axes)))
            by_columns = {_key(positions): values for values, positions in blocks(numbered)}
            for values, positions in blocks(real):
                twin = by_columns.get(_key(positions))
                self._transfer_array(
                    values, _columns(numbered, positions) if twin is None else twin
                )
            return real
        if kind is np.ndarray:
            self._transfer_array(real, numbered)
            return real
        if kind in structures.FLOATS and _FIRST <= numbered.real < _FIRST + self.starts[-1]:
            source, content = self._read(np.array([numbered.real - _FIRST], np.intp))
            _require(carrying.agrees(real, content))
            return carrying.carried(self.sweep, real, source)
        items, twins = structures.children(real), structures.children(numbered)
        if items is None or twins is None:
            _require(real is numbered or pd.Index([real]).equals(pd.Index([numbered])))
            return real
        _require(items.keys() == twins.keys())
        return structures.rebuilt(real, {k: self.transfer(items[k], twins[k]) for k in items})

    def _transfer_array(self, real: Any, numbered: Any) -> None:
        sweep = self.sweep
        _require(real.shape == numbered.shape)
        if type(real) is np.ndarray and real.dtype == object:
            for place in np.ndindex(real.shape):
                if real[place] is not numbered[place]:
                    real[place] = self.transfer(real[place], numbered[place])
            return
        if not is_floats(real):
            _require(real is numbered or pd.array(real.ravel()).equals(pd.array(numbered.ravel())))
            return
        is_old = carrying.is_active(sweep, real)
        if is_old and not self.writes:
            return  # a view, which has its derivative
        _require(is_floats(numbered))
        before = self.before.get(id(real))
        changed = np.full(real.shape, True) if before is None else numbered != before
        moved = changed & (numbered.real >= _FIRST) & (numbered.real < _FIRST + self.starts[-1])
        constant = changed & ~moved
        _require(carrying.agrees(real[constant], numbered[constant]))
        if is_old and constant.any():
            self.pending.append(lambda: carrying.carry(sweep, real, None, np.nonzero(constant)))
        if moved.any():
            source, contents = self._read((numbered.real[moved] - _FIRST).astype(np.intp))
            _require(carrying.agrees(real[moved], contents))
            index = None if moved.all() else np.nonzero(moved)
            source = source.reshape(real.shape) if index is None else source
            self.pending.append(lambda: carrying.carry(sweep, real, source, index))


def _key(positions: Any) -> Any:
    return positions if positions is None else positions.tobytes()


def _columns(frame: Any, positions: Array) -> Any:
    """A block for these columns, which `frame` keeps in others."""
    if len(positions) == 1 and not isinstance(frame.dtypes.iloc[positions[0]], np.dtype):
        return frame.iloc[:, positions[0]].array
    return frame.iloc[:, positions].to_numpy().T


def _require(holds: Any) -> None:
    if not holds:
        raise Unsupported(_NOT_MOVED, WAY_OUT)


def _arrays(value: Any) -> Iterator[Any]:
    """The blocks and arrays of a frame, an indexer or an array."""
    value = value.obj if type(value) in INDEXERS else value
    if type(value) in FRAMES:
        yield from (values for values, _ in blocks(value))
    elif type(value) is np.ndarray:
        yield value


def _is_view(result: Any, args: Args) -> bool:
    """Whether all of a result lies on the memory of the arguments, with whatever that carries."""
    if type(result) not in (*FRAMES, np.ndarray) or any(
        axis.dtype.kind in "fcO" and not any(axis is old for old in getattr(args[0], "axes", ()))
        for axis in getattr(result, "axes", ())
    ):
        return False
    roots = {id(root_of(each)) for arg in args for each in _arrays(arg) if is_floats(each)}
    return all(is_floats(each) and id(root_of(each)) in roots for each in _arrays(result))


def _on_numbers(
    numbering: _Numbering, function: Any, args: Args, kwargs: Kwargs
) -> tuple[Any, Any]:
    """The first argument and the result of the call on serial numbers."""
    twins, named = numbering.of(tuple(args)), numbering.of(kwargs)
    with carrying.computing_again(), warnings.catch_warnings(action="ignore"):
        result = function(*twins, **named)
        return twins[:1], list(result) if isinstance(result, Iterator) else result


def moved(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs, sorts: bool = False) -> Any:
    """A call that changes none of its arguments."""
    result = function(*args, **kwargs)
    if args and _is_view(result, args):
        return result
    numbering = _Numbering(sweep, sorts, False)
    numbered = _on_numbers(numbering, function, args, kwargs)[1]
    is_iterator = isinstance(result, Iterator)
    with carrying.computing_again():
        result = numbering.transfer(list(result) if is_iterator else result, numbered)
    for action in numbering.pending:
        action()
    return iter(result) if is_iterator else result


def assigned(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs, sorts: bool = False) -> Any:
    """A call that changes its first argument, a frame or one of its indexers."""
    numbering = _Numbering(sweep, sorts, True)
    (twin,), numbered = _on_numbers(numbering, function, args, kwargs)
    frame, twin = (each.obj if type(each) in INDEXERS else each for each in (args[0], twin))
    carrying.protect_saved(sweep, filter(is_floats, _arrays(frame)))
    result = function(*args, **kwargs)
    try:
        with carrying.computing_again():
            numbering.transfer(frame, twin)
            result = result if result is frame else numbering.transfer(result, numbered)
    except Unsupported as error:  # too late to leave the call to another
        sources = [source for source, *_ in numbering.sources]
        carrying.refuse(sweep, sources, "this change to a table", error.cause, WAY_OUT)
    for action in numbering.pending:
        action()
    return result
