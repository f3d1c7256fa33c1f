"""The globals of a generated module: its imports, and constants that have no literal."""

import ast
import builtins
import inspect
import sys
from typing import Any, NamedTuple

import numpy as np

from srcad.compiler.backends.text import identifier, unused_name
from srcad.libraries import is_library

# Searched in order for objects that do not say where they are public, such as ufuncs.
_HOMES = (
    "builtins",
    "math",
    "cmath",
    "operator",
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "numpy.random",
    "numpy.lib.stride_tricks",
    "srcad.runtime",
    "scipy.special",
    "scipy.linalg",
    "scipy.stats",
)
_SHORT_NAMES = {"absolute": "abs", "conjugate": "conj"}


class Import(NamedTuple):
    """`from module import name`, or `import module` if there is no name."""

    module: str
    name: str = ""

    @property
    def usual_name(self) -> str:
        return self.name or ("np" if self.module == "numpy" else self.module)


def public_path(target: Any) -> tuple[str, ...] | None:
    """The module that offers an object, then the attributes that lead to it."""
    name = getattr(target, "__name__", None) or getattr(target, "name", None)
    if not isinstance(name, str):
        return None
    if isinstance(target, np.ufunc) and getattr(np, _SHORT_NAMES.get(name, ""), None) is target:
        return "numpy", _SHORT_NAMES[name]
    parts = str(getattr(target, "__module__", "")).split(".")
    packages = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
    for home in (*_HOMES, *(packages if is_library(parts[0]) else ())):
        if home in sys.modules and vars(sys.modules[home]).get(name) is target:
            return home, name
    owner = getattr(target, "__self__", None)
    if owner is None:
        owner = getattr(target, "__objclass__", None)
    if owner is not None and not inspect.ismodule(owner) and getattr(owner, name, None) == target:
        path = public_path(owner)
        return path and (*path, name)
    return None


class Symbols:
    """Hands out one `ast.Name` for each global. `choose_names` spells them all at the end."""

    def __init__(self) -> None:
        self._imports: dict[Import, ast.Name] = {}
        self._constants: dict[int, tuple[ast.Name, Any]] = {}
        self._references: dict[int, tuple[ast.expr, Any]] = {}

    def builtin(self, name: str) -> ast.expr:
        return self._imported(Import("builtins", name))

    def numpy(self, name: str) -> ast.expr:
        return ast.Attribute(self._imported(Import("numpy")), name)

    def reference(self, target: Any) -> ast.expr:
        """An object by its public name if it has one, or else as a constant."""
        if id(target) not in self._references:
            path = public_path(target)
            node = self._dotted(*path) if path else self.constant(target)
            self._references[id(target)] = node, target
        return self._references[id(target)][0]

    def declare_local(self, target: Any, name: str) -> None:
        """Says that the module itself defines this function."""
        self._references[id(target)] = ast.Name(name), target

    def constant(self, target: Any) -> ast.expr:
        if id(target) not in self._constants:
            name = getattr(target, "__name__", None)
            stem = name if isinstance(name, str) else type(target).__name__.upper()
            self._constants[id(target)] = ast.Name(identifier(stem)), target
        return self._constants[id(target)][0]

    def _imported(self, source: Import) -> ast.Name:
        if source not in self._imports:
            self._imports[source] = ast.Name(source.usual_name)
        return self._imports[source]

    def _dotted(self, module: str, *attributes: str) -> ast.expr:
        package, *inner = module.split(".")
        if package in ("builtins", "srcad"):
            source, attributes = Import(module, attributes[0]), attributes[1:]
        elif package == "numpy" and module in _HOMES:
            source, attributes = Import(package), (*inner, *attributes)
        elif inner:
            source = Import(*module.rsplit(".", 1))
        else:
            source = Import(module)
        node: ast.expr = self._imported(source)
        for attribute in attributes:
            node = ast.Attribute(node, attribute)
        return node

    def choose_names(self, taken: set[str]) -> set[str]:
        """Gives each global a name that is not `taken`, and returns those names."""
        used = set(taken)
        for source, node in self._imports.items():
            if node.id in used:
                node.id = unused_name("numpy" if source == Import("numpy") else f"{node.id}_", used)
            used.add(node.id)
        counts: dict[str, int] = {}
        for node, _ in self._constants.values():
            stem = node.id
            while node.id in used or hasattr(builtins, node.id):
                counts[stem] = counts.get(stem, 1) + 1
                node.id = f"{stem}_{counts[stem]}"
            used.add(node.id)
        return used - taken

    def constants(self) -> dict[str, Any]:
        return {node.id: target for node, target in self._constants.values()}

    def imports(self) -> list[list[ast.stmt]]:
        """The import statements in groups: the standard library, other libraries, srcad."""
        groups: list[list[ast.stmt]] = [[], [], []]
        members: dict[str, list[ast.alias]] = {}
        for source in sorted(self._imports, key=lambda source: (bool(source.name), source)):
            spelled, real = self._imports[source].id, source.name or source.module
            if source.module == "builtins" and spelled == real:
                continue
            alias = ast.alias(real, None if spelled == real else spelled)
            package = source.module.partition(".")[0]
            group = groups[0 if package in sys.stdlib_module_names else 1 + (package == "srcad")]
            if not source.name:
                group.append(ast.Import([alias]))
            elif source.module in members:
                members[source.module].append(alias)
            else:
                members[source.module] = [alias]
                group.append(ast.ImportFrom(source.module, members[source.module], 0))
        return [group for group in groups if group]
