"""What compiled code does about memory: it is planned again, or it says which loop is too long."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from srcad import capacity
from srcad.budgets import LARGE, OUTGROWN, OutOfMemory, OverBudget
from srcad.compiler.optimize.settings import Settings
from srcad.dispatch.outcomes import GENERAL, latest
from srcad.recursion import compiling

if TYPE_CHECKING:
    from srcad.dispatch.variants import Variant

# The function, its arguments and its keywords.
Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
Compile = Callable[[Any, tuple[Any, ...], dict[str, Any], Settings], "Variant"]


def compiled(make: Compile, call: Call, settings: Settings) -> Variant:
    try:
        return make(*call, settings)
    except OverBudget as error:
        if not settings.interpreted or not settings.vectorizes or settings.careful:
            raise error.with_traceback(None) from None
        first = error
    # A loop that has become array operations saves all its passes at once.
    try:
        return make(*call, dataclasses.replace(settings, vectorizes=False))
    except OverBudget as error:
        raise min(error, first, key=lambda each: each.needed).with_traceback(None) from None


def replanned(make: Compile, variant: Variant, outcome: Any, call: Call) -> Any:
    """The call's outcome, once the variant has been given code that is planned for its loops."""
    while outcome is GENERAL and latest.declined.reason.endswith(OUTGROWN):
        reason, known = latest.declined.reason, dict(variant.settings.seen)
        known[reason] = max(latest.declined.progress or 0, known.get(reason, 0) + 1)
        settings = dataclasses.replace(variant.settings, seen=tuple(known.items()))
        with compiling:
            longer = make(*call, settings)
            variant.program, variant.code = longer.program, longer.code
            variant.enter, variant.settings = longer.enter, longer.settings
        outcome = longer.enter(*call)
    return outcome


def require_room(place: str, size: int) -> None:
    """Where the system lends memory that it does not have, it would kill the process instead."""
    if size > capacity.total():
        raise OutOfMemory.at(place, "this loop", size)


def blame_loop(error: MemoryError, place: str, size: int | None) -> None:
    """An allocation has failed. If the loop saves little, the error is the function's own."""
    if not isinstance(error, OutOfMemory | OverBudget) and (size is None or size >= LARGE):
        traceback.clear_frames(error.__traceback__)
        raise OutOfMemory.at(place, "this loop", size) from error
