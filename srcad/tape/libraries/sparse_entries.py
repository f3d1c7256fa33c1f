"""A sparse matrix as a list of entries with derivatives, and back.

The numbers that a matrix stores carry their own derivatives. But SciPy drops entries that happen
to be 0, as all of `t * B` in `A + t * B` at `t = 0`, and those have derivatives too. They are kept
beside the matrix, as *unstored* entries whose values are exactly 0.
"""

from __future__ import annotations

import bisect
import copy
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from srcad.rules.scipy.sparse import compressed_product
from srcad.tape.libraries import UNSTORED, carrying
from srcad.tape.libraries.carrying import is_active
from srcad.tape.values.buffers import Array

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# These formats store each number as an object, and their unstored entries are a dict by key. The
# others store one array; their unstored entries are keys, values, and a copy of that array.
SCALAR_FORMATS = ("lil", "dok")
DROPPED = "SciPy left out entries of this matrix because they are exactly 0 here, but they vary"
KEEP_ZEROS = (
    "Use the matrix's own methods, or build it from (data, (rows, columns)), which keeps zeros."
)


class Entries(NamedTuple):
    """`keys` are positions in the flattened dense matrix. Values with equal keys add up."""

    keys: Array
    values: Array
    shape: tuple[int, ...]

    @property
    def coords(self) -> tuple[Array, ...]:
        return np.unravel_index(self.keys, self.shape)


def flat_keys(coords: Sequence[Any], shape: tuple[int, ...]) -> Array:
    keys = np.asarray(coords[0], np.int64)
    for along, length in zip(coords[1:], shape[1:], strict=True):
        keys = keys * length + along
    return keys


def is_canonical(matrix: Any) -> bool:
    """Whether it is compressed, sorted and free of duplicates. SciPy would cache the answer."""
    if matrix.format not in ("csr", "csc"):
        return False
    return bool(vars(matrix).get("_has_canonical_format") or copy.copy(matrix).has_canonical_format)


def stored_keys(matrix: Any) -> tuple[Array, Array | slice]:
    """The key of each stored entry, and which of the stored numbers, flattened, those are."""
    layout, shape = matrix.format, matrix.shape
    if layout == "coo":
        return flat_keys(matrix.coords, shape), slice(None)
    if layout == "dok":
        coords = np.array(list(matrix.keys()), np.int64).reshape(-1, len(shape))
        return flat_keys(list(coords.T), shape), slice(None)
    if layout in ("csr", "csc", "lil"):
        if layout == "lil":
            counts = np.fromiter(map(len, matrix.rows), np.intp)
            minor = np.fromiter(itertools.chain.from_iterable(matrix.rows), np.int64)
        else:
            counts, minor = np.diff(matrix.indptr), matrix.indices[: matrix.indptr[-1]]
        major = np.repeat(np.arange(len(counts)), counts)
        axes = (minor, major) if layout == "csc" else (major, minor)
        return flat_keys(axes[-len(shape) :], shape), slice(len(minor))
    numbered = with_data(matrix, np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape))
    found = numbered.tocoo()
    return flat_keys(found.coords, shape), found.data - 1


def with_data(matrix: Any, data: Array) -> Any:
    """Another matrix on the same index arrays."""
    other = copy.copy(matrix)
    other.data = data
    return other


def _stored_numbers(matrix: Any) -> list[Any]:
    return list(matrix.values() if matrix.format == "dok" else itertools.chain(*matrix.data))


def has_unstored(sweep: Sweep, matrix: Any) -> bool:
    unstored = vars(matrix).get(UNSTORED)
    if matrix.format in SCALAR_FORMATS:
        return bool(unstored) and carrying.any_active(sweep, unstored.values())
    return unstored is not None and is_active(sweep, unstored[1])


def varies(sweep: Sweep, matrix: Any) -> bool:
    """Whether any entry has a derivative."""
    if has_unstored(sweep, matrix):
        return True
    if matrix.format in SCALAR_FORMATS:
        return carrying.any_active(sweep, _stored_numbers(matrix))
    return is_active(sweep, matrix.data)


def _stored(sweep: Sweep, matrix: Any) -> Entries:
    keys, slots = stored_keys(matrix)
    if matrix.format in SCALAR_FORMATS:
        values = sweep.call(np.array, _stored_numbers(matrix), matrix.dtype)
    elif isinstance(slots, slice):
        values = sweep.call(np.copy, matrix.data[slots])
    else:
        values = sweep.item(matrix.data, np.unravel_index(slots, matrix.data.shape))
    return Entries(keys, values, matrix.shape)


