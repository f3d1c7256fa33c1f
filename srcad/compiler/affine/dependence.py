"""Which passes of a loop, or of a nest, reach the same entry by two subscripts."""

import math
from collections.abc import Callable, Sequence

from srcad.compiler.affine.forms import Index, Var, terms_of

# The distance of subscripts that step alike and stay out of phase, as `2 * i` and `2 * i + 1` do.
NEVER = math.inf

# Whether a variable may have different values in two passes.
Varies = Callable[[Var], bool]


def distance(first: Index, second: Index, axis: Var, varies: Varies) -> float | None:
    """How much larger `axis` is where `second` reaches an entry than where `first` does.

    None unless that is the same for all entries.
    """
    moving, gap = [term for term in terms_of(first) if varies(term[0])], first - second
    if len(moving) != 1 or moving[0][0] is not axis or not isinstance(gap, int):
        return None
    passes, rest = divmod(gap, moving[0][1])
    return NEVER if rest else passes


def distance_along(
    first: Sequence[Index], second: Sequence[Index], axis: Var, varies: Varies
) -> float | None:
    """As `distance`, for the subscripts of all axes of an array. Any one that tells is enough."""
    found = {distance(*pair, axis, varies) for pair in zip(first, second, strict=False)} - {None}
    return NEVER if len(found) > 1 else next(iter(found), None)
