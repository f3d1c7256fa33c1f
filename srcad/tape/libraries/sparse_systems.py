"""What the sparse solvers share: operators, and the derivative that an equation implies."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from srcad.errors import SrcadError
from srcad.tape import levels
from srcad.tape.levels import PLAIN
from srcad.tape.libraries import Unsupported, carrying, linear_maps, sparse_calls, tables
from srcad.tape.libraries.linear_maps import LinearMap
from srcad.tape.libraries.sparse_entries import Compressed
from srcad.tape.operations.opaque import call_opaque
from srcad.tape.operations.operands import is_table
from srcad.tape.refusals import trail, warn
from srcad.tape.snapshots import Snapshot
from srcad.tape.values.buffers import Array
from srcad.tape.values.reach import may_reach, reachable

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


_KEPT = (
    "what a LinearOperator kept",
    "it was computed inside the solver, where no derivative is followed",
    "Compute it before the solver runs.",
)


class Operator(NamedTuple):
    """A matrix or a `LinearOperator`. The products carry derivatives, of a vector or of columns."""

    times: Callable[[Array], Array]
    adjoint_times: Callable[[Array], Array]
    varies: bool
    # A constant matrix or `LinearOperator`, which does what this one does now whatever changes.
    frozen: Any


def operator_of(sweep: Sweep, given: Any, dtype: Any, before: Snapshot | None) -> Operator:
    """`dtype` is that of the vectors which it will be applied to. `before` is from `real_call`."""
    if carrying.is_tainted(sweep, given):
        raise Unsupported
    if type(given).__name__ == "MatrixLinearOperator":
        return operator_of(sweep, given.A, dtype, before)
    if sparse_calls.is_matrix(given):
        return of_compressed(sweep, Compressed.of(sweep, given))
    if type(given) is np.ndarray or is_table(given):
        matrix = np.atleast_2d(tables.as_array(sweep, given))
        return Operator(
            functools.partial(sweep.call, np.matmul, matrix),
            lambda x: sweep.call(np.matmul, sweep.call(np.conjugate, matrix).T, x),
            carrying.is_active(sweep, matrix),
            matrix.copy(),
        )
    if not isinstance(given, linalg.LinearOperator):
        given = sweep.call(linalg.aslinearoperator, given)
    with before.installed(rewinds=False) if before and before.drawn else contextlib.nullcontext():
        recorded = _recorded(sweep, given, dtype)
        if before and before.generators:
            _warn_if_random(sweep, given, dtype)
    return Operator(
        functools.partial(_extra_product, sweep, before, given.dot),
        functools.partial(_extra_product, sweep, before, given.rmatvec),
        any(may_reach(each, (given,)) for each in sweep.sweeps),
        recorded,
    )


def _warn_if_random(sweep: Sweep, given: Any, dtype: Any) -> None:
    probe = any_vector(given.shape[1]).astype(dtype)
    with unseen(sweep, given), without_effects(sweep, Snapshot(given)):
        first, second = (np.array(given.dot(probe.copy())) for _ in range(2))
    if not np.allclose(first, second, 1e-9, 0, equal_nan=True):
        message = "A LinearOperator draws random numbers, and the derivative is that of one draw. "
        warn(f"{message}Draw before the solve.", trail(), lasts=True)


@contextlib.contextmanager
def without_effects(sweep: Sweep, snapshot: Snapshot | None) -> Iterator[None]:
    """Around a call of the user's operator that the plain program does not make."""
    if snapshot is None:
        yield
        return
    with snapshot.installed():
        try:
            yield
        finally:
            for each in sweep.sweeps:  # their arrays are about to be put back
                each.saved.copy_all()


def _extra_product(sweep: Sweep, before: Snapshot | None, method: Any, x: Array) -> Array:
    """It starts from the state before the solver ran, so that a cache is filled again."""
    before = before or Snapshot(method)
    with without_effects(sweep, before):
        product: Array = sweep.call(np.array, sweep.call(method, sweep.call(np.copy, x)))
    return product


def frozen(sweep: Sweep, given: Any, dtype: Any) -> Any:
    """`operator_of(...).frozen`, for what needs no derivative and so may have none."""
    if isinstance(given, linalg.LinearOperator) and type(given).__name__ != "MatrixLinearOperator":
        return _recorded(sweep, given, dtype)
    given = getattr(given, "A", given) if isinstance(given, linalg.LinearOperator) else given
    if sparse.issparse(given):
        return sparse.csr_array(given, copy=True)
    is_dense = isinstance(given, np.ndarray)
    return np.array(given) if is_dense else _recorded(sweep, linalg.aslinearoperator(given), dtype)


def of_compressed(sweep: Sweep, matrix: Compressed) -> Operator:
    def adjoint_times(x: Array) -> Array:
        values = sweep.call(np.conjugate, matrix.values)
        return matrix._replace(values=values).transposed().times(sweep, x)

    varies = carrying.is_active(sweep, matrix.values)
    return Operator(
        functools.partial(matrix.times, sweep), adjoint_times, varies, _copy(sweep, matrix)
    )


