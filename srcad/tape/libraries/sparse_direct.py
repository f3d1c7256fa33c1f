"""Direct solvers. The derivative is one more solve with the same factors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from srcad.tape.libraries import Unsupported, carrying, sparse_calls, sparse_moves, tables
from srcad.tape.libraries import sparse_entries as stored
from srcad.tape.libraries import sparse_systems as systems
from srcad.tape.libraries.linear_maps import LinearMap, NoSolution
from srcad.tape.libraries.sparse_entries import Compressed, Entries
from srcad.tape.libraries.sparse_systems import Operator
from srcad.tape.refusals import Refusal, trail
from srcad.tape.values.reach import origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# Factors are kept for the backward sweep until they hold this many numbers in all. Later matrices
# are factorised again when their turn comes.
_MOST_KEPT = 30_000_000
# A sparse solution has derivatives where it has no entries. They are found if it is this small.
_MOST_DENSE = 4_000_000


class _Factors:
    """Solves with a constant CSR or CSC matrix, exactly as `spsolve` does."""

    def __init__(self, matrix: Any, ordering: Any) -> None:
        self.matrix, self.ordering = matrix, ordering
        self.kept: Any = None

    def lu(self) -> Any:
        by_columns = self.matrix.T if self.matrix.format == "csr" else self.matrix
        try:
            return self.kept or linalg.splu(by_columns.copy(), self.ordering)
        except RuntimeError:
            raise NoSolution(
                "the matrix is singular", "Constrain the system, or use lsqr."
            ) from None

    def solve(self, b: Any, transposed: bool) -> Any:
        return self.lu().solve(b, "T" if transposed != (self.matrix.format == "csr") else "N")


def _factors(sweep: Sweep, A: Operator, dtype: Any, ordering: Any) -> tuple[_Factors, bool]:
    """Those of the last solve, if that had the same matrix; and whether there is room for new."""
    memo = sweep.memos.setdefault(_Factors, {"last": (None, None), "kept": 0})
    key, factors = memo["last"]
    if key is None or key[0] is not A.frozen or key[1:] != (dtype, ordering):
        if factors is not None and factors.kept is not None:
            memo["kept"] += factors.kept.nnz
        factors = _Factors(A.frozen.astype(dtype, copy=False), ordering)
        memo["last"] = (A.frozen, dtype, ordering), factors
    return factors, memo["kept"] < _MOST_KEPT


def _as_sparse(sweep: Sweep, A: Any) -> Any:
    if carrying.is_tainted(sweep, A):
        raise Unsupported
    return A if sparse_calls.is_matrix(A) else sweep.call(sparse.csc_array, A)


def spsolve(
    sweep: Sweep, function: Any, /, A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True
) -> Any:
    with carrying.computing_again():
        if sparse.issparse(b):
            _require_small(b.shape)
            right = stored.dense(sweep, stored.entries_of(sweep, _as_sparse(sweep, b)))
        else:
            right = tables.as_array(sweep, b)
    is_usual = (
        sparse_calls.is_matrix(A)
        and A.format in ("csr", "csc")
        and not sparse.issparse(b)
        and right.ndim in (1, 2)
        and A.shape == (len(right), len(right))
        and np.result_type(A.dtype, right.dtype).char in "fdFD"
        and A.dtype.kind in "fc"
    )
    found = None
    with systems.unseen(sweep, A, b):
        if is_usual:
            A.sum_duplicates()
        else:
            found = function(A, b, permc_spec, use_umfpack)
    operator = systems.of_compressed(sweep, Compressed.of(sweep, _as_sparse(sweep, A)))
    dtype = np.result_type(A.dtype, right.dtype) if found is None else found.dtype
    factors, has_room = _factors(sweep, operator, dtype, permc_spec)
    if found is None:
        found = (
            _solved_once(factors, has_room, right) if not stored.has_unstored(sweep, A) else None
        )
        found = function(A, b, permc_spec, use_umfpack) if found is None else found
    inverse = LinearMap(factors.solve, operator.frozen.shape)
    if not sparse.issparse(found):
        return systems.solution_of(sweep, found, operator, right, inverse)
    again = systems.solution_of(sweep, found.toarray(), operator, right, inverse)
    return sparse_moves.with_derivative(sweep, found, again)


def _solved_once(factors: _Factors, has_room: bool, b: Any) -> Any:
    """`spsolve`'s result from factors that are kept; None if it must give that itself."""
    try:
        factors.kept = factors.lu() if has_room else factors.kept
    except NoSolution:
        return None
    if factors.kept is None:
        return None
    found = factors.solve(b.astype(factors.matrix.dtype), False)
    return found.reshape(-1) if b.shape[1:] == (1,) else found


