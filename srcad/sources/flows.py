"""What each assignment in a function is computed from, and which tests decide whether it runs.

    if not np.array_equal(x, self.key):      `.value` comes from `x`, and `.key` decides that
        self.value = expensive(x)

It goes by names alone. An attribute, or a dict's constant key, is `.name` whoever owns it. A local
variable has its function's prefix, and a global or a closure's variable stands as it is.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import gast

from srcad.sources.finding import Source

Names = frozenset[str]

# The source of every parameter but `self`.
GIVEN = "(given)"
_NONE: Names = frozenset()
_FILLING = frozenset({"append", "appendleft", "add", "extend", "insert", "update", "fill"})
_TESTS = (gast.Compare, gast.BoolOp, gast.IfExp)
_EXITS = (gast.Return, gast.Break, gast.Continue)


class Flow(NamedTuple):
    target: str
    sources: Names
    conditions: Names


def called(name: str) -> str:
    """The target of a flow that says under which conditions `name` is called."""
    return f"{name}()"


def is_local(name: str) -> bool:
    return ":" in name


@functools.lru_cache(maxsize=4096)
def flows_in(source: Source, code: CodeType) -> Flows:
    return Flows(source, code)


class Flows:
    def __init__(self, source: Source, code: CodeType) -> None:
        self._source, self._locals = source, set(code.co_varnames) - set(code.co_cellvars)
        self._prefix = f"{id(source)}:"
        self.result, self.runs = f"{self._prefix}return", called(self._prefix)
        # The names that each line reads.
        self.lines: dict[int, set[str]] = collections.defaultdict(set)
        self._aliases: dict[str, set[str]] = collections.defaultdict(set)
        tree = source.tree
        given = (node.id for node in gast.walk(tree.args) if isinstance(node, gast.Name))
        self.parameters = {self.variable(name) for name in given if name in code.co_varnames}
        varied = self.parameters - {self.variable("self"), self.variable("cls")}
        self.flows = [Flow(name, frozenset({GIVEN}), _NONE) for name in varied]
        self.filled_parameters: set[str] = set()
        is_lambda = isinstance(tree, gast.Lambda)
        self._block([gast.Return(tree.body)] if is_lambda else tree.body, frozenset({self.runs}))
        self.names = frozenset().union(*self.lines.values(), (flow.target for flow in self.flows))

    def variable(self, name: str) -> str:
        name = self._source.mangle(name)
        return self._prefix + name if name in self._locals else name

    def _block(self, statements: list[Any], conditions: Names) -> Names:
        """Returns the conditions of what follows, which an early exit adds to."""
        for statement in statements:
            if isinstance(statement, gast.FunctionDef):
                self._inner_function(statement)
            elif not isinstance(statement, gast.AsyncFunctionDef | gast.ClassDef):
                conditions = self._statement(statement, conditions)
        return conditions

    def _inner_function(self, tree: Any) -> None:
        """It counts as part of this one, since it may not exist yet."""
        name = self.variable(tree.name)
        self.flows += [Flow(each, frozenset({GIVEN}), _NONE) for each in self._reads(tree.args)]
        self.flows.append(Flow(name, frozenset({self.result}), _NONE))
        self._block(tree.body, frozenset({called(name)}))

    def _statement(self, statement: Any, conditions: Names) -> Names:
        own, blocks = _parts(statement)
        nodes = [node for part in own for node in gast.walk(part)]
        tests = self._reads(*(node for node in nodes if isinstance(node, _TESTS)))
        inside = conditions | (self._reads(*own) if blocks else tests)
        # A search that fails raises, so what a `try` reads decides whether its handlers run.
        inside |= self._reads(*statement.body) if hasattr(statement, "handlers") else _NONE
        for part in own:
            for line in range(part.lineno, part.end_lineno + 1):
                self.lines[line] |= self._reads(part)
        for node in (statement, *nodes):
            for target, value in _writes(node):
                self._write(target, value, inside)
            if isinstance(node, gast.Call) and (name := self._name(node.func)):
                self.flows.append(Flow(called(name), _NONE, inside))
        if isinstance(statement, gast.Return):
            self.flows.append(Flow(self.result, self._reads(*own), inside))
        left = [self._block(block, inside) for block in blocks]
        exits = any(isinstance(node, _EXITS) for node in gast.walk(statement))
        return conditions.union(*left) if exits else conditions

    def _write(self, target: Any, value: Any, conditions: Names) -> None:
        is_rebound = isinstance(target, gast.Name) and isinstance(target.ctx, gast.Store)
        name = self._name(target)
        if is_rebound and name and (other := self._name(value)):
            self._aliases[name].add(other)
        # A property's setter is called, and a write into a list reaches its other names.
        names = (name, called(name), *(() if is_rebound else self._aliases[name])) if name else ()
        if not is_rebound:
            self.filled_parameters.update(self.parameters.intersection(names))
        self.flows += [Flow(each, self._reads(value), conditions) for each in names]

    def _name(self, node: Any) -> str | None:
        """The last name in `a.b["c"][i]`."""
        if isinstance(node, gast.Name):
            return self.variable(node.id)
        if isinstance(node, gast.Attribute):
            return f".{self._source.mangle(node.attr)}"
        if isinstance(node, gast.Constant) and isinstance(node.value, str):
            return f".{node.value}"
        if isinstance(node, gast.Subscript):
            is_field = isinstance(node.slice, gast.Constant) and isinstance(node.slice.value, str)
            return self._name(node.slice if is_field else node.value)
        return None

    def _reads(self, *roots: Any) -> Names:
        nodes = (node for root in roots for node in gast.walk(root))
        read = (node for node in nodes if not isinstance(getattr(node, "ctx", None), gast.Store))
        return frozenset(filter(None, map(self._name, read)))


def _parts(statement: Any) -> tuple[list[Any], list[list[Any]]]:
    """The statement's own expressions, and the blocks in it."""
    own: list[Any] = []
    blocks: list[list[Any]] = []
    pending = [statement]
    for node in pending:
        for _, value in gast.iter_fields(node):
            items = value if isinstance(value, list) else [value]
            if items and isinstance(items[0], gast.stmt):
                blocks.append(items)
                continue
            nodes = [item for item in items if isinstance(item, gast.AST)]
            own += [item for item in nodes if isinstance(item, gast.expr)]
            pending += [item for item in nodes if not isinstance(item, gast.expr)]
    return [part for part in own if hasattr(part, "lineno")], blocks


