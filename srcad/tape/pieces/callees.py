"""Decides which of the functions that the tape comes to are tried as pieces."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from srcad.compiler import sites
from srcad.libraries import is_installed, module_of
from srcad.tape.pieces.entering import Candidate, Done
from srcad.tape.values.reach import jumps_back

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# A function without a loop of the user's is compiled once the tape has followed it this often.
_HOT_CALLS = 50
_RETRIES = 2
_MOST_FUNCTIONS = 10_000


class _Callee:
    __slots__ = ("calls_left", "candidate", "code", "news", "retries_left")

    def __init__(self, function: FunctionType) -> None:
        self.code: CodeType = function.__code__
        is_users = not is_installed(module_of(function))
        self.calls_left = 0 if is_users and jumps_back(self.code) else _HOT_CALLS
        self.candidate: Candidate | None = None
        self.news, self.retries_left = 0, _RETRIES

    def reconsider(self, candidate: Candidate) -> None:
        """What did not compile may do so once the tape has seen what its library calls give."""
        news, declined = sites.news.get(self.code.co_filename, 0), candidate.declined
        has_failed = candidate.failures and declined is not None and not declined.has_run
        if has_failed and news != self.news and self.retries_left:
            candidate.forget()
            candidate.failures, self.retries_left = 0, self.retries_left - 1
        self.news = news


# Equal code objects may come from different files, so these are keyed by id.
_callees: dict[int, _Callee] = {}


def as_piece(
    sweep: Sweep, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any] | None:
    """The result of the call, or None if the tape has to follow it."""
    code = function.__code__
    callee = _callees.get(id(code))
    if callee is None:
        if len(_callees) > _MOST_FUNCTIONS:
            _callees.clear()
        callee = _callees[id(code)] = _Callee(function)
    is_whole_call = function is sweep.whole_call
    sweep.whole_call = None
    if callee.calls_left and not is_whole_call:
        callee.calls_left -= 1
        return None
    if code.co_flags & inspect.CO_GENERATOR or sweep.watcher.is_on:
        return None
    if callee.candidate is None:
        name = code.co_name if code.co_name.isidentifier() else "function"
        callee.candidate = Candidate(None, name, code.co_filename, code.co_firstlineno)
    callee.reconsider(callee.candidate)
    is_last = is_whole_call and not sweep.is_nested
    outcome = callee.candidate.attempt(sweep, function, tuple(args), kwargs, is_last)
    return (outcome.value,) if isinstance(outcome, Done) else None
