"""What a call of compiled code can come to, and the tally of such calls."""

import threading
from collections.abc import Callable
from typing import Any

from srcad.datatypes import dataclass


class Outcome:
    """Returned in place of a result. Every argument is then as it was before the call."""


MISS = Outcome()  # the unit was compiled for other kinds
RESHAPED = Outcome()  # for other relations between lengths
RESIZED = Outcome()  # for loops that are shorter, or longer
GENERAL = Outcome()  # the call must run in its general form
UNSURE = Outcome()  # the code gave a NaN or raised, where the careful variant may not
RAISED = Outcome()  # the code raised an exception

# `enter(function, args, kwargs)` checks a unit's guards and runs it.
Enter = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True)
class Declined:
    """Why some code is not compiled, or stopped. `progress` is how far it got, if that is known."""

    reason: str
    progress: int | None = None
    is_fault: bool = False  # of the compiler's
    has_run: bool = False


class _Latest(threading.local):
    declined = Declined("it has been compiled for too many kinds of arguments")


# Why this thread's latest call came to GENERAL.
latest = _Latest()


def general(declined: Declined) -> Outcome:
    latest.declined = declined
    return GENERAL


def stopped(error: BaseException, outcome: Outcome) -> Outcome:
    why = error.args if outcome is GENERAL else (f"it raises {type(error).__name__}",)
    latest.declined = Declined(*why, has_run=True)  # type: ignore[misc]
    return outcome


@dataclass(slots=True)
class Counts:
    hits: int = 0
    misses: int = 0
    disk_hits: int = 0
    # The variant that answered the latest call, or None if the tape did.
    last: Any = None
