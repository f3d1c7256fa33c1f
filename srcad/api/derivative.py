"""The functions that `grad` and its kin return."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, Generic, NamedTuple, ParamSpec

from srcad import context
from srcad.api.options import (
    Selector,
    checked_backend,
    checked_function,
    checked_memory,
    checked_unconnected,
    selectors,
)
from srcad.api.pickling import Picklable
from srcad.budgets import Budget, limiting
from srcad.dispatch.examples import Example
from srcad.dispatch.jobs import Job
from srcad.dispatch.outcomes import GENERAL, latest
from srcad.dispatch.pools import Compiled, function_name
from srcad.rules import user
from srcad.tape.levels import PLAIN, Level, Operator

P = ParamSpec("P")


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    disk_hits: int


class Derivative(Operator, Picklable, Generic[P]):
    """An operator applied to a function. All but its cached properties is plain data.

    `wrt` is a tuple of positions and parameter names, and `is_tuple` says whether the caller gave
    a tuple and so gets one. `overrides` is in the form that `table.lookup` takes.
    """

    suffix: str  # added to the function's name
    summary: str  # how the docstring starts
    share = 1.0  # of `memory`, for what the backward sweep saves; the rest is for its tangents

    def __init__(
        self,
        function: Callable[..., Any],
        wrt: Selector | tuple[Selector, ...] = 0,
        *,
        has_aux: bool = False,
        unconnected: str = "zero",
        backend: str = "python",
        overrides: Mapping[Any, Any] | None = None,
        memory: float | None = None,
    ) -> None:
        self.function = checked_function(function, self.operator)
        self.wrt, self.is_tuple = selectors(wrt)
        self.has_aux = has_aux
        self.unconnected = checked_unconnected(unconnected)
        self.backend = checked_backend(backend)
        self.overrides = user.as_overrides(overrides)
        self.memory = checked_memory(memory)
        self.budget = None if self.memory is None else Budget(self.memory, self.share)
        name = str(getattr(function, "__name__", type(function).__name__))
        self.__name__ = function_name(function, self.suffix)
        scope = str(getattr(function, "__qualname__", "")).rpartition(".")
        self.__qualname__ = scope[0] + scope[1] + self.__name__
        self.__module__ = getattr(function, "__module__", None) or type(function).__module__
        about = inspect.cleandoc(getattr(function, "__doc__", None) or "")
        self.__doc__ = f"{self.summary} `{name}`.\n\n{about}".strip()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        if compiled := self.compiled:
            result = compiled.dispatcher().call(self.function, args, kwargs)
            if result is not GENERAL:
                return result
            compiled.counts.last = None
        if self.caller.example is None:
            self.caller.example = Example.of(args, kwargs)
        with context.called_by(self.caller, self.function, latest.declined if compiled else None):
            return self.at_level(PLAIN, *args, **kwargs)

    @functools.cached_property
    def job(self) -> Job | None:
        """What the compiler is asked for; None if the operator has only a general form."""
        return None

    @functools.cached_property
    def compiled(self) -> Compiled | None:
        return self.compile()

    def compile(self, optimize: bool = True) -> Compiled | None:
        if self.job is None:
            return None
        summary = str(self.__doc__).partition("\n")[0]
        about = self.backend, self.overrides, self.__name__, summary
        return Compiled(self.function, self.job, *about, optimize, self.budget)

    def cache_info(self) -> CacheInfo:
        """How many calls found compiled code, had to compile it, or loaded it from disk."""
        made = [self, vars(self).get("_as_method", self)]
        tallies = [each.compiled.counts for each in dict.fromkeys(made) if each.compiled]
        return CacheInfo(*(sum(getattr(t, name) for t in tallies) for name in CacheInfo._fields))

    def general(self, /, *args: Any, **kwargs: Any) -> Any:
        """The whole call on the tape alone, with nothing compiled."""
        with context.called_by(context.Caller(self.backend, compiles=False), self.function):
            return self.at_level(PLAIN, *args, **kwargs)

    @functools.cached_property
    def caller(self) -> context.Caller:
        return context.Caller(self.backend)

    def at_level(self, level: Level, /, *args: Any, **kwargs: Any) -> Any:
        with (
            user.overriding(self.overrides) if self.overrides else contextlib.nullcontext(),
            limiting(self.budget, self.function, args, kwargs),
        ):
            return self.evaluate(level, args, kwargs)

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def parameters(self) -> inspect.Signature | None:
        """The signature of `function`, if it has one."""
        try:
            return inspect.signature(self.function)
        except (TypeError, ValueError):
            return None

    @property
    def __signature__(self) -> inspect.Signature:
        found = self.parameters or inspect.signature(lambda *args, **kwargs: None)
        return found.replace(return_annotation=inspect.Signature.empty)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name  # a bound method is pickled by its `__name__`

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._as_method if instance is None else MethodType(self._as_method, instance)

    @functools.cached_property
    def _as_method(self) -> Derivative[...]:
        """In a class, positions are counted from after `self`."""
        method: Derivative[...] = object.__new__(type(self))
        vars(method).update(vars(self), __name__=vars(self).get("_attribute", self.__name__))
        method.wrt = tuple(w + 1 if isinstance(w, int) and w >= 0 else w for w in self.wrt)
        for name in ("job", "compiled", "caller"):
            vars(method).pop(name, None)
        vars(method)["_as_method"] = method
        return method

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that make this derivative of `function` again, without the overrides."""
        return {"wrt": self.wrt if self.is_tuple else self.wrt[0], "backend": self.backend}

    def __repr__(self) -> str:
        return f"<srcad.{self.operator} of {self.function!r}>"
