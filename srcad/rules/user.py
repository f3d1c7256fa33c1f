"""Entries made from users' rules, and the overrides in force in this thread or task."""

import contextlib
import dataclasses
import inspect
from collections.abc import Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from srcad.rules import table
from srcad.rules.declare import name_of
from srcad.rules.entry import Complex, Entry, Form, Rule

Overrides = dict[Hashable, Entry]

# In the form that `table.lookup` takes. A dict that has been set is never changed.
overrides: ContextVar[Overrides | None] = ContextVar("srcad_overrides", default=None)


def user_entry(function: Any, gradient: Rule | None = None, jvp: Rule | None = None) -> Entry:
    """An entry with these rules; a mode that has none is served by transposing the other."""
    for what, given in (("function", function), ("rule", gradient or jvp)):
        if not callable(given):
            raise TypeError(f"the {what} must be callable, not {given!r}")
    function = table.canonical(function)
    return Entry(
        function,
        name_of(function),
        Form.EXPLICIT,
        gradient=gradient,
        jvp=jvp,
        operands=None,
        complex=Complex.HANDLED,
        user=True,
    )


def register(function: Any, **rules: Rule) -> None:
    """Registers a `gradient` or a `jvp`, and keeps a user's earlier rule for the other mode."""
    entry = user_entry(function, **rules)
    earlier = table.lookup(function)
    if earlier is not None and earlier.user:
        entry = dataclasses.replace(
            entry, gradient=entry.gradient or earlier.gradient, jvp=entry.jvp or earlier.jvp
        )
    table.add_registered(entry)


def zero_entry(function: Any) -> Entry:
    if not callable(function):
        raise TypeError(f"the function must be callable, not {function!r}")
    function = table.canonical(function)
    return Entry(function, name_of(function), Form.ZERO, user=True)


def register_zero(function: Any) -> None:
    table.add_registered(zero_entry(function))


def as_overrides(rules: Mapping[Any, Rule] | None) -> Overrides:
    if rules is not None and not isinstance(rules, Mapping):
        raise TypeError(f"overrides must map functions to rules, not be {rules!r}")
    entries = [user_entry(function, gradient=rule) for function, rule in (rules or {}).items()]
    return {table.key_of(entry.function): entry for entry in entries}


@contextlib.contextmanager
def overriding(entries: Overrides) -> Iterator[None]:
    """Lays `entries` over the overrides in force."""
    token = overrides.set((overrides.get() or {}) | entries or None)
    try:
        yield
    finally:
        overrides.reset(token)


def rule_name(rule: Any) -> str:
    return rule.__name__ if inspect.isfunction(rule) else name_of(rule)
