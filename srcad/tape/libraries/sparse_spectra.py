"""Eigenpairs of a symmetric pencil, singular triplets, and the action of a matrix exponential."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from srcad.tape.libraries import Unsupported, carrying, sparse_krylov, tables
from srcad.tape.libraries import sparse_systems as systems
from srcad.tape.libraries.linear_maps import LinearMap, NoSolution
from srcad.tape.libraries.sparse_systems import Operator
from srcad.tape.values.buffers import Array

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_REPEATED = (
    "an eigenvalue is repeated, so its eigenvector has no derivative",
    "Break the symmetry, or use only first derivatives of the eigenvalues.",
)
_COMPLEX = (
    "of a complex matrix, only first derivatives of the eigenvalues have a rule",
    "Use np.linalg.eigh on .toarray().",
)
# The residual of an eigenpair that counts as converged, beside the size of the matrix.
_CONVERGED = 1e-5
# With a step of this norm, this many terms of Taylor's series reach double precision, also in the
# first two derivatives and if the norm was underestimated by a third.
_STEP_NORM, _TERMS = 3.0, 36


def _resolvent(A: Any, M: Any, values: Array, vectors: Array) -> LinearMap:
    """Inverts `A - value * M` for each column, on the complement of that column's eigenvector."""

    def column(k: int, b: Array) -> Array:
        normal = M @ vectors[:, k]
        if sparse.issparse(A) and sparse.issparse(M):
            return _bordered_solve(A - values[k] * M, normal, b)
        shifted = linalg.aslinearoperator(A) - values[k] * linalg.aslinearoperator(M)
        weights = vectors[:, k] / (vectors[:, k] @ normal)
        right = b - normal * (weights @ b)
        if np.linalg.norm(right) <= 8 * np.finfo(b.dtype).eps * np.linalg.norm(b):
            return np.zeros_like(b)
        # Moving the eigenvalue 0 away leaves the solution as it is.
        lift = normal * (systems.size_of(shifted) / (normal @ normal))
        lifted = linalg.LinearOperator(
            shifted.shape, *[lambda x: shifted @ x + lift * (normal @ x)] * 2, dtype=b.dtype
        )
        return sparse_krylov.iterated([linalg.minres], lifted, right, 1e-10)

    def apply(b: Array, transposed: bool) -> Array:
        found = np.zeros_like(b)
        for k in np.flatnonzero(b.any(axis=0)):
            if np.sum(abs(values - values[k]) <= 1e4 * np.spacing(abs(values[k]))) > 1:
                raise NoSolution(*_REPEATED)
            found[:, k] = column(int(k), b[:, k])
        return found

    return LinearMap(apply, A.shape)


def _bordered_solve(shifted: Any, normal: Array, b: Array) -> Array:
    size = abs(shifted).max() or 1.0
    border = sparse.csc_array(normal[:, None] * (size / abs(normal).max()))
    try:
        lu = linalg.splu(sparse.bmat([[shifted, border], [border.T, None]], format="csc"))
    except RuntimeError:
        raise NoSolution(*_REPEATED) from None
    # The other half of a repeated pair need not be among those that were asked for.
    probe = systems.any_vector(len(b) + 1).astype(b.dtype)
    if size * np.linalg.norm(lu.solve(probe)) * np.finfo(b.dtype).eps > 1e-2:
        raise NoSolution(*_REPEATED)
    return np.asarray(lu.solve(np.append(b, b.dtype.type(0)))[:-1])


def _eigenpairs(
    sweep: Sweep, A: Operator, M: Operator, scaled: Operator, values: Array, vectors: Array
) -> tuple[Array, Array]:
    """Newton's method on `A v = value M v`, which keeps `v @ scaled @ v` as it is."""
    start, w, v = vectors.copy(), values.copy(), vectors.copy()
    resolvent = _resolvent(A.frozen, M.frozen, values.copy(), start.copy())
    weights = start / np.sum(start * (M.frozen @ start), axis=0)
    lengths = 2 * np.sum(start * (scaled.frozen @ start), axis=0)

    def change(a: Array, b: Array) -> Array:
        return carrying.as_zeros(sweep, sweep.call(np.sum, sweep.call(np.multiply, a, b), 0))

    for _ in sweep.sweeps:
        residual = sweep.call(np.subtract, A.times(v), sweep.call(np.multiply, M.times(v), w))
        stretch = sweep.call(np.multiply, start / lengths, change(v, scaled.times(v)))
        w = sweep.call(np.add, w, change(weights, residual))
        v = sweep.call(
            np.subtract,
            v,
            sweep.call(np.add, systems.applied(sweep, resolvent, residual, v.dtype), stretch),
        )
    return w, v