def _writes(node: Any) -> Iterator[tuple[Any, Any]]:
    """The targets that a node assigns or fills, each with an expression for what it gets."""
    if isinstance(node, gast.Assign):
        for target in node.targets:
            yield from unpacked(target, node.value)
    elif isinstance(node, gast.AugAssign | gast.AnnAssign | gast.NamedExpr) and node.value:
        yield node.target, node.value
    elif isinstance(node, gast.For | gast.comprehension):
        yield from unpacked(node.target, node.iter)
    elif isinstance(node, gast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", None))
        yield from ((each.value, node) for each in node.keywords if each.arg == "out")
        if name in _FILLING and isinstance(node.func, gast.Attribute):
            yield from ((node.func.value, value) for value in node.args)
            yield from ((gast.Constant(each.arg, None), each.value) for each in node.keywords)
        elif name == "copyto" and len(node.args) > 1:
            yield node.args[0], node.args[1]
        elif name in ("setattr", "__setattr__") and len(node.args) > 1:
            yield node.args[-2], node.args[-1]


def unpacked(target: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each single target in `target = value`, with the least part of `value` that it comes from."""
    if not isinstance(target, gast.Tuple | gast.List):
        yield getattr(target, "value", None) if type(target) is gast.Starred else target, value
        return
    is_spelled_out = isinstance(value, gast.Tuple) and len(value.elts) == len(target.elts)
    for position, part in enumerate(target.elts):
        yield from unpacked(part, value.elts[position] if is_spelled_out else value)
