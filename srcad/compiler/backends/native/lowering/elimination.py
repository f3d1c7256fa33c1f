"""Factorisations of matrices small enough to be spelled out, entry by entry and with no branch."""

from functools import partial, reduce

import numpy as np

from srcad.compiler.backends.native.loops.indices import Atom, constant, dtype_of
from srcad.compiler.backends.native.lowering.scalars import ScalarBuilder
from srcad.compiler.backends.native.support.linalg import doubt

Rows = list[list[Atom]]


def _less_product(build: ScalarBuilder, x: Atom, a: Atom, b: Atom) -> Atom:
    return build.apply("subtract", x, build.apply("multiply", a, b))


def _is_nonzero(build: ScalarBuilder, x: Atom) -> Atom:
    return build.apply("outweighs", x, constant(0, dtype_of(x)))


def _require_clear_of_zero(build: ScalarBuilder, rest: Atom, terms: list[Atom]) -> None:
    """Leaves to LAPACK a pivot that its own rounding might make 0, and so an error.

    `terms` are what was subtracted to get it.
    """
    dtype = dtype_of(rest)
    sizes = [build.apply("absolute", term) for term in terms]
    noise = constant(0, dtype)
    if sizes:
        total = build.cast(reduce(partial(build.apply, "add"), sizes), dtype)
        noise = build.apply("multiply", total, constant(doubt(dtype), dtype))
    build.check(build.apply("outweighs", rest, noise), guards=False)


def _eliminate(build: ScalarBuilder, rows: Rows) -> tuple[Rows, Atom]:
    """Gaussian elimination with row pivoting. Returns the rows, and the permutation's sign."""
    rows, size = [list(row) for row in rows], len(rows)
    sign = constant(1, dtype_of(rows[0][0]))
    for k in range(size):
        for i in range(k + 1, size):
            swap = build.apply("outweighs", rows[i][k], rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [build.select(swap, low, high) for high, low in pairs]
            rows[i] = [build.select(swap, high, low) for high, low in pairs]
            sign = build.select(swap, build.apply("negative", sign), sign)
        terms = [build.apply("multiply", rows[k][i], rows[i][k]) for i in range(k)]
        _require_clear_of_zero(build, rows[k][k], terms)
        for row in rows[k + 1 :]:
            row[k] = build.apply("divide", row[k], rows[k][k])
            for j in range(k + 1, len(row)):
                row[j] = _less_product(build, row[j], row[k], rows[k][j])
    return rows, sign


def solve(build: ScalarBuilder, matrix: Rows, sides: Rows) -> Rows:
    size = len(matrix)
    rows, _ = _eliminate(build, [a + b for a, b in zip(matrix, sides, strict=True)])
    solution = [row[size:] for row in rows]
    for k in reversed(range(size)):
        for j, rest in enumerate(solution[k]):
            for i in range(k + 1, size):
                rest = _less_product(build, rest, rows[k][i], solution[i][j])
            solution[k][j] = build.apply("divide", rest, rows[k][k])
    return solution


def inverse(build: ScalarBuilder, matrix: Rows) -> Rows:
    dtype, span = dtype_of(matrix[0][0]), range(len(matrix))
    return solve(build, matrix, [[constant(i == j, dtype) for j in span] for i in span])


def determinant(build: ScalarBuilder, matrix: Rows) -> Atom:
    rows, product = _eliminate(build, matrix)
    dtype = dtype_of(product)
    for k, row in enumerate(rows):
        product = build.apply("multiply", product, row[k])
        # Where the product leaves the range of floats on its way, the fallback sums logarithms.
        is_normal = build.apply("outweighs", product, constant(np.finfo(dtype).tiny, dtype))
        build.check(build.both(is_normal, build.is_finite(product)), guards=False)
    return product


def solve_symmetric(build: ScalarBuilder, factor: Rows, right: Rows) -> Rows:
    size, found = len(factor), [list(row) for row in right]
    for j in reversed(range(size)):
        for i in reversed(range(j, size)):
            rest = right[i][j]
            for k in range(j + 1, size):
                rest = _less_product(build, rest, found[i][k], factor[k][j])
            found[i][j] = found[j][i] = build.apply("divide", rest, factor[j][j])
    return found


def cholesky(build: ScalarBuilder, matrix: Rows) -> Rows:
    zero = constant(0, dtype_of(matrix[0][0]))
    factor = [[zero] * len(matrix) for _ in matrix]
    for j in range(len(matrix)):
        for i in range(j, len(matrix)):
            rest = matrix[i][j]
            for k in range(j):
                rest = _less_product(build, rest, factor[i][k], factor[j][k])
            if i == j:
                factor[j][j] = build.apply("sqrt", rest)
                build.check(_is_nonzero(build, factor[j][j]), guards=False)
                _require_clear_of_zero(build, rest, [matrix[j][j]] if j else [])
            else:
                factor[i][j] = build.apply("divide", rest, factor[j][j])
    return factor
