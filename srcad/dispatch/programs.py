"""A compiled unit as plain data, and the callable that it becomes.

Loading a program from the disk cache goes through here, so this imports little of the compiler.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from srcad.compiler.backends.generated import Module, compile_visibly, filename_of, note_origin
from srcad.compiler.ir.nodes import Function
from srcad.datatypes import dataclass
from srcad.dispatch import outcomes, trees
from srcad.dispatch.outcomes import GENERAL, MISS, RAISED, RESHAPED, RESIZED, UNSURE, Enter
from srcad.runtime.control import Interrupted, Unspecialized
from srcad.structures import check_routes


@dataclass(frozen=True)
class Guard:
    """`text` defines `enter(function, args, kwargs)`, given `constants` and the unit as `run`."""

    text: str
    constants: dict[str, Any]

    def bind(self, run: Callable[..., Any] | None) -> Enter:
        # Python calls a bound method faster than it calls an object.
        run = run if run is None or inspect.isroutine(run) else type(run).__call__.__get__(run)
        namespace = {"__name__": "srcad.guard", **_HELPERS, **self.constants, "run": run}
        exec(self._code, namespace)
        enter: Enter = namespace["enter"]
        return enter

    def __reduce__(self) -> tuple[Any, ...]:
        return Guard, (self.text, self.constants)

    @functools.cached_property
    def _code(self) -> CodeType:
        return compile_visibly(self.text, filename_of("guard", self.text))


@dataclass(frozen=True)
class Native:
    """IR for the native back end, with the fingerprint under which its machine code is cached."""

    function: Function
    fingerprint: str

    def load(self) -> Callable[..., Any]:
        from srcad.compiler.backends.native import NativeFunction

        return NativeFunction(self.function, lambda: self.in_python().load(), self.fingerprint)

    def in_python(self) -> Module:
        from srcad.compiler.backends.python import generate

        return generate(self.function)


@dataclass(frozen=True)
class Program:
    """Without `code`, the calls that fit the guard run in the general form."""

    guard: Guard
    code: Module | Native | None

    @property
    def text(self) -> str | None:
        module = self.code.in_python() if isinstance(self.code, Native) else self.code
        return module.text if module else None

    def fits(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the call passes the guard. Nothing of the function runs."""
        try:
            return self._stopping(function, args, kwargs) is GENERAL
        except _Stopped:
            return True

    def inputs(self, function: Any, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """What the guard would give the code; None if the call does not fit. Nothing runs."""
        try:
            self._stopping(function, args, {})
        except _Stopped as stopped:
            return stopped.args
        return None

    @functools.cached_property
    def _stopping(self) -> Enter:
        return self.guard.bind(_stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.guard, self.code)


class _Stopped(BaseException):
    pass


def _stop(*args: Any) -> None:
    raise _Stopped(*args)


def sharing(*objects: Any) -> tuple[int, ...]:
    """For each object, the position at which it first occurs."""
    first: dict[int, int] = {}
    return tuple([first.setdefault(id(each), k) for k, each in enumerate(objects)])


def is_plain_memory(array: Any) -> bool:
    """Whether the array can be written, and each entry has memory of its own."""
    if array.flags.forc:
        return bool(array.flags.writeable)
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return False
        reach += stride * (length - 1)
    return bool(array.flags.writeable)


@np.errstate(divide="raise", over="raise", invalid="raise")
def _strictly(run: Callable[..., Any], *args: Any) -> Any:
    return run(*args)


_HELPERS = {
    "MISS": MISS,
    "RESHAPED": RESHAPED,
    "RESIZED": RESIZED,
    "strictly": _strictly,
    "GENERAL": GENERAL,
    "UNSURE": UNSURE,
    "RAISED": RAISED,
    "Unspecialized": Unspecialized,
    "Interrupted": Interrupted,
    "general": outcomes.general,
    "stopped": outcomes.stopped,
    "OVERLAPS": outcomes.Declined("it writes to an array that shares memory with another"),
    "sharing": sharing,
    "overlap": np.may_share_memory,
    "is_plain_memory": is_plain_memory,
    "note_origin": note_origin,
    "check_routes": check_routes,
    "restored": trees.restored,
}
