"""Sums, products and reductions of sparse matrices, on their entries.

Each function takes the sweep and the method's own arguments, and returns entries or a dense value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from srcad.tape.libraries import Unsupported, carrying
from srcad.tape.libraries import sparse_entries as stored
from srcad.tape.libraries.sparse_entries import Compressed, Entries, entries_of, summed
from srcad.tape.libraries.tables import as_array

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def _operand(sweep: Sweep, value: Any) -> Any:
    if sparse.issparse(value):
        return entries_of(sweep, value)
    return value if np.isscalar(value) else as_array(sweep, value)


def _is_scalar(operand: Any) -> bool:
    return not isinstance(operand, Entries) and np.ndim(operand) == 0


def _unchanged(sweep: Sweep, matrix: Any, *args: Any, **kwargs: Any) -> Entries:
    return entries_of(sweep, matrix)


def _to_dense(sweep: Sweep, matrix: Any, order: Any = None) -> Entries:
    return entries_of(sweep, matrix)


def _transpose(sweep: Sweep, matrix: Any, axes: Any = None, copy: bool = False) -> Entries:
    entries = entries_of(sweep, matrix)
    order = range(matrix.ndim)[::-1] if axes is None else axes
    coords, shape = entries.coords, tuple(entries.shape[axis] for axis in order)
    return Entries(stored.flat_keys([coords[axis] for axis in order], shape), entries.values, shape)


def _linear(function: Any, sweep: Sweep, matrix: Any, copy: bool = True) -> Entries:
    entries = entries_of(sweep, matrix)
    return entries._replace(values=sweep.call(function, entries.values))


def _entrywise(function: Any, sweep: Sweep, matrix: Any, *args: Any) -> Entries:
    """For a function that is 0 at 0."""
    entries = summed(sweep, entries_of(sweep, matrix))
    return entries._replace(values=sweep.call(function, entries.values, *args))


def _power(sweep: Sweep, matrix: Any, n: Any, dtype: Any = None) -> Entries:
    return _entrywise(np.power, sweep, matrix, n)


def _add(sweep: Sweep, a: Any, b: Any, subtracts: bool = False) -> Any:
    a, b = _operand(sweep, a), _operand(sweep, b)
    if subtracts:
        b = (
            b._replace(values=sweep.call(np.negative, b.values))
            if isinstance(b, Entries)
            else sweep.call(np.negative, b)
        )
    a, b = (a, b) if isinstance(a, Entries) else (b, a)
    if isinstance(b, Entries):
        return stored.joined(sweep, a, b)
    if not _is_scalar(b):
        return sweep.call(np.add, stored.dense(sweep, a), b)
    if carrying.is_active(sweep, b):
        raise Unsupported("a number that is added to a sparse matrix must stay 0")
    return a


def _factors(sweep: Sweep, entries: Entries, other: Any) -> Any:
    """What each entry meets in `other`, which is broadcast to the entries' shape."""
    if _is_scalar(other):
        return other
    if np.broadcast_shapes(entries.shape, other.shape) != entries.shape:
        raise Unsupported("the sparse matrix is broadcast to a larger shape")
    trailing = entries.coords[len(entries.shape) - len(other.shape) :]
    coords = [along * (length > 1) for along, length in zip(trailing, other.shape, strict=True)]
    if isinstance(other, Entries):
        return stored.values_at(sweep, other, stored.flat_keys(coords, other.shape))
    return sweep.item(other, tuple(coords))


def _multiply(sweep: Sweep, matrix: Any, other: Any) -> Entries:
    a, b = entries_of(sweep, matrix), _operand(sweep, other)
    if isinstance(b, Entries):
        a, b = (a, b) if math.prod(a.shape) >= math.prod(b.shape) else (b, a)
        if a.shape == b.shape:
            a = stored.selected(sweep, a, np.isin(a.keys, b.keys))
    return a._replace(values=sweep.call(np.multiply, a.values, _factors(sweep, a, b)))


def _divide(sweep: Sweep, matrix: Any, other: Any) -> Entries:
    if sparse.issparse(other):
        raise Unsupported("the quotient of two sparse matrices is dense")
    entries = entries_of(sweep, matrix)
    divisors = _factors(sweep, entries, _operand(sweep, other))
    return entries._replace(values=sweep.call(np.divide, entries.values, divisors))


