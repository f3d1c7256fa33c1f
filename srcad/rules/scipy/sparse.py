"""Products of a sparse matrix with a dense array.

The matrix is taken apart into its arrays, so that these are saved like any others if the program
changes them afterwards.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import _sparsetools

from srcad.kinds import Kind
from srcad.rules import layouts, shapes
from srcad.rules.declare import composite, multilinear
from srcad.rules.entry import UnhandledArgument
from srcad.rules.shapes import Lengths
from srcad.runtime import chain


def compressed_product(data: Any, x: Any, indices: Any, indptr: Any, shape: Any, rows: bool) -> Any:
    """`matrix @ x`, for a matrix stored by compressed `rows` or by compressed columns."""
    is_usual = x.shape == (shape[1],) and x.dtype == data.dtype and x.dtype.char in "fdFD"
    if is_usual and len(indptr) == shape[not rows] + 1 and len(data) == len(indices) == indptr[-1]:
        # Making the matrix again would take longer than most products.
        product = np.zeros(shape[0], x.dtype)
        add = _sparsetools.csr_matvec if rows else _sparsetools.csc_matvec
        add(*shape, indptr, indices, data, x, product)
        return product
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


def _by_diagonals(matrix: Any, x: Any, length: int, transpose: bool) -> Any:
    """`data[k, j]` is the entry of diagonal `k` in column `j`."""
    data = matrix.data if x.ndim == 1 else matrix.data[:, :, None]
    product = np.zeros((length, *x.shape[1:]), np.result_type(data.dtype, x.dtype))
    for k in range(len(data)):
        offset = int(matrix.offsets[k])
        low, high = max(offset, 0), min(matrix.shape[0] + offset, matrix.shape[1], data.shape[1])
        if low < high and transpose:
            product[low:high] += data[k, low:high] * x[low - offset : high - offset]
        elif low < high:
            product[low - offset : high - offset] += data[k, low:high] * x[low:high]
    return product


def _product(matrix: Any, x: Any, transpose: bool) -> Any:
    if matrix.ndim != 2 or type(x) is not np.ndarray or x.ndim not in (1, 2):
        raise UnhandledArgument("only a sparse matrix times a dense vector or matrix has a rule")
    shape = matrix.shape[::-1] if transpose else matrix.shape
    if len(x) != shape[1]:
        raise ValueError("matmul: dimension mismatch")
    if matrix.format == "dia":
        return _by_diagonals(matrix, x, shape[0], transpose)
    if matrix.format == "coo":
        into, out_of = matrix.coords[::-1] if transpose else matrix.coords
        terms = (matrix.data if x.ndim == 1 else matrix.data[:, None]) * x[out_of]
        product = np.zeros((shape[0], *x.shape[1:]), terms.dtype)
        np.add.at(product, into, terms)
        return product
    rows = matrix.format != "csc"
    stored = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    count = stored.indptr[-1]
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


_TRANSPOSES = {
    **{sparse.csr_array: sparse.csc_array, sparse.csc_array: sparse.csr_array},
    **{sparse.csr_matrix: sparse.csc_matrix, sparse.csc_matrix: sparse.csr_matrix},
}


@composite(
    *_spellings("transpose", sparse.csr_array, sparse.csc_array),
    name="scipy.sparse.csr_array.transpose",
    result=layouts.unknown,
)
def transpose(self: Any, axes: Any = None, copy: bool = False) -> Any:
    """The same arrays in the other format, so that `A.T @ x` compiles."""
    if axes is not None or copy or self.ndim != 2 or type(self) not in _TRANSPOSES:
        raise UnhandledArgument("its rule takes only a matrix of SciPy's, and no options")
    other = object.__new__(_TRANSPOSES[type(self)])
    other._shape, other.maxprint = self.shape[::-1], self.maxprint
    other.data, other.indices, other.indptr = self.data, self.indices, self.indptr
    return other


# For the older matrix classes, `*` is the matrix product too.
@composite(sparse.spmatrix.__mul__, name="scipy.sparse.spmatrix.__mul__")
def mul(self: Any, other: Any) -> Any:
    return matmul(self, other)


@composite(sparse.spmatrix.__rmul__, name="scipy.sparse.spmatrix.__rmul__")
def rmul(self: Any, other: Any) -> Any:
    return rmatmul(self, other)