def entries_of(sweep: Sweep, matrix: Any) -> Entries:
    """A copy of the stored entries in their order, followed by the unstored ones."""
    stored = _stored(sweep, matrix)
    if not has_unstored(sweep, matrix):
        return stored
    unstored = vars(matrix)[UNSTORED]
    if matrix.format in SCALAR_FORMATS:
        keys = np.fromiter(unstored, np.int64)
        values = sweep.call(np.array, list(unstored.values()), matrix.dtype)
    else:
        keys, values, data = unstored
        if not np.array_equal(data, matrix.data, equal_nan=True):
            what = "a sparse matrix that was changed through another name"
            values = carrying.unknown(sweep, values.copy(), values, what, DROPPED, KEEP_ZEROS)
    return joined(sweep, stored, Entries(keys, values, matrix.shape))


def joined(sweep: Sweep, first: Entries, second: Entries) -> Entries:
    """The sum of two matrices."""
    if first.shape != second.shape:
        raise ValueError("inconsistent shapes")
    values = sweep.call(np.concatenate, [first.values, second.values])
    return Entries(np.concatenate([first.keys, second.keys]), values, first.shape)


def selected(sweep: Sweep, entries: Entries, which: Array) -> Entries:
    return Entries(entries.keys[which], sweep.item(entries.values, which), entries.shape)


def summed(sweep: Sweep, entries: Entries) -> Entries:
    """The same matrix, with its keys in increasing order and none repeated."""
    if np.all(entries.keys[1:] > entries.keys[:-1]):
        return entries
    keys, places = np.unique(entries.keys, return_inverse=True)
    values = carrying.summed_at(sweep, entries.values, places, len(keys))
    return Entries(keys, values, entries.shape)


def dense(sweep: Sweep, entries: Entries) -> Array:
    flat = carrying.summed_at(sweep, entries.values, entries.keys, math.prod(entries.shape))
    return flat.reshape(entries.shape)


def _places(ordered: Array, keys: Array) -> Array:
    """Where each key is in `ordered`, or the length of that if it is absent."""
    places = np.searchsorted(ordered, keys)
    return np.where(np.append(ordered, -1)[places] == keys, places, len(ordered))


def values_at(sweep: Sweep, entries: Entries, keys: Array) -> Array:
    entries = summed(sweep, entries)
    padded = sweep.call(np.concatenate, [entries.values, np.zeros(1, entries.values.dtype)])
    values: Array = sweep.item(padded, _places(entries.keys, keys))
    return values


def row_starts(rows: Array, count: int) -> Array:
    """The `indptr` for entries in these rows, which are in increasing order."""
    return np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=count))])


class Compressed(NamedTuple):
    """A matrix by rows or by columns, with all its entries stored."""

    values: Array
    indices: Array
    indptr: Array
    shape: tuple[int, ...]
    by_rows: bool

    @staticmethod
    def of(sweep: Sweep, matrix: Any) -> Compressed:
        """It may lie on the matrix's own arrays."""
        if matrix.format not in ("csr", "csc") and not varies(sweep, matrix):
            matrix = matrix.tocsr()
        if matrix.format not in ("csr", "csc") or has_unstored(sweep, matrix):
            return Compressed.from_entries(sweep, entries_of(sweep, matrix))
        values, indices, count = matrix.data, matrix.indices, matrix.indptr[-1]
        if len(values) > count:
            values, indices = values[:count], indices[:count]
        return Compressed(values, indices, matrix.indptr, matrix.shape, matrix.format == "csr")

    @staticmethod
    def from_entries(sweep: Sweep, entries: Entries) -> Compressed:
        entries = summed(sweep, entries)
        rows, columns = entries.coords
        starts = row_starts(rows, entries.shape[0])
        return Compressed(
            entries.values, np.ascontiguousarray(columns), starts, entries.shape, True
        )

    def transposed(self) -> Compressed:
        return self._replace(shape=self.shape[::-1], by_rows=not self.by_rows)

    def times(self, sweep: Sweep, x: Array) -> Array:
        product: Array = sweep.call(compressed_product, self.values, x, *self[1:])
        return product

    def plain(self) -> Any:
        """A constant copy."""
        layout = sparse.csr_array if self.by_rows else sparse.csc_array
        return layout(self[:3], shape=self.shape, copy=True)


