"""From named steps to the syntax tree of a function."""

import ast
from collections import defaultdict
from typing import Any

from srcad.compiler.backends.python.breaks import break_directly
from srcad.compiler.backends.python.literals import literal
from srcad.compiler.backends.python.nesting import limit_nesting
from srcad.compiler.backends.python.printer import Docstring, MayRaise, located
from srcad.compiler.backends.python.quoting import Built, quote_lines
from srcad.compiler.backends.python.steps import (
    Body,
    Branch,
    Break,
    Compute,
    Errstate,
    Moves,
    Release,
    Repeat,
    Step,
)
from srcad.compiler.backends.python.symbols import Symbols
from srcad.compiler.backends.python.syntax import negate
from srcad.compiler.backends.text import unused_name
from srcad.compiler.ir.nodes import UNDEFINED, Origin, Value, values_in
from srcad.kinds import Scalar


def build_definition(name: str, body: Body, symbols: Symbols) -> ast.stmt:
    function = body.function
    statements = _Builder(body, symbols).block(body.steps, (), None)
    statements = limit_nesting(statements, {node.id for node in body.names.values()})
    if function.doc.strip():
        statements.insert(0, Docstring(function.doc))
    parameters = [ast.arg(body.name(parameter).id) for parameter in function.params]
    fields: dict[str, Any] = {"args": ast.arguments([], parameters, None, [], [], None, [])}
    return ast.FunctionDef(name=name, body=statements, decorator_list=[], **fields)


def _must_be_bound(body: Body) -> set[Value]:
    """The variables that some statement copies or stores, and so reads even when undefined."""
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    pending = list(body.passed_on)
    for moves in body.moves:
        for target, source, node in zip(moves.targets, moves.sources, moves.nodes, strict=True):
            is_silent = isinstance(node, ast.Name) and node.id == body.name(target).id
            (sources[target] if is_silent else pending).extend(values_in(source))
    bound: set[Value] = set()
    while pending:
        value = body.variable(pending.pop())
        if value not in bound:
            bound.add(value)
            pending += sources[value]
    return bound


