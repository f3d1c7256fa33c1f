"""What one compilation may assume and may do."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from srcad.budgets import Budget
from srcad.datatypes import dataclass


@dataclass(frozen=True)
class Settings:
    optimize: bool = True
    # A zero cotangent cancels an undefined slope. Otherwise the caller checks the result for NaN.
    careful: bool = False
    # The code runs through NumPy, and not as machine code.
    interpreted: bool = True
    # Lengths that are equal in this call may be assumed equal, under a guard.
    speculates: bool = True
    # Long loops of independent passes may become array operations.
    vectorizes: bool = True
    # Checkpoints are placed so that the saved values keep to it.
    budget: Budget | None = None
    # For the loops and arrays whose lengths the data decide, what earlier calls have come to.
    seen: tuple[tuple[str, int], ...] = ()
    # If they come to more, the call can be compiled again. Otherwise it goes on, over the budget.
    replans: bool = True
    # Note why gradients are zero, for a report.
    explains: bool = False
    # Lists stay lists of values wherever their loops can be unrolled.
    unrolls_lists: bool = False
    # The records in long lists that are changed, which the specialiser has to know from the start.
    changing_fields: frozenset[Hashable] = frozenset()
    # Loops over lists may stay loops, and helpers may stay functions.
    shares_code: bool = True
    # The code is for a reader. It has no second attempt, and `chain` only where that matters.
    readable: bool = False

    def to_show(self, optimized: bool, is_careful: bool) -> Settings:
        """For the text of these settings' code, as it was written or as it is tried first."""
        if optimized:
            return replace(self, interpreted=True)
        return replace(self, interpreted=True, vectorizes=False, readable=True, careful=is_careful)
