"""Operations on large matrices that NumPy has no single call for."""

import math
from typing import Any

import numpy as np

# A triangular system with no more unknowns than this is left to `np.linalg.solve`.
SMALL_SYSTEM = 64
_TERMS_AT_ONCE = 64

# A target, the rows and columns of it that are meant, and the two vectors of an outer product.
Term = tuple[Any, slice, slice, Any, Any]


def stack_matmul(stack: Any, matrix: Any) -> Any:
    """`stack @ matrix` as one product, where NumPy makes one for each matrix of the stack."""
    # Unlike `np.tensordot`'s, the result owns its memory, so NumPy can reuse it in an expression.
    result = np.empty((*stack.shape[:-1], matrix.shape[1]), np.result_type(stack, matrix))
    count = math.prod(stack.shape[:-1])
    rows = stack.reshape(count, stack.shape[-1])
    np.matmul(rows, matrix, out=result.reshape(count, matrix.shape[1]))
    return result


def solve_triangular(a: Any, b: Any) -> Any:
    """As `np.linalg.solve`, but with no factorisation if the matrix `a` is triangular."""
    if len(a) == len(b) and a.shape[0] == a.shape[1]:
        for is_lower in True, False:
            if not np.tril(a.T if is_lower else a, -1).any():
                x = b.astype(np.result_type(a, b), order="C")
                with np.errstate(all="ignore"):
                    _substitute(a, x, is_lower)
                return x
    return np.linalg.solve(a, b)


def _substitute(a: Any, x: Any, is_lower: bool) -> None:
    """Solves for half of the unknowns at a time, so that most work is in matrix products."""
    if len(a) <= SMALL_SYSTEM:
        x[...] = np.linalg.solve(a, x)
        return
    halves = slice(len(a) // 2), slice(len(a) // 2, None)
    first, second = halves if is_lower else halves[::-1]
    _substitute(a[first, first], x[first], is_lower)
    x[second] -= a[second, first] @ x[first]
    _substitute(a[second, second], x[second], is_lower)


def add_outer(pending: list[Term], target: Any, index: Any, column: Any, row: Any) -> None:
    """`target[index] += column * row`, at the latest when `add_pending` is called.

    The index holds only slices with no step. Many such terms make one matrix product.
    """
    items = () if index is ... else index if type(index) is tuple else (index,)
    rows, columns = (*items, slice(None), slice(None))[:2]
    window = target[index]
    # A term that is put off is padded to the size of the whole target.
    if (column.size, row.size) != window.shape or 16 * window.size < target.size:
        target[index] += column * row
        return
    if len(pending) == _TERMS_AT_ONCE or (pending and pending[0][0] is not target):
        add_pending(pending)
    pending.append((target, rows, columns, column.flatten(), row.flatten()))


def add_pending(pending: list[Term]) -> None:
    if not pending:
        return
    target = pending[0][0]
    left, right = (np.zeros((len(pending), length), target.dtype) for length in target.shape)
    for position, (_, rows, columns, column, row) in enumerate(pending):
        left[position, rows], right[position, columns] = column, row
    if np.isfinite(left).all() and np.isfinite(right).all():
        target += left.T @ right
    else:  # The zeros around a short vector must not meet an infinity.
        for _, rows, columns, column, row in pending:
            target[rows, columns] += column[:, None] * row
    pending.clear()
