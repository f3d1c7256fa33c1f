"""What the tape, and the rules that it runs, need to know of the operator that the user called."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from srcad.errors import SrcadWarning


@dataclass(eq=False)
class Caller:
    """One gradient function. Where operators nest, the outermost is the caller of them all."""

    backend: str = "python"
    warned: set[tuple[type, str, int]] = field(default_factory=set)


_current: ContextVar[Caller | None] = ContextVar("srcad_caller", default=None)


def caller() -> Caller:
    return _current.get() or Caller()


@contextlib.contextmanager
def called_by(outermost: Caller) -> Iterator[None]:
    """Has no effect inside another operator."""
    token = _current.set(_current.get() or outermost)
    try:
        yield
    finally:
        _current.reset(token)


def warn(category: type[SrcadWarning], message: str, filename: str, line: int) -> None:
    """Warns at the user's line, once for each gradient function and line."""
    warned, key = caller().warned, (category, filename, line)
    if key not in warned:
        warnings.warn_explicit(message, category, filename, line)
        warned.add(key)