def attach(sweep: Sweep, matrix: Any, entries: Entries) -> bool:
    """Gives a matrix the derivative of `entries`. False if they are not its own."""
    vars(matrix).pop(UNSTORED, None)
    if matrix.dtype.kind not in "fc":
        return True
    if math.prod(matrix.shape) != math.prod(entries.shape):
        return False
    keys, slots = stored_keys(matrix)
    stored, unstored = _split(sweep, keys, entries)
    is_scalars = matrix.format in SCALAR_FORMATS
    numbers = np.array(_stored_numbers(matrix)) if is_scalars else matrix.data.reshape(-1)[slots]
    if stored is None:
        # Which of the duplicates has which derivative is not known, so all count as unstored.
        stored = numbers.copy()
    else:
        values = np.concatenate([stored, unstored.values])
        expected = np.concatenate([numbers, np.zeros(len(unstored.keys), numbers.dtype)])
        if not carrying.agrees(expected, values, carrying.largest(entries.values)):
            return False
    if is_scalars:
        for part, values in ((keys, stored), (unstored.keys, unstored.values)):
            for key, value in zip(part.tolist(), sweep.iterate(values), strict=True):
                put_scalar(sweep, matrix, key, value)
        return True
    if isinstance(slots, slice):
        is_whole = len(keys) == len(matrix.data)
        carrying.carry(sweep, matrix.data, stored, None if is_whole else (slots,))
    else:
        carrying.carry(sweep, matrix.data, stored, np.unravel_index(slots, matrix.data.shape))
    _keep_unstored(sweep, matrix, unstored)
    return True


def attach_unstored(sweep: Sweep, matrix: Any, entries: Entries) -> None:
    """For a matrix whose stored numbers are a view of another's, and so have their derivative."""
    stored = _stored(sweep, matrix)
    less = Entries(stored.keys, sweep.call(np.negative, stored.values), entries.shape)
    _keep_unstored(sweep, matrix, summed(sweep, joined(sweep, entries, less)))


def _keep_unstored(sweep: Sweep, matrix: Any, unstored: Entries) -> None:
    if len(unstored.keys) and is_active(sweep, unstored.values):
        zeros = np.zeros(len(unstored.keys), matrix.dtype)
        carrying.carry(sweep, zeros, unstored.values)
        vars(matrix)[UNSTORED] = unstored.keys, zeros, matrix.data.copy()
        for each in sweep.sweeps:  # compiled code would read `data` alone
            each.withheld.setdefault((type(matrix), "data"), [])


def _split(sweep: Sweep, keys: Array, entries: Entries) -> tuple[Array | None, Entries]:
    """The values at `keys`, or None if keys repeat and cannot be told apart; and the rest."""
    count, all_keys = len(keys), entries.keys
    if np.array_equal(all_keys[:count], keys):
        rest = Entries(all_keys[count:], entries.values[count:], entries.shape)
        if not len(rest.keys):
            return entries.values, rest
        if not np.isin(rest.keys, keys).any():
            return entries.values[:count], summed(sweep, rest)
    order = np.argsort(keys)
    ordered = keys[order]
    if np.any(ordered[1:] == ordered[:-1]):
        return None, summed(sweep, entries)
    places = np.append(order, count)[_places(ordered, all_keys)]
    stored = carrying.summed_at(sweep, entries.values, places, count + 1)[:count]
    return stored, summed(sweep, selected(sweep, entries, np.flatnonzero(places == count)))


def _slot(matrix: Any, key: int) -> tuple[Any, Any] | None:
    """The list or dict that stores this entry of a LIL or DOK matrix, and the place in it."""
    if matrix.format == "dok":
        place = divmod(key, matrix.shape[1]) if matrix.ndim == 2 else key
        return (matrix._dict, place) if place in matrix._dict else None
    row, column = divmod(key, matrix.shape[1])
    columns = matrix.rows[row]
    place = bisect.bisect_left(columns, column)
    return (matrix.data[row], place) if columns[place : place + 1] == [column] else None


def get_scalar(matrix: Any, key: int) -> Any:
    """An entry of a LIL or DOK matrix, as the object that has its derivative."""
    slot = _slot(matrix, key)
    return vars(matrix).get(UNSTORED, {}).get(key, 0.0) if slot is None else slot[0][slot[1]]


def put_scalar(sweep: Sweep, matrix: Any, key: int, source: Any) -> None:
    """Gives an entry of a LIL or DOK matrix the derivative of `source`."""
    if slot := _slot(matrix, key):
        slot[0][slot[1]] = carrying.carried(sweep, slot[0][slot[1]], source)
    elif is_active(sweep, source):
        zero = carrying.carried(sweep, matrix.dtype.type(0), source)
        vars(matrix).setdefault(UNSTORED, {})[key] = zero
