"""Every gradient rule, built in or registered.

An entry has `.name`, `.function`, and `.reverse` and `.forward`, which say whether it has a rule
for that mode.
"""

from collections.abc import Callable
from typing import Any

from srcad.rules import table, user
from srcad.rules.entry import Entry

__all__ = ["entries", "lookup"]


def entries() -> list[Entry]:
    """Every entry, sorted by name."""
    return table.entries()


def lookup(function: Callable[..., Any]) -> Entry | None:
    """The entry in force for `function`, overrides included, or None if it has none."""
    return table.lookup(function, user.overrides.get())
