"""The table of entries, keyed by the object called, and the overrides laid over it."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import threading
from collections.abc import Hashable, Iterable
from typing import Any

from srcad.rules import loading
from srcad.rules.entry import Entry

_builtin: dict[Hashable, Entry] = {}
# The module whose import declared each of those.
_declarers: dict[Hashable, str] = {}
_registered: dict[Hashable, Entry] = {}
_read_families: set[str] = set()
# False until the common families are read, and while any is being read.
_settled = False
_lock = threading.RLock()

# Compiled code is valid only for the version that it was made under.
version = 0


def key_of(function: Any) -> Hashable:
    try:
        hash(function)
    except Exception:  # a user's `__hash__` may read attributes that are not yet set
        return id(function)
    key: Hashable = function
    return key


def _read(families: Iterable[str], wanted: Hashable = None) -> None:
    """Reads the common families, then these until one of them declares `wanted`."""
    global _settled
    with _lock:
        was_settled, _settled = _settled, False
        try:
            if not _read_families:
                _read_common()
                was_settled = True
            for family in families:
                if wanted in _builtin:
                    break
                importlib.import_module(family)
                _read_families.add(family)
        except BaseException:
            # An import that is cut short, as by Ctrl-C, starts again from its first line.
            for key in [key for key, name in _declarers.items() if name not in sys.modules]:
                del _declarers[key]
                _builtin.pop(key, None)
            raise
        finally:
            _settled = was_settled


def _read_common() -> None:
    common = loading.common()
    _read_families.update(common)
    try:
        for family in common:
            importlib.import_module(family)
    except BaseException:
        _read_families.clear()
        raise


def add_builtin(function: Any, entry: Entry) -> None:
    """Files `entry` under `function`, which is its own callable or another spelling of it."""
    key, frame = key_of(function), sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    _declarers.setdefault(key, frame.f_globals.get("__name__", __name__))
    if _builtin.setdefault(key, entry) is not entry:
        raise ValueError(f"{function!r} has two built-in entries")


def add_registered(entry: Entry) -> None:
    """A user's entry, which takes the place of any other for the same callable."""
    global version
    with _lock:
        _registered[key_of(entry.function)] = entry
        version += 1


def registered() -> list[Entry]:
    return list(_registered.values())


def builtin(function: Any) -> Entry | None:
    key = key_of(function)
    entry = _builtin.get(key)
    if entry is not None and _settled:
        return entry
    unread = [family for family in loading.candidates(function) if family not in _read_families]
    if unread or not _settled:
        _read(unread, key)
    return _builtin.get(key)


def declared_so_far(function: Any) -> Entry:
    """For a family that adds to an entry which it has just declared."""
    return _builtin[key_of(function)]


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
    for root in ("numpy", "srcad", "scipy"):
        if importlib.util.find_spec(root):
            _read(loading.deferred(root))
    found = {key_of(entry.function): entry for entry in _builtin.values()} | _registered
    return sorted(found.values(), key=lambda entry: entry.name)
