"""Adds to the general form the hooks by which loops and comprehensions run as pieces.

    if loop := sweep.loop(0, lambda: (total, x, xs)):
        for x in loop.passes(xs):
            if loop.is_due(0):
                total = sweep.iadd(total, x)

The lambda is never called. Its closure is how a piece reads and writes the variables.
"""

from typing import Any, NamedTuple

import gast

from srcad.libraries import is_installed
from srcad.sources.finding import Source
from srcad.tape.rewriting.regions import Region, names_in, regions
from srcad.tape.rewriting.rewrite import (
    DISPLAYS,
    Rewriter,
    constant,
    pattern_of,
    placed,
    variable,
)


class Host(NamedTuple):
    """The function that is rewritten, and where it is written."""

    tree: Any
    source: Source
    module: str


class Joiner(Rewriter):
    def __init__(self, sweep: str, watched: frozenset[str], host: Host) -> None:
        super().__init__(sweep, watched)
        self.host = host

    def block(self, statements: list[Any]) -> list[Any]:
        if is_installed(self.host.module):
            return super().block(statements)
        rewritten = super().block
        return [part for each in statements for part in (self.mark(each), *rewritten([each]))]

    def mark(self, statement: Any) -> Any:
        line = constant((self.host.source.filename, statement.lineno), statement)
        return placed(gast.Expr(self.through("line", statement, line)), statement)

    def region(self, method: str, node: Any) -> Any:
        number = len(regions)
        regions.append(Region(node, *self.host, self.watched))
        names = [variable(name, gast.Load(), node) for name in names_in(node)]
        nothing = gast.arguments([], [], None, [], [], None, [])
        scope = placed(gast.Lambda(nothing, placed(gast.Tuple(names, gast.Load()), node)), node)
        return self.through(method, node, constant(number, node), scope)

    def driven(self, node: Any, loop: str, opening: list[Any], **parts: Any) -> Any:
        body = list(opening)
        for position, statement in enumerate(node.body):
            is_due = self.through("is_due", statement, constant(position, statement), owner=loop)
            body.append(placed(gast.If(is_due, self.block([statement]), []), statement))
        start = gast.NamedExpr(variable(loop, gast.Store(), node), self.region("loop", node))
        return placed(
            gast.If(placed(start, node), [self.children(node, body=body, **parts)], []), node
        )

    def loop_name(self, node: Any) -> str:
        return f"{self.sweep}_loop_{node.lineno}_{node.col_offset}"

    def visit_For(self, node: Any) -> Any:
        loop = self.loop_name(node)
        is_unpacked = isinstance(node.target, DISPLAYS)
        pattern = [constant(pattern_of(node.target), node.iter)] if is_unpacked else []
        passes = self.through(
            "passes", node.iter, self.iterable(node.iter, loop), *pattern, owner=loop
        )
        return self.driven(node, loop, self.notices([node.target]), iter=passes)

    def iterable(self, node: Any, loop: str) -> Any:
        is_call = isinstance(node, gast.Call) and isinstance(node.func, gast.Name)
        if not is_call or node.func.id not in ("enumerate", "zip", "reversed"):
            return self.visit(node)
        span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
        function = self.through("wrapping", node, node.func, constant(span, node), owner=loop)
        return self.children(node, func=function, args=[self.iterable(a, loop) for a in node.args])

    def visit_While(self, node: Any) -> Any:
        loop = self.loop_name(node)
        tests = [self.through("ahead", node.test, owner=loop), self.condition(node.test)]
        return self.driven(node, loop, [], test=placed(gast.BoolOp(gast.And(), tests), node.test))

    def visit_Call(self, node: Any) -> Any:
        has_loop = any(isinstance(arg, gast.GeneratorExp | gast.ListComp) for arg in node.args)
        rewritten = super().visit_Call(node)
        return self.or_whole(node, rewritten) if has_loop else rewritten

    def visit_ListComp(self, node: Any) -> Any:
        return self.or_whole(node, self.children(node))

    def or_whole(self, node: Any, rewritten: Any) -> Any:
        """`(sweep.whole(...) or (rewritten,))[0]`."""
        choices = [self.region("whole", node), placed(gast.Tuple([rewritten], gast.Load()), node)]
        either = placed(gast.BoolOp(gast.Or(), choices), node)
        return placed(gast.Subscript(either, constant(0, node), gast.Load()), node)