def _hermitian(
    sweep: Sweep, A: Operator, M: Operator, values: Array, vectors: Array
) -> tuple[Array, Array]:
    """First derivatives of the eigenvalues. The phase of each vector is the solver's choice."""
    v = vectors.copy()
    weights = v.conj() / np.sum(v.conj() * (M.frozen @ v), axis=0)
    residual = sweep.call(np.subtract, A.times(v), sweep.call(np.multiply, M.times(v), values))
    change = sweep.call(np.real, sweep.call(np.sum, sweep.call(np.multiply, weights, residual), 0))
    w = sweep.call(np.add, values.copy(), carrying.as_zeros(sweep, change))
    return w, carrying.unknown(sweep, vectors.copy(), residual, "an eigenvector", *_COMPLEX)


def _pencil(
    sweep: Sweep, name: str, A: Operator, M: Operator, values: Array, vectors: Array, mode: str = ""
) -> tuple[Array, Array]:
    """The eigenpairs again, with their derivatives."""
    if np.iscomplexobj(vectors) and len(sweep.sweeps) > 1:
        raise Unsupported(*_COMPLEX)
    errors = np.linalg.norm(A.frozen @ vectors - (M.frozen @ vectors) * values, axis=0)
    sizes = systems.size_of(A.frozen) * np.linalg.norm(vectors, axis=0)
    if not np.all(errors <= max(_CONVERGED, 100 * np.finfo(vectors.dtype).eps) * sizes):
        why = name, "it did not converge to eigenpairs", "Tighten its tolerance."
        sources = A.times(vectors), M.times(vectors)
        w, v = (carrying.unknown(sweep, x.copy(), sources, *why) for x in (values, vectors))
        return w, v
    if np.iscomplexobj(vectors):
        return _hermitian(sweep, A, M, values, vectors)
    return _eigenpairs(sweep, A, M, A if mode == "buckling" else M, values, vectors)


def _operator(sweep: Sweep, given: Any, vectors: Array, before: Any = None) -> Operator:
    """None stands for the identity."""
    given = sparse.identity(len(vectors), vectors.dtype, "csr") if given is None else given
    return systems.operator_of(sweep, given, vectors.dtype, before)


