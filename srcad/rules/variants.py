"""Definitions for the unusual calls of a primitive.

A primitive's facts hold for the arguments that its rule takes: `np.array` makes a copy, unless it
is given `copy=`. A variant defines the other calls in terms of the usual one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from srcad.rules import layouts, table
from srcad.rules.entry import Complex, Entry, Form, Rule, UnhandledArgument

R = TypeVar("R", bound=Rule)

_variants: dict[Entry, Entry] = {}


def unusual_calls(function: Any) -> Callable[[R], R]:
    """Declares the definition for calls of `function` that its built-in rule does not take."""

    def register(definition: R) -> R:
        usual = table.declared_so_far(function)
        _variants[usual] = Entry(
            usual.function,
            usual.name,
            Form.COMPOSITE,
            definition=definition,
            operands=None,
            effect=usual.effect,
            result=layouts.unknown,
            complex=Complex.HANDLED,
        )
        return definition

    return register


def variant(entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Entry:
    """The entry for this call, chosen by the number and names of its arguments alone."""
    if entry in _variants:
        try:
            entry.normalize(args, kwargs)
        except UnhandledArgument:
            return _variants[entry]
    return entry
