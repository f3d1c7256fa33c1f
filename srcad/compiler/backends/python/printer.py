"""Prints statements with their comments, and records which user's line each line came from."""

import ast
import io
import textwrap
from typing import Any, TypeVar

import astunparse

from srcad.compiler.backends.text import INDENT, LINE_LENGTH, docstring_lines, printable
from srcad.compiler.ir.nodes import Origin

S = TypeVar("S", bound=ast.stmt)

_ROOM_FOR_A_CALL = 24
# More names than this share lines.
_MOST_LISTED = 12


class Comment(ast.stmt):
    def __init__(self, text: str) -> None:
        self.text = text


class Docstring(ast.stmt):
    def __init__(self, text: str) -> None:
        self.text = text


class Gap(ast.stmt):
    """A blank line."""


class MayRaise(ast.Expr):
    """An expression that is evaluated only in case it raises."""


def located(statement: S, origin: Origin | None) -> S:
    vars(statement)["origin"] = origin
    return statement


def origin_of(statement: ast.stmt) -> Origin | None:
    return getattr(statement, "origin", None)


def is_elif(orelse: list[ast.stmt]) -> bool:
    """Whether an `else` holds one `if` and at most a comment on it."""
    code = [statement for statement in orelse if not isinstance(statement, Comment)]
    return len(code) == 1 and isinstance(orelse[-1], ast.If)


def print_module(
    imports: list[list[ast.stmt]], definitions: list[ast.stmt]
) -> tuple[str, dict[int, Origin]]:
    body: list[ast.stmt] = []
    for group in imports:
        body += [Gap(), *group] if body else group
    for definition in definitions:
        body += [Gap(), Gap(), definition] if body else [definition]
    output = io.StringIO()
    printer = _Printer(body, output)
    return output.getvalue().removeprefix("\n"), printer.origins


def _bare(node: ast.expr) -> str:
    """An expression in a place where a tuple needs no brackets."""
    if isinstance(node, ast.Tuple) and len(node.elts) > 1:
        return ", ".join(map(_expression, node.elts))
    return _expression(node)


def _expression(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)


def wrapped(head: str, node: ast.expr, room: int, tail: str = "") -> list[str]:
    """`head`, the expression and `tail`, broken inside brackets if they do not fit in one line."""
    line = head + (_expression(node) if tail else _bare(node)) + tail
    if len(line) <= room or isinstance(node, ast.Name):
        return [line]
    opening, items, closing = _bracketed(node)
    if not opening:
        return [line] if tail else [f"{head}(", INDENT + _expression(node), ")"]
    inner = room - len(INDENT)
    joined = ", ".join(key + _expression(item) for key, item in items)
    if isinstance(node, ast.ListComp):
        (loop,) = node.generators
        lines = wrapped("", node.elt, inner) + wrapped(
            f"for {_bare(loop.target)} in ", loop.iter, inner
        )
    elif len(joined) <= inner:
        lines = [joined]
    elif all(
        not key and isinstance(item, ast.Name) and item.id.isidentifier() for key, item in items
    ):
        lines = textwrap.wrap(f"{joined},", max(inner, 1), break_long_words=False)
    else:
        lines = [line for key, item in items for line in wrapped(key, item, inner, ",")]
    return [head + opening, *(INDENT + line for line in lines), closing + tail]


def _bracketed(node: ast.expr) -> tuple[str, list[tuple[str, ast.expr]], str]:
    """An opening, the items that may go on lines of their own with their keys, and a closing."""
    if isinstance(node, ast.Call) and (node.args or node.keywords):
        opening = ast.unparse(ast.Call(node.func, [], []))[:-1]
        named = [(f"{each.arg}=" if each.arg else "**", each.value) for each in node.keywords]
        return opening, [*(("", item) for item in node.args), *named], ")"
    if isinstance(node, ast.List) and node.elts:
        return "[", [("", item) for item in node.elts], "]"
    if isinstance(node, ast.ListComp):
        return "[", [], "]"
    if isinstance(node, ast.Tuple) and len(node.elts) > 1:
        return "(", [("", item) for item in node.elts], ")"
    if isinstance(node, ast.Dict) and node.keys:
        keys = [f"{_expression(key)}: " if key else "**" for key in node.keys]
        return "{", [*zip(keys, node.values, strict=True)], "}"
    return "", [], ""