def eigsh(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = sparse_krylov.arguments(function, args, kwargs)
    result, before = systems.real_call(sweep, lambda: function(*args, **kwargs), *given.values())
    if given["return_eigenvectors"]:
        values, vectors = result
    else:  # their derivatives need the eigenvectors after all
        fixed = {"v0": systems.any_vector(given["A"].shape[0]), "return_eigenvectors": True}
        with systems.without_effects(sweep, before):
            values, vectors = function(**given | fixed | ({"rng": 0} if "rng" in given else {}))
        order = np.argsort(values)[np.argsort(np.argsort(result))]
        values, vectors = values[order], vectors[:, order]
    A, M = (_operator(sweep, given[key], vectors, before) for key in ("A", "M"))
    w, v = _pencil(sweep, "eigsh", A, M, values, vectors, given["mode"])
    if given["return_eigenvectors"]:
        return carrying.carried(sweep, values, w), carrying.carried(sweep, vectors, v)
    return _if_found_again(sweep, "eigsh", result, w)


def svds(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`(s, [u, v])` is an eigenpair of the symmetric matrix `[[0, A], [A.T, 0]]`."""
    given = sparse_krylov.arguments(function, args, kwargs)
    wanted = given["return_singular_vectors"]
    if wanted in ("u", "vh") or np.dtype(given["A"].dtype).kind == "c":
        raise Unsupported("its rule takes a real matrix, and gives both vectors or neither")
    result, before = systems.real_call(sweep, lambda: function(*args, **kwargs), given["A"])
    with systems.without_effects(sweep, before):
        seeded = {"v0": None, "rng" if "rng" in given else "random_state": 0}
        u, s, vh = (
            result if wanted else function(**given | seeded | {"return_singular_vectors": True})
        )
    A, height = systems.operator_of(sweep, given["A"], s.dtype, before), len(u)

    def both_ways(x: Array) -> Any:
        halves = A.times(x[height:]), _by_columns(sweep, A.adjoint_times, x[:height])
        return sweep.call(np.concatenate, halves)

    vectors, frozen = np.concatenate([u, vh.T]), _with_transpose(A.frozen)
    pencil = Operator(both_ways, both_ways, A.varies, frozen)
    w, v = _pencil(sweep, "svds", pencil, _operator(sweep, None, vectors), s, vectors)
    if wanted:
        pairs = (u, v[:height]), (s, w), (vh, v[height:].T)
        return tuple(carrying.carried(sweep, np.array(real), again) for real, again in pairs)
    w = sweep.item(w, np.argsort(s)[np.argsort(np.argsort(result))])
    return _if_found_again(sweep, "svds", np.array(result), w)


def _with_transpose(A: Any) -> Any:
    if not isinstance(A, linalg.LinearOperator):
        A = sparse.csr_array(A)
        return sparse.bmat([[None, A], [A.T, None]], format="csr")
    height, size = A.shape[0], sum(A.shape)

    def product(x: Array) -> Array:
        return np.concatenate([A.matvec(x[height:]), A.rmatvec(x[:height])])

    return linalg.LinearOperator((size, size), product, product, dtype=A.dtype)


def _by_columns(sweep: Sweep, product: Any, columns: Array) -> Any:
    return sweep.call(np.stack, [product(column) for column in columns.T], axis=1)


def _if_found_again(sweep: Sweep, name: str, values: Array, again: Array) -> Any:
    if carrying.agrees(values, again):
        return carrying.carried(sweep, values, again)
    cause = "a second run, for the vectors, found other values"
    return carrying.unknown(sweep, values, again, name, cause, "Ask for the vectors too.")


def lobpcg(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = sparse_krylov.arguments(function, args, kwargs)
    if given["Y"] is not None or given["retLambdaHistory"] or given["retResidualNormsHistory"]:
        raise Unsupported("its rule takes no constraints and gives no history", "Use eigsh.")
    start = given["X"]
    if carrying.is_active(sweep, start):  # it may be overwritten, and does not change the answer
        given["X"] = start.copy()
    (values, vectors), before = systems.real_call(sweep, lambda: function(**given), *given.values())
    for name in ("A", "B"):
        if callable(given[name]) and not isinstance(given[name], linalg.LinearOperator):
            shape = (len(vectors),) * 2
            parts = {"matmat": given[name], "dtype": vectors.dtype}
            given[name] = linalg.LinearOperator(shape, _on_vector(given[name]), **parts)
    vectors = np.array(vectors)
    A, M = (_operator(sweep, given[key], vectors, before) for key in ("A", "B"))
    w, v = _pencil(sweep, "lobpcg", A, M, values, vectors)
    return carrying.carried(sweep, values, w), carrying.carried(sweep, vectors, v)


def _on_vector(on_columns: Any) -> Any:
    return lambda x: on_columns(x.reshape(-1, 1))


def expm_multiply(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy stops adding terms when the value has converged. Here their number is fixed."""
    given = sparse_krylov.arguments(function, args, kwargs)
    if sparse.issparse(given["B"]):
        raise Unsupported("its rule takes a dense `B`", "Convert it with .toarray().")
    with carrying.computing_again():
        x = tables.as_array(sweep, given["B"])
    result, before = systems.real_call(
        sweep, lambda: np.array(function(*args, **kwargs)), given["A"]
    )
    A = systems.operator_of(sweep, given["A"], result.dtype, before)
    advance = functools.partial(_advanced, sweep, A, systems.size_of(A.frozen))
    grid = {key: given[key] for key in ("num", "endpoint") if given[key] is not None}
    with np.errstate(all="ignore"):
        if given["start"] is None and given["stop"] is None and not grid:
            again = advance(x, 1.0)
        else:
            times = sweep.call(np.linspace, given["start"], given["stop"], **grid)
            states = [x]
            for step in sweep.iterate(sweep.call(np.diff, times, prepend=0.0)):
                states.append(advance(states[-1], step))
            again = sweep.call(np.stack, states[1:])
    carrying.carry(sweep, result, again)
    return result


def _advanced(sweep: Sweep, A: Operator, size: float, x: Array, time: Any) -> Array:
    count = max(1, math.ceil(abs(time) * size / _STEP_NORM)) if math.isfinite(time * size) else 1
    for _ in range(count):
        term = x
        for order in range(1, _TERMS):
            term = sweep.call(
                np.multiply, A.times(term), sweep.call(np.divide, time, count * order)
            )
            x = sweep.call(np.add, x, term)
    return x
