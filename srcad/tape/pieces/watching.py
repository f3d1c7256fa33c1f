"""Looks at the user's operations on the tape, for a short while after a piece has failed.

It answers the plain calls that the piece has already made, and notes the kinds that operations
give, so that the next attempt can compile them as plain calls.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections import deque
from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.compiler import sites
from srcad.compiler.sites import Conduct, Where
from srcad.libraries import FRAME_READERS
from srcad.tape.levels import Level, Operator
from srcad.tape.operations import proxies
from srcad.tape.operations.opaque import call_opaque
from srcad.tape.pieces.journal import Made, restore, signature
from srcad.tape.rewriting import is_general

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_OPERATORS = (*proxies.IN_PLACE, "lt", "le", "gt", "ge", "eq", "ne")
_WATCHED = ("link", "attr", "item", "context", *_OPERATORS)
# A pass with more operations than this is profiled only in part.
_PROFILED_OPERATIONS = 5_000


class Watcher:
    """Shadows some methods of a sweep. `pending` is shared by all the sweeps of a call."""

    def __init__(self, sweep: Sweep, pending: deque[Made]) -> None:
        self.sweep, self.pending = sweep, pending
        self.budget = 0
        # How many operations have been seen to give something new.
        self.news = 0

    @property
    def is_on(self) -> bool:
        return bool(self.pending or self.budget > 0)

    def replay(self, made: Sequence[Made]) -> None:
        self.pending.extend(made)
        self.update()

    def profile(self, is_on: bool) -> None:
        self.budget = _PROFILED_OPERATIONS * is_on
        self.update()

    def update(self) -> None:
        shadowed = vars(self.sweep)
        if not self.is_on:
            for name in _WATCHED:
                shadowed.pop(name, None)
        elif "link" not in shadowed:
            shadowed.update(link=self._link, context=self._context)
            shadowed["attr"] = functools.partial(self._operate, "attr", "attribute", getattr)
            shadowed["item"] = functools.partial(self._operate, "item", "item", operator.getitem)
            for name in _OPERATORS:
                function = getattr(operator, name)
                shadowed[name] = functools.partial(self._operate, name, "operator", function)

    def take(self, where: Where, function: Any, args: Sequence[Any]) -> Made | None:
        """The journal's record of this call, if that is the next which the piece made."""
        for position, made in enumerate(self.pending):
            is_same = made.function is function or _are_same_method(made.function, function)
            if is_same and made.site.where == where and made.signature == signature(args):
                for _ in range(position + 1):
                    self.pending.popleft()
                self.update()
                return made
            if not made.site.only_reads:
                break
        return None

    def answer(self, made: Made, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        answered = _Answered(made)
        if made.site.conduct is Conduct.REPORTS:
            return answered()
        return answered.at_level(self.sweep, *args, **kwargs)

    def carry_out(
        self,
        where: Where | None,
        function: Any,
        run: Callable[..., Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """`run(*args, **kwargs)`, which stands for `function`."""
        if where and self.pending and (made := self.take(where, function, args)):
            return self.answer(made, args, kwargs)
        result = run(*args, **kwargs)
        if where and self.budget > 0:
            self.news += sites.note(where, result)
            self.budget -= 1
            self.update()
        return result

    def _link(self, function: Any) -> Callable[..., Any]:
        linked = type(self.sweep).link(self.sweep, function)
        where = _calling_place("call")
        if where is None or getattr(function, "__name__", None) in FRAME_READERS:
            return linked
        # A wrapper would come between a logger and the frame that it names.
        is_awaited = any(made.site.where == where for made in self.pending)
        if operator.is_(linked, function) and not is_awaited:
            return linked
        return functools.partial(self.carry_out, where, function, linked)

    def _operate(self, name: str, operation: str, function: Any, a: Any, b: Any) -> Any:
        run = functools.partial(getattr(type(self.sweep), name), self.sweep)
        return self.carry_out(_calling_place(operation), function, run, a, b)

    def _context(self, manager: Any, pattern: Any = None) -> Any:
        followed = type(self.sweep).context(self.sweep, manager, pattern)
        where = _calling_place("__enter__")
        if where is None or not hasattr(type(manager), "__exit__"):
            return followed
        return _Managed(self, where, manager, followed)


class _Managed:
    def __init__(self, watcher: Watcher, where: Where, manager: Any, followed: Any) -> None:
        self.watcher, self.where, self.manager, self.followed = watcher, where, manager, followed

    def __enter__(self) -> Any:
        return self.watcher.carry_out(self.where, self.manager.__enter__, self.followed.__enter__)

    def __exit__(self, *details: Any) -> Any:
        where = self.where._replace(operation="__exit__")
        return self.watcher.carry_out(
            where, self.manager.__exit__, self.followed.__exit__, *details
        )


class _Answered(Operator):
    """A call that has been made. Each sweep marks what it gave, as if it could not follow it."""

    def __init__(self, made: Made) -> None:
        self.made = made
        self.__qualname__ = getattr(made.function, "__qualname__", "a library's function")
        self.__module__ = getattr(made.function, "__module__", None) or "builtins"
        self.receiver = getattr(made.function, "__self__", None)

    def at_level(self, level: Level, /, *args: Any, **kwargs: Any) -> Any:
        def uses() -> tuple[Any, ...]:
            return self.receiver, args, kwargs

        return call_opaque(level.sweeps[0], self, args, kwargs, uses=uses)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        made = self.made
        restore(*made.states)
        if made.changed is not None:
            _copy_into((args, kwargs), made.changed)
        for array, contents in made.overwritten:
            array[...] = contents
        if made.error is not None:
            raise made.error
        return made.result


def _copy_into(real: Any, changed: Any) -> None:
    """Gives the real arguments the contents that the callee left in their copies."""
    if real is changed:
        return
    if type(real) is np.ndarray:
        real[...] = changed
    elif type(real) is tuple:
        for pair in zip(real, changed, strict=True):
            _copy_into(*pair)
    elif type(real) in (list, dict):
        keys = range(len(real)) if type(real) is list else list(real)
        is_alike = len(real) == len(changed) and (type(real) is list or keys == list(changed))
        if is_alike and all(type(real[k]) in (np.ndarray, list, dict) for k in keys):
            for key in keys:
                _copy_into(real[key], changed[key])
        else:
            real.clear()
            (real.extend if type(real) is list else real.update)(changed)


def _are_same_method(a: Any, b: Any) -> bool:
    owner = getattr(a, "__self__", None)
    is_bound = owner is not None and getattr(b, "__self__", None) is owner
    return is_bound and getattr(a, "__name__", None) == getattr(b, "__name__", "")


def _calling_place(operation: str) -> Where | None:
    """Where the user's code is, if it was that which called the sweep."""
    frame = sys._getframe(2)
    if frame.f_code is proxies.Items.__getitem__.__code__ and frame.f_back is not None:
        frame = frame.f_back
    if not is_general(frame.f_code):
        return None
    code = frame.f_code
    return Where(code.co_filename, _span(code, code.co_linetable, frame.f_lasti), operation)


@functools.lru_cache(maxsize=4096)
def _span(code: CodeType, table: bytes, offset: int) -> tuple[int | None, ...]:
    return next(itertools.islice(code.co_positions(), offset // 2, None))
