"""`checkpoint` and `checkpointed`: where the segments of a replay begin and end."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from srcad.markers import Checkpointed

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# A short loop inside another must not cut the outer one's segments at each of its turns.
_LEAST_INNER_STEPS = 32


def call(sweep: Sweep, fn: Any, args: Any, kwargs: Any) -> Any:
    with sweep.saved.logging():
        return sweep.call(fn, *args, **kwargs)


def steps(sweep: Sweep, loop: Checkpointed[Any]) -> Iterator[Any]:
    """Segments of about the square root of the number of steps, which needs the least memory."""
    expected = operator.length_hint(loop.steps)
    least = 1 if sweep.saved.logger is None else _LEAST_INNER_STEPS
    with sweep.saved.logging():
        start = 0
        for count, item in enumerate(sweep.iterate(loop.steps)):
            if count - start >= max(least, math.isqrt(max(expected, count))):
                sweep.saved.cut()
                start = count
            yield item
