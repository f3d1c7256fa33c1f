"""When a nest that fills a table may run by anti-diagonals, whose cells do not wait for each other.

for i in range(1, n):                     for diagonal in range(2, n + m - 1):
    for j in range(1, m):           ->        for i in range(max(..), min(..)):
        T[i, j] = f(T[i - 1, j], T[i, j - 1])     j = diagonal - i; ...
"""

from collections.abc import Sequence

from srcad.compiler.affine.dependence import NEVER, Varies, distance_along
from srcad.compiler.affine.forms import Index, Var

# The diagonals of a square table are half as long as its sides, on average.
SHORTEST_SIDE = 28


def keeps_order(
    first: Sequence[Index], second: Sequence[Index], axes: Sequence[Var], varies: Varies
) -> bool:
    """Whether passes that meet by these subscripts lie on different diagonals, in their order."""
    down, right = (distance_along(first, second, axis, varies) for axis in axes)
    if NEVER in (down, right):
        return True
    return down is not None and right is not None and (down == 0 or down * (down + right) > 0)
