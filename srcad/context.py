"""What the tape, and the rules that it runs, need to know of the operator that the user called."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from srcad.errors import PerformanceWarning, SrcadWarning

Line = tuple[str, int]
NO_LINE: Line = ("", 0)
# With more operations than this on the tape, a call is far slower than it could be.
SLOW_OPERATIONS = 10_000


@dataclass(eq=False)
class Account:
    """What one call has done outside the code that compiles whole."""

    # Where the function is defined.
    line: Line = NO_LINE
    taped: Counter[Line] = field(default_factory=Counter)
    # Why the function, loop or statements that start at a line did not run as compiled code.
    reasons: dict[Line, str] = field(default_factory=dict)
    # The variants of the kernels that ran.
    compiled: dict[Any, None] = field(default_factory=dict)
    # The plain calls that a piece made before it stopped, which the tape has yet to come to.
    pending: deque[Any] = field(default_factory=deque)

    def note_reason(self, line: Line, declined: Any) -> None:
        self.reasons[line] = declined.reason
        if declined.is_fault:
            way_out = "This code runs on the tape instead, with the same result."
            warn(PerformanceWarning, f"{declined.reason}. {way_out}", *line)

    def reason_for(self, line: Line) -> str | None:
        """That of the nearest code above the line, which is most often the code around it."""
        above = [each for each in self.reasons if each[0] == line[0] and each[1] <= line[1]]
        return self.reasons[max(above)] if above else self.reasons.get(self.line)


@dataclass(eq=False)
class Caller:
    """One gradient function. Where operators nest, the outermost is the caller of them all."""

    backend: str = "python"
    # Whether the tape may run loops and calls as compiled pieces.
    compiles: bool = True
    warned: set[tuple[type, str, int]] = field(default_factory=set)
    last: Account | None = None


_current: ContextVar[tuple[Caller, Account] | None] = ContextVar("srcad_caller", default=None)


def caller() -> Caller:
    current = _current.get()
    return current[0] if current else Caller(compiles=False)


def account() -> Account:
    current = _current.get()
    return current[1] if current else Account()


def caller_of(function: Any, backend: str) -> Caller:
    """For an operator that is called at once, such as `vjp`."""
    code: Any = getattr(function, "__code__", None) or type(function)
    return _shared_caller(code, backend)


@functools.lru_cache(maxsize=256)
def _shared_caller(code: Any, backend: str) -> Caller:
    return Caller(backend)


@contextlib.contextmanager
def called_by(outermost: Caller, function: Any = None, declined: Any = None) -> Iterator[None]:
    """`declined` says why the function did not compile whole. Inside another operator, a no-op."""
    if _current.get() is not None:
        yield
        return
    code = getattr(function, "__code__", None)
    opened = Account((code.co_filename, code.co_firstlineno) if code else NO_LINE)
    outermost.last = opened
    token = _current.set((outermost, opened))
    try:
        if declined is not None:
            opened.note_reason(opened.line, declined)
        yield
    finally:
        _current.reset(token)


def warn(category: type[SrcadWarning], message: str, filename: str, line: int) -> None:
    """Warns at the user's line, once for each gradient function and line."""
    warned, key = caller().warned, (category, filename, line)
    if key not in warned:
        warnings.warn_explicit(message, category, filename or "<unknown>", line)
        warned.add(key)


def warn_if_slow(operations: int) -> None:
    """After a function has run on the tape."""
    done = account()
    if operations <= SLOW_OPERATIONS or not caller().compiles or not done.taped:
        return
    if any(category is PerformanceWarning for category, *_ in caller().warned):
        return
    line, count = done.taped.most_common(1)[0]
    line = done.line if line == NO_LINE else line
    reason = done.reason_for(line)
    message = (
        f"this call puts {operations:,} operations on the tape, {count:,} of them from "
        f"{os.path.basename(line[0])}:{line[1]}. That is far slower than compiled code. "
        f"{f'The cause: {reason}. ' if reason else ''}"
        "Move the cause out of the loop, or give it a rule. srcad.explain has the details."
    )
    warn(PerformanceWarning, message, *line)
