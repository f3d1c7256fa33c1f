"""Eigenpairs of a symmetric pencil, and the action of a matrix exponential."""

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


def _pencil(
    sweep: Sweep, name: str, given: dict[str, Any], mass: Any, values: Array, vectors: Array
) -> tuple[Array, Array]:
    """The eigenpairs again, with their derivatives."""
    if np.iscomplexobj(vectors):
        raise Unsupported("only real symmetric matrices have a rule", "Use np.linalg.eigh.")
    A = systems.operator_of(sweep, given["A"], vectors.dtype)
    mass = sparse.identity(len(vectors), vectors.dtype, "csr") if mass is None else mass
    M = systems.operator_of(sweep, mass, vectors.dtype)
    errors = np.linalg.norm(A.frozen @ vectors - (M.frozen @ vectors) * values, axis=0)
    sizes = systems.size_of(A.frozen) * np.linalg.norm(vectors, axis=0)
    if not np.all(errors <= max(_CONVERGED, 100 * np.finfo(vectors.dtype).eps) * sizes):
        why = name, "it did not converge to eigenpairs", "Tighten its tolerance."
        w, v = (
            carrying.unknown(sweep, x.copy(), (given["A"], mass), *why) for x in (values, vectors)
        )
        return w, v
    return _eigenpairs(sweep, A, M, A if given.get("mode") == "buckling" else M, values, vectors)


def eigsh(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = sparse_krylov.arguments(function, args, kwargs)
    with systems.unseen(sweep, *given.values()):
        result = function(*args, **kwargs)
        if given["return_eigenvectors"]:
            values, vectors = result
        else:  # their derivatives need the eigenvectors after all
            fixed = {"v0": systems.any_vector(given["A"].shape[0]), "return_eigenvectors": True}
            values, vectors = function(**given | fixed | ({"rng": 0} if "rng" in given else {}))
            order = np.argsort(values)[np.argsort(np.argsort(result))]
            values, vectors = values[order], vectors[:, order]
    w, v = _pencil(sweep, "eigsh", given, given["M"], values, vectors)
    if given["return_eigenvectors"]:
        return carrying.carried(sweep, values, w), carrying.carried(sweep, vectors, v)
    if not carrying.agrees(result, w):
        cause = "a second run, for the eigenvectors, found other eigenvalues"
        return carrying.unknown(sweep, result, w, "eigsh", cause, "Ask for the eigenvectors too.")
    return carrying.carried(sweep, result, w)


def lobpcg(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = sparse_krylov.arguments(function, args, kwargs)
    if given["Y"] is not None or given["retLambdaHistory"] or given["retResidualNormsHistory"]:
        raise Unsupported("its rule takes no constraints and gives no history", "Use eigsh.")
    start = given["X"]
    if carrying.is_active(sweep, start):  # it may be overwritten, and does not change the answer
        given["X"] = start.copy()
    with systems.unseen(sweep, *given.values()):
        values, vectors = function(**given)
    for name in ("A", "B"):
        if callable(given[name]) and not isinstance(given[name], linalg.LinearOperator):
            shape = (len(vectors),) * 2
            parts = {"matmat": given[name], "dtype": vectors.dtype}
            given[name] = linalg.LinearOperator(shape, _on_vector(given[name]), **parts)
    vectors = np.array(vectors)
    w, v = _pencil(sweep, "lobpcg", given, given["B"], values, vectors)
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
    with systems.unseen(sweep, given["A"]):
        result = np.array(function(*args, **kwargs))
    A = systems.operator_of(sweep, given["A"], result.dtype)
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