def _copy(sweep: Sweep, matrix: Compressed) -> Any:
    """A loop that solves with one matrix over and over keeps one copy of it."""
    last = sweep.memos.setdefault(_copy, {})
    copy = last.get(matrix[3:])
    if (
        copy is None
        or copy.dtype != matrix.values.dtype
        or not all(map(np.array_equal, (copy.data, copy.indices, copy.indptr), matrix[:3]))
    ):
        copy = last[matrix[3:]] = matrix.plain()
    return copy


def _recorded(sweep: Sweep, given: Any, dtype: Any) -> Any:
    """A tape of one product gives every other, and the adjoint's, without the user's code."""
    probe = any_vector(given.shape[1]).astype(dtype)
    try:
        with unseen(sweep, given), without_effects(sweep, Snapshot(given)):
            tape = sweep.record_linear(PLAIN, lambda level, x: [level.call(given.dot, *x)], [probe])
            tape.keep()
    except (SrcadError, StopIteration) as raised:
        error = raised if isinstance(raised, SrcadError) else SrcadError("it uses up an iterator")
        return linalg.LinearOperator(
            given.shape, *[functools.partial(_fail, error)] * 2, dtype=dtype
        )

    def product(read: Any, length: int, x: Array) -> Array:
        (found,) = read(PLAIN, [np.ravel(x).astype(dtype)])
        return np.zeros(length, dtype) if found is None else np.array(found)

    height, width = given.shape
    forward, backward = (tape.push, height), (tape.pull, width)
    products = (functools.partial(product, *each) for each in (forward, backward))
    return linalg.LinearOperator(given.shape, *products, dtype=dtype)


def _fail(error: SrcadError, x: Array) -> Array:
    raise error


def any_vector(length: int) -> Array:
    """The same numbers each time, with no pattern that an operator could be blind to."""
    return np.random.default_rng(0).standard_normal(length)


def size_of(constant: Any) -> float:
    """An estimate of the 2-norm from below, by a few steps of the power method."""
    operator = linalg.aslinearoperator(constant)
    x, size = any_vector(operator.shape[1]), 0.0
    for _ in range(8):
        y = operator.matvec(x / np.linalg.norm(x))
        if not (size := float(np.linalg.norm(y))):
            break
        x = operator.rmatvec(y / size)
    return size


def unseen(sweep: Sweep, *roots: Any) -> Any:
    """Around a real call that runs the user's operators, and so may do anything to a matrix."""
    for each in sweep.sweeps:
        if any(callable(root) for root in roots):
            each.saved.copy_all()
    matrices = [item for item in reachable(roots) if sparse.issparse(item)]
    return sparse_calls.tidied(sweep, matrices)


class _Unfollowed(levels.Operator):
    """Runs `action`. Each sweep marks the numbers that it leaves within reach of `operators`."""

    def __init__(self, action: Callable[[], None], operators: Any) -> None:
        self.action, self.operators = action, operators

    def __call__(self) -> None:
        self.action()

    def at_level(self, level: levels.Level, /, *args: Any, **kwargs: Any) -> None:
        what, cause, way_out = _KEPT
        call_opaque(level.sweeps[0], self, (), {}, cause, what, way_out, lambda: self.operators)


def real_call(sweep: Sweep, solve: Callable[[], Any], *roots: Any) -> tuple[Any, Snapshot | None]:
    """The solver's own result, and the state in which it found the user's operators, if any."""
    operators = [root for root in roots if callable(root)]
    before = Snapshot(operators) if operators else None
    with unseen(sweep, *roots), before.noting_draws() if before else contextlib.nullcontext():
        return solve(), before


def marking_what_is_kept(sweep: Sweep, rule: Callable[[], Any], given: Iterable[Any]) -> Any:
    """Runs a solver's rule. What the user's operators kept from the real call has no derivative."""
    operators, results = [each for each in given if isinstance(each, linalg.LinearOperator)], []
    if not operators:
        return rule()
    with unseen(sweep, *operators):
        _Unfollowed(lambda: results.append(rule()), operators).at_level(sweep)
    return results[0]


def applied(sweep: Sweep, linear_map: LinearMap, source: Array, dtype: Any) -> Array:
    """Zeros that have the derivative of `linear_map(source)`, which need not be computed."""
    zeros = np.zeros(source.shape, dtype)
    carrying.carry(sweep, zeros, source)
    return linear_maps.applied(sweep, linear_map, zeros)


def implied(
    sweep: Sweep, solution: Array, residual: Callable[[Array], Array], inverse: LinearMap
) -> Array:
    """`solution` with the derivative that keeps `residual` at 0, whose slope is `-1 / inverse`.

    Each step of Newton's method leaves the value as it is, and makes one more order right.
    """
    x = solution.copy()
    for _ in sweep.sweeps:
        x = sweep.call(np.add, x, applied(sweep, inverse, residual(x), x.dtype))
    return x


def solution_of(sweep: Sweep, found: Array, A: Operator, b: Array, inverse: LinearMap) -> Array:
    """`found`, which solves `A @ x = b`, with its derivative."""
    b = carrying.reshaped(sweep, b, found.shape)
    with np.errstate(all="ignore"):
        if A.varies:
            source = implied(
                sweep, found, lambda x: sweep.call(np.subtract, b, A.times(x)), inverse
            )
        else:
            source = applied(sweep, inverse, b, found.dtype)
    carrying.carry(sweep, found, source)
    return found