class _Printer(astunparse.Unparser):  # type: ignore[misc]
    """Expressions go to `ast.unparse`, which knows today's syntax and omits needless brackets."""

    def __init__(self, body: list[ast.stmt], output: io.StringIO) -> None:
        self.origins: dict[int, Origin] = {}
        self.origin: Origin | None = None
        self.line = 0
        super().__init__(body, output)

    @property
    def room(self) -> int:
        return LINE_LENGTH - len(INDENT) * int(self._indent)

    def dispatch(self, tree: Any) -> None:
        for node in tree if isinstance(tree, list) else [tree]:
            if isinstance(node, ast.expr | ast.arguments | ast.withitem):
                self.write(_expression(node))
            else:
                self.origin = origin_of(node)
                super().dispatch(node)

    def fill(self, text: str = "") -> None:
        self.line += 1
        if self.origin is not None:
            self.origins[self.line] = self.origin
        super().fill(text)

    def fill_value(self, head: str, node: ast.expr) -> None:
        for line in wrapped(head, node, self.room):
            self.fill(line)

    def fill_items(self, opening: str, items: list[str], closing: str) -> None:
        self.fill(opening)
        joined = ", ".join(items)
        if len(items) == 1 or len(INDENT + joined) <= self.room:
            self.fill(INDENT + joined)
        elif len(items) > _MOST_LISTED and all(map(str.isidentifier, items)):
            self.fill_names(joined)
        else:
            for item in items:
                self.fill(f"{INDENT}{item},")
        self.fill(closing)

    def suite(self, body: list[ast.stmt]) -> None:
        self.enter()
        self.dispatch(body)
        self.leave()

    def _Gap(self, node: Gap | None = None) -> None:
        self.line += 1
        self.write("\n")

    def _Comment(self, node: Comment) -> None:
        line = f"# {printable(node.text)}".rstrip()
        room = max(self.room, LINE_LENGTH // 2)
        self.fill(line if len(line) <= room else f"{line[: room - 3]}...")

    def _Docstring(self, node: Docstring) -> None:
        for line in docstring_lines(node.text):
            if line:
                self.fill(line)
            else:
                self._Gap()

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        names = [parameter.arg for parameter in node.args.args]
        line = f"def {node.name}({', '.join(names)})"
        if len(line) < self.room:
            self.fill(line)
        else:
            self.fill_items(f"def {node.name}(", names, ")")
        self.suite(node.body)

    def _Assign(self, node: ast.Assign) -> None:
        target = _bare(node.targets[0])
        is_long = (
            isinstance(node.targets[0], ast.Tuple) and len(target) > self.room - _ROOM_FOR_A_CALL
        )
        if is_long and len(f"{target} = {_bare(node.value)}") > self.room:
            self.fill("(")
            self.fill_names(target)
            target = ")"
        self.fill_value(f"{target} = ", node.value)

    def fill_names(self, names: str) -> None:
        for line in textwrap.wrap(
            f"{names},", max(self.room - len(INDENT), 1), break_long_words=False
        ):
            self.fill(INDENT + line)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        symbol = self.binop[type(node.op).__name__]
        self.fill_value(f"{_expression(node.target)} {symbol}= ", node.value)

    def _Delete(self, node: ast.Delete) -> None:
        self.fill_value(
            "del ", node.targets[0] if len(node.targets) == 1 else ast.Tuple(node.targets)
        )

    def _Expr(self, node: ast.Expr) -> None:
        self.fill_value("", node.value)

    def _MayRaise(self, node: MayRaise) -> None:
        self._Expr(node)
        self.write("  # can raise")

    def _Return(self, node: ast.Return) -> None:
        self.fill_value("return ", node.value or ast.Constant(None))

    def _For(self, node: ast.For) -> None:
        self.fill(f"for {_bare(node.target)} in {_expression(node.iter)}")
        self.suite(node.body)

    def _If(self, node: ast.If) -> None:
        self.fill(f"if {_expression(node.test)}")
        self.suite(node.body)
        while is_elif(node.orelse):
            *comments, following = node.orelse
            assert isinstance(following, ast.If)
            node = following
            self.dispatch(comments)
            self.origin = origin_of(node)
            self.fill(f"elif {_expression(node.test)}")
            self.suite(node.body)
        if node.orelse:
            self.origin = origin_of(node)
            self.fill("else")
            self.suite(node.orelse)
