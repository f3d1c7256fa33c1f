"""Products of a sparse matrix with a dense array.

The matrix is taken apart into its arrays, so that these are saved like any others if the program
changes them afterwards.
"""

from typing import Any

import numpy as np
from scipy import sparse

from srcad.kinds import Kind
from srcad.rules import layouts, shapes
from srcad.rules.declare import composite, multilinear
from srcad.rules.entry import UnhandledArgument
from srcad.rules.shapes import Lengths
from srcad.runtime import chain


def compressed_product(data: Any, x: Any, indices: Any, indptr: Any, shape: Any, rows: bool) -> Any:
    """`matrix @ x`, for a matrix stored by compressed `rows` or by compressed columns."""
    layout = sparse.csr_array if rows else sparse.csc_array
    return layout((data, indices, indptr), shape=shape) @ x


def _product_kind(data: Any, x: Any, *layout: Any) -> Kind | None:
    entries, dense = layouts.numeric(data), layouts.numeric(x)
    if entries is None or dense is None:
        return None
    dtype = np.result_type(entries.dtype, dense.dtype)
    # SciPy has no loops for half precision, and widens it.
    return None if dtype == np.float16 else layouts.of_dtype(dtype, dense.ndim)


def _product_lengths(
    data: Any, x: Any, indices: Any, indptr: Any, shape: Any, rows: bool
) -> Lengths:
    return (*shapes.given(shape)[:1], *shapes.shape_of(x)[1:])


@multilinear(compressed_product, result=_product_kind, shape=_product_lengths)
def compressed_product_transposes(
    g: Any, out: Any, data: Any, x: Any, indices: Any, indptr: Any, shape: Any, rows: bool
) -> Any:
    counts = np.diff(indptr)
    if rows:
        terms = chain(np.repeat(g, counts, axis=0), x[indices])
    else:
        terms = chain(g[indices], np.repeat(x, counts, axis=0))
    return (
        terms if x.ndim == 1 else np.sum(terms, axis=1),
        compressed_product(data, g, indices, indptr, shape[::-1], not rows),
    )


def _product(matrix: Any, x: Any, transpose: bool) -> Any:
    if matrix.ndim != 2 or type(x) is not np.ndarray or x.ndim not in (1, 2):
        raise UnhandledArgument("only a sparse matrix times a dense vector or matrix has a rule")
    rows = matrix.format != "csc"
    stored = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    count = stored.indptr[-1]
    shape = stored.shape[::-1] if transpose else stored.shape
    return compressed_product(
        stored.data[:count], x, stored.indices[:count], stored.indptr, shape, rows != transpose
    )


def _dense(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, list | tuple) else x


def _spellings(method: str, *classes: type) -> list[Any]:
    return list(dict.fromkeys(getattr(cls, method) for cls in classes))


_CLASSES = sparse.csr_array, sparse.coo_array, sparse.csr_matrix


@composite(
    *_spellings("__matmul__", *_CLASSES),
    *_spellings("dot", *_CLASSES),
    name="scipy.sparse.sparray.__matmul__",
)
def matmul(self: Any, other: Any) -> Any:
    return _product(self, _dense(other), False)


@composite(*_spellings("__rmatmul__", *_CLASSES), name="scipy.sparse.sparray.__rmatmul__")
def rmatmul(self: Any, other: Any) -> Any:
    other = _dense(other)
    return _product(self, other.T if type(other) is np.ndarray else other, True).T


# For the older matrix classes, `*` is the matrix product too.
@composite(sparse.spmatrix.__mul__, name="scipy.sparse.spmatrix.__mul__")
def mul(self: Any, other: Any) -> Any:
    return matmul(self, other)


@composite(sparse.spmatrix.__rmul__, name="scipy.sparse.spmatrix.__rmul__")
def rmul(self: Any, other: Any) -> Any:
    return rmatmul(self, other)
