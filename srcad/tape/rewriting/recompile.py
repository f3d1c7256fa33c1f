"""Compiles a changed body so that it runs in the scope of the function that it came from."""

from __future__ import annotations
import __future__

import ast
import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

import gast

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_SCOPE, _FUNCTION = "_srcad_scope", "_srcad_function"


def definition(name: str, arguments: Any, body: list[Any]) -> ast.FunctionDef:
    """A `def` without annotations or defaults, which the function object supplies."""
    function = ast.parse("def f(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.name = name
    function.args = gast.gast_to_ast(arguments)
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    function.body = [gast.gast_to_ast(statement) for statement in body]
    return function


def recompile(original: CodeType, arguments: Any, body: list[Any], *free: str) -> CodeType:
    """Code for `body` with the name, file and scope of `original`, and more `free` variables."""
    function = definition(_FUNCTION, arguments, body)
    function.lineno = function.end_lineno = original.co_firstlineno
    module = _enclose(function, (*original.co_freevars, *free), _enclosing_class(original))
    flags = original.co_flags & __future__.annotations.compiler_flag
    compiled: CodeType = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = next(inner for inner in nested_code(compiled) if inner.co_name == _FUNCTION)
    kept = _same_functions(code, original)
    code = _restore(code, kept, code.co_qualname, original.co_qualname)
    renamed: CodeType = code.replace(co_name=original.co_name)
    return renamed


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code compiled inside `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _enclosing_class(code: CodeType) -> str | None:
    """The class whose name mangles the private names in this code."""
    parts = code.co_qualname.split(".")
    for part, following in reversed(list(itertools.pairwise(parts))):
        if part.isidentifier() and following != "<locals>":
            return part
    return None


def _enclose(function: ast.FunctionDef, free: tuple[str, ...], owner: str | None) -> ast.Module:
    lines = [f"def {_SCOPE}():", *(f" {name} = None" for name in free)]
    if owner is not None and owner not in free:
        lines.append(f" global {owner}")
    lines.append(f" class {owner}: pass" if owner else " pass")
    module = ast.parse("\n".join(lines))
    scope: Any = module.body[0]
    (scope.body[-1] if owner else scope).body.append(function)
    return ast.fix_missing_locations(module)


def _is_function(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED) and code.co_name not in _COMPREHENSIONS


def _same_functions(code: CodeType, original: CodeType) -> dict[int, CodeType]:
    """The original code of each nested function, by the id of its new twin.

    With these put back, a nested function is the very one that a plain call makes.
    """
    new: defaultdict[Any, list[CodeType]] = defaultdict(list)
    old: defaultdict[Any, list[CodeType]] = defaultdict(list)
    for found, outer in ((new, code), (old, original)):
        for inner in filter(_is_function, nested_code(outer)):
            found[inner.co_name, inner.co_firstlineno, inner.co_freevars].append(inner)
    return {
        id(twin): inner
        for key, twins in new.items()
        if len(twins) == len(old[key])
        for twin, inner in zip(twins, old[key], strict=True)
    }


def _restore(item: Any, kept: dict[int, CodeType], prefix: str, true_prefix: str) -> Any:
    if isinstance(item, str) and item.startswith(prefix):
        return true_prefix + item.removeprefix(prefix)
    if not isinstance(item, CodeType):
        return item
    return kept.get(id(item)) or item.replace(
        co_consts=tuple(_restore(part, kept, prefix, true_prefix) for part in item.co_consts),
        co_qualname=_restore(item.co_qualname, kept, prefix, true_prefix),
    )
