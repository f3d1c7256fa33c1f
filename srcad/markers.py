"""Functions that change nothing in a plain call, and tell the compiler how to differentiate."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")


def stop_gradient(x: T) -> T:
    """`x` itself, through which no derivative of any order flows, in either mode."""
    return x


def map_gradient(x: T, fn: Callable[[Any], Any]) -> T:
    """`x` itself; in the backward sweep its cotangent is replaced by `fn(cotangent)`."""
    return x


def checkpoint(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn`, whose intermediate values are recomputed in the backward sweep instead of saved."""

    @functools.wraps(fn)
    def recomputed(*args: P.args, **kwargs: P.kwargs) -> T:
        return call_checkpointed(fn, args, kwargs)

    return recomputed


def call_checkpointed(fn: Callable[..., T], args: Any, kwargs: Any) -> T:
    return fn(*args, **kwargs)


class Checkpointed(Generic[T]):
    def __init__(self, steps: Iterable[T]) -> None:
        self.steps = steps

    def __iter__(self) -> Iterator[T]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)  # type: ignore[arg-type]


def checkpointed(steps: Iterable[T]) -> Iterable[T]:
    """The same items. A loop over them saves its state now and then, and recomputes the rest."""
    return Checkpointed(steps)
