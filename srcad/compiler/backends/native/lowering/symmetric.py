"""The symmetric system in a Cholesky factorisation's gradient, solved from its last block back.

With `tril(S @ L) = tril(G)` and `S22` known, the block before it follows from

    S21 @ L11 = G21 - S22 @ L21           tril(S11 @ L11) = tril(G11 - S21.T @ L21)
"""

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import Index, Var
from srcad.compiler.backends.native.loops.indices import FALSE, FLAG
from srcad.compiler.backends.native.lowering.context import Context
from srcad.compiler.backends.native.lowering.products import invoke_on_matrices, multiply_matrices
from srcad.compiler.backends.native.lowering.views import Strided

# Each block reads all that is known, so a matrix too large for a cache is first cut into wide ones.
_NARROW, _WIDE, _IN_CACHE = 16, 128, 320

Span = tuple[Index, Index]


def _block(matrix: Strided, rows: Span, columns: Span) -> Strided:
    return matrix.narrowed(0, *rows).narrowed(1, *columns)


def solve_in_place(build: Context, factor: Strided, s: Strided) -> None:
    """`s` starts as the right-hand side."""
    n = s.shape[0]
    if highest(n) <= _NARROW:
        return _by_entries(build, factor, s)
    width = _WIDE if highest(n) > _IN_CACHE else _NARROW
    blocks = build.quotient(n + width - 1, width)
    with build.loop(blocks) as number:
        first = (blocks - 1 - number) * width
        own = first, build.smaller(width, n - first)
        rest = first + own[1], n - first - own[1]
        corner, side = _block(factor, own, own), _block(s, rest, own)
        with build.when(build.apply("greater", rest[1], 0)):
            below, row = _block(factor, rest, own), _block(s, own, rest)
            multiply_matrices(build, _block(s, rest, rest), below, side, 1, -1)
            # The factor's diagonal is positive, so this cannot fail.
            inputs, options = [corner.swapped(), side.swapped()], (FALSE, FALSE)
            invoke_on_matrices(build, "triangular", row.shape, inputs, [row], [Var(FLAG)], options)
            build.each(side.shape, lambda at: build.store(side, at, build.load(row, at[::-1])))
            multiply_matrices(build, row, below, _block(s, own, own), 1, -1)
        solve_in_place(build, corner, _block(s, own, own))


def _by_entries(build: Context, factor: Strided, s: Strided) -> None:
    last = s.shape[0] - 1
    with build.loop(last + 1) as known, build.loop(known + 1) as step:
        i, j = last - step, last - known
        rest = build.cell(build.load(s, (i, j)))
        with build.loop(known) as k:
            pair = build.load(s, (i, last - k)), build.load(factor, (last - k, j))
            build.store(rest, (), build.apply("negative", build.apply("multiply", *pair)), "add")
        entry = build.apply("divide", build.load(rest), build.load(factor, (j, j)))
        build.store(s, (i, j), entry)
        build.store(s, (j, i), entry)
