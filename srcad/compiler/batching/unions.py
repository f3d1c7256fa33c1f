"""Sets of input entries, each named by one integer, so that NumPy can move them about.

0 is the empty set, `k + 1` holds only entry `k`, and a larger number is a union of smaller ones.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from srcad.errors import NotStatic

Names = NDArray[np.int64]

# Past this many entries, and this many for each operation recorded, a pattern is all but dense.
_FEW_ENTRIES = 2**24
_ENTRIES_PER_PART = 16


class Unions:
    def __init__(self, entries: int) -> None:
        self._entries = entries
        self._count = entries + 1
        # Each union beside each of its parts: in arrays, and as single numbers.
        self._wholes: list[Names] = []
        self._parts: list[Names] = []
        self._pairs: list[tuple[int, int]] = []

    def union(self, a: Any, b: Any) -> Any:
        """Entry by entry, as a new value."""
        if type(a) is not np.ndarray and type(b) is not np.ndarray:
            if a == b or not a or not b:
                return a or b
            self._pairs += (self._count, a), (self._count, b)
            self._count += 1
            return self._count - 1
        a, b = np.broadcast_arrays(a, b)
        found, is_new = np.array(np.maximum(a, b), order="C"), (a != b) & (a != 0) & (b != 0)
        found[is_new] = names = self._new(int(np.count_nonzero(is_new)))
        self._wholes += names, names
        self._parts += a[is_new], b[is_new]
        return found

    def by_group(self, groups: Any, members: Any, shape: tuple[int, ...]) -> Names:
        """For each flat position in `shape`, the union of the members whose group that is."""
        groups, members = np.broadcast_arrays(groups, members)
        used, places = np.unique(groups[members != 0], return_inverse=True)
        found = np.zeros(shape, np.int64)
        found.flat[used] = names = self._new(len(used))
        self._wholes.append(names[places])
        self._parts.append(members[members != 0])
        return found

    def along(self, members: Any, axis: Any = None) -> Names:
        """The union along some axes, which are kept with length 1."""
        shape = np.sum(np.broadcast_to(False, np.shape(members)), axis, keepdims=True).shape
        return self.by_group(positions(shape), members, shape)

    def _new(self, count: int) -> Names:
        self._count += count
        return np.arange(self._count - count, self._count, dtype=np.int64)

    def pattern(self, names: Names) -> sparse.csr_array:
        """A matrix with a row for each of these sets, and a column for each input entry."""
        pairs = np.array(self._pairs, np.int64).reshape(-1, 2)
        wholes = np.concatenate([*self._wholes, pairs[:, 0]])
        parts = np.concatenate([*self._parts, pairs[:, 1]])
        graph = pattern_of(wholes, parts, (self._count, self._count))
        room = max(_FEW_ENTRIES, _ENTRIES_PER_PART * len(parts))
        rows = np.flatnonzero(names)
        sets, found = names[rows], []
        while True:
            is_entry = sets <= self._entries
            found.append((rows[is_entry], sets[is_entry] - 1))
            rows, sets = rows[~is_entry], sets[~is_entry]
            if not len(rows):
                break
            starts = graph.indptr[sets]
            counts = graph.indptr[sets + 1] - starts
            room -= len(found[-1][0])
            if counts.sum() > room:
                raise NotStatic("the pattern that holds at every point is all but dense")
            places = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(
                counts.sum()
            )
            keys = np.sort(np.repeat(rows, counts) * self._count + graph.indices[places])
            rows, sets = np.divmod(keys[np.diff(keys, prepend=-1) != 0], self._count)
        rows, columns = map(np.concatenate, zip(*found, strict=True))
        return pattern_of(rows, columns, (len(names), self._entries))


def positions(shape: tuple[int, ...]) -> Names:
    return np.arange(np.prod(shape, dtype=np.int64), dtype=np.int64).reshape(shape)


def pattern_of(rows: Any, columns: Any, shape: tuple[int, int]) -> sparse.csr_array:
    """True at these places, each stored once and in order."""
    found = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
    found.sum_duplicates()
    return found
