"""The adapter for `scipy.sparse`: which calls have a derivative, and the steps that they share."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from srcad.tape.libraries import UNSTORED, Unsupported, carrying, sparse_moves, tables, words
from srcad.tape.libraries import sparse_entries as stored
from srcad.tape.libraries.sparse_algebra import DEFINITIONS
from srcad.tape.operations.operands import Args, Kwargs, is_table
from srcad.tape.refusals import Refusal, trail
from srcad.tape.steps.basic import Unknown
from srcad.tape.values.reach import LEAVES

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

WAY_OUT = "Convert the matrix with .toarray() first, or wrap it in srcad.stop_gradient."

# They read a matrix's layout, or a part of it, and change nothing.
_DESCRIBING = words(
    "shape get_shape ndim nnz getnnz size dtype format getformat blocksize row col __len__ "
    "__repr__ __str__ __bool__ has_sorted_indices has_canonical_format issparse isspmatrix "
    "isspmatrix_csr isspmatrix_csc isspmatrix_coo is_pydata_spmatrix isscalarlike isdense "
    "isshape isintlike keys __contains__"
)
_PIECEWISE_CONSTANT = words(
    "__eq__ __ne__ __lt__ __le__ __gt__ __ge__ argmax argmin nonzero count_nonzero"
)
_OF_A_DICT = words("get items values")
_IN_PLACE = words(
    "__iadd__ __isub__ __imul__ __itruediv__ sort_indices sum_duplicates eliminate_zeros "
    "prune check_format resize"
)
# Their source only calls operations that have a derivative here.
_FOLLOWED = frozenset({"kronsum", "__pow__", "getH", "H"})
_MOVING_METHODS = frozenset({"reshape", "resize", "getrow", "getcol", "_getrow", "_getcol"})
_MOVING_FUNCTIONS = words(
    "diags diags_array spdiags bmat block_array block_diag hstack vstack tril triu swapaxes "
    "permute_dims expand_dims"
)
_INDEXING: dict[str, Any] = {
    "__getitem__": sparse_moves.get_item,
    "__setitem__": sparse_moves.set_item,
    "setdiag": sparse_moves.set_diagonal,
}
# NumPy hands these over to the method of the same name.
_BY_NUMPY = frozenset(
    getattr(np, name)
    for name in words(
        "sum mean max min transpose real imag conjugate negative absolute sqrt sin tan sinh tanh "
        "expm1 log1p"
    )
) | {abs}


def is_matrix(value: Any) -> bool:
    """Whether this is one of SciPy's own sparse classes, and not a subclass."""
    return bool(sparse.issparse(value)) and type(value).__module__.startswith("scipy.sparse.")


def operands(sweep: Sweep, values: Any) -> Iterator[Any]:
    """The matrices, arrays and active numbers among some arguments."""
    for value in values:
        kind = type(value)
        if kind in LEAVES:
            if carrying.is_active(sweep, value):
                yield value
        elif kind is list or kind is tuple:
            is_flat = LEAVES.issuperset(map(type, value))
            if not is_flat or carrying.any_active(sweep, value):
                yield from operands(sweep, value)
        elif carrying.is_tainted(sweep, value):
            raise Unsupported
        elif kind is np.ndarray and value.dtype == object:
            yield from operands(sweep, value.flat)
        elif kind is np.ndarray or is_matrix(value) or is_table(value):
            yield value
        elif not isinstance(value, slice | type | np.dtype):
            raise Unsupported(f"it is given a {kind.__name__}", WAY_OUT)


def varies(sweep: Sweep, operand: Any) -> bool:
    if sparse.issparse(operand):
        return stored.varies(sweep, operand)
    return tables.varies(sweep, operand)


