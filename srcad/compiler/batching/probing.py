"""Finds the entries of a sparse matrix that can only be multiplied by.

Blocks of columns are split again and again. Blocks that share no row are tried in one product, so
the number of products grows with the length of the rows and the logarithm of the width.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from srcad.compiler.batching.colouring import colour_columns
from srcad.compiler.batching.unions import Names, pattern_of

# From a matrix of columns to the product with it.
Product = Callable[[Any], Any]

_SPLIT = 4
_ENTRIES_AT_ONCE = 2**21
# Terms with random weights cancel by chance with about this many bits against it.
_CERTAINTY = 45


def probed(product: Product, shape: tuple[int, int], dtype: Any) -> sparse.csr_array:
    """The matrix, without its zeros. `dtype` is the narrowest in which the products are taken."""
    (height, width), random = shape, np.random.default_rng(0)
    if not height or not width:
        return sparse.csr_array(shape, dtype=dtype)
    block = _SPLIT
    while block < width:
        block *= _SPLIT
    rows, blocks = np.arange(height), np.zeros(height, np.int64)
    while True:
        colours, _ = colour_columns(pattern_of(rows, blocks, (height, -(-width // block))))
        block //= _SPLIT
        finer = np.arange(width) // block
        seeded = colours[finer // _SPLIT] * _SPLIT + finer % _SPLIT
        rows = np.repeat(rows, _SPLIT)
        wanted = (colours[blocks, None] * _SPLIT + np.arange(_SPLIT)).ravel()
        blocks = (blocks[:, None] * _SPLIT + np.arange(_SPLIT)).ravel()
        if block == 1:
            values = _entries(product, seeded, np.ones(width), rows, wanted, height)
            kept = (values != 0) & (blocks < width)
            return sparse.csr_array((values[kept], (rows[kept], blocks[kept])), shape)
        kept = np.zeros(len(rows), bool)
        for _ in range(math.ceil(_CERTAINTY / np.finfo(dtype).nmant)):
            weights = random.uniform(1, 2, width)
            kept |= _entries(product, seeded, weights, rows, wanted, height) != 0
        kept &= blocks * block < width
        rows, blocks = rows[kept], blocks[kept]


def _entries(
    product: Product, seeded: Names, weights: Any, rows: Names, wanted: Names, height: int
) -> Any:
    """In each of `rows`, the weighted sum of the columns that are `seeded` with a wanted colour."""
    order, found = np.argsort(wanted, kind="stable"), []
    for first, last in _ranges(int(wanted.max(initial=-1)) + 1, max(height, len(seeded))):
        columns = (seeded[:, None] == np.arange(first, last)) * weights[:, None]
        own = order[slice(*np.searchsorted(wanted, (first, last), sorter=order))]
        found.append(product(columns)[rows[own], wanted[own] - first])
    values = np.concatenate(found or [np.zeros(0)])
    values[order] = values.copy()
    return values


def _ranges(count: int, length: int) -> Iterator[tuple[int, int]]:
    step = max(_ENTRIES_AT_ONCE // length, 1)
    return ((first, min(first + step, count)) for first in range(0, count, step))
