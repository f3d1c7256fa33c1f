"""What the tape, and the rules that it runs, need to know of the operator that the user called."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import field
from types import CodeType
from typing import Any, NamedTuple

from srcad.datatypes import dataclass
from srcad.errors import PerformanceWarning, SrcadWarning

Line = tuple[str, int]
NO_LINE: Line = ("", 0)
# With more operations than this on the tape, a call is far slower than it could be.
SLOW_OPERATIONS = 10_000


class Lines(NamedTuple):
    """A function, a loop or some statements, and the user's word for it."""

    filename: str
    first: int
    last: int
    label: str

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(code: CodeType, filename: str) -> Lines:
        """Equal code may come from different files, so the cache is told which."""
        last = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
        return Lines(filename, code.co_firstlineno, last, f"`{code.co_name}`")


@dataclass(eq=False)
class Account:
    """What one call has done outside the code that compiles whole."""

    function: Lines
    taped: Counter[Line] = field(default_factory=Counter)
    # Why these lines did not run as one piece of compiled code.
    reasons: dict[Lines, str] = field(default_factory=dict)
    # The variants of the kernels that ran.
    compiled: dict[Any, None] = field(default_factory=dict)
    # The plain calls that a piece made before it stopped, which the tape has yet to come to.
    pending: deque[Any] = field(default_factory=deque)

    def note_reason(self, lines: Lines, declined: Any) -> None:
        self.reasons[lines] = declined.reason
        if declined.is_fault:
            way_out = "This code runs on the tape instead, with the same result."
            warn(PerformanceWarning, f"{declined.reason}. {way_out}", *lines[:2])

    def around(self, line: Line) -> Lines:
        """The innermost code around the line that did not compile, or else the whole function."""
        found = [c for c in self.reasons if c.filename == line[0] and c.first <= line[1] <= c.last]
        return min(found, key=lambda lines: lines.last - lines.first, default=self.function)


@dataclass(eq=False)
class Caller:
    """One gradient function. Where operators nest, the outermost is the caller of them all."""

    backend: str = "python"
    # Whether the tape may run loops and calls as compiled pieces.
    compiles: bool = True
    warned: set[tuple[type, str, int]] = field(default_factory=set)
    last: Account | None = None
    # What the arguments were like, in the first call that did not compile whole.
    example: Any = None


_current: ContextVar[tuple[Caller, Account] | None] = ContextVar("srcad_caller", default=None)


def caller() -> Caller:
    current = _current.get()
    return current[0] if current else Caller(compiles=False)


def account() -> Account:
    current = _current.get()
    return current[1] if current else Account(_lines_of(None))


def _lines_of(function: Any) -> Lines:
    while hasattr(function, "operator") and hasattr(function, "function"):
        function = function.function  # a derivative is made of the lines of its function
    if isinstance(code := getattr(function, "__code__", None), CodeType):
        return Lines.of(code, code.co_filename)
    return Lines(*NO_LINE, 0, "the function")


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
    outermost.last = opened = Account(_lines_of(function))
    token = _current.set((outermost, opened))
    try:
        if declined is not None:
            opened.note_reason(opened.function, declined)
        yield
    finally:
        _current.reset(token)


_held: ContextVar[list[Any] | None] = ContextVar("srcad_held_warnings", default=None)


@contextlib.contextmanager
def muting() -> Iterator[None]:
    """Around calls that the plain program does not make. Only warnings that last come out."""
    if _held.get() is not None:
        yield
        return
    held: list[Any] = []
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)
    for warning in held:
        warn(*warning)


def warn(
    category: type[SrcadWarning], message: str, filename: str, line: int, lasts: bool = False
) -> None:
    """Warns at the user's line, once for each gradient function and line; of speed, only once."""
    warned, held = caller().warned, _held.get()
    key = (category, *NO_LINE) if category is PerformanceWarning else (category, filename, line)
    if held is not None:
        if lasts and (category, message, filename, line) not in held:
            held.append((category, message, filename, line))
    elif key not in warned:
        warnings.warn_explicit(message, category, filename or "<unknown>", line)
        warned.add(key)


def warn_if_slow(operations: int) -> None:
    """After a function has run on the tape."""
    done = account()
    if operations <= SLOW_OPERATIONS or not caller().compiles or not done.taped:
        return
    line, count = done.taped.most_common(1)[0]
    line = done.function[:2] if line == NO_LINE else line
    reason = done.reasons.get(done.around(line))
    message = (
        f"this call puts {operations:,} operations on the tape, {count:,} of them from "
        f"{os.path.basename(line[0])}:{line[1]}. That is far slower than compiled code. "
        f"{f'The cause: {reason}. ' if reason else ''}"
        "Move the cause out of the loop, or give it a rule. srcad.explain has the details."
    )
    warn(PerformanceWarning, message, *line)
