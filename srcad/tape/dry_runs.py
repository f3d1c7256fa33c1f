"""Runs code that the user did not call, and stops it before it does anything that could be seen."""

from __future__ import annotations

import contextlib
import dis
import functools
import logging
import operator
import os
import sys
import time
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad.libraries import module_of
from srcad.rules import outputs, table
from srcad.rules.declare import name_of
from srcad.rules.entry import Effect, Entry, Form
from srcad.rules.python.containers import CONTAINERS
from srcad.sources.finding import NoSource
from srcad.tape.operations import calls, objects, proxies
from srcad.tape.operations.substitutes import SUBSTITUTES
from srcad.tape.rewriting.recompile import nested_code
from srcad.tape.sweep import Sweep
from srcad.tape.values import structures
from srcad.tape.values.buffers import root_of
from srcad.tape.values.classes import python_method
from srcad.tape.values.libraries import is_followed, only_observes
from srcad.tape.values.reach import LEAVES, reachable

_MESSAGES = frozenset(
    {print, warnings.warn}
    | {
        getattr(owner, level)
        for owner in (logging, logging.Logger)
        for level in ("debug", "info", "warning", "error", "log")
    }
)
_READERS = frozenset({getattr, hasattr, iter, reversed, hash, vars, super, operator.getitem})
_HARMLESS = frozenset(
    {logging.getLogger, os.fspath, sys.intern, time.time, time.perf_counter, np.random.default_rng}
)
_WRITERS = frozenset({setattr, delattr, object.__setattr__, next, operator.setitem})
_READING_METHODS = frozenset({"get", "keys", "values", "items", "index", "count", "copy"})
_SHUFFLE = "numpy.random.Generator.shuffle"
_IN_PLACE = tuple(f"i{name.rstrip('_')}" for name in proxies.IN_PLACE)


class Visible(BaseException):
    """The code was about to do this. It is no `Exception`, which that code might catch."""


