"""Finds the `if` statements that guard a last-value cache.

    if np.array_equal(x, self.last_x):
        return self.last_y
    self.last_x, self.last_y = x.copy(), expensive(x)

The test compares a value with a place, and the code that it guards stores that value there.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import gast

from srcad.sources.finding import Source
from srcad.sources.places import Place, Scope, Store, overlap, own_nodes

_EQUALITIES = (gast.Eq, gast.NotEq, gast.Is, gast.IsNot)


class CacheGuard(NamedTuple):
    sought: tuple[Place, ...]  # `x`
    key: Place  # `self.last_x`
    stored: tuple[Place, ...]  # `self.last_x` and `self.last_y`


@functools.lru_cache(maxsize=4096)
def cache_guards(tree: Any, source: Source) -> dict[Any, list[CacheGuard]]:
    """The guards in a function of this source, by their `if` statement."""
    if isinstance(tree, gast.Lambda):
        return {}
    scope = Scope(tree, source)
    branches = (node for node in scope.nodes if isinstance(node, gast.If))
    return {node: found for node in branches if (found := list(_guards_of(node, scope)))}


def _guards_of(branch: Any, scope: Scope) -> Iterator[CacheGuard]:
    for left, right, where in _comparisons(branch.test, scope):
        for sought, known in ((left, right), (right, left)):
            key, sources = where.place(known), where.sources(sought)
            if key is None or not sources or any(overlap(key, each) for each in sources):
                continue
            is_written = any(overlap(key, place) for place in scope.written)
            stores = _guarded_stores(branch, scope) if is_written else []
            if any(overlap(key, each.place) and _is_from(each, sources) for each in stores):
                stored = dict.fromkeys(each.place for each in (*stores, *_flagged(stores, scope)))
                yield CacheGuard(tuple(where.reads(sought)), key, tuple(stored))


def _comparisons(test: Any, scope: Scope) -> Iterator[tuple[Any, Any, Scope]]:
    """The pairs of expressions that a test may find equal, also in a helper that it calls."""
    roots, seen = [test], set()
    for root in roots:
        for node in own_nodes([root]):
            if isinstance(node, gast.Compare) and isinstance(node.ops[0], _EQUALITIES):
                yield node.left, node.comparators[0], scope
            elif isinstance(node, gast.BinOp) and isinstance(node.op, gast.Sub):
                yield node.left, node.right, scope
            elif isinstance(node, gast.Call) and len(node.args) > 1:
                if getattr(node.func, "id", None) != "isinstance":
                    yield node.args[0], node.args[1], scope
            elif (value := scope.definition(node)) and value not in seen:
                seen.add(value)
                roots.append(value)
            if callee := scope.callee(node):
                for each in callee.nodes:
                    if isinstance(each, gast.Return) and each.value:
                        yield from _comparisons(each.value, callee)


def _guarded_stores(branch: Any, scope: Scope) -> list[Store]:
    """Those in its arms; and if an arm returns, those after it."""
    nodes = list(own_nodes([*branch.body, *branch.orelse]))
    if any(isinstance(node, gast.Return) for node in nodes):
        nodes += [node for node in scope.nodes if getattr(node, "lineno", 0) > branch.end_lineno]
    return list(scope.stores(nodes))


def _is_from(store: Store, sources: list[Place]) -> bool:
    return any(overlap(a, b) for a in store.scope.sources(store.value) for b in sources)


def _flagged(stores: list[Store], scope: Scope) -> Iterator[Store]:
    """What is stored elsewhere on seeing a flag, where the guard only sets `self.dirty = True`."""
    flags = {each.place for each in stores if isinstance(each.value, gast.Constant)}
    for each in (scope, *filter(None, map(scope.callee, scope.nodes))) if flags else ():
        for node in each.nodes:
            if isinstance(node, gast.If) and not flags.isdisjoint(each.reads(node.test)):
                yield from _guarded_stores(node, each)
