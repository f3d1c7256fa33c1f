"""Reads what a mutable object holds, and writes it back, without running any of the user's code."""

from __future__ import annotations

import functools
import operator
from types import CellType, FunctionType, ModuleType
from typing import Any

Items = dict[Any, Any]

ABSENT = object()


class Holder:
    """A mutable object, or the part of it under `keys`, with the items that it held."""

    def __init__(self, owner: Any, keys: Any = None) -> None:
        self.owner, self.keys = owner, keys
        self.items = self.read()
        self.has_grown = False

    def read(self) -> Items:
        owner = self.owner
        if self.keys is None:
            return dict(owner) if isinstance(owner, dict) else dict(enumerate(owner))
        if type(owner) is CellType:
            return {"cell_contents": attribute(owner, "cell_contents")}
        if type(owner) is dict:
            return {key: owner.get(key, ABSENT) for key in self.keys}
        return {key: attribute(owner, key) for key in self.keys}

    @property
    def filled(self) -> list[Any]:
        """The names that had no value, or None, and now have one."""
        if self.keys is None and not isinstance(self.owner, dict):
            return []
        return [
            key
            for key, item in self.read().items()
            if item is not None and item is not ABSENT
            if (old := self.items.get(key)) is None or old is ABSENT
        ]

    @property
    def is_dict(self) -> bool:
        return self.keys is None and isinstance(self.owner, dict)

    def holds(self, items: Items) -> bool:
        return self.are_identical(self.read(), items)

    def are_identical(self, a: Items, b: Items) -> bool:
        have_same_keys = len(a) == len(b) and (not self.is_dict or all(map(operator.is_, a, b)))
        return have_same_keys and all(map(operator.is_, a.values(), b.values()))

    def write(self, items: Items) -> None:
        owner = self.owner
        if self.holds(items):
            return
        if self.keys is not None:
            for key, old in self.read().items():
                if old is not items[key]:
                    _store(owner, key, items[key])
        elif isinstance(owner, dict):
            for key in owner.keys() - items.keys():
                del owner[key]
            # A store keeps the place of an equal key, and that key itself.
            if not all(map(operator.is_, owner, items)):
                owner.clear()
            for key, item in items.items():
                owner[key] = item
        else:
            owner.clear()
            (owner.update if isinstance(owner, set) else owner.extend)(items.values())


class Namespace(Holder):
    """A class, or the globals of a module, which may get new names."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner, ())

    def read(self) -> Items:
        members = vars(self.owner) if isinstance(self.owner, type) else self.owner
        return {
            name: item
            for name, item in members.items()
            if not name.startswith("__") or type(item) in (FunctionType, staticmethod, classmethod)
        }

    def are_identical(self, a: Items, b: Items) -> bool:
        return len(a) == len(b) and all(item is b.get(name, ABSENT) for name, item in a.items())

    def write(self, items: Items) -> None:
        present = self.read()
        for name, item in (dict.fromkeys(present, ABSENT) | items).items():
            old = present.get(name, ABSENT)
            # An import binds a module in its package only once.
            if old is not item and not (item is ABSENT and type(old) is ModuleType):
                _store(self.owner, name, item)


def attribute(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # an empty slot or cell
        return ABSENT


def _store(owner: Any, key: str, item: Any) -> None:
    kind: Any = type if isinstance(owner, type) else object
    if type(owner) is dict:
        owner.pop(key) if item is ABSENT else owner.update({key: item})
    elif type(owner) is functools.partial:
        owner.__setstate__((owner.func, item, owner.keywords, vars(owner)))  # type: ignore[attr-defined]
    elif item is ABSENT:
        kind.__delattr__(owner, key)
    else:
        kind.__setattr__(owner, key, item)
