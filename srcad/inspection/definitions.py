"""The definitions of Python functions as plain trees, to be printed or copied."""

import ast
import dis
from types import FunctionType
from typing import Any

import gast

from srcad.compiler.backends.text import identifier
from srcad.sources.finding import find_source
from srcad.tape.rewriting.recompile import nested_code


def bare_definition(function: FunctionType) -> ast.FunctionDef:
    """A new `def` without decorators or annotations. Raises `NoSource` if there is none."""
    tree = gast.gast_to_ast(find_source(function).tree)
    definition = ast.parse(f"def {identifier(function.__code__.co_name)}(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args = tree.args
    is_lambda = isinstance(tree, ast.Lambda)
    definition.body = (
        [ast.copy_location(ast.Return(tree.body), tree.body)] if is_lambda else tree.body
    )
    bare: ast.FunctionDef = _Unannotated().visit(definition)
    return ast.fix_missing_locations(bare)


class _Unannotated(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return ast.Pass()
        return ast.Assign([node.target], self.visit(node.value))


def outside_values(function: FunctionType) -> dict[str, Any]:
    """The globals and closure variables that a function reads, as they are now."""
    code, found = function.__code__, {}
    for inner in (code, *nested_code(code)):
        for instruction in dis.get_instructions(inner):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                found[name] = function.__globals__[name]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue  # not assigned yet
    return found