class _Builder:
    def __init__(self, body: Body, symbols: Symbols) -> None:
        self.body = body
        self.symbols = symbols
        self.bound = _must_be_bound(body)
        self.ignored = ast.Name(unused_name("_", {node.id for node in body.names.values()}))
        self.scalars = {
            node for value, node in body.names.items() if isinstance(value.kind, Scalar)
        }

    def block(self, steps: list[Step], errstate: Errstate, quoted: Origin | None) -> list[ast.stmt]:
        """`errstate` is in force around the block, and `quoted` is in the comment above it."""
        built: list[Built] = []
        for step in steps:
            inner = step.errstate or errstate
            if isinstance(step, Branch):
                statements = self.branch(step, inner)
            elif isinstance(step, Repeat):
                statements = [self.repeat(step, inner)]
            else:
                statements = self.simple(step)
            if statements:
                built.append((step, [located(each, step.origin) for each in statements]))
                if isinstance(statements[-1], ast.Raise):
                    break
        quote_lines(built, quoted, is_outermost=steps is self.body.steps)
        return self.group_by_errstate(built, errstate)

    def group_by_errstate(self, built: list[Built], outer: Errstate) -> list[ast.stmt]:
        # A step that does not care joins the block that the next one needs, if it is already open.
        wanted, upcoming = [], outer
        for step, _ in reversed(built):
            upcoming = upcoming if step.errstate is None else step.errstate
            wanted.append(upcoming)
        statements: list[ast.stmt] = []
        current, target = outer, statements
        for (step, own), state in zip(built, reversed(wanted), strict=True):
            if state != current:
                current, target = outer, statements
                if step.errstate and state != outer:
                    current, target = state, []
                    statements.append(located(self.errstate(step, target), step.origin))
            target += own
        return statements

    def errstate(self, step: Step, body: list[ast.stmt]) -> ast.stmt:
        settings = dict(step.errstate or ()).items()
        keywords = [ast.keyword(key, literal(mode, self.symbols)) for key, mode in settings]
        return ast.With(
            [ast.withitem(ast.Call(self.symbols.numpy("errstate"), [], keywords))], body
        )

    def branch(self, step: Branch, errstate: Errstate) -> list[ast.stmt]:
        quoted = step.origin if step.derived else None
        then = self.block(step.then, errstate, quoted)
        orelse = self.block(step.orelse, errstate, quoted)
        if then:
            return [ast.If(step.test, then, orelse)]
        if orelse:
            return [ast.If(negate(step.test), orelse, [])]
        return [] if isinstance(step.test, ast.Name | ast.Constant) else [MayRaise(step.test)]

    def repeat(self, step: Repeat, errstate: Errstate) -> ast.stmt:
        body = self.block(step.body, errstate, step.origin if step.derived else None)
        last = step.body[-1]
        if isinstance(last, Break) and last.is_only_reader:
            body = break_directly(body)
        if step.is_while:
            return ast.While(step.header, body or [ast.Pass()], [])
        names: list[ast.expr] = [*map(self.body.name, step.targets)] or [self.ignored]
        target = names[0] if len(names) == 1 else ast.Tuple(names)
        return ast.For(target, step.header, body or [ast.Pass()], [])

    def simple(self, step: Step) -> list[ast.stmt]:
        if isinstance(step, Moves):
            return self.moves(step)
        if isinstance(step, Break):
            return [ast.If(step.test, [located(ast.Break(), step.origin)], [])]
        if isinstance(step, Release):
            return [ast.Delete([ast.Name(name) for name in step.names])]
        assert isinstance(step, Compute)
        if step.only_checks:
            return [MayRaise(step.node)]
        if not step.targets:
            return [step.node if isinstance(step.node, ast.stmt) else ast.Expr(step.node)]
        names: list[ast.expr] = [self.body.name(target) for target in step.targets]
        if step.unpack:
            return [ast.Assign([ast.Tuple(names)], step.node)]
        return [self.assignment(self.body.name(step.targets[0]), step.node)]

    def assignment(self, target: ast.Name, node: ast.expr) -> ast.stmt:
        """On an array `x += y` would write to memory that others may share, so only scalars."""
        if isinstance(node, ast.BinOp) and target in self.scalars:
            if self.is_same_scalar(node.left, target):
                return ast.AugAssign(target, node.op, node.right)
            if isinstance(node.op, ast.Add) and self.is_same_scalar(node.right, target):
                return ast.AugAssign(target, node.op, node.left)
        return ast.Assign([target], node)

    def is_same_scalar(self, node: ast.expr, target: ast.Name) -> bool:
        return isinstance(node, ast.Name) and node in self.scalars and node.id == target.id

    def moves(self, step: Moves) -> list[ast.stmt]:
        """One assignment each, but a single tuple assignment for those that affect each other."""
        copies: list[tuple[ast.Name, ast.expr, set[str]]] = []
        for target, source, node in zip(step.targets, step.sources, step.nodes, strict=True):
            name = self.body.name(target)
            is_silent = isinstance(node, ast.Name) and node.id == name.id
            if not is_silent and (source is not UNDEFINED or target in self.bound):
                copies.append((name, node, {self.body.name(each).id for each in values_in(source)}))
        written = {name.id for name, _, _ in copies}
        read = {each for _, _, reads in copies for each in reads}
        statements: list[ast.stmt] = []
        targets: list[ast.expr] = []
        sources: list[ast.expr] = []
        for name, node, reads in copies:
            if name.id in read or reads & written:
                targets.append(name)
                sources.append(node)
            else:
                statements.append(ast.Assign([name], node))
        if targets:
            statements.append(ast.Assign([ast.Tuple(targets)], ast.Tuple(sources)))
        return statements
