"""What a call of compiled code can come to, and the tally of such calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Outcome:
    """Returned in place of a result. Every argument is then as it was before the call."""


MISS = Outcome()  # the unit was compiled for other kinds
RESHAPED = Outcome()  # for other relations between lengths
RESIZED = Outcome()  # for loops that are shorter, or longer
GENERAL = Outcome()  # the call must run in its general form
UNSURE = Outcome()  # the code gave a NaN, where the careful variant may not
RAISED = Outcome()  # the code raised an exception

# `enter(function, args, kwargs)` checks a unit's guards and runs it.
Enter = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(slots=True)
class Counts:
    hits: int = 0
    misses: int = 0
    disk_hits: int = 0
