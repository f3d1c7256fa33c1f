"""Routes calls of the operators to compiled code, which callers with the same function share."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from srcad.budgets import Budget
from srcad.dispatch.jobs import Job
from srcad.dispatch.outcomes import Counts
from srcad.dispatch.requests import Request
from srcad.dispatch.variants import Dispatcher, Pool
from srcad.recursion import compiling
from srcad.rules import table, user

_MAX_POOLS = 512
_MAX_RULE_SETS = 16

_pools: OrderedDict[Hashable, Pool] = OrderedDict()


class Compiled:
    """The dispatchers of one operator on one function: one for each set of rules in force."""

    def __init__(
        self,
        function: Any,
        job: Job,
        backend: str,
        overrides: user.Overrides,
        name: str,
        doc: str = "",
        optimize: bool = True,
        budget: Budget | None = None,
    ) -> None:
        self.counts = Counts()
        self._code = _code_of(function)
        self._overrides = overrides
        self._options = job, backend, name, doc, optimize, budget
        self._dispatchers: dict[Hashable, Dispatcher] = {}

    def dispatcher(self) -> Dispatcher:
        in_force = user.overrides.get()
        key = rules_in_force() if in_force else table.version
        found = self._dispatchers.get(key)
        if found is None:
            if len(self._dispatchers) >= _MAX_RULE_SETS:
                self._dispatchers = {}
            pool = self._pool((in_force or {}) | self._overrides)
            found = self._dispatchers[key] = Dispatcher(pool, self.counts)
        return found

    def _pool(self, overrides: user.Overrides) -> Pool:
        job, backend, name, doc, optimize, budget = self._options
        key = self._code, self._options, table.version, _rules_of(overrides)
        with compiling:
            if key not in _pools:
                request = Request(job, backend, overrides or None, name, doc, optimize, budget)
                _pools[key] = Pool(request)
            _pools.move_to_end(key)
            if len(_pools) > _MAX_POOLS:
                _pools.popitem(last=False)
            return _pools[key]


def rules_in_force() -> Hashable:
    in_force = user.overrides.get()
    return (table.version, _rules_of(in_force)) if in_force else table.version


def function_name(function: Any, suffix: str) -> str:
    name = str(getattr(function, "__name__", type(function).__name__))
    return f"{name if name.isidentifier() else 'function'}_{suffix}"


def dispatcher_for(
    function: Any, job: Job, backend: str, overrides: user.Overrides, suffix: str
) -> Dispatcher:
    """For an operator that is called at once, such as `jvp`."""
    return Compiled(function, job, backend, overrides, function_name(function, suffix)).dispatcher()


def _rules_of(overrides: user.Overrides) -> Hashable:
    return frozenset(
        (key, table.key_of(entry.gradient), table.key_of(entry.jvp))
        for key, entry in overrides.items()
    )


def _code_of(function: Any) -> Hashable:
    """Sorts functions into pools. Only the guards decide whether compiled code fits one."""
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    code = getattr(function, "__code__", None)
    if code is None:
        inner = vars(function).get("function") if hasattr(function, "__dict__") else None
        return id(type(function)), id(getattr(inner, "__code__", None))
    return id(code), id(getattr(getattr(function, "__wrapped__", None), "__code__", None))
