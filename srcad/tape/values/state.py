"""The state that running code can reach, and which parts of it that code may assign.

A cache hit skips the code that fills the cache, so the tape never sees what the cache is made of.
This finds it: all that may be assigned from the arguments, under a test that reads the key.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from srcad.compiler.analysis.graphs import reachable
from srcad.libraries import is_installed, is_library, module_of
from srcad.sources.finding import NoSource, find_source
from srcad.sources.flows import GIVEN, Flow, Flows, called, flows_in, is_local
from srcad.structures import stored
from srcad.tape.rewriting.form import original_of
from srcad.tape.values.libraries import is_followed
from srcad.tape.values.reach import LEAVES

# The search stops here, and what lies further away is taken to be no part of a cache.
_MOST_FRAMES, _MOST_FUNCTIONS, _MOST_OBJECTS = 8, 300, 20_000

Namespace = Callable[[], Mapping[Any, Any]]


class Running(NamedTuple):
    """One call that the tape is following."""

    frame: FrameType
    flows: Flows

    def variables(self) -> dict[str, Any]:
        return {self.flows.variable(name): value for name, value in self.frame.f_locals.items()}

    def outlives(self, name: str, value: Any) -> bool:
        """Whether this variable may hold what an earlier call has left."""
        is_list = isinstance(value, list | collections.deque)
        return not is_local(name) or (is_list and name in self.flows.parameters)


def running() -> list[Running]:
    """The innermost calls on the stack, without srcad's own."""
    found: list[Running] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < _MOST_FRAMES:
        if original := original_of(frame.f_code):
            found.append(Running(frame, flows_in(*original)))
        frame = frame.f_back
    return found


