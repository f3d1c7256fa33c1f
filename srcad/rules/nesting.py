"""What the rules of solvers need to know of the derivatives that are being taken around them."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Nesting(NamedTuple):
    depth: int  # how many derivatives are being taken of the running code
    jvp: Callable[..., Any] | None  # `srcad.jvp`, of which none of those is taken


def enclosing() -> Nesting:
    """In a plain call there are none. A sweep answers this call itself."""
    return Nesting(0, None)
