"""The places that a function's statements read and write, such as `self.state["x"]`.

Calls of functions and methods in the same file are followed, by name.
"""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import MemberDescriptorType
from typing import Any, NamedTuple

import gast
import numpy as np

from srcad.sources.finding import Source

# A variable's name, then the attributes and constant keys that lead on from it.
Place = tuple[Any, ...]

_MAX_CALL_DEPTH = 2
_FILLING_METHODS = frozenset({"append", "extend", "insert", "update", "fill"})
_SCOPES = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda, gast.ClassDef)


class Store(NamedTuple):
    place: Place
    value: Any
    scope: Scope


def overlap(a: Place, b: Place) -> bool:
    """Whether one is the other, or a part of it."""
    return a[: len(b)] == b[: len(a)]


def value_at(value: Any, steps: Iterable[Any]) -> Any:
    """What these steps lead to, or None. No code of the user's runs."""
    for step in steps:
        if isinstance(value, dict):
            value = dict.get(value, step)
        elif isinstance(step, str):
            value = _stored_attribute(value, step)
        elif isinstance(value, list | tuple) or (type(value) is np.ndarray and value.ndim):
            value = value[step] if -len(value) <= step < len(value) else None
        else:
            return None
    return value


def _stored_attribute(owner: Any, name: str) -> Any:
    found = inspect.getattr_static(owner, name, None)
    if type(found) is MemberDescriptorType:
        return getattr(owner, name, None)
    if isinstance(owner, tuple) and name in getattr(type(owner), "_fields", ()):
        return getattr(owner, name)
    return found


def own_nodes(roots: Iterable[Any]) -> Iterator[Any]:
    """The nodes under `roots`, without the insides of nested definitions."""
    pending = collections.deque(roots)
    while pending:
        node = pending.popleft()
        yield node
        if not isinstance(node, _SCOPES):
            pending.extend(gast.iter_child_nodes(node))


class Scope:
    """One function. In a callee, places are given in the terms of the outermost caller."""

    def __init__(self, tree: Any, source: Source, caller: Scope | None = None) -> None:
        self.tree, self.source, self.caller = tree, source, caller
        self.depth: int = caller.depth + 1 if caller else 0
        self.nodes = list(own_nodes(tree.body))
        self.arguments: dict[str, Any] = {}  # the caller's expressions, by parameter
        self._sources: dict[str, list[Place]] = {}

    @functools.cached_property
    def _bindings(self) -> collections.Counter[str]:
        """How often each local variable is bound."""
        names = [*gast.walk(self.tree.args), *self.nodes]
        counts = collections.Counter(
            node.id
            for node in names
            if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Load)
        )
        for node in self.nodes:
            for name in node.names if isinstance(node, gast.Global | gast.Nonlocal) else ():
                del counts[name]
        return counts

    @functools.cached_property
    def _assigned(self) -> dict[str, list[tuple[Any, Any]]]:
        """The values that are assigned to each local variable, with their statements."""
        found = collections.defaultdict(list)
        for node in self.nodes:
            for target, value in _writes(node) if isinstance(node, gast.Assign) else ():
                if isinstance(target, gast.Name) and target.id in self._bindings:
                    found[target.id].append((value, node))
        return dict(found)

    def definition(self, node: Any) -> Any:
        """The expression that this use of a local variable surely stands for, or None."""
        name = node.id if isinstance(node, gast.Name) else ""
        if name not in self._assigned or self._bindings[name] > 1:
            return None
        value, statement = self._assigned[name][0]
        end = statement.end_lineno, statement.end_col_offset
        return value if end < (node.lineno, node.col_offset) else None

    def place(self, node: Any) -> Place | None:
        if step := _step(node):
            owner, key = step
            is_attribute = isinstance(node, gast.Attribute)
            found = self.place(owner)
            return found and (*found, self.source.mangle(key) if is_attribute else key)
        if not isinstance(node, gast.Name):
            return None
        if found := self.place(self.definition(node)):
            return found
        if self.caller and node.id in self._bindings:
            return self.caller.place(self.arguments.get(node.id))
        return (self.source.mangle(node.id),)

    def reads(self, node: Any) -> list[Place]:
        """The places from which an expression is computed, from left to right."""
        if found := self.place(node):
            return [found]
        if isinstance(node, gast.Name):
            if self.caller and node.id in self.arguments:
                return self.caller.reads(self.arguments[node.id])
            return self.sources(node)
        return [place for part in _operands(node) for place in self.reads(part)]

    def sources(self, node: Any) -> list[Place]:
        """As `reads`, but it looks through local variables to what they were computed from."""
        if isinstance(node, gast.Name):
            if self.caller and node.id in self.arguments:
                return self.caller.sources(self.arguments[node.id])
            if node.id in self._assigned:
                return self._sources_of_local(node.id)
        if found := self.place(node):
            return [found]
        return [place for part in _operands(node) for place in self.sources(part)]

    def _sources_of_local(self, name: str) -> list[Place]:
        if name not in self._sources:
            own = self._sources[name] = [] if self.caller else [(name,)]  # ends a cycle
            found = (place for value, _ in self._assigned[name] for place in self.sources(value))
            self._sources[name] = [*dict.fromkeys([*own, *found])]
        return self._sources[name]

    def stores(self, nodes: Iterable[Any]) -> Iterator[Store]:
        """What these nodes and their callees write to, other than local variables."""
        for node in nodes:
            for target, value in _writes(node):
                is_rebound = isinstance(target, gast.Name) and isinstance(target.ctx, gast.Store)
                if is_rebound and target.id in self._bindings:
                    continue
                while isinstance(target, gast.Subscript) and not _step(target):
                    target = target.value
                if place := self.place(target):
                    yield Store(place, value, self)
            if callee := self.callee(node):
                yield from callee.stores(callee.nodes)

    @functools.cached_property
    def written(self) -> set[Place]:
        return {store.place for store in self.stores(self.nodes)}

    def callee(self, node: Any) -> Scope | None:
        """The function or method of this file that a call seems to be of."""
        if not isinstance(node, gast.Call) or self.depth == _MAX_CALL_DEPTH:
            return None
        if isinstance(node.func, gast.Name):
            name, args = node.func.id, node.args
        elif isinstance(node.func, gast.Attribute) and self._is_parameter(node.func.value):
            name, args = node.func.attr, [node.func.value, *node.args]
        else:
            return None
        tree = self.source.neighbour(name)
        if tree is None:
            return None
        callee = Scope(tree, self.source, self)
        parameters = [each.id for each in (*tree.args.posonlyargs, *tree.args.args)]
        callee.arguments = dict(zip(parameters, args, strict=False))
        callee.arguments |= {each.arg: each.value for each in node.keywords}
        return callee

    def _is_parameter(self, node: Any) -> bool:
        parameters = (*self.tree.args.posonlyargs, *self.tree.args.args)
        return isinstance(node, gast.Name) and any(node.id == each.id for each in parameters)


