"""The imports, data and helper functions of an exported module."""

from __future__ import annotations

import ast
import base64
import builtins
import collections
import sys
import textwrap
import zlib
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from srcad.compiler.backends.python.literals import is_plain_dtype, literal
from srcad.compiler.backends.python.symbols import Symbols, public_path
from srcad.compiler.backends.text import INDENT, LINE_LENGTH, identifier, unused_name
from srcad.inspection.definitions import bare_definition, outside_values
from srcad.libraries import is_library
from srcad.sources.finding import NoSource

_LONGEST_LISTED_ARRAY = 64


class Unexportable(Exception):
    """The message says what cannot go into a module, and what to do about it."""


class Bundle(Symbols):
    """Gives each object an expression, and collects the statements that those need.

    No name that it chooses is among `reserved`.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self.reserved = frozenset(reserved)
        self.taken = {*self.reserved, *vars(builtins)}
        self.imported: list[tuple[str, str, str]] = []  # module, member or "", and name
        self.helpers: list[str] = []
        self.data: list[str] = []
        self._names: dict[int, tuple[str, Any]] = {}

    def text(self, value: Any) -> str:
        return ast.unparse(self.expression(value))

    def expression(self, value: Any) -> ast.expr:
        cls = type(value)
        if cls is tuple or cls is list:
            return (ast.Tuple if cls is tuple else ast.List)([*map(self.expression, value)])
        if cls is dict:
            return ast.Dict([*map(self.expression, value)], [*map(self.expression, value.values())])
        if cls is slice:
            return self._call(slice, value.start, value.stop, value.step)
        if cls is frozenset or cls is set:
            return self._call(cls, sorted(value, key=repr))
        if value is NotImplemented:
            return ast.Name("NotImplemented")
        return literal(value, self)

    def builtin(self, name: str) -> ast.expr:
        return (
            ast.Attribute(self.constant(builtins), name) if name in self.reserved else _name(name)
        )

    def numpy(self, name: str) -> ast.expr:
        return ast.Attribute(self.constant(np), name)

    def reference(self, target: Any) -> ast.expr:
        path = public_path(target)
        if path is None or not _is_available(path[0]):
            return self.constant(target)
        module, first, *rest = path
        if module == "builtins":
            node = self.builtin(first)
        elif module in ("numpy.linalg", "numpy.fft", "numpy.random"):
            node = ast.Attribute(self.numpy(module.partition(".")[2]), first)
        else:
            node = ast.Attribute(self.constant(sys.modules[module]), first)
        for attribute in rest:
            node = ast.Attribute(node, attribute)
        return node

    def constant(self, target: Any, stem: str | None = None) -> ast.expr:
        """A global that holds `target`."""
        known = self._names.get(id(target))
        if known is not None and known[0] not in self.reserved:
            return _name(known[0])
        if isinstance(target, ModuleType):
            stem = "np" if target is np else target.__name__.rpartition(".")[2]
        stem = stem or getattr(target, "__name__", None) or type(target).__name__.upper()
        name = unused_name(identifier(str(stem)), self.taken)
        self.define({name: target})
        return _name(name)

    def define(self, targets: dict[str, Any]) -> None:
        """Makes globals with exactly these names."""
        self.taken.update(targets)
        self._names.update({id(target): (name, target) for name, target in targets.items()})
        for name, target in targets.items():
            self._define(name, target)

    def _define(self, name: str, target: Any) -> None:
        path = public_path(target) if callable(target) else None
        if isinstance(target, ModuleType):
            if not _is_available(target.__name__):
                raise Unexportable(f"it needs the module {target.__name__}")
            package, _, member = target.__name__.rpartition(".")
            self.imported.append((package, member, name) if package else (member, "", name))
        elif path and len(path) == 2 and _is_available(path[0]):
            self.imported.append((path[0], path[1], name))
        elif isinstance(target, FunctionType):
            self.helpers.append(self._function(name, target))
        elif isinstance(target, type) and _is_bare_exception(target):
            base = next(cls for cls in target.__mro__ if cls.__module__ == "builtins")
            self.helpers.append(f"class {name}({self.text(base)}):\n{INDENT}pass\n")
        elif (
            isinstance(target, type) and target.__bases__ == (tuple,) and hasattr(target, "_fields")
        ):
            self.helpers.append(self._named_tuple(name, target))
        elif type(target) is np.ndarray and is_plain_dtype(target.dtype):
            self.data.append(f"{name} = {self._array(target)}\n")
        elif path and _is_available(path[0]):
            self.data.append(f"{name} = {ast.unparse(self.reference(target))}\n")
        elif is_data(target):
            self.data.append(f"{name} = {self.text(target)}\n")
        elif type(target) is int:
            self.data.append(f"{name} = {target:#x}\n")
        else:
            raise Unexportable(
                f"it needs `{name}`, a {type(target).__name__}, which cannot be written as source"
            )

    def _call(self, function: Any, *args: Any) -> ast.expr:
        return ast.Call(self.reference(function), [*map(self.expression, args)], [])

    def _array(self, array: Any) -> str:
        if 0 < array.size <= _LONGEST_LISTED_ARRAY and array.dtype.char not in "gG":
            listed = ast.unparse(self._call(np.array, array.tolist(), array.dtype.type))
            return textwrap.fill(
                listed, LINE_LENGTH, subsequent_indent=INDENT, break_on_hyphens=False
            )
        packed = base64.b64encode(zlib.compress(array.tobytes())).decode()
        step = LINE_LENGTH - len(INDENT) - 4
        rows = [f'{INDENT}"{packed[k : k + step]}"' for k in range(0, len(packed), step)]
        layout = f'{INDENT}"{array.dtype.str}",\n{INDENT}{array.shape},'
        return f"{self.text(unpack_array)}(\n{layout}\n" + "\n".join(rows) + ",\n)"

    def _function(self, name: str, function: FunctionType) -> str:
        try:
            definition = bare_definition(function)
        except NoSource as error:
            raise Unexportable(f"it calls {function.__qualname__}, and {error}") from None
        outside, arguments = outside_values(function), definition.args
        for node in ast.walk(definition):
            _require_copyable(node, function)
        self.taken.update(function.__code__.co_varnames, function.__code__.co_cellvars)
        local = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        relinking = _Relinking(self, outside, local)
        definition.name, definition.body = name, [*map(relinking.visit, definition.body)]
        named = function.__kwdefaults__ or {}
        arguments.defaults = [*map(self._default, function.__defaults__ or ())]
        arguments.kw_defaults = [
            self._default(named[each.arg]) if each.arg in named else None
            for each in arguments.kwonlyargs
        ]
        return ast.unparse(definition) + "\n"

    def _named_tuple(self, name: str, cls: Any) -> str:
        defaults = tuple(cls._field_defaults.values())
        maker = self.text(collections.namedtuple)
        base = f"{maker}({name!r}, {cls._fields}, defaults={self.text(defaults)})"
        methods = []
        for key, member in vars(cls).items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if (
                isinstance(function, FunctionType)
                and function.__module__ == cls.__module__
                and key != "__annotate_func__"
            ):
                decorator = "" if function is member else f"@{type(member).__name__}\n"
                methods.append(textwrap.indent(decorator + self._function(key, function), INDENT))
        return f"class {name}({base}):\n" + ("\n".join(methods) or f"{INDENT}pass\n")

    def _default(self, value: Any) -> ast.expr:
        if type(value) is np.ndarray or (type(value) is tuple and not is_data(value, lists=False)):
            raise Unexportable("a function that it calls has an array for a default")
        return self.expression(value)

    def imports(self) -> list[list[ast.stmt]]:
        """The import statements in groups: the standard library, NumPy and SciPy, srcad."""
        groups: list[list[ast.stmt]] = [[], [], []]
        members: dict[str, list[ast.alias]] = {}
        for module, member, name in sorted(self.imported, key=lambda each: (bool(each[1]), each)):
            real = member or module
            alias = ast.alias(real, None if name == real else name)
            package = module.partition(".")[0]
            group = groups[0 if package in sys.stdlib_module_names else 1 + (package == "srcad")]
            if not member:
                group.append(ast.Import([alias]))
            elif module in members and not alias.asname:
                members[module].append(alias)
            else:
                names = [alias] if alias.asname else members.setdefault(module, [alias])
                group.append(ast.ImportFrom(module, names, 0))
        return [group for group in groups if group]


class _Relinking(ast.NodeTransformer):
    """Makes a copied function refer to the bundle's globals, in place of its own."""

    def __init__(self, bundle: Bundle, outside: dict[str, Any], local: set[str]) -> None:
        self.bundle, self.outside, self.local = bundle, outside, local

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self.outside:
            return node
        if not isinstance(node.ctx, ast.Load):
            raise Unexportable(f"a function that it calls both reads and assigns `{node.id}`")
        return self._global(self.outside[node.id], node.id)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        self.visit_Name(ast.Name(node.arg, ast.Store()))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self._hidden_module(node.value)
        if owner is None or not hasattr(owner, node.attr):
            return self.generic_visit(node)
        return self._global(getattr(owner, node.attr), node.attr)

    def _hidden_module(self, node: ast.expr) -> ModuleType | None:
        """The module that `node` names, if the exported code cannot import it."""
        found = None
        if isinstance(node, ast.Name):
            found = self.outside.get(node.id)
        elif isinstance(node, ast.Attribute):
            found = getattr(self._hidden_module(node.value), node.attr, None)
        return (
            found if isinstance(found, ModuleType) and not _is_available(found.__name__) else None
        )

    def _global(self, value: Any, stem: str) -> ast.expr:
        node = self.bundle.constant(value, stem)
        if isinstance(node, ast.Name) and node.id in self.local:
            name = unused_name(node.id, self.bundle.taken)
            self.bundle.define({name: value})
            return _name(name)
        return node