def call(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs) -> Any:
    name = getattr(function, "__name__", "")
    is_own = str(getattr(function, "__module__", "")).startswith("scipy.sparse.")
    if not is_own and not any(function is each for each in _BY_NUMPY):
        raise Unsupported("it does not take sparse matrices", WAY_OUT)
    if name in _DESCRIBING or _declines(function):
        return function(*args, **kwargs)
    if (product := _quick_product(sweep, name, args)) is not None:
        return product
    if name in _INDEXING and sparse_moves.is_one_scalar(sweep, name, args):
        return sparse_moves.one_scalar(sweep, function, *args)
    if name in _OF_A_DICT and _stores_all(sweep, args[0]):
        return function(*args, **kwargs)  # the numbers that DOK stores carry their derivatives
    given = list(operands(sweep, (*args, *kwargs.values())))
    if name in _INDEXING and args[0].format in stored.SCALAR_FORMATS:
        return _INDEXING[name](sweep, *args, **kwargs)  # without a look at every entry
    active = [operand for operand in given if varies(sweep, operand)]
    if not active:
        carrying.protect_saved(sweep)
        return function(*args, **kwargs)
    if name in _INDEXING:
        return _INDEXING[name](sweep, *args, **kwargs)
    if name == "__iter__":
        return map(functools.partial(sweep.item, args[0]), range(args[0].shape[0]))
    if name in _FOLLOWED:
        return sweep.run_source(function, args, kwargs)
    matrices = [operand for operand in active if sparse.issparse(operand)]
    if name in _PIECEWISE_CONSTANT or name == "find":
        with tidied(sweep, matrices):
            result = function(*args, **kwargs)
        return _found(sweep, result, *args, **kwargs) if name == "find" else result
    if isinstance(function, type) and name.startswith("coo_") and args and type(args[0]) is tuple:
        result = function(*args, **kwargs)
        if carrying.is_active(sweep, result.data):  # it lies on the array that it was given
            return result
    with carrying.computing_again():
        again = _computed_again(sweep, function, name, args, kwargs)
    if name in _IN_PLACE:
        return _changed(sweep, function, args, kwargs, again)
    with tidied(sweep, matrices):
        result = function(*args, **kwargs)
    if result is NotImplemented or any(result is matrix for matrix in matrices):
        return result
    if sparse.issparse(result) and _shares_data(sweep, result, matrices, again):
        return result
    return sparse_moves.with_derivative(sweep, result, again, name not in DEFINITIONS)


def _quick_product(sweep: Sweep, name: str, args: Args) -> Any:
    """A matrix times a dense array needs no second computation. None for any other call."""
    if len(args) != 2 or type(args[1]) is not np.ndarray or not is_matrix(args[0]):
        return None
    matrix, x = args
    if name in ("__mul__", "__rmul__") and sparse.isspmatrix(matrix):
        name = name.replace("mul", "matmul")
    if name not in ("__matmul__", "__rmatmul__", "dot") or carrying.is_tainted(sweep, matrix):
        return None
    is_left = name != "__rmatmul__"
    x = x if is_left else x.T
    if matrix.ndim != 2 or x.ndim not in (1, 2) or x.dtype.kind not in "biufc":
        return None
    if len(x) != matrix.shape[is_left] or not (
        carrying.is_active(sweep, x) or stored.varies(sweep, matrix)
    ):
        return None
    compressed = stored.Compressed.of(sweep, matrix)
    return compressed.times(sweep, x) if is_left else compressed.transposed().times(sweep, x).T


def _stores_all(sweep: Sweep, matrix: Any) -> bool:
    return not (carrying.is_tainted(sweep, matrix) or stored.has_unstored(sweep, matrix))


def _declines(function: Any) -> bool:
    """The base class's `+=` and its like only return NotImplemented."""
    return getattr(function, "__qualname__", "") in (
        *("_spbase.__iadd__", "_spbase.__isub__", "_spbase.__imul__", "_spbase.__itruediv__"),
    )