def _extreme_of_two(function: Any, sweep: Sweep, matrix: Any, other: Any) -> Any:
    a, b = entries_of(sweep, matrix), _operand(sweep, other)
    if isinstance(b, Entries):
        keys = np.union1d(a.keys, b.keys)
        pair = (stored.values_at(sweep, each, keys) for each in (a, b))
        return Entries(keys, sweep.call(function, *pair), a.shape)
    if _is_scalar(b) and function(b, 0) == 0 and (b != 0 or not carrying.is_active(sweep, b)):
        return _entrywise(function, sweep, matrix, b)
    return sweep.call(function, stored.dense(sweep, a), b)


def _as_matrix(entries: Entries, is_left: bool) -> Entries:
    """A sparse vector is a row on the left of a product, and a column on the right."""
    if len(entries.shape) != 1:
        return entries
    return entries._replace(shape=(1, *entries.shape) if is_left else (*entries.shape, 1))


def _matmul(sweep: Sweep, left: Any, right: Any) -> Any:
    a, b = _operand(sweep, left), _operand(sweep, right)
    if _is_scalar(a) or _is_scalar(b):
        return _multiply(sweep, *((right, left) if _is_scalar(a) else (left, right)))
    if not isinstance(a, Entries):
        return Compressed.from_entries(sweep, _as_matrix(b, False)).transposed().times(sweep, a.T).T
    a = _as_matrix(a, True)
    if not isinstance(b, Entries):
        return Compressed.from_entries(sweep, a).times(sweep, b)
    return _bilinear(_product, sweep, a, _as_matrix(b, False))


def _bilinear(product: Any, sweep: Sweep, a: Entries, b: Entries) -> Any:
    """Leaves out products of two zeros, which have no first derivative and may be very many."""
    a, b = summed(sweep, a), summed(sweep, b)
    if len(sweep.sweeps) > 1 or a.values.all() or b.values.all():
        return product(sweep, a, b)
    first = product(sweep, a, stored.selected(sweep, b, b.values != 0))
    rest = stored.selected(sweep, a, a.values != 0), stored.selected(sweep, b, b.values == 0)
    return stored.joined(sweep, first, product(sweep, *rest))


def _product(sweep: Sweep, a: Entries, b: Entries) -> Entries:
    """One term for each entry of `a` and each entry in the row of `b` that it meets."""
    (rows, inner), (b_rows, columns) = a.coords, b.coords
    starts = stored.row_starts(b_rows, b.shape[0])
    counts = np.diff(starts)[inner]
    left = np.repeat(np.arange(len(inner)), counts)
    right = np.arange(len(left)) + np.repeat(starts[inner] - (np.cumsum(counts) - counts), counts)
    shape = a.shape[0], b.shape[1]
    terms = sweep.call(np.multiply, sweep.item(a.values, left), sweep.item(b.values, right))
    return Entries(stored.flat_keys([rows[left], columns[right]], shape), terms, shape)


def _kronecker(sweep: Sweep, a: Entries, b: Entries) -> Entries:
    shape = tuple(m * n for m, n in zip(a.shape, b.shape, strict=True))
    axes = zip(a.coords, b.coords, b.shape, strict=True)
    keys = stored.flat_keys([np.add.outer(i * n, j).ravel() for i, j, n in axes], shape)
    return Entries(keys, sweep.call(np.multiply, a.values[:, None], b.values).reshape(-1), shape)


def _kron(sweep: Sweep, A: Any, B: Any, format: Any = None) -> Any:
    pair = []
    for operand in (_operand(sweep, A), _operand(sweep, B)):
        if not isinstance(operand, Entries):
            values = sweep.call(np.ravel, operand)
            keys = np.flatnonzero((values != 0) | carrying.is_active(sweep, values))
            operand = Entries(keys, sweep.item(values, keys), np.shape(operand) or (1,))
        pair.append(_as_matrix(operand, True))
    return _bilinear(_kronecker, sweep, *pair)


def _times(sweep: Sweep, matrix: Any, other: Any, reflected: bool = False) -> Any:
    """`*` is the matrix product for the older classes."""
    if not sparse.isspmatrix(matrix):
        return _multiply(sweep, matrix, other)
    return _matmul(sweep, other, matrix) if reflected else _matmul(sweep, matrix, other)


