"""Operations that only move a sparse matrix's entries about: building, slicing and assigning.

To find where each entry goes, the operation runs a second time, on the entries' serial numbers.
"""

from __future__ import annotations

import inspect
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from srcad.tape.libraries import UNSTORED, Unsupported, carrying
from srcad.tape.libraries import sparse_entries as stored
from srcad.tape.libraries.sparse_entries import Entries
from srcad.tape.libraries.tables import as_array
from srcad.tape.values.buffers import Array

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# Up to this many entries are read one by one, which takes no time in the size of the matrix.
_FEW = 1024


class _Numbering:
    """Stands serial numbers in for values. They start at 1, so that SciPy drops none."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.count = sweep, 0
        self.parts: list[Array] = []

    def _numbers(self, values: Array) -> Array:
        self.parts.append(carrying.reshaped(self.sweep, values, (values.size,)))
        self.count += values.size
        return np.arange(self.count - values.size + 1.0, self.count + 1).reshape(values.shape)

    def of(self, value: Any) -> Any:
        if value is None:
            return None
        if sparse.issparse(value):
            return self._of_matrix(value)
        if type(value) is np.ndarray and value.dtype == object:
            numbered = np.empty_like(value)
            for place in np.ndindex(value.shape):
                numbered[place] = self.of(value[place])
            return numbered
        if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
            return [self.of(item) for item in value]
        return self._numbers(as_array(self.sweep, value))[()]

    def _of_matrix(self, matrix: Any) -> Any:
        if stored.is_canonical(matrix) and not stored.has_unstored(self.sweep, matrix):
            return stored.with_data(matrix, self._numbers(matrix.data[: matrix.indptr[-1]]))
        entries = stored.summed(self.sweep, stored.entries_of(self.sweep, matrix))
        layout = sparse.coo_matrix if sparse.isspmatrix(matrix) else sparse.coo_array
        numbered = layout((self._numbers(entries.values), entries.coords), shape=entries.shape)
        return numbered.tocsr() if matrix.ndim == 2 else numbered

    def values(self, result: Any) -> Any:
        """What a result that is made of serial numbers stands for."""
        sweep = self.sweep
        if type(result) is np.ndarray and len(self.parts) == 1 and result.all():
            return sweep.item(self.parts[0], result.astype(np.intp) - 1)
        pool = sweep.call(np.concatenate, [np.zeros(1, np.int8), *self.parts])
        if not sparse.issparse(result):
            return sweep.item(pool, np.asarray(result).astype(np.intp))
        keys, numbers, shape = stored.entries_of(sweep, result)
        if not numbers.all():
            keys, numbers = keys[numbers != 0], numbers[numbers != 0]
        return Entries(keys, sweep.item(pool, numbers.astype(np.intp)), shape)


def moved_by_method(sweep: Sweep, name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    numbering = _Numbering(sweep)
    numbered = numbering.of(matrix)
    if name == "resize":
        numbered = numbered.copy()
        numbered.resize(*args, **kwargs)
        return numbering.values(numbered)
    return numbering.values(getattr(numbered, name)(*args, **kwargs))


def moved_by_function(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function whose first argument holds all the values."""
    numbering = _Numbering(sweep)
    bound = inspect.signature(function).bind(*args, **kwargs)
    first = next(iter(bound.arguments))
    bound.arguments[first] = numbering.of(bound.arguments[first])
    for conversion in ("dtype", "format"):
        bound.arguments.pop(conversion, None)
    return numbering.values(function(*bound.args, **bound.kwargs))


