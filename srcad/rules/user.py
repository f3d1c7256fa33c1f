"""Entries made from users' rules, and the overrides in force in this thread or task."""

import contextlib
import dataclasses
import inspect
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import FunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from srcad.kinds import is_heap_type
from srcad.rules import table
from srcad.rules.declare import name_of
from srcad.rules.entry import Complex, Entry, Form, Rule
from srcad.structures import is_dataclass, is_ordinary

Overrides = dict[Hashable, Entry]

# In the form that `table.lookup` takes. A dict that has been set is never changed.
overrides: ContextVar[Overrides | None] = ContextVar("srcad_overrides", default=None)


def user_entry(function: Any, gradient: Rule | None = None, jvp: Rule | None = None) -> Entry:
    """An entry with these rules; a mode that has none is served by transposing the other."""
    for what, given in (("function", function), ("rule", gradient or jvp)):
        if not callable(given):
            raise TypeError(f"the {what} must be callable, not {given!r}")
    is_class = isinstance(function, type) and is_ordinary(function) and not is_dataclass(function)
    if is_class and not _has_callable_instances(function):
        name = function.__name__
        raise TypeError(
            f"a rule for the class {name} is for calls of its instances, but it has no "
            f"__call__. Give the rule for a method, such as {name}.forward, with `self` first."
        )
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


def lookup(function: Any, in_force: Overrides | None) -> Entry | None:
    """As `table.lookup`, but a user's rule also covers the other ways to make its call.

    One for a NumPy function covers the array method, and one for a class covers its instances.
    """
    entry = table.lookup(function, in_force)
    if not (in_force or table.version):
        return entry
    if entry is not None and entry.user:
        return table.builtin(function) if is_for_instances(entry) else entry
    if type(function) is MethodDescriptorType and function in _METHODS:
        called, method = _METHODS[function]
        return method if getattr(table.lookup(called, in_force), "user", False) else entry
    if entry is not None or isinstance(function, type | FunctionType):
        return entry
    return rule_for_instances(type(instance_called(function)), in_force)


def instance_called(function: Any) -> Any:
    """The object of which `function` is the bound `__call__`, under any name; else `function`."""
    if type(function) is MethodType and function.__func__ is type(function.__self__).__call__:
        return function.__self__
    return function


def rule_for_instances(cls: type, in_force: Overrides | None) -> Entry | None:
    """The rule of the nearest class that has one."""
    found = (table.lookup(base, in_force) for base in cls.__mro__ if is_heap_type(base))
    return next((entry for entry in found if entry and is_for_instances(entry)), None)


def has_own_rule(instance: Any) -> bool:
    """Whether a rule is in force for this very object, or for one of its bound methods."""
    entries = (*table.registered(), *(overrides.get() or {}).values())
    functions = (entry.function for entry in entries)
    return any((f.__self__ if type(f) is MethodType else f) is instance for f in functions)


def is_for_instances(entry: Entry) -> bool:
    is_class = isinstance(entry.function, type) and entry.form is Form.EXPLICIT
    return entry.user and is_class and _has_callable_instances(entry.function)


def _has_callable_instances(cls: type) -> bool:
    return any("__call__" in vars(base) for base in cls.__mro__)


def _round(a: Any, *args: Any, **kwargs: Any) -> Any:
    return np.round(a, *args, **kwargs)


def _astype(a: Any, dtype: Any, **kwargs: Any) -> Any:
    return np.astype(a, dtype, **kwargs)


def _conjugate(a: Any) -> Any:
    return np.conjugate(a)


# The methods that are neither a spelling of their function nor defined by calling it.
_METHODS = {
    method: (function, Entry(method, name_of(method), Form.COMPOSITE, None, None, None, definition))
    for method, function, definition in (
        (np.ndarray.round, np.round, _round),
        (np.ndarray.astype, np.astype, _astype),
        (np.ndarray.conj, np.conjugate, _conjugate),
        (np.ndarray.conjugate, np.conjugate, _conjugate),
    )
}


@dataclasses.dataclass(frozen=True)
class AsFloats:
    """Calls a function with a bool or integer result, and returns the floats that it equals."""

    function: Any
    dtype: Any
    true_dtype: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return as_floats(self.function(*args, **kwargs), self.dtype)


def as_floats(result: Any, dtype: Any) -> Any:
    return float(result) if type(result) in (bool, int) else result.astype(dtype)


def float_dtype(result: np.dtype[Any], operands: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """The dtype that arithmetic between a bool or integer result and these floats would have."""
    return np.result_type(result, *(np.finfo(dtype).dtype for dtype in operands))


def rule_name(rule: Any) -> str:
    return rule.__name__ if inspect.isfunction(rule) else name_of(rule)
