"""Facts about a function's syntax: which names are local, and how its statements end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import gast

from srcad.datatypes import dataclass

_NESTED = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda, gast.ClassDef)
# No name of this scope is inside these.
_CLOSED = (gast.Name, gast.Constant, gast.operator, gast.expr_context, *_NESTED)
_COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)


@dataclass(frozen=True)
class Scope:
    locals: frozenset[str]
    globals: frozenset[str] = frozenset()
    is_generator: bool = False
    is_comprehension: bool = False


_scopes: WeakKeyDictionary[Any, Scope] = WeakKeyDictionary()


def scope_of(node: Any) -> Scope:
    if node not in _scopes:
        make = _comprehension_scope if isinstance(node, _COMPREHENSIONS) else _function_scope
        _scopes[node] = make(node)
    return _scopes[node]


def _comprehension_scope(node: Any) -> Scope:
    targets = [name for clause in node.generators for name in gast.walk(clause.target)]
    names = frozenset(name.id for name in targets if isinstance(name, gast.Name))
    return Scope(names, is_comprehension=True)


def _function_scope(node: Any) -> Scope:
    spec = node.args
    parameters = [*spec.posonlyargs, *spec.args, *spec.kwonlyargs, spec.vararg, spec.kwarg]
    bound = {parameter.id for parameter in parameters if parameter is not None}
    outer: set[str] = set()
    declared_global: set[str] = set()
    is_generator = False
    for inner in _own_nodes(node.body if isinstance(node.body, list) else [node.body]):
        if isinstance(inner, gast.Name):
            if not isinstance(inner.ctx, gast.Load):
                bound.add(inner.id)
        elif isinstance(inner, gast.alias):
            bound.add((inner.asname or inner.name).partition(".")[0])
        elif isinstance(inner, gast.Global):
            declared_global.update(inner.names)
        elif isinstance(inner, gast.Nonlocal):
            outer.update(inner.names)
        elif isinstance(inner, gast.Yield | gast.YieldFrom):
            is_generator = True
        elif isinstance(name := getattr(inner, "name", getattr(inner, "rest", None)), str):
            bound.add(name)
    local = frozenset(bound - outer - declared_global)
    return Scope(local, frozenset(declared_global), is_generator)


def _own_nodes(roots: list[Any]) -> Iterator[Any]:
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, gast.comprehension):
            pending.extend([node.iter, *node.ifs])
        elif isinstance(node, gast.BinOp):  # most of a long function
            pending += node.left, node.right
        elif not isinstance(node, _CLOSED):
            pending.extend(gast.iter_child_nodes(node))


def always_exits(statements: list[Any]) -> bool:
    """Whether control never runs past the last of these statements."""
    last = statements[-1] if statements else None
    if isinstance(last, gast.If):
        return always_exits(last.body) and always_exits(last.orelse)
    if isinstance(last, gast.Match):
        final = last.cases[-1]
        catches_all = isinstance(final.pattern, gast.MatchAs) and final.pattern.pattern is None
        is_exhaustive = catches_all and final.guard is None
        return is_exhaustive and all(always_exits(case.body) for case in last.cases)
    if isinstance(last, gast.With):
        return always_exits(last.body)
    if isinstance(last, gast.While | gast.For):
        test = getattr(last, "test", None)
        endless = isinstance(test, gast.Constant) and bool(test.value)
        return (endless or always_exits(last.orelse)) and not _breaks(last.body)
    return isinstance(last, gast.Return | gast.Raise | gast.Break | gast.Continue)


def only_yields_plainly(function: Any) -> bool:
    """Whether the generator has no yield in a `try` or `with`, which act while it is suspended."""
    if not isinstance(function, gast.FunctionDef):
        return False
    nodes = list(_own_nodes(function.body))
    guarded = _own_nodes([node for node in nodes if isinstance(node, gast.Try | gast.With)])
    return not any(isinstance(node, gast.Yield | gast.YieldFrom) for node in guarded)


def _breaks(statements: list[Any]) -> bool:
    return any(isinstance(node, gast.Break) for node in _own_nodes(statements))


def jumps(statements: list[Any]) -> bool:
    """Whether there is a `return`, `break` or `continue` in them."""
    return any(
        type(node) in (gast.Return, gast.Break, gast.Continue) for node in _own_nodes(statements)
    )
