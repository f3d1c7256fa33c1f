"""Keeps generated code within the nesting that Python can compile."""

import ast

from srcad.compiler.backends.python.printer import Comment, Gap, is_elif, located, origin_of
from srcad.compiler.backends.text import unused_name
from srcad.errors import NotStatic

_DEEPEST_INDENT = 40  # the tokenizer stops at 100, and flattening still indents loops
_DEEPEST_LOOP = 20  # of `for`, `while` and `with`


def limit_nesting(statements: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    """Rewrites branches that nest too deeply as a flat series of guarded statements.

    A long `elif` chain nests like that once each test needs statements of its own.
    """
    return _Limiter(names).block(statements, 1, 0)


class _Limiter:
    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.count = 0

    def block(self, statements: list[ast.stmt], indent: int, loops: int) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            if isinstance(statement, ast.If) and indent >= _DEEPEST_INDENT:
                self.flatten(statement, None, result, loops)
                continue
            if isinstance(statement, ast.If):
                further = not is_elif(statement.orelse)
                statement.body = self.block(statement.body, indent + 1, loops)
                statement.orelse = self.block(statement.orelse, indent + further, loops)
            elif isinstance(statement, ast.For | ast.While | ast.With):
                if loops == _DEEPEST_LOOP:
                    raise NotStatic(f"its loops nest more than {_DEEPEST_LOOP} deep")
                statement.body = self.block(statement.body, indent + 1, loops + 1)
            result.append(statement)
        return result

    def flatten(
        self, branch: ast.If, guard: ast.expr | None, result: list[ast.stmt], loops: int
    ) -> None:
        taken = self.flag(guard, branch.test, branch, result)
        arms = [(taken, branch.body)]
        if branch.orelse:
            skipped = self.flag(guard, ast.UnaryOp(ast.Not(), taken), branch, result)
            arms.append((skipped, branch.orelse))
        for flag, statements in arms:
            run: list[ast.stmt] = []
            for statement in statements:
                if isinstance(statement, ast.If):
                    self.flatten(statement, flag, result, loops)
                    run = []
                elif run or not isinstance(statement, Comment | Gap):
                    if not run:
                        result.append(located(ast.If(flag, run, []), origin_of(branch)))
                    run += self.block([statement], _DEEPEST_INDENT, loops)
                else:
                    result.append(statement)

    def flag(
        self, guard: ast.expr | None, test: ast.expr, branch: ast.If, result: list[ast.stmt]
    ) -> ast.Name:
        self.count += 1
        name = ast.Name(unused_name(f"in_branch{self.count}", self.names))
        value = test if guard is None else ast.BoolOp(ast.And(), [guard, test])
        result.append(located(ast.Assign([name], value), origin_of(branch)))
        return name
