"""Recovers `while test:` from a loop whose test is computed before it and again after each pass."""

import ast
import operator
from typing import Any

from srcad.compiler.backends.python.syntax import COMPARISONS

# For each loop variable, the expressions for its first value and its next, and its own name.
Carried = list[tuple[ast.expr, ast.expr, ast.Name]]

_COMPARE = {type(node): function for function, node in COMPARISONS.items()}


class _Different(Exception):
    pass


def common_test(first: ast.expr, again: ast.expr, carried: Carried) -> ast.expr | None:
    """The one test over the loop's variables that is `first` on entry and `again` after a pass."""
    if isinstance(first, ast.Constant) and first.value is True:
        first = _passed_on_entry(again, carried) or first
    try:
        test: ast.expr = _unify(first, again, carried)
    except _Different:
        return None
    return test


def _passed_on_entry(test: ast.expr, carried: Carried) -> ast.expr | None:
    """Finds `0 < 10`, which the compiler has folded, from `i < 10` and the first value of `i`."""
    if not isinstance(test, ast.Compare):
        return None
    firsts = {following: first for first, following, _ in carried}
    left, right = (firsts.get(side, side) for side in (test.left, test.comparators[0]))
    if not (isinstance(left, ast.Constant) and isinstance(right, ast.Constant)):
        return None
    compare = _COMPARE.get(type(test.ops[0]), operator.is_)
    return ast.Compare(left, test.ops, [right]) if compare(left.value, right.value) else None


def _unify(first: Any, again: Any, carried: Carried) -> Any:
    for initial, following, name in carried:
        if again is following and _is_same(first, initial):
            return name
    if first is again:
        return first
    if type(first) is not type(again) or isinstance(first, ast.Name):
        raise _Different
    if isinstance(first, list) and len(first) == len(again):
        return [_unify(a, b, carried) for a, b in zip(first, again, strict=True)]
    if isinstance(first, ast.AST):
        fields = ast.iter_fields(first)
        return type(first)(**{key: _unify(a, getattr(again, key), carried) for key, a in fields})
    if isinstance(first, list) or repr(first) != repr(again):
        raise _Different
    return first


def _is_same(a: Any, b: Any) -> bool:
    try:
        _unify(a, b, [])
    except _Different:
        return False
    return True


def substitute(node: Any, names: dict[ast.expr, ast.Name]) -> Any:
    """A copy of an expression with some of its variables replaced."""
    if isinstance(node, ast.Name):
        return names.get(node, node)
    if isinstance(node, list):
        return [substitute(item, names) for item in node]
    if isinstance(node, ast.AST):
        return type(node)(**{key: substitute(item, names) for key, item in ast.iter_fields(node)})
    return node