def _computed_again(sweep: Sweep, function: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    if isinstance(function, type) and issubclass(function, sparse.sparray | sparse.spmatrix):
        return sparse_moves.constructed(sweep, function, *args, **kwargs)
    if name in _MOVING_FUNCTIONS:
        return sparse_moves.moved_by_function(sweep, function, *args, **kwargs)
    if name in _MOVING_METHODS:
        return sparse_moves.moved_by_method(sweep, name, *args, **kwargs)
    if name not in DEFINITIONS:
        raise Unsupported("it has no rule for sparse matrices whose entries vary", WAY_OUT)
    return DEFINITIONS[name](sweep, *args, **kwargs)


def _shares_data(sweep: Sweep, result: Any, matrices: Sequence[Any], again: Any) -> bool:
    """Whether a new matrix lies on the numbers of an operand, and so has their derivative."""
    if result.format in stored.SCALAR_FORMATS:
        for matrix in matrices:
            if result.format == matrix.format == "lil" and result.data is matrix.data:
                vars(result)[UNSTORED] = vars(matrix).setdefault(UNSTORED, {})
                return True
        return False
    if not carrying.is_active(sweep, result.data):
        return False
    if any(stored.has_unstored(sweep, matrix) for matrix in matrices):
        stored.attach_unstored(sweep, result, again)
    return True


def _changed(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs, after: Any) -> Any:
    matrix = args[0]
    data = None if matrix.format in stored.SCALAR_FORMATS else matrix.data
    with tidied(sweep, [other for other in args[1:] if sparse.issparse(other)]):
        carrying.protect_saved(sweep, () if data is None else (data,))
        contents = None if data is None else data.copy()
        result = function(*args, **kwargs)
    if result is not NotImplemented:
        _reattach(sweep, matrix, after, data, contents)
    return result


def _reattach(sweep: Sweep, matrix: Any, entries: Any, old: Any, contents: Any) -> None:
    if not isinstance(entries, stored.Entries):
        values = sweep.call(np.ravel, entries)
        entries = stored.Entries(np.arange(values.size), values, matrix.shape)
    sparse_moves.attach_in_place(sweep, matrix, entries)
    if old is None or matrix.data is old or np.array_equal(old, contents, equal_nan=True):
        return
    # The program may still have the old array. The new entries were packed at its start, and the
    # rest is as it was, or as sorting left it.
    count, (rows, *columns) = len(matrix.data), entries.coords
    by_major = (rows, *columns) if matrix.format == "csc" else (*columns, rows)
    order = np.lexsort([along[: len(old)] for along in by_major])
    for ending in (contents[count:], sweep.item(entries.values, order[count:])):
        if carrying.agrees(old, np.append(matrix.data, ending)):
            carrying.carry(sweep, old[:count], sweep.call(np.copy, matrix.data))
            if ending.base is not contents:
                carrying.carry(sweep, old[count:], ending)
            return
    what, cause = "an array that a sparse matrix was built on", "SciPy rearranged it in place"
    carrying.refuse(sweep, old, what, cause, "Build the matrix with copy=True.")


@contextlib.contextmanager
def tidied(sweep: Sweep, matrices: Sequence[Any]) -> Iterator[None]:
    """Around a real call, which may sort its operands and sum their duplicates in place."""
    before = [
        (matrix, stored.entries_of(sweep, matrix), matrix.data, matrix.data.copy())
        for matrix in {id(matrix): matrix for matrix in matrices}.values()
        if matrix.format in ("csr", "csc", "coo", "bsr")
        and not stored.is_canonical(matrix)
        and stored.varies(sweep, matrix)
    ]
    keys = [stored.stored_keys(matrix)[0] for matrix, *_ in before]
    carrying.protect_saved(sweep, [data for _, _, data, _ in before])
    try:
        yield
    finally:
        for (matrix, entries, data, contents), old in zip(before, keys, strict=True):
            if matrix.data is not data or not np.array_equal(stored.stored_keys(matrix)[0], old):
                _reattach(sweep, matrix, entries, data, contents)


def _found(sweep: Sweep, result: Any, A: Any) -> Any:
    """`sparse.find`, which lists the entries that are not 0."""
    if not sparse.issparse(A):
        raise Unsupported("it is given a dense array", "Index the array with np.nonzero instead.")
    entries = stored.summed(sweep, stored.entries_of(sweep, A))
    if len(entries.keys) > len(result[2]):
        carrying.unknown(sweep, result[2], A, "find", stored.DROPPED, stored.KEEP_ZEROS)
    else:
        keys = stored.flat_keys(result[:2], A.shape)
        carrying.carry(sweep, result[2], stored.values_at(sweep, entries, keys))
    return result


def exposed_data(sweep: Sweep, matrix: Any) -> Any:
    """`matrix.data`, for a matrix that may have unstored entries.

    The program would have read, and perhaps changed, those too if they had not been 0.
    """
    if not stored.has_unstored(sweep, matrix):
        return matrix.data
    unstored, why = vars(matrix)[UNSTORED], (".data", stored.DROPPED, stored.KEEP_ZEROS)
    if matrix.format in stored.SCALAR_FORMATS:
        carrying.refuse(sweep, unstored, *why)
        return matrix.data
    # Under another identity, so that the matrix keeps its derivative unless this is written to.
    data = matrix.data
    for each in reversed(sweep.sweeps):
        if origins := each.origins_of(unstored[1]):
            origins |= each.origins_of(data)
            data, holder = each.adopt(data, origins, private=False)
            each.tape.append(Unknown((holder,), Refusal(*why, trail(), origins)))
    return data
