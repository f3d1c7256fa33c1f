"""Functions that change nothing in a plain call, and tell the compiler how to differentiate."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def stop_gradient(x: T) -> T:
    """`x` itself, through which no derivative of any order flows, in either mode."""
    return x


def map_gradient(x: T, fn: Callable[[Any], Any]) -> T:
    """`x` itself; in the backward sweep its cotangent is replaced by `fn(cotangent)`."""
    return x
