"""Groups the columns or rows of a sparse matrix, so that one product finds a whole group."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from srcad.compiler.batching.unions import Names


class Compression(NamedTuple):
    """Which products to take, and where each stored entry lies among them.

    The products with the columns of each colour come first, flattened, then those with the rows.
    """

    column_colours: Names
    forward: int
    row_colours: Names
    reverse: int
    places: Names
    indices: Names
    indptr: Names


def colour_columns(pattern: Any) -> tuple[Names, int]:
    """Columns that share a row get different colours, and empty ones -1. Also gives how many."""
    by_column = sparse.csc_array(pattern)
    ends, rows = by_column.indptr.tolist(), by_column.indices.tolist()
    # For each row, a bit for each colour that it has.
    taken = [0] * pattern.shape[0]
    colours = np.full(pattern.shape[1], -1, np.int64)
    for column in np.flatnonzero(np.diff(by_column.indptr)).tolist():
        own, used = rows[ends[column] : ends[column + 1]], 0
        for row in own:
            used |= taken[row]
        lowest_free = ~used & (used + 1)
        for row in own:
            taken[row] |= lowest_free
        colours[column] = lowest_free.bit_length() - 1
    return colours, int(colours.max(initial=-1)) + 1


def compress(pattern: sparse.csr_array, mode: str) -> Compression:
    """`mode` is "forward", "reverse", "either", or "both": reverse for the long rows alone."""
    (height, width), lengths = pattern.shape, np.diff(pattern.indptr)
    rows, columns = np.repeat(np.arange(height), lengths), pattern.indices.astype(np.int64)
    longest = int(lengths.max(initial=0))

    def products(limit: int) -> int:
        """At least this many are needed if rows longer than the limit are found in reverse."""
        short = lengths[lengths <= limit].max(initial=0)
        long = np.bincount(columns[lengths[rows] > limit]).max(initial=0)
        # A second sweep has to save more than it costs.
        return int(short + long) * (2 if short and long else 1)

    limits = {"forward": [longest], "reverse": [0]}.get(mode, [longest, 0])
    if mode == "both":
        limits += [2**k for k in range(longest.bit_length())]
    is_reverse = lengths[rows] > min(limits, key=products)

    def part(chosen: Any) -> sparse.coo_array:
        return sparse.coo_array((chosen[chosen], (rows[chosen], columns[chosen])), pattern.shape)

    column_colours, forward = colour_columns(part(~is_reverse))
    row_colours, reverse = colour_columns(part(is_reverse).T)
    places = np.where(
        is_reverse,
        forward * height + row_colours[rows] * width + columns,
        column_colours[columns] * height + rows,
    )
    indptr = pattern.indptr.astype(np.int64)
    return Compression(column_colours, forward, row_colours, reverse, places, columns, indptr)
