"""Iterative solvers. The derivative is another solve, whose own residual is checked."""

from __future__ import annotations

import functools
import inspect
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import linalg

from srcad.errors import SrcadError
from srcad.tape.libraries import carrying, tables
from srcad.tape.libraries import sparse_systems as systems
from srcad.tape.libraries.linear_maps import LinearMap, NoSolution
from srcad.tape.libraries.sparse_systems import Operator
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# SciPy's default `rtol`. The solve for a derivative is never looser.
_LOOSEST = 1e-5
_RESTARTS = 4
_TUNING = ("restart", "inner_m", "outer_k", "m", "k")
_SYMMETRIC = ("cg", "minres")
# Where each solver's result has the three `_norms`.
_NORMS = {"lsqr": (3, 4, 8), "lsmr": (None, 3, 7)}
_UNCONVERGED = (
    "it did not converge",
    "Raise its limit on iterations, precondition it, or use spsolve.",
)
_BYPRODUCT = "it depends on the steps that the solver took", "Compute it from the solution."


def arguments(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every parameter of a call by name, defaults included."""
    with carrying.computing_again():
        bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def iterated(attempts: list[Any], A: Any, b: Array, tolerance: float) -> Array:
    """Solves `A @ x = b` by the first of the `attempts` that gets there.

    The solvers' own reports are not trusted, for some test a residual that is not the true one.
    """
    eps = float(np.finfo(b.dtype).eps)
    tolerance, size = max(tolerance, 10 * eps), np.linalg.norm(b)
    x, residual, error = np.zeros_like(b), b / size, 1.0
    for attempt in attempts:
        for _ in range(_RESTARTS):
            # Several solvers test for a breakdown by absolute sizes.
            step, info = attempt(A, residual / error, rtol=min(tolerance / error, 0.1))
            better = x + error * step
            remaining = b / size - A @ better
            if not np.linalg.norm(remaining) < error / 2:
                break
            x, residual, error = better, remaining, float(np.linalg.norm(remaining))
            if error <= max(2 * tolerance, eps**0.5):
                return np.asarray(x * size)
            if info > 0:
                break
        if error <= 100 * eps * systems.size_of(A) * np.linalg.norm(x) and error < 1e-3:
            return np.asarray(x * size)  # rounding allows no better
    raise NoSolution(
        f"the solve for its derivative did not converge (relative residual {error:.1e})",
        "The matrix may be singular. If it is not, precondition it, or use spsolve.",
    )


def _inverse(function: Any, A: Any, M: Any, options: dict[str, Any], tolerance: float) -> LinearMap:
    """`A` and the preconditioner `M`, which may be None, are frozen."""

    def apply(b: Array, transposed: bool) -> Array:
        used, helper = A, M
        if transposed:
            used, helper = (each if each is None else each.T for each in (A, M))
        try:
            named = {} if helper is None else {"M": helper}
            _ = helper is None or helper @ b
        except SrcadError:  # it could not be recorded, and only makes the solve quicker
            named = {}
        first = linalg.bicg if function is linalg.qmr and named else function
        attempts = [functools.partial(first, **named, **options)]
        if function.__name__ not in _SYMMETRIC:
            attempts.append(functools.partial(linalg.gcrotmk, **named))
        return iterated(attempts, used, b, tolerance)

    return LinearMap(apply, A.shape)


def _shifted(sweep: Sweep, A: Operator, shift: Any) -> Operator:
    frozen = linalg.aslinearoperator(A.frozen)
    identity = linalg.LinearOperator(frozen.shape, np.copy, np.copy, dtype=frozen.dtype)
    return A._replace(
        times=lambda x: sweep.call(np.subtract, A.times(x), sweep.call(np.multiply, shift, x)),
        varies=A.varies or carrying.is_active(sweep, shift),
        frozen=frozen - shift * identity,
    )


def _followed_callback(sweep: Sweep, callback: Any, name: str, sources: Any) -> Any:
    """The callback may keep what it is shown, and that has no derivative."""

    def followed(state: Any) -> Any:
        shown = state.copy() if isinstance(state, np.ndarray) else state
        what = f"what {name} shows its callback"
        return sweep.call(callback, carrying.unknown(sweep, shown, sources, what, *_BYPRODUCT))

    return followed


def krylov(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`cg`, `gmres` and the others that solve a square system."""
    given, name = arguments(function, args, kwargs), function.__name__
    with carrying.computing_again():
        b = tables.as_array(sweep, given["b"])
    sources = [b, *(given.get(key) for key in ("A", "x0", "shift", "M", "M1", "M2"))]
    if given["callback"] is not None:
        callback = _followed_callback(sweep, given["callback"], name, sources)
        if "callback" in kwargs:
            kwargs = {**kwargs, "callback": callback}
        else:
            args = tuple(callback if arg is given["callback"] else arg for arg in args)
    matrices = [given.get(key) for key in ("A", "M", "M1", "M2")]
    (found, info), before = systems.real_call(sweep, lambda: function(*args, **kwargs), *matrices)
    found = np.array(found)  # for b = 0 it is b itself
    if info != 0:
        return carrying.unknown(sweep, found, sources, name, *_UNCONVERGED), info
    A = systems.operator_of(sweep, given["A"], found.dtype, before)
    if given.get("shift") or carrying.is_active(sweep, given.get("shift")):
        A = _shifted(sweep, A, given["shift"])
    helpers = [given[key] for key in ("M2", "M1", "M") if given.get(key) is not None]
    frozen = [linalg.aslinearoperator(systems.frozen(sweep, each, found.dtype)) for each in helpers]
    M = functools.reduce(operator.matmul, frozen) if frozen else None
    size = np.linalg.norm(b)
    asked = max(given["rtol"], (given.get("atol") or 0) / size if size else 0) or _LOOSEST
    options = {key: given[key] for key in _TUNING if key in given}
    inverse = _inverse(function, A.frozen, M, options, min(float(asked), _LOOSEST))
    return systems.solution_of(sweep, found, A, b, inverse), info


def _gram_inverse(A: Any, damping: float, tolerance: float) -> LinearMap:
    """The inverse of `A.H @ A + damping`."""
    A = linalg.aslinearoperator(A)
    shape = A.shape[1], A.shape[1]
    gram = linalg.LinearOperator(
        shape, *[lambda x: A.rmatvec(A.matvec(x)) + damping * x] * 2, dtype=A.dtype
    )
    return _inverse(linalg.cg, gram, None, {}, tolerance)


def _pseudoinverse(A: Any, damp: float, tolerance: float) -> LinearMap:
    A = linalg.aslinearoperator(A)

    def apply(b: Array, transposed: bool) -> Array:
        options = {"atol": tolerance, "btol": tolerance, "conlim": 0, "iter_lim": 20 * max(A.shape)}
        x, stop, *_ = linalg.lsqr(A.T if transposed else A, b / np.linalg.norm(b), damp, **options)
        if stop in (3, 6, 7):
            raise NoSolution("the solve for its derivative did not converge", "Give it a `damp`.")
        return np.asarray(x * np.linalg.norm(b))

    return LinearMap(apply, A.shape[::-1])


def least_squares(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`lsqr` and `lsmr`, which minimise `|A x - b|**2 + damp**2 |x - x0|**2`."""
    given, name = arguments(function, args, kwargs), function.__name__
    with carrying.computing_again():
        b = sweep.call(np.ravel, tables.as_array(sweep, given["b"]))
        start = None if given["x0"] is None else tables.as_array(sweep, given["x0"])
    damp = given["damp"]
    sources = [given["A"], b, start, damp]
    result, before = systems.real_call(sweep, lambda: function(*args, **kwargs), given["A"])
    found, stop, *rest = result
    found = np.array(found)
    rest = [
        carrying.unknown(sweep, item, sources, f"the report of {name}", *_BYPRODUCT)
        if structures.holds_floats(item)
        else item
        for item in rest
    ]
    if stop in (3, 6, 7):
        return carrying.unknown(sweep, found, sources, name, *_UNCONVERGED), stop, *rest
    A = systems.operator_of(sweep, given["A"], found.dtype, before)
    start = np.zeros_like(found) if start is None else start
    # The error of the normal equations grows with the square of the condition number.
    tolerance = min(max(given["atol"], given["btol"]), _LOOSEST) ** 2
    with np.errstate(all="ignore"):
        source = _least_squares(sweep, A, b, damp, start, found, float(tolerance))
    carrying.carry(sweep, found, source)
    if given["x0"] is None:
        with np.errstate(all="ignore"):
            norms = sweep.call(_norms, found, sweep.call(np.subtract, b, A.times(found)), damp)
        for position, norm in zip(_NORMS[name], norms, strict=True):
            if position is not None:
                rest[position - 2] = sweep.alias(result[position] * 1.0, norm)
    return found, stop, *rest


def _norms(x: Array, residual: Array, damp: Any) -> tuple[Any, Any, Any]:
    """Of the residual, of that with the damping, and of the solution."""
    plain, size = np.float64(np.linalg.norm(residual)), np.float64(np.linalg.norm(x))
    return plain, np.hypot(plain, damp * size), size


def _least_squares(
    sweep: Sweep, A: Operator, b: Array, damp: Any, start: Array, found: Array, tolerance: float
) -> Any:
    if not (A.varies or carrying.is_active(sweep, damp)):
        inverse = _pseudoinverse(A.frozen, float(damp), tolerance)
        step = systems.applied(
            sweep, inverse, sweep.call(np.subtract, b, A.times(start)), found.dtype
        )
        return sweep.call(np.add, start, step)
    height, width = A.frozen.shape
    damping = sweep.call(np.multiply, damp, damp)
    if height >= width:

        def slope(x: Array) -> Any:
            pull = sweep.call(np.multiply, damping, sweep.call(np.subtract, x, start))
            return sweep.call(
                np.subtract, A.adjoint_times(sweep.call(np.subtract, b, A.times(x))), pull
            )

        return systems.implied(sweep, found, slope, _gram_inverse(A.frozen, damping, tolerance))
    # The solution of least norm is `start + A.H @ y`.
    right = sweep.call(np.subtract, b, A.times(start))
    inverse = _gram_inverse(linalg.aslinearoperator(A.frozen).H, damping, tolerance)

    def residual(y: Array) -> Any:
        return sweep.call(
            np.subtract,
            right,
            sweep.call(np.add, A.times(A.adjoint_times(y)), sweep.call(np.multiply, damping, y)),
        )

    try:
        weights = inverse(right.astype(found.dtype))
    except SrcadError:
        cause, way_out = "the rows of the matrix are not independent", "Give it a small `damp`."
        return carrying.unknown(sweep, found.copy(), (right, damp), "least squares", cause, way_out)
    return sweep.call(
        np.add, start, A.adjoint_times(systems.implied(sweep, weights, residual, inverse))
    )