class State:
    """It follows only the attributes, keys and globals that the code it has found mentions."""

    def __init__(self, calls: list[Running], roots: Iterable[Any] = ()) -> None:
        self.flows: list[Flow] = []
        self._places: dict[str, list[tuple[Namespace, Any]]] = collections.defaultdict(list)
        self._mentioned = {".__call__"}
        self._waiting: dict[str, list[Any]] = collections.defaultdict(list)
        self._pending: list[tuple[str, Any]] = [("", root) for root in roots]
        self._known: set[Flows] = set()
        self._modules = {call.frame.f_globals.get("__name__") for call in calls}
        self._modules |= {module_of(f) for _, f in self._pending if type(f) is FunctionType}
        self._modules = {name for name in self._modules if not str(name).startswith("srcad.")}
        for call in calls:
            self._add_code(call.flows, call.frame.f_globals)
            self._pending += call.variables().items()
        seen: dict[tuple[str, int], Any] = {}
        for name, item in self._pending:
            if type(item) in LEAVES or isinstance(item, np.ndarray):
                continue
            parts = _wrapped(item)
            # A function counts under each name by which it is called.
            key = name if parts or type(item) is FunctionType else "", id(item)
            if key in seen or len(seen) > _MOST_OBJECTS:
                continue
            seen[key] = item
            if type(item) is FunctionType:
                self._add_function(name, item)
            elif parts:
                self._pending += [(name, part) for part in parts]
            else:
                self._add_object(item)
        del self._pending, self._waiting
        self._by_source = self._edges(lambda flow: flow.sources)
        self._by_condition = self._edges(lambda flow: flow.conditions)
        self._cached: dict[tuple[str, frozenset[str]], set[str]] = {}

    # What it tells

    def values(self, calls: list[Running], names: Set[str] | None = None) -> dict[str, list[Any]]:
        """What each of these names holds now; without them, each that the code mentions."""
        names = self._mentioned if names is None else names
        found = {
            name: [namespace().get(key) for namespace, key in self._places[name]]
            for name in self._places.keys() & names
        }
        for call in calls:
            for name, value in call.variables().items():
                if name in names and call.outlives(name, value):
                    found.setdefault(name, []).append(value)
        return found

    @property
    def parameters(self) -> list[str]:
        """Those that the code writes into, as it would into a list that it is given."""
        return [name for code in self._known for name in code.filled_parameters]

    def feeding(self, names: Iterable[str]) -> set[str]:
        """These names, and all that the variables and calls among them are computed from."""
        return reachable(names, lambda name: self._sources.get(name, ()))

    def cached_with(self, key: str, active: frozenset[str]) -> set[str]:
        """What a cache with this key would hold; nothing if `key` cannot be the key of one.

        `active` are the names of the state that has a derivative now.
        """
        if (key, active) not in self._cached:
            varied = reachable({GIVEN, *active}, self._by_source.__getitem__)
            decided = reachable([key], lambda n: (*self._by_source[n], *self._by_condition[n]))
            skipped = reachable(
                (target for name in decided for target in self._by_condition[name]),
                lambda name: self._by_source[name] if is_local(name) else (),
            )
            flows = (flow for code in self._known for flow in code.flows)
            filled = {flow.target for flow in flows if not varied.isdisjoint(flow.sources)}
            self._cached[key, active] = skipped & filled if key in filled else set()
        return self._cached[key, active]

    @functools.cached_property
    def _sources(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = collections.defaultdict(set)
        for flow in self.flows:
            if is_local(flow.target) or any(name.endswith(":return") for name in flow.sources):
                found[flow.target] |= flow.sources
        return found

    def _edges(self, starts: Callable[[Flow], Iterable[str]]) -> dict[str, set[str]]:
        found: dict[str, set[str]] = collections.defaultdict(set)
        for flow in self.flows:
            for name in starts(flow):
                found[name].add(flow.target)
        return found

    # The search

    def _add_code(self, flows: Flows, scope: dict[str, Any]) -> None:
        if flows in self._known:
            return
        self._known.add(flows)
        self.flows += flows.flows
        for name in flows.names - self._mentioned:
            self._mentioned.add(name)
            self._pending += [(name, item) for item in self._waiting.pop(name, ())]
        self._add_places(lambda: scope, "", flows.names & scope.keys())

    def _add_function(self, name: str, function: FunctionType) -> None:
        module = module_of(function)
        is_open = module in self._modules or (is_followed(module) and not is_library(module))
        if not is_open or len(self._known) > _MOST_FUNCTIONS:
            return
        try:
            flows = flows_in(find_source(function), function.__code__)
        except NoSource:
            return
        self._add_code(flows, function.__globals__)
        self.flows.append(Flow(name, frozenset({flows.result}), frozenset()))
        self.flows.append(Flow(flows.runs, frozenset(), frozenset({called(name)})))
        self._add_places(functools.partial(_cells, function), "", _cells(function))
        self._add_places(lambda: vars(function), ".", vars(function))

    def _add_object(self, item: Any) -> None:
        if isinstance(item, dict):
            self._add_places(lambda: item, ".", [key for key in item if type(key) is str])
            self._pending += [("", part) for key, part in item.items() if type(key) is not str]
        elif isinstance(item, list | tuple | collections.deque):
            self._pending += [("", part) for part in item if type(part) not in LEAVES]
        elif isinstance(item, ModuleType | type):
            module = str(item.__name__ if isinstance(item, ModuleType) else item.__module__)
            is_closed = is_installed if isinstance(item, ModuleType) else is_library
            if module in self._modules or not is_closed(module):
                self._add_places(lambda: vars(item), ".", vars(item))
        elif not str(type(item).__module__).startswith("srcad."):
            self._add_places(functools.partial(stored, item), ".", stored(item))
            self._pending += [("", cls) for cls in type(item).__mro__]

    def _add_places(self, namespace: Namespace, prefix: str, keys: Iterable[Any]) -> None:
        items = namespace()
        for key in list(keys):
            name = f"{prefix}{key}"
            self._places[name].append((namespace, key))
            if name in self._mentioned:
                self._pending.append((name, items[key]))
            else:
                self._waiting[name].append(items[key])


def _wrapped(item: Any) -> tuple[Any, ...]:
    """The functions that a call of this object, or a use of this descriptor, comes to."""
    if isinstance(item, MethodType):
        return item.__func__, item.__self__
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, property):
        return item.fget, item.fset
    return (item.__func__,) if isinstance(item, staticmethod | classmethod) else ()


def _cells(function: FunctionType) -> dict[str, Any]:
    def filled() -> Iterator[tuple[str, Any]]:
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # it is not assigned yet
                yield name, cell.cell_contents

    return dict(filled())
