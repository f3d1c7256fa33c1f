"""How gradient functions are pickled: as the call that makes them, never as compiled code.

Stored pickles name `restore` and the attribute `undecorated`, so both stay where they are.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from srcad.errors import SrcadError
from srcad.libraries import is_library, module_of
from srcad.rules import table, user
from srcad.rules.entry import Entry

FORMAT = 1

# A callable, and its `gradient` and `jvp` rules; with neither, its gradient is zero.
Rule = tuple[Any, Any, Any]


class Picklable:
    """What a pickle holds of a gradient function. `operator` is the public name that makes it."""

    operator: str
    function: Callable[..., Any]
    overrides: user.Overrides
    memory: int | None

    @property
    def options(self) -> dict[str, Any]:
        raise NotImplementedError

    @functools.cached_property
    def undecorated(self) -> Any:
        """`function` under a name that leads here, as `@grad` has taken its own."""
        return _renamed(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduced(self)


def _reduced(derivative: Picklable) -> tuple[Any, ...]:
    holder, _ = _decorator_of(derivative.function)
    function = derivative.function if holder is None else holder.undecorated
    overrides = [_as_rule(entry) for entry in derivative.overrides.values()]
    reached = _named_from([derivative.function, overrides])
    # The process that loads this may never run the code that registered these.
    registered = [
        _as_rule(entry)
        for entry in table.registered()
        if id(entry.function) in reached or table.builtin(entry.function) is not None
    ]
    sources = _sources([*reached.values(), *_named_from(registered).values()])
    # Without a budget the pickle also opens where that option is unknown.
    options = derivative.options | ({"memory": derivative.memory} if derivative.memory else {})
    parts = derivative.operator, function, options, overrides, registered, sources
    return restore, (FORMAT, *parts)


def restore(version: int, *parts: Any) -> Any:
    if version > FORMAT:
        raise SrcadError("this gradient function was pickled by a later srcad; upgrade to load it")
    from srcad.sources import files

    operator, function, options, overrides, registered, sources = parts
    for name, text in sources:
        files.receive(name, text)
    derivative = getattr(sys.modules["srcad"], operator)(function, **options)
    missing = [rule for rule in registered if not getattr(table.lookup(rule[0]), "user", False)]
    entries = [_as_entry(*rule) for rule in (*missing, *overrides)]
    derivative.overrides = {table.key_of(entry.function): entry for entry in entries}
    return derivative


def _as_rule(entry: Entry) -> Rule:
    return entry.function, entry.gradient, entry.jvp


def _as_entry(function: Any, gradient: Any, jvp: Any) -> Entry:
    if gradient is None and jvp is None:
        return user.zero_entry(function)
    return user.user_entry(function, gradient, jvp)


def _decorator_of(function: Any) -> tuple[Picklable | None, str]:
    """The derivative that has taken the name of `function`, and the dotted path to it."""
    if not isinstance(function, FunctionType):
        return None, ""
    path: str = function.__qualname__
    found: Any = sys.modules.get(function.__module__)
    for name in path.split("."):
        found = getattr(found, name, None)
    while isinstance(found, Picklable):
        if found.function is function:
            return found, path
        found, path = found.function, f"{path}.function"
    return None, ""


def _renamed(function: Any) -> Any:
    """A twin that `pickle` can find by name, and that `cloudpickle` can send whole."""
    holder, path = _decorator_of(function)
    if holder is None:
        return function
    parts = function.__code__, function.__globals__, function.__name__, function.__defaults__
    twin = FunctionType(*parts, function.__closure__)
    functools.update_wrapper(twin, function)
    del twin.__wrapped__  # type: ignore[attr-defined]
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, f"{path}.undecorated"
    return twin


def _sources(objects: list[Any]) -> list[tuple[str, str]]:
    """`cloudpickle` sends a script's functions and local ones as code, without their text."""
    from srcad.sources.finding import NoSource, find_source

    found: dict[tuple[str, str], None] = {}
    for each in objects:
        is_users = isinstance(each, FunctionType) and not is_library(module_of(each))
        if is_users and (each.__module__ == "__main__" or "<" in each.__qualname__):
            with contextlib.suppress(NoSource):
                found[each.__code__.co_qualname, find_source(each).excerpt()] = None
    return list(found)


def _named_from(start: Any) -> dict[int, Any]:
    reached: dict[int, Any] = {}
    names: set[str] = set()
    modules: list[ModuleType] = []
    pending = [start]
    while pending:
        item = pending.pop()
        if id(item) not in reached:
            reached[id(item)] = item
            modules += [item] if isinstance(item, ModuleType) else []
            pending += _held_by(item, names)
        if not pending:
            members = (vars(module).get(name) for module in modules for name in names)
            pending = [member for member in members if id(member) not in reached]
    return reached


def _held_by(item: Any, names: set[str]) -> list[Any]:
    """What calling or using `item` may lead to. The names in its code are added to `names`."""
    from srcad.tape.rewriting.recompile import nested_code

    if isinstance(item, Picklable):
        return [item.function]
    if isinstance(item, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, MethodType | staticmethod | classmethod):
        return [item.__func__, getattr(item, "__self__", None)]
    if isinstance(item, list | tuple | dict):
        items = item.values() if isinstance(item, dict) else item
        return [each for each in items if not isinstance(each, float | int | str)]
    if isinstance(item, property):
        return [item.fget]
    owner = item if isinstance(item, FunctionType | type) else type(item)
    if is_library(module_of(owner) if isinstance(owner, FunctionType) else owner.__module__):
        return []
    if not isinstance(item, FunctionType):
        bases = item.__bases__ if isinstance(item, type) else (owner,)
        return [*bases, *getattr(item, "__dict__", {}).values()]
    codes = item.__code__, *nested_code(item.__code__)
    own = {name for code in codes for name in code.co_names}
    names |= own
    cells = []
    for cell in item.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            cells.append(cell.cell_contents)
    return [*map(item.__globals__.get, own), *cells, item.__defaults__, item.__kwdefaults__]
