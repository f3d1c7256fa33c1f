"""Builtins that consume an iterable, as loops for the specialiser to inline."""

from collections.abc import Callable, Iterable
from typing import Any


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_true(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_true(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def reduce(function: Callable[[Any, Any], Any], items: Any, /, *initial: Any) -> Any:
    result = initial[0] if initial else items[0]
    for item in items if initial else items[1:]:
        result = function(result, item)
    return result
