"""How to make Python objects from the numbers and arrays that compiled code hands out.

    self.history.append((step, {"loss": loss}))

is handed out as two numbers, with the recipe `Built(tuple, (Output(0), Built(dict, ...)))`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from typing import Any

from srcad.datatypes import dataclass


def _plain_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _plain_items(array: Any, is_builtin: bool) -> list[Any]:
    return array.tolist() if is_builtin else list(array)


@dataclass(slots=True)
class Parts:
    """What recipes are made from. The tape gives its own `call` and `items`, to follow them."""

    outputs: Sequence[Any]
    given: Sequence[Any]  # the outside objects that the guard fetched
    handles: Sequence[Any]  # the objects that plain calls returned
    call: Callable[..., Any] = _plain_call
    items: Callable[[Any, bool], list[Any]] = _plain_items
    # One recipe makes one object, however many others contain it.
    made: dict[Recipe, Any] = field(default_factory=dict)


class Recipe:
    def make(self, parts: Parts) -> Any:
        raise NotImplementedError


@dataclass(eq=False)
class Constant(Recipe):
    value: Any

    def make(self, parts: Parts) -> Any:
        return self.value


@dataclass(eq=False)
class Output(Recipe):
    position: int

    def make(self, parts: Parts) -> Any:
        return parts.outputs[self.position]


@dataclass(eq=False)
class Given(Recipe):
    position: int

    def make(self, parts: Parts) -> Any:
        return parts.given[self.position]


@dataclass(eq=False)
class Held(Recipe):
    """The object that a handle stands for."""

    handle: Recipe

    def make(self, parts: Parts) -> Any:
        return parts.handles[self.handle.make(parts)]


@dataclass(eq=False)
class Applied(Recipe):
    """A view, a slice or a bound method: `function(*args, **kwargs)`."""

    function: Any
    args: Recipe
    kwargs: Recipe

    def make(self, parts: Parts) -> Any:
        if self not in parts.made:
            args, kwargs = self.args.make(parts), self.kwargs.make(parts)
            parts.made[self] = parts.call(self.function, *args, **kwargs)
        return parts.made[self]


@dataclass(eq=False)
class Built(Recipe):
    """A tuple, list, dict or instance. `keys` is None for a sequence."""

    cls: type
    keys: tuple[Any, ...] | None
    children: tuple[Recipe, ...]

    def make(self, parts: Parts) -> Any:
        if self.cls is tuple:
            return tuple([child.make(parts) for child in self.children])
        if self not in parts.made:
            items = [child.make(parts) for child in self.children]
            parts.made[self] = assembled(self.cls, self.keys, items)
        return parts.made[self]


def assembled(cls: Any, keys: tuple[Any, ...] | None, items: Iterable[Any]) -> Any:
    if keys is None:
        return list(items) if cls is list else tuple.__new__(cls, items)
    if issubclass(cls, dict):
        return cls(dict(zip(keys, items, strict=True)))
    instance = cls.__new__(cls)
    for name, item in zip(keys, items, strict=True):
        object.__setattr__(instance, name, item)
    return instance


@dataclass(eq=False)
class Column(Recipe):
    """A list with an item for each entry or row of an array."""

    array: Recipe
    is_builtin: bool

    def make(self, parts: Parts) -> Any:
        if self not in parts.made:
            parts.made[self] = parts.items(self.array.make(parts), self.is_builtin)
        return parts.made[self]


@dataclass(eq=False)
class Picked(Recipe):
    """A list of objects by their numbers: among `choices`, or else among the handles."""

    numbers: Recipe
    choices: Recipe | None

    def make(self, parts: Parts) -> Any:
        among = parts.handles if self.choices is None else self.choices.make(parts)
        return [among[number] for number in self.numbers.make(parts)]


@dataclass(eq=False)
class Rows(Recipe):
    """A list of like containers, from a list for each of their items."""

    cls: type
    keys: tuple[Any, ...] | None
    columns: tuple[Recipe, ...]

    def make(self, parts: Parts) -> Any:
        if self not in parts.made:
            rows = zip(*(column.make(parts) for column in self.columns), strict=True)
            like = itertools.repeat(self.cls), itertools.repeat(self.keys)
            parts.made[self] = list(rows if self.cls is tuple else map(assembled, *like, rows))
        return parts.made[self]