def _require_copyable(node: ast.AST, function: FunctionType) -> None:
    if isinstance(node, ast.Global | ast.Nonlocal):
        raise Unexportable(f"it calls {function.__qualname__}, which assigns outer variables")
    modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    if isinstance(node, ast.ImportFrom):
        modules = ["." * node.level + (node.module or "")]
    for module in modules:
        if not _is_available(module):
            raise Unexportable(f"it calls {function.__qualname__}, which imports {module}")


def is_data(value: Any, lists: bool = True) -> bool:
    """Whether the value is numbers and text, in containers that have a literal."""
    if type(value) in (tuple, frozenset) or (lists and type(value) in (list, set)):
        return all(is_data(item, lists) for item in value)
    if type(value) is dict:
        return lists and is_data([*value, *value.values()])
    if type(value) is slice:
        return is_data((value.start, value.stop, value.step))
    if type(value) is int:
        return value.bit_length() <= 256
    if isinstance(value, np.generic | np.dtype):
        dtype = value if isinstance(value, np.dtype) else value.dtype
        return is_plain_dtype(dtype) and dtype.char not in "gG"
    return value is None or value is ... or type(value) in (bool, float, complex, str, bytes, range)


def is_importable(target: Any) -> bool:
    """Whether NumPy, SciPy or the standard library offers the object by name."""
    if isinstance(target, ModuleType):
        return _is_available(target.__name__)
    path = public_path(target) if callable(target) else None
    return path is not None and _is_available(path[0])


def _is_available(module: str) -> bool:
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and is_library(package)
    return is_standard or package in ("numpy", "scipy")


def _is_bare_exception(cls: type) -> bool:
    own = [base for base in cls.__mro__ if base.__module__ != "builtins"]
    members = [member for base in own for member in vars(base).values()]
    return issubclass(cls, BaseException) and not any(map(callable, members))


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def unpack_array(dtype: str, shape: tuple[int, ...], packed: str) -> Any:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), dtype).reshape(shape).copy()
