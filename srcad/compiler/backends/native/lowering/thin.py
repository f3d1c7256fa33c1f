"""A few rows times a large matrix, in one pass through that matrix.

BLAS would first copy the matrix into panels, which takes longer than the arithmetic.
"""

import itertools
from collections.abc import Iterator
from functools import partial, reduce

from srcad.compiler.affine.forms import Index
from srcad.compiler.backends.native.loops.indices import is_static, known
from srcad.compiler.backends.native.lowering.builder import Builder, Point
from srcad.compiler.backends.native.lowering.views import Strided

_MOST_ROWS, _FEWEST_ENTRIES, _SHORTEST_LINE = 12, 2**18, 128
# How many products a point of the kernel makes, and how many sums it may keep in registers.
_PRODUCTS, _SUMS = 64, 24


def thin_product(build: Builder, a: Strided, b: Strided) -> Strided | None:
    """`a @ b`, if one of them has a short outer side and the other is large."""
    if _suits(a, b):
        return _product(build, a, b)
    if _suits(b.swapped(), a.swapped()):
        return _product(build, b.swapped(), a.swapped()).swapped()
    return None


def _suits(rows: Strided, matrix: Strided) -> bool:
    if not is_static((*rows.shape, *matrix.shape)) or 1 not in matrix.strides:
        return False
    height, width = map(known, matrix.shape)
    is_large = height * width >= _FEWEST_ENTRIES and min(height, width) >= _SHORTEST_LINE
    return bool(is_large and known(rows.shape[0]) <= _MOST_ROWS)


def _product(build: Builder, rows: Strided, matrix: Strided) -> Strided:
    """Each point takes several of the matrix's lines in memory, so that they share the rest."""
    count, (height, width) = known(rows.shape[0]), map(known, matrix.shape)
    result = build.full((count, width), matrix.dtype, 0)
    result.buffer.derived = True

    def add(inner: list[Index], columns: list[Index]) -> None:
        for i, j in itertools.product(range(count), columns):
            terms = [
                build.apply("multiply", build.load(rows, (i, k)), build.load(matrix, (k, j)))
                for k in inner
            ]
            build.store(result, (i, j), reduce(partial(build.apply, "add"), terms), "add")

    def visit(first: int, size: int, point: Point) -> None:
        lines = [first + size * point[0] + k for k in range(size)]
        return add(lines, [point[1]]) if by_rows else add([point[1]], lines)

    if by_rows := matrix.strides[1] == 1:
        groups, length = _groups(height, min(_PRODUCTS // count, 8)), width
    else:
        groups, length = _groups(width, min(_SUMS // count, 4)), height
        rows = rows if rows.strides[1] == 1 else build.copy(rows)
    for first, size, number in groups:
        build.each((number, length), partial(visit, first, size))
    return result


def _groups(lines: int, size: int) -> Iterator[tuple[int, int, int]]:
    """The first line, the size and the number of the full groups, and then of single lines."""
    yield 0, size, lines // size
    if rest := lines % size:
        yield lines - rest, 1, rest
