"""The `memory` option: how many bytes the saved values may take, and the errors about that."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from srcad.datatypes import dataclass
from srcad.errors import SrcadError


@dataclass(frozen=True)
class Budget:
    """`total` is what the user gave, and `share` the part of it that one sweep may use."""

    total: int
    share: float = 1.0

    @property
    def size(self) -> float:
        return self.total * self.share

    def half(self) -> Budget:
        return Budget(self.total, self.share / 2)

    def exceeded(self, place: str, what: str, needed: float) -> OverBudget:
        needed /= self.share
        # Rounded up to two digits, so that the number in the message is enough.
        unit = 10 ** max(len(str(int(needed))) - 2, 0)
        error = OverBudget(
            f"{place and place + ': '}memory={self.total:_} cannot be met: {what} needs "
            f"{in_units(needed)} for its saved values, with checkpoints. Pass "
            f"memory={math.ceil(needed / unit) * unit:_} or more."
        )
        error.needed = needed
        return error


# Compiling under this budget stops at once, with what the code would save without checkpoints.
MEASURE = Budget(0)
# Ends the reason that compiled code gives, when it has to be compiled again with other checkpoints.
OUTGROWN = " is longer than the checkpoints were planned for"
# Fewer bytes of saved values than this are not blamed for a lack of memory.
LARGE = 32 << 20


class OverBudget(SrcadError, MemoryError):
    """No placement of checkpoints keeps the saved values within `memory`."""

    needed: float


class OutOfMemory(MemoryError):
    """There is no budget, and the saved values do not fit in the machine's memory."""

    @staticmethod
    def at(place: str, what: str, size: float | None = None) -> OutOfMemory:
        amount = "more" if size is None else f"at least {in_units(size)}, which is more"
        return OutOfMemory(
            f"{place and place + ': '}for the backward sweep, {what} saves {amount} than fits in "
            "memory. Give the operator a budget in bytes, such as memory=1e9, and checkpoints are "
            "placed to meet it."
        )


def in_units(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{math.ceil(size)} bytes"


# For the tape: the budget, and the objects that the caller holds, whose arrays cost nothing.
in_force: ContextVar[tuple[Budget, Any] | None] = ContextVar("srcad_budget", default=None)


@contextlib.contextmanager
def limiting(budget: Budget | None, *given: Any) -> Iterator[None]:
    """Without a budget of its own, an operator keeps that of the one around it."""
    token = in_force.set((budget, given) if budget else in_force.get())
    try:
        yield
    finally:
        in_force.reset(token)
