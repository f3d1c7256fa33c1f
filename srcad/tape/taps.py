"""Names for `calc_gradient`: a function's own variables, and those of the functions it calls."""

from __future__ import annotations

import ast
import functools
import re
from types import CodeType, FunctionType
from typing import Any

import gast

from srcad.datatypes import dataclass
from srcad.rules import table
from srcad.rules.entry import Form, View
from srcad.sources.finding import find_source
from srcad.sources.flows import unpacked
from srcad.tape.values.classes import find

RESULT = "return"
_HAND_ON = (Form.COMPOSITE, Form.STRUCTURAL, Form.MEMORY)  # they may return what they are given
_CALLEE_NAME = re.compile(r"((?:\w+\.)*\w+)\.(\w+)(?:\[(-?\d+)\])?")


@dataclass(frozen=True)
class Tap:
    """`variable` in call number `index` of `callee`; without one, in the function itself."""

    text: str
    callee: str
    variable: str
    index: int

    @staticmethod
    def parse(text: str) -> Tap | None:
        if "." not in text:
            return Tap(text, "", text, 0)
        match = _CALLEE_NAME.fullmatch(text)
        return match and Tap(text, match[1], match[2], int(match[3] or -1))

    def is_in(self, function: Any, first_argument: Any) -> bool:
        """Whether this names `function`. An inherited method also goes by its object's class."""
        *scopes, name = self.callee.split(".")
        path = qualified_name(function).split(".")
        if path[-1] != name or path[-1 - len(scopes) : -1] == scopes:
            return path[-1] == name
        cls = type(first_argument)
        return scopes == [cls.__name__] and find(cls.__mro__, name) is function

    def is_always_new(self, function: FunctionType) -> bool:
        """Whether all that `function` assigns to it comes straight from arithmetic or NumPy.

        Otherwise it may be a value that the program has used before under another name.
        """
        if self.callee:
            return False
        nodes = list(gast.walk(find_source(function).tree))
        new = {
            id(part)
            for node in nodes
            for target in (node.targets if isinstance(node, gast.Assign) else ())
            for part, value in unpacked(target, node.value)
            if _makes_new(function, value) and (part is target or value is not node.value)
        } | {id(node.target) for node in nodes if isinstance(node, gast.AugAssign)}
        bindings = [
            node
            for node in nodes
            if isinstance(node, gast.Name)
            and node.id == self.variable
            and not isinstance(node.ctx, gast.Load)
        ]
        return bool(bindings) and all(id(node) in new for node in bindings)


def qualified_name(function: Any) -> str:
    """A decorator's wrapper borrows a `__name__`, so a Python function goes by its code."""
    if type(function) is FunctionType:
        return name_of_code(function.__code__)
    return str(function.__name__)


def name_of_code(code: CodeType) -> str:
    return code.co_qualname.replace("<locals>.", "")


def variables_of(code: CodeType) -> list[str]:
    return list(dict.fromkeys((*code.co_varnames, *code.co_cellvars, RESULT)))


@functools.lru_cache(maxsize=256)
def assigned_by_each_pass(loop: Any, function: Any) -> frozenset[str]:
    """The variables that the body of this loop always assigns, if all its passes always run."""
    exits = (gast.Break, gast.Continue, gast.Return)
    is_cut = any(isinstance(node, exits) for node in gast.walk(loop))
    if is_cut or any(isinstance(node, gast.Try | gast.With) for node in gast.walk(function)):
        return frozenset()
    assignments = (node for node in loop.body if isinstance(node, gast.Assign | gast.AugAssign))
    nodes = (node for statement in assignments for node in _targets(statement))
    return frozenset(node.id for node in nodes if isinstance(node, gast.Name))


def _targets(statement: Any) -> list[Any]:
    targets = statement.targets if isinstance(statement, gast.Assign) else [statement.target]
    return [part for target in targets for part in getattr(target, "elts", [target])]


def _makes_new(function: FunctionType, node: Any) -> bool:
    if not isinstance(node, gast.Call):
        return isinstance(node, gast.BinOp | gast.UnaryOp | gast.Constant)
    module, *attributes = ast.unparse(gast.gast_to_ast(node.func)).split(".")
    if module in variables_of(function.__code__) or module in function.__code__.co_freevars:
        return False
    found = function.__globals__.get(module)
    for attribute in attributes:
        found = getattr(found, "__dict__", {}).get(attribute)
    entry = table.builtin(found) if attributes else None
    return entry is not None and entry.form not in _HAND_ON and entry.view is View.NEVER
