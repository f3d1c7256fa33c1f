"""Factorisations of matrices small enough to be spelled out, entry by entry and with no branch."""

from functools import partial, reduce

from srcad.compiler.backends.native.loops.indices import Atom, constant, dtype_of
from srcad.compiler.backends.native.lowering.scalars import ScalarBuilder

Rows = list[list[Atom]]


def _less_product(build: ScalarBuilder, x: Atom, a: Atom, b: Atom) -> Atom:
    return build.apply("subtract", x, build.apply("multiply", a, b))


def _is_nonzero(build: ScalarBuilder, x: Atom) -> Atom:
    return build.apply("outweighs", x, constant(0, dtype_of(x)))


def _eliminate(build: ScalarBuilder, rows: Rows) -> tuple[Rows, Atom]:
    """Gaussian elimination with row pivoting. Returns the rows, and the permutation's sign."""
    rows, size = [list(row) for row in rows], len(rows)
    sign = one = constant(1, dtype_of(rows[0][0]))
    for k in range(size - 1):
        for i in range(k + 1, size):
            swap = build.apply("outweighs", rows[i][k], rows[k][k])
            pairs = list(zip(rows[k][k:], rows[i][k:], strict=True))
            rows[k][k:] = [build.select(swap, low, high) for high, low in pairs]
            rows[i][k:] = [build.select(swap, high, low) for high, low in pairs]
            sign = build.select(swap, build.apply("negative", sign), sign)
        pivot = build.select(_is_nonzero(build, rows[k][k]), rows[k][k], one)
        for row in rows[k + 1 :]:
            factor = build.apply("divide", row[k], pivot)
            for j in range(k + 1, len(row)):
                row[j] = _less_product(build, row[j], factor, rows[k][j])
    return rows, sign


def solve(build: ScalarBuilder, matrix: Rows, sides: Rows) -> Rows:
    size = len(matrix)
    rows, _ = _eliminate(build, [a + b for a, b in zip(matrix, sides, strict=True)])
    solution = [row[size:] for row in rows]
    for k in reversed(range(size)):
        build.check(_is_nonzero(build, rows[k][k]), guards=False)
        for j, rest in enumerate(solution[k]):
            for i in range(k + 1, size):
                rest = _less_product(build, rest, rows[k][i], solution[i][j])
            solution[k][j] = build.apply("divide", rest, rows[k][k])
    return solution


def inverse(build: ScalarBuilder, matrix: Rows) -> Rows:
    dtype, span = dtype_of(matrix[0][0]), range(len(matrix))
    return solve(build, matrix, [[constant(i == j, dtype) for j in span] for i in span])


def determinant_factors(build: ScalarBuilder, matrix: Rows) -> list[Atom]:
    rows, sign = _eliminate(build, matrix)
    return [sign, *(row[k] for k, row in enumerate(rows))]


def determinant(build: ScalarBuilder, matrix: Rows) -> Atom:
    return reduce(partial(build.apply, "multiply"), determinant_factors(build, matrix))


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
            else:
                factor[i][j] = build.apply("divide", rest, factor[j][j])
    return factor
