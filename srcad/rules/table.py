"""The table of entries, keyed by the object called, and the overrides laid over it."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import sys
import threading
from collections.abc import Container, Hashable
from typing import Any

from srcad.rules.entry import Entry

# The rules for a library are read once the program has imported it: all the modules of a package
# here whose names start with the prefix.
_FAMILIES = {"numpy": ("srcad.rules.families", "")} | {
    f"scipy.{part}": ("srcad.rules.scipy_families", part)
    for part in ("fft", "linalg", "optimize", "sparse", "spatial", "special", "stats")
}

_builtin: dict[Hashable, Entry] = {}
_registered: dict[Hashable, Entry] = {}
_pending = dict(_FAMILIES)
_lock = threading.RLock()

# Compiled code is valid only for the version that it was made under.
version = 0


def key_of(function: Any) -> Hashable:
    try:
        hash(function)
    except TypeError:
        return id(function)
    key: Hashable = function
    return key


def _load_families(libraries: Container[str]) -> None:
    with _lock:
        for library, (package, prefix) in list(_pending.items()):
            if library in libraries:
                for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
                    if module.name.startswith(prefix):
                        importlib.import_module(f"{package}.{module.name}")
                _pending.pop(library, None)


def add_builtin(function: Any, entry: Entry) -> None:
    """Files `entry` under `function`, which is its own callable or another spelling of it."""
    key = key_of(function)
    if _builtin.setdefault(key, entry) is not entry:
        raise ValueError(f"{function!r} has two built-in entries")


def add_registered(entry: Entry) -> None:
    """A user's entry, which takes the place of any other for the same callable."""
    global version
    with _lock:
        _registered[key_of(entry.function)] = entry
        version += 1


def builtin(function: Any) -> Entry | None:
    key = key_of(function)
    if key not in _builtin and not sys.modules.keys().isdisjoint(_pending):
        _load_families(sys.modules)
    return _builtin.get(key)


def canonical(function: Any) -> Any:
    """The main spelling of a callable: `np.multiply` for `operator.mul`."""
    entry = builtin(function)
    return function if entry is None else entry.function


def lookup(function: Any, overrides: dict[Hashable, Entry] | None = None) -> Entry | None:
    """The entry in force. `overrides` is keyed by `key_of(canonical(function))`."""
    entry = builtin(function)
    if not (overrides or _registered):
        return entry
    key = key_of(function if entry is None else entry.function)
    return (overrides and overrides.get(key)) or _registered.get(key, entry)


def entries() -> list[Entry]:
    """Every entry, for all the libraries that are installed."""
    _load_families(_FAMILIES if importlib.util.find_spec("scipy") else ("numpy",))
    found = {key_of(entry.function): entry for entry in _builtin.values()} | _registered
    return sorted(found.values(), key=lambda entry: entry.name)