def constructed(
    sweep: Sweep, cls: Any, /, arg1: Any, shape: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if sparse.issparse(arg1):
        return stored.entries_of(sweep, arg1)
    if not isinstance(arg1, tuple):
        values = as_array(sweep, arg1)
        return Entries(np.arange(values.size), sweep.call(np.ravel, values), values.shape)
    numbering = _Numbering(sweep)
    if len(arg1) == 2 and cls.__name__[:3] != "dia":
        cls = sparse.coo_array  # which keeps duplicates apart
    return numbering.values(cls((numbering.of(arg1[0]), *arg1[1:]), shape=shape))


def _keys_at(shape: tuple[int, ...], index: Any) -> Array:
    """The keys that an index names, arranged as NumPy would arrange the entries."""
    if type(index) is tuple and len(index) == 2 == len(shape) and all(map(_is_integer, index)):
        return np.array(range(shape[0])[index[0]] * shape[1] + range(shape[1])[index[1]])
    index = index.nonzero() if sparse.issparse(index) else index
    grids = np.indices(shape, sparse=True)
    return np.asarray(stored.flat_keys([np.broadcast_to(g, shape)[index] for g in grids], shape))


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _slots(sweep: Sweep, matrix: Any, keys: Array) -> Array | None:
    """Where `data` holds each of a few entries, if the matrix is compressed and stores them all."""
    if keys.size > _FEW or matrix.ndim != 2 or not stored.is_canonical(matrix):
        return None
    if stored.has_unstored(sweep, matrix):
        return None
    slots = []
    for key in keys.ravel().tolist():
        major, minor = divmod(key, matrix.shape[1])[:: 1 if matrix.format == "csr" else -1]
        start, end = matrix.indptr[major : major + 2]
        slot = start + np.searchsorted(matrix.indices[start:end], minor)
        if slot == end or matrix.indices[slot] != minor:
            return None
        slots.append(slot)
    return np.array(slots, np.intp)


def get_item(sweep: Sweep, matrix: Any, index: Any) -> Any:
    """`matrix[index]`."""
    carrying.protect_saved(sweep)
    result = matrix[index]
    found = None
    with carrying.computing_again():
        if math.prod(np.shape(result)) <= _FEW:
            found = _few_entries(sweep, matrix, _keys_at(matrix.shape, index).ravel())
        if found is None and stored.varies(sweep, matrix):
            numbering = _Numbering(sweep)
            numbered = numbering.of(matrix)[index]
            if _is_laid_out_alike(result, numbered) and not stored.varies(sweep, result):
                values = numbering.values(numbered.data)
                if carrying.agrees(result.data, values):
                    carrying.carry(sweep, result.data, values)
                    return result
            found = numbering.values(numbered)
    return result if found is None or result is matrix else with_derivative(sweep, result, found)


def _is_laid_out_alike(a: Any, b: Any) -> bool:
    """Whether two compressed matrices store the same entries in the same order."""
    return (
        getattr(a, "format", None) in ("csr", "csc")
        and type(a) is type(b)
        and np.array_equal(a.indptr, b.indptr)
        and np.array_equal(a.indices, b.indices)
    )


def is_one_scalar(sweep: Sweep, name: str, args: Any) -> bool:
    """Whether this reads or sets one entry of a LIL or DOK matrix, as assembly loops do."""
    matrix = args[0]
    if name == "setdiag" or matrix.format not in stored.SCALAR_FORMATS or matrix.dtype != float:
        return False
    index, *value = args[1:]
    is_place = type(index) is tuple and len(index) == 2 == matrix.ndim
    is_number = not value or type(value[0]) in (float, np.float64)
    is_usual = is_place and is_number and all(map(_is_integer, index))
    return is_usual and not carrying.is_tainted(sweep, matrix)


def one_scalar(sweep: Sweep, function: Any, matrix: Any, index: Any, *value: Any) -> Any:
    result = function(matrix, index, *value)
    height, width = matrix.shape
    key = int(index[0]) % height * width + int(index[1]) % width
    if not value:
        number = stored.get_scalar(matrix, key)
        is_active = carrying.is_active(sweep, number)
        return carrying.carried(sweep, result, number) if is_active else result
    vars(matrix).get(UNSTORED, {}).pop(key, None)
    if carrying.is_active(sweep, value[0]):
        stored.put_scalar(sweep, matrix, key, value[0])
    return result


def _few_entries(sweep: Sweep, matrix: Any, keys: Array) -> Any:
    if matrix.format in stored.SCALAR_FORMATS:
        numbers = [stored.get_scalar(matrix, key) for key in keys.tolist()]
        if len(numbers) == 1:
            return numbers[0]
        places = [
            k for k, number in enumerate(numbers) if number or carrying.is_active(sweep, number)
        ]
        values = sweep.call(np.array, [numbers[k] for k in places], matrix.dtype)
        return Entries(np.array(places, np.int64), values, keys.shape)
    slots = _slots(sweep, matrix, keys)
    return None if slots is None else sweep.item(matrix.data, slots)


def with_derivative(sweep: Sweep, result: Any, again: Any, is_moved: bool = True) -> Any:
    """The real result with the derivative of `again`. Either may be sparse or dense.

    Only the size is checked of a dense result that was summed, for its terms may have cancelled.
    """
    if sparse.issparse(result):
        if not isinstance(again, Entries):
            values = sweep.call(np.ravel, again)
            again = Entries(np.arange(values.size), values, result.shape)
        if stored.attach(sweep, result, again):
            return result
    else:
        again = stored.dense(sweep, again) if isinstance(again, Entries) else again
        if carrying.agrees(result, again, 0.0 if is_moved else np.inf):
            return carrying.carried(sweep, result, again)
    raise Unsupported("SciPy's result is not the one that its rule describes")


def set_item(sweep: Sweep, matrix: Any, index: Any, value: Any) -> None:
    """`matrix[index] = value`."""
    with carrying.computing_again():
        is_whole = all(type(part) is slice and part == slice(None) for part in _parts(index))
        if is_whole and sparse.issparse(value) and value.shape == matrix.shape:
            keys, values, after = None, None, stored.entries_of(sweep, value)
        else:
            keys = _keys_at(matrix.shape, index)
            keys, values = keys.ravel(), _assigned(sweep, value, keys.shape)
            after = _after_assignment(sweep, matrix, keys, values)
    _assign(sweep, matrix, keys, values, after, lambda: matrix.__setitem__(index, value))


def set_diagonal(sweep: Sweep, matrix: Any, values: Any, k: int = 0) -> None:
    """`matrix.setdiag(values, k)`."""
    with carrying.computing_again():
        given = as_array(sweep, values)
        (height, width), row, column = matrix.shape, max(-k, 0), max(k, 0)
        count = min(height - row, width - column, *given.shape)
        keys = (np.arange(count) + row) * width + np.arange(count) + column
        given = _assigned(sweep, given[:count] if given.ndim else given, keys.shape)
        after = _after_assignment(sweep, matrix, keys, given)
    _assign(sweep, matrix, keys, given, after, lambda: matrix.setdiag(values, k))


def _parts(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _assigned(sweep: Sweep, value: Any, shape: tuple[int, ...]) -> Any:
    """One value for each key, or a scalar for them all."""
    if np.isscalar(value):
        return value
    if sparse.issparse(value):
        values = stored.dense(sweep, stored.entries_of(sweep, value))
    else:
        values = as_array(sweep, value)
    if values.size != math.prod(shape):
        values = sweep.call(np.broadcast_to, values, shape)
    return sweep.call(np.ndarray.flatten, values)


def _after_assignment(sweep: Sweep, matrix: Any, keys: Array, values: Any) -> Any:
    """The slots that are written; or all the entries, if the pattern may change."""
    if matrix.format in stored.SCALAR_FORMATS:
        return None
    if (slots := _slots(sweep, matrix, keys)) is not None:
        return slots
    old = stored.entries_of(sweep, matrix)
    distinct, from_end = np.unique(keys[::-1], return_index=True)
    last = sweep.item(sweep.call(np.broadcast_to, values, keys.shape), len(keys) - 1 - from_end)
    new = Entries(distinct, last, old.shape)
    if not carrying.is_active(sweep, values):
        new = stored.selected(sweep, new, np.flatnonzero(last))
    return stored.joined(sweep, stored.selected(sweep, old, ~np.isin(old.keys, distinct)), new)


def _assign(sweep: Sweep, matrix: Any, keys: Any, values: Any, after: Any, run: Any) -> None:
    is_scalars = matrix.format in stored.SCALAR_FORMATS
    carrying.protect_saved(sweep, () if is_scalars else (matrix.data,))
    run()
    if isinstance(after, Entries):
        attach_in_place(sweep, matrix, after)
    elif after is not None:
        carrying.carry(sweep, matrix.data, values, (after,))
        vars(matrix).pop(UNSTORED, None)
    elif matrix.dtype.kind in "fc":
        keys, unstored = keys.tolist(), vars(matrix).get(UNSTORED)
        for key in unstored.keys() & keys if unstored else ():
            del unstored[key]
        if carrying.is_active(sweep, values):
            each = [values] * len(keys) if np.isscalar(values) else sweep.iterate(values)
            for key, value in zip(keys, each, strict=True):
                stored.put_scalar(sweep, matrix, key, value)


def attach_in_place(sweep: Sweep, matrix: Any, entries: Entries) -> None:
    """For a matrix that the real call has changed, so that it is too late to decline."""
    if not stored.attach(sweep, matrix, entries):
        cause = "SciPy's result is not the one that its rule describes"
        what, way_out = "this change to a sparse matrix", "Build a new matrix instead."
        carrying.refuse(sweep, entries.values, what, cause, way_out)
