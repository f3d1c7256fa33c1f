"""Puts `break` back where the user wrote it, in place of a flag that is tested after a branch."""

import ast

from srcad.compiler.backends.python.printer import located, origin_of
from srcad.compiler.backends.python.syntax import negate


def break_directly(body: list[ast.stmt]) -> list[ast.stmt]:
    """For a loop body that ends in `if not flag: break`, where nothing else reads the flag."""
    match body:
        case [*rest, ast.If(ast.UnaryOp(ast.Not(), ast.Name(flag)), [ast.Break()], [])]:
            return _leave_unless(flag, rest) or body
    return body


def _leave_unless(flag: str, block: list[ast.stmt]) -> list[ast.stmt] | None:
    """The block with a `break` where it would clear the flag; None if it is not that plain."""
    for position in reversed(range(len(block))):
        statement, before, after = block[position], block[:position], block[position + 1 :]
        origin = origin_of(statement)
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(goes_on)) if name == flag:
                return before + after + ([] if goes_on else [located(ast.Break(), origin)])
            case ast.Assign([ast.Name(name)], test) if name == flag and not after:
                return [*before, located(ast.If(negate(test), [ast.Break()], []), origin)]
            case ast.If(test, then, orelse) if not after:
                first, second = _leave_unless(flag, then), _leave_unless(flag, orelse)
                if first is None or second is None or not (first or second):
                    return None
                if not first or (_leaves(second) and not _leaves(first)):
                    test, first, second = negate(test), second, first
                nested, following = ([], second) if _leaves(first) else (second, [])
                return [*before, located(ast.If(test, first, nested), origin), *following]
        if any(isinstance(node, ast.Name) and node.id == flag for node in ast.walk(statement)):
            return None
    return None


def _leaves(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Break)