def _sum(sweep: Sweep, matrix: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    if out is not None:
        raise Unsupported("its rule does not take `out`")
    entries = entries_of(sweep, matrix)
    axes = range(matrix.ndim) if axis is None else np.atleast_1d(axis) % matrix.ndim
    kept = [each for each in range(matrix.ndim) if each not in axes]
    if not kept:
        return sweep.call(np.sum, entries.values)
    shape = tuple(entries.shape[each] for each in kept)
    return Entries(
        stored.flat_keys([entries.coords[k] for k in kept], shape), entries.values, shape
    )


def _mean(sweep: Sweep, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    total = _sum(sweep, matrix, *args, **kwargs)
    total = stored.dense(sweep, total) if isinstance(total, Entries) else total
    return sweep.call(np.multiply, total, np.size(total) / math.prod(matrix.shape))


def _extreme(function: Any, sweep: Sweep, matrix: Any, axis: None = None, out: None = None) -> Any:
    if axis is not None or out is not None:
        raise Unsupported("only the extreme of all the entries has a rule")
    values = summed(sweep, entries_of(sweep, matrix)).values
    zeros = np.zeros(min(1, math.prod(matrix.shape) - len(values)), values.dtype)
    return sweep.call(function, sweep.call(np.concatenate, [values, zeros]))


def _diagonal(sweep: Sweep, matrix: Any, k: int = 0) -> Entries:
    entries = entries_of(sweep, matrix)
    rows, columns = entries.coords
    count = max(min(matrix.shape[0] + min(k, 0), matrix.shape[1] - max(k, 0)), 0)
    along = Entries(np.minimum(rows, columns), entries.values, (count,))
    return stored.selected(sweep, along, np.flatnonzero(columns - rows == k))


def _trace(sweep: Sweep, matrix: Any, offset: int = 0) -> Any:
    return sweep.call(np.sum, _diagonal(sweep, matrix, offset).values)


_CONVERSIONS = "tocsr tocsc tocoo tolil todok todia tobsr asformat astype asfptype _asfptype copy "
_TIDYING = "sorted_indices sort_indices sum_duplicates eliminate_zeros prune check_format"
_ZERO_AT_ZERO = "sin tan arcsin arctan sinh tanh arcsinh arctanh expm1 log1p sqrt deg2rad rad2deg "
_PIECEWISE_CONSTANT = "sign floor ceil rint trunc"

# By the name of the method or function.
DEFINITIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((_CONVERSIONS + _TIDYING).split(), _unchanged),
    **{
        name: functools.partial(_entrywise, getattr(np, name))
        for name in (_ZERO_AT_ZERO + _PIECEWISE_CONSTANT).split()
    },
    **dict.fromkeys(("toarray", "todense", "A"), _to_dense),
    **dict.fromkeys(("transpose", "T"), _transpose),
    **dict.fromkeys(("conj", "conjugate"), functools.partial(_linear, np.conjugate)),
    **dict.fromkeys(("__neg__", "negative"), functools.partial(_linear, np.negative)),
    **dict.fromkeys(("__abs__", "abs", "absolute"), functools.partial(_entrywise, np.abs)),
    **dict.fromkeys(("__add__", "__radd__", "__iadd__"), _add),
    **dict.fromkeys(("__sub__", "__isub__"), functools.partial(_add, subtracts=True)),
    **dict.fromkeys(("__truediv__", "__itruediv__"), _divide),
    **dict.fromkeys(("__matmul__", "dot"), _matmul),
    **dict.fromkeys(("__mul__", "__imul__"), _times),
    "__rsub__": lambda sweep, matrix, other: _add(sweep, other, matrix, True),
    "__rmatmul__": lambda sweep, matrix, other: _matmul(sweep, other, matrix),
    "__rmul__": functools.partial(_times, reflected=True),
    "real": functools.partial(_linear, np.real),
    "imag": functools.partial(_linear, np.imag),
    "maximum": functools.partial(_extreme_of_two, np.maximum),
    "minimum": functools.partial(_extreme_of_two, np.minimum),
    "max": functools.partial(_extreme, np.max),
    "min": functools.partial(_extreme, np.min),
    "multiply": _multiply,
    "power": _power,
    "kron": _kron,
    "sum": _sum,
    "mean": _mean,
    "diagonal": _diagonal,
    "trace": _trace,
}
