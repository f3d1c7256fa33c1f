"""Results that NumPy shortens where entries are zero.

Next to that point the result is longer, so the derivative of a trimmed entry has nowhere to go.
What is kept depends on those entries in name only, through a call that refuses their derivative.
"""

from types import FunctionType
from typing import Any

import numpy as np

from srcad.rules import layouts, shapes
from srcad.rules.declare import explicit
from srcad.rules.entry import Complex
from srcad.rules.numpy.linalg_parts import refuse_if

_TRIMMED = (
    "cannot differentiate through a zero coefficient or entry that NumPy trims: the result changes "
    "length there. Slice off zeros that are constant, or use functions that keep the length, such "
    "as np.polyval and np.convolve."
)


def unregistered(function: Any) -> Any:
    """A twin with no entry, so that a definition can run the function's own source."""
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__)


def shortened(kept: Any, trimmed: Any) -> Any:
    """A copy of `kept`."""
    return +kept


def shortened_tangent(tangents: Any, out: Any, kept: Any, trimmed: Any) -> Any:
    return refuse_if(tangents[0], tangents[1] != 0, _TRIMMED)


@explicit(
    shortened,
    jvp=shortened_tangent,
    operands=2,
    complex=Complex.HANDLED,
    shape=shapes.same,
    result=lambda kept, trimmed: layouts.numeric(kept),
)
def shortened_gradient(g: Any, out: Any, kept: Any, trimmed: Any) -> Any:
    return g, refuse_if(np.zeros_like(trimmed), g != 0, _TRIMMED)


def _holds_floats(x: Any) -> Any:
    return np.size(x) > 0 and np.asarray(x).dtype.kind in "fc"


def despite(kept: Any, trimmed: Any) -> Any:
    """The value of `kept`, whose derivative is refused if `trimmed` has one."""
    if np.asarray(kept).dtype.kind not in "fc" or not _holds_floats(trimmed):
        return kept
    return shortened(kept, np.asarray(trimmed))


def trimmed_to(sequence: Any, start: Any, stop: Any) -> Any:
    """`sequence[start:stop]`, whose derivative is refused if the rest has one."""
    kept = sequence[start:stop]
    if len(kept) == len(sequence):
        return kept
    if not isinstance(sequence, np.ndarray):
        rest = [*sequence[:start], *sequence[stop:]]
        items = [despite(item, rest) for item in kept]
        return tuple(items) if isinstance(sequence, tuple) else items
    marked = despite(kept, np.concatenate((sequence[:start], sequence[stop:])))
    if len(kept) == 0 or not kept.flags.writeable:
        return marked
    # NumPy returns a view, which later writes must still reach.
    kept[...] = marked
    return kept
