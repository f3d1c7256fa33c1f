"""What a function's calls and operators resolve to, as far as is known without running it."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import operator
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from srcad.api.derivative import Derivative
from srcad.inspection.definitions import bare_definition, outside_values
from srcad.libraries import is_library, module_of

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_UNKNOWN = object()


@dataclass(frozen=True)
class Use:
    """One operation. A method of an unknown object is taken for an array's."""

    callee: Any
    line: int
    # The first line of the statement that it is in.
    statement: int
    text: str


def underlying(function: Any) -> Any:
    """The Python function inside a partial, a method, a callable object or a derivative."""
    seen = set()
    while id(function) not in seen:
        seen.add(id(function))
        if isinstance(function, Derivative):
            function = function.function
        elif isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, MethodType | staticmethod | classmethod):
            function = function.__func__
        elif isinstance(
            call := inspect.getattr_static(type(function), "__call__", 0), FunctionType
        ):
            function = call
    return function


def is_users(callee: Any) -> bool:
    body = underlying(callee)
    return isinstance(body, FunctionType) and not is_library(module_of(body))


def resolved(node: ast.expr, known: dict[str, Any]) -> Any:
    """What a dotted name stands for, or None."""
    found = _value(node, known)
    return None if found is _UNKNOWN else found


def owner_of(function: Any) -> Any:
    """What a method or callable object has for `self`; None for anything else."""
    while isinstance(function, Derivative | functools.partial):
        function = function.function if isinstance(function, Derivative) else function.func
    if isinstance(function, MethodType):
        return function.__self__
    return None if underlying(function) is function else function


def uses_in(function: FunctionType, owner: Any = None) -> list[Use]:
    """The operations of a function in the order in which they run. Raises `NoSource`."""
    code = function.__code__
    local = {*code.co_varnames, *code.co_cellvars}
    known = {k: v for k, v in (vars(builtins) | outside_values(function)).items() if k not in local}
    if owner is not None and code.co_argcount:
        known[code.co_varnames[0]] = owner
    found = []
    pending: list[tuple[ast.AST, int]] = [
        (each, each.lineno) for each in bare_definition(function).body
    ]
    while pending:
        node, statement = pending.pop()
        statement = node.lineno if isinstance(node, ast.stmt) else statement
        pending += [(child, statement) for child in ast.iter_child_nodes(node)]
        if isinstance(node, ast.expr | ast.AugAssign) and callable(callee := _callee(node, known)):
            # An operation runs after those inside it, which end no later and start no earlier.
            order = node.end_lineno, node.end_col_offset, -node.lineno, -node.col_offset
            found.append((order, Use(callee, node.lineno, statement, _brief(node))))
    return [use for _, use in sorted(found, key=lambda pair: pair[0])]


def _callee(node: ast.AST, known: dict[str, Any]) -> Any:
    if isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant):
        return None
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.AugAssign):
        return _OPERATORS.get(type(node.op))
    if isinstance(node, ast.Compare):
        return _OPERATORS.get(type(node.ops[0]))
    if not isinstance(node, ast.Call):
        return None
    callee = _value(node.func, known)
    if callee is _UNKNOWN and isinstance(node.func, ast.Attribute):
        return getattr(np.ndarray, node.func.attr, None)
    return callee


def _value(node: ast.expr, known: dict[str, Any]) -> Any:
    """What a dotted name stands for. No property or other code of the user's runs."""
    if isinstance(node, ast.Name):
        return known.get(node.id, _UNKNOWN)
    if not isinstance(node, ast.Attribute) or (owner := _value(node.value, known)) is _UNKNOWN:
        return _UNKNOWN
    if owner is np or isinstance(owner, np.ufunc):
        return getattr(owner, node.attr, _UNKNOWN)
    found = inspect.getattr_static(owner, node.attr, _UNKNOWN)
    is_method = isinstance(found, FunctionType) and not isinstance(owner, ModuleType | type)
    if is_method and node.attr not in getattr(owner, "__dict__", ()):
        return MethodType(found, owner)
    return found


def _brief(node: ast.AST) -> str:
    """The operation, with `...` for each operand that is more than a name or a subscript."""

    def operand(part: ast.expr) -> ast.expr:
        is_simple = isinstance(part, ast.Name | ast.Constant | ast.Subscript | ast.Attribute)
        is_short = is_simple and sum(1 for _ in ast.walk(part)) < 20
        return part if is_short else ast.Constant(...)

    if isinstance(node, ast.BinOp):
        node = ast.BinOp(operand(node.left), node.op, operand(node.right))
    elif isinstance(node, ast.UnaryOp):
        node = ast.UnaryOp(node.op, operand(node.operand))
    elif isinstance(node, ast.AugAssign):
        node = ast.AugAssign(node.target, node.op, operand(node.value))
    elif isinstance(node, ast.Compare):
        node = ast.Compare(operand(node.left), node.ops, [*map(operand, node.comparators)])
    elif isinstance(node, ast.Call):
        named = [ast.keyword(each.arg, operand(each.value)) for each in node.keywords]
        node = ast.Call(node.func, [*map(operand, node.args)], named)
    return ast.unparse(node)