class DryRun(Sweep):
    """Nothing is active in it: it leaves derivatives to the sweep outside, and only stands guard.

    The code may change the objects that it makes, and none that `roots` lead to.
    """

    may_compile = False

    def __init__(self, outer: Sweep, roots: Iterable[Any]) -> None:
        super().__init__(outer, outer.record_linear)
        found = [item for item in reachable(roots) if type(item) not in LEAVES]
        found += [root_of(item) for item in found if isinstance(item, np.ndarray)]
        self._old = {id(item): item for item in found}
        self._stopped: Visible | None = None

    def attempt(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._stopped = None
        with np.errstate(all="ignore"):
            result = self.call(function, *args, **kwargs)
        if self._stopped is not None:  # a bare `except` caught it
            raise self._stopped
        return result

    def stop(self, what: str) -> Visible:
        self._stopped = Visible(what)
        return self._stopped

    def require_new(self, target: Any) -> None:
        owner = root_of(target) if isinstance(target, np.ndarray) else target
        if id(owner) in self._old or isinstance(owner, type | types.ModuleType):
            raise self.stop(f"changes an existing {type(target).__name__}")

    def always_follows(self, function: types.FunctionType) -> bool:
        return True

    def run_source(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            self.in_general_form(function)
        except NoSource:
            raise self.stop(f"calls {name_of(function)}, which has no source") from None
        if _assigns_outside(function.__code__):
            raise self.stop("assigns to a global or nonlocal variable")
        return super().run_source(function, args, kwargs)

    def iterate(self, iterable: Any, pattern: Any = None) -> Any:
        if hasattr(type(iterable), "__next__"):
            self.require_new(iterable)
        return super().iterate(iterable, pattern)

    def link(self, function: Any) -> Callable[..., Any]:
        key = table.key_of(function)
        if key in _MESSAGES:
            return lambda *args, **kwargs: None
        if function is str:
            return self._text
        if isinstance(function, objects.CACHED):
            return self.link(function.__wrapped__)
        entry, linked = table.lookup(function, self.overrides), super().link(function)
        if key in _READERS or key in _HARMLESS or key in SUBSTITUTES:
            return linked
        if key in _WRITERS or (key in calls.OPERATORS and calls.OPERATORS[key] in _IN_PLACE):
            return self._writing(linked)
        if entry is not None:
            return functools.partial(self._call_entry, function, entry, linked)
        if type(function) in calls.DESCRIPTORS and function.__objclass__ in CONTAINERS:
            return linked if function.__name__ in _READING_METHODS else self._writing(linked)
        if not self._stays_in_sight(function):
            raise self.stop(f"calls {name_of(function)}")
        return linked

    def _text(self, value: Any = "", /) -> Any:
        if method := python_method(type(value), "__str__"):
            return self.call(method, value)
        if not all(type(leaf) in LEAVES for leaf in structures.leaves(value)):
            raise self.stop(f"turns a {type(value).__name__} into text")
        return self.outer.call(str, value)

    def _stays_in_sight(self, function: Any) -> bool:
        if type(function) is types.FunctionType:
            return is_followed(module_of(function)) and not only_observes(module_of(function))
        if type(function) in calls.DESCRIPTORS:
            is_comparison = function.__name__ in ("__eq__", "__ne__")
            return is_comparison or function.__objclass__ in (str, int, float)
        if isinstance(function, types.BuiltinFunctionType | types.MethodWrapperType):
            # A method is linked again, as its descriptor.
            return not isinstance(function.__self__, types.ModuleType | None)
        if isinstance(function, type) and hasattr(function, "__del__"):
            return False
        return type(function) is types.MethodType or bool(objects.callable_object(self, function))

    def _writing(self, linked: Callable[..., Any]) -> Callable[..., Any]:
        def checked(target: Any, /, *args: Any, **kwargs: Any) -> Any:
            self.require_new(target)
            return linked(target, *args, **kwargs)

        return checked

    def _call_entry(
        self, function: Any, entry: Entry, linked: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        given = list(structures.leaves((args, kwargs)))
        calls_back = entry.form not in (Form.STRUCTURAL, Form.ZERO) and any(
            callable(item) and not isinstance(item, type | np.ufunc) for item in given
        )
        if entry.effect is Effect.WRITES and args:
            self.require_new(args[0])
        elif entry.name.startswith("numpy.random.Generator.") and entry.name != _SHUFFLE:
            self.require_new(args[0])
            self.require_new(args[0].bit_generator)
        elif entry.effect is not Effect.NONE or entry.user or calls_back:
            raise self.stop(f"calls {entry.name}")
        is_output = "out" in kwargs or outputs.needs_out(function, args, kwargs)
        for item in given:
            if is_output or hasattr(type(item), "__next__"):
                self.require_new(item)
        return linked(*args, **kwargs)


def _guarded(name: str) -> Callable[..., Any]:
    def write(sweep: DryRun, target: Any, *args: Any) -> Any:
        if not isinstance(target, tuple):
            sweep.require_new(target)
        return getattr(Sweep, name)(sweep, target, *args)

    return write


for _name in ("set_item", "delete_item", "set_attr", "delete_attr", *_IN_PLACE):
    setattr(DryRun, _name, _guarded(_name))


@functools.lru_cache(maxsize=256)
def _assigns_outside(code: types.CodeType) -> bool:
    return any(
        step.opname.endswith("_GLOBAL")
        or (step.opname.endswith("_DEREF") and step.argval in code.co_freevars)
        for part in (code, *nested_code(code))
        for step in dis.get_instructions(part)
        if step.opname.startswith(("STORE", "DELETE"))
    )


@contextlib.contextmanager
def dry_running(sweep: Sweep, *roots: Any) -> Iterator[DryRun]:
    with contextlib.closing(DryRun(sweep, roots)) as dry_run:
        yield dry_run
