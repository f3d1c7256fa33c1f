"""What the text from `srcad.source` needs in place of objects that cannot be written as source."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from srcad.errors import SrcadError

_objects: dict[str, list[Callable[[], Any]]] = {}


def recall(name: str, number: int = 1) -> Any:
    """The array, function or other object that `srcad.source` showed under this name."""
    held = _objects.get(name, [])
    found = held[number - 1]() if 0 < number <= len(held) else None
    if found is None:
        raise SrcadError(
            f"`{name}` is an object of the process that made this text, and is not here. Put the "
            "object in place of this call, or write a module with srcad.export."
        )
    return found


def remember(name: str, value: Any) -> int:
    """Returns the number with which `recall` finds the object, for as long as it exists."""
    held = _objects.setdefault(name, [])
    for number, reference in enumerate(held, 1):
        if reference() is value:
            return number
    held.append(lambda: value)
    # The user holds their own objects, but nobody else holds one that srcad made for the text.
    if not type(value).__module__.startswith("srcad."):
        with suppress(TypeError):
            held[-1] = weakref.ref(value)
    return len(held)
