"""Makes generated text stand on NumPy, SciPy, the standard library and `srcad.runtime` alone."""

from __future__ import annotations

import ast
import importlib
import textwrap
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.backends.generated import Module
from srcad.compiler.backends.text import LINE_LENGTH, printable, string_literal
from srcad.inspection.exporting.bundle import Bundle, is_data, is_importable
from srcad.runtime import primitives, session

_LONGEST_LITERAL = 200


def comment(text: str) -> str:
    lines = textwrap.wrap(printable(text), LINE_LENGTH - 2, break_long_words=False)
    return "".join(f"# {line}\n" for line in lines)


def outside_names(module: Module, tree: ast.Module) -> dict[str, Any]:
    """The objects that generated code imports or is given, by its names for them."""
    found = dict(module.constants)
    for node in tree.body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                found[alias.asname or name] = importlib.import_module(name)
        elif isinstance(node, ast.ImportFrom):
            home = __import__(node.module or "", fromlist=[alias.name for alias in node.names])
            found |= {alias.asname or alias.name: getattr(home, alias.name) for alias in node.names}
    return found


def own_names(tree: ast.AST) -> set[str]:
    """The variables and parameters in it."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    found = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
    return found | {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}


class Linker(Bundle):
    """Where an exported module copies an object, this imports it or recalls it."""

    def __init__(self, module: Module, reserved: Iterable[str] = ()) -> None:
        self.tree, self.lines = ast.parse(module.text), module.text.splitlines()
        self.definitions = [node for node in self.tree.body if isinstance(node, ast.FunctionDef)]
        super().__init__({*module.names, *reserved, *own_names(self.definitions[0])})
        self.taken |= own_names(self.tree)
        self.define(outside_names(module, self.tree))

    def _define(self, name: str, target: Any) -> None:
        if is_importable(target):
            super()._define(name, target)
        elif home := _runtime_home(target):
            self.imported.append((home, target.__name__, name))
        else:
            self.data.append(f"{name} = {self.value(target, name)}\n")

    def value(self, target: Any, name: str) -> str:
        """A literal if there is a short one. Any other object is recalled by this name."""
        is_small = type(target) is np.ndarray and 0 < target.size <= 16
        if is_small and target.dtype in (np.dtype(float), np.dtype(int), np.dtype(bool)):
            text = f"{self.text(np.array)}({self.text(target.tolist())})"
        else:
            text = self.text(target) if is_data(target) else ""
        if text and len(text) <= _LONGEST_LITERAL:
            return text
        number = session.remember(name, target)
        which = f", {number}" if number > 1 else ""
        return f"{self.text(runtime.recall)}({string_literal(name)}{which})"

    def heading(self) -> str:
        imports = ["\n".join(map(_import_text, group)) + "\n" for group in self.imports()]
        return "\n".join([*imports, *(["".join(self.data)] if self.data else [])])

    def body(self) -> str:
        return "\n".join(self.lines[self.definitions[0].lineno - 1 :]) + "\n"


def _runtime_home(target: Any) -> str | None:
    module = str(getattr(target, "__module__", ""))
    if not module.startswith("srcad.") or not isinstance(target, FunctionType | type):
        return None
    if vars(runtime).get(target.__name__) is target:
        return runtime.__name__
    if module.startswith(runtime.__name__):
        return module
    return primitives.__name__ if getattr(primitives, target.__name__, None) is target else None


def _import_text(node: ast.stmt) -> str:
    text = ast.unparse(node)
    if len(text) <= LINE_LENGTH or not isinstance(node, ast.ImportFrom):
        return text
    names = "".join(f"    {ast.unparse(alias)},\n" for alias in node.names)
    return f"from {node.module} import (\n{names})"