def _step(node: Any) -> tuple[Any, Any] | None:
    """The owner and the key in `a.b`, `a["b"]`, `a.get("b")` or `getattr(a, "b")`."""
    if isinstance(node, gast.Attribute):
        return node.value, node.attr
    owner = key = None
    if isinstance(node, gast.Subscript):
        owner, key = node.value, node.slice
    elif isinstance(node, gast.Call) and node.args:
        if getattr(node.func, "attr", None) == "get":
            owner, key = node.func.value, node.args[0]
        elif getattr(node.func, "id", None) == "getattr" and len(node.args) > 1:
            owner, key = node.args[:2]
    is_fixed = isinstance(key, gast.Constant) and type(key.value) in (str, int)
    return (owner, key.value) if key and is_fixed else None


def _operands(node: Any) -> list[Any]:
    """The parts of an expression, without the functions that it calls."""
    if not isinstance(node, gast.Call):
        return list(gast.iter_child_nodes(node))
    receiver = [node.func.value] if isinstance(node.func, gast.Attribute) else []
    return [*receiver, *node.args, *node.keywords]


def _assignments(target: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each single target in `target = value`, with an expression for what it gets."""
    if not isinstance(target, gast.Tuple | gast.List):
        yield target, value
        return
    is_spelled_out = isinstance(value, gast.Tuple) and len(value.elts) == len(target.elts)
    for position, part in enumerate(target.elts):
        item = gast.Subscript(value, gast.Constant(position, None), gast.Load())
        yield from _assignments(part, value.elts[position] if is_spelled_out else item)


def _writes(node: Any) -> Iterator[tuple[Any, Any]]:
    """The targets that a node assigns or fills, each with its value."""
    if isinstance(node, gast.Assign):
        for target in node.targets:
            yield from _assignments(target, node.value)
    elif isinstance(node, gast.AugAssign | gast.AnnAssign) and node.value:
        yield node.target, node.value
    elif isinstance(node, gast.Call) and isinstance(node.func, gast.Attribute):
        if node.func.attr in _FILLING_METHODS:
            yield from ((node.func.value, value) for value in (*node.args, *node.keywords))
        elif node.func.attr == "copyto" and len(node.args) > 1:
            yield node.args[0], node.args[1]