def _require_small(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MOST_DENSE and shape[1:] not in ((), (1,)):
        cause = "the derivative of a sparse solution is a dense matrix, which is too large"
        raise Unsupported(cause, "Solve for each vector that is needed, with splu.")


def inv(sweep: Sweep, function: Any, /, A: Any) -> Any:
    _require_small(np.shape(A))
    with systems.unseen(sweep, A):
        result = function(A)
    again = sweep.call(linalg.spsolve, sweep.call(A.tocsc), np.eye(A.shape[0], dtype=result.dtype))
    return sparse_moves.with_derivative(sweep, result, again, False)


def splu(sweep: Sweep, function: Any, /, A: Any, *args: Any, **kwargs: Any) -> Any:
    """Also `factorized`, which returns the bound method `solve`."""
    with systems.unseen(sweep, A):
        result = function(A, *args, **kwargs)
    lu = getattr(result, "__self__", result)
    if not isinstance(lu, linalg.SuperLU):
        raise Unsupported("only SuperLU's factors have a rule", "Use splu(A).solve instead.")
    matrix = Compressed.of(sweep, _as_sparse(sweep, A))
    copies = sweep.call(np.copy, matrix.values), matrix.indices.copy(), matrix.indptr.copy()
    matrix = Compressed(*copies, matrix.shape, matrix.by_rows)
    for each in sweep.sweeps:
        if origins := each.origins_of(matrix.values):
            # The mark makes the object active, and refuses all else that could be read from it.
            cause, way_out = "the factors themselves have no rule", "Use only their `solve`."
            each.tainted[id(lu)] = lu, Refusal("splu", cause, way_out, trail(), origins)
            each.memos.setdefault(splu, {})[id(lu)] = matrix
    return result


def spilu(sweep: Sweep, function: Any, /, A: Any, *args: Any, **kwargs: Any) -> Any:
    """As a preconditioner it needs no derivative. Any other use of it is refused."""
    with systems.unseen(sweep, A):
        lu = function(A, *args, **kwargs)
    cause, way_out = "incomplete factors have no rule", "Use it only as a preconditioner."
    for each in sweep.sweeps:
        if origins := origins_within(each, (A, args, kwargs)):
            each.tainted[id(lu)] = lu, Refusal("spilu", cause, way_out, trail(), origins)
    return lu


def factorized_matrix(sweep: Sweep, lu: Any) -> Compressed | None:
    """The matrix that `lu` factorises, if that varies."""
    found = None
    for each in sweep.sweeps:
        if id(lu) in each.tainted:
            found = each.memos.get(splu, {}).get(id(lu))
            if found is None:
                raise Unsupported
    return found


def solve(sweep: Sweep, function: Any, lu: Any, /, rhs: Any, trans: str = "N") -> Any:
    """`SuperLU.solve`."""
    matrix = factorized_matrix(sweep, lu)
    with carrying.computing_again():
        b = tables.as_array(sweep, rhs)
    found = function(lu, rhs, trans)
    trans, dtype = trans.upper(), found.dtype

    def apply(x: Any, transposed: bool) -> Any:
        if trans == "H" and transposed:
            return lu.solve(x.conj().astype(dtype)).conj()
        return lu.solve(x.astype(dtype), "NT"[trans == "N"] if transposed else trans)

    def times(x: Any) -> Any:
        assert matrix is not None
        used = matrix if trans == "N" else matrix.transposed()
        if trans == "H":
            used = used._replace(values=sweep.call(np.conjugate, used.values))
        return used.times(sweep, x)

    operator = Operator(times, times, matrix is not None, None)
    return systems.solution_of(sweep, found, operator, b, LinearMap(apply, lu.shape))


def spsolve_triangular(
    sweep: Sweep,
    function: Any,
    /,
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    """Nothing is overwritten, which the two options only allow."""
    with carrying.computing_again():
        right = tables.as_array(sweep, b)
    with systems.unseen(sweep, A):
        found = function(A, b, lower, unit_diagonal=unit_diagonal)
    entries = stored.entries_of(sweep, _as_sparse(sweep, A))
    rows, columns = entries.coords
    depth = rows - columns if lower else columns - rows
    entries = stored.selected(sweep, entries, np.flatnonzero(depth >= bool(unit_diagonal)))
    if unit_diagonal:
        size = entries.shape[0]
        ones = Entries(np.arange(size) * (size + 1), np.ones(size, found.dtype), entries.shape)
        entries = stored.joined(sweep, entries, ones)
    operator = systems.of_compressed(sweep, Compressed.from_entries(sweep, entries))
    triangle = operator.frozen
    terms = carrying.largest(abs(triangle) @ abs(found))
    if not carrying.agrees(right, triangle @ found, terms):
        raise Unsupported("the matrix is not triangular", "Apply sparse.tril or sparse.triu first.")

    def apply(x: Any, transposed: bool) -> Any:
        used = triangle.T if transposed else triangle
        return function(sparse.csr_matrix(used), x, bool(lower) != transposed)

    return systems.solution_of(sweep, found, operator, right, LinearMap(apply, triangle.shape))
