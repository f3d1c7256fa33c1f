"""Finds the syntax tree of the code that really runs.

A file may have been edited since it was imported, and one line may hold several lambdas. So a
tree is accepted only if it compiles to the same instructions as the running code.
"""

import ast
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import gast

from srcad.datatypes import dataclass
from srcad.recursion import deep_recursion
from srcad.sources.files import (
    Definition,
    SourceFile,
    first_line,
    is_typed_in,
    source_files,
)
from srcad.sources.proof import behaviour, compile_like, enclosing_scopes, last_line

# After an edit has moved a function, this many of the nearest with its name are tried.
_NEIGHBOURS = 20
TOO_DEEP = "its syntax is nested too deeply: split expressions and elif chains of over 1,000 parts"


class NoSource(Exception):
    """The function's source is missing, or is not what was compiled. The message says which."""


@dataclass(frozen=True, eq=False)
class Source:
    """`tree` is a gast `FunctionDef` or `Lambda` with the line numbers of `lines`. It is shared."""

    tree: Any
    filename: str
    lines: list[str]
    # The innermost class around the function.
    class_name: str | None = None
    # The names that count as imported when it is compiled.
    imports: frozenset[str] = frozenset()

    def excerpt(self) -> str:
        """A file that holds only this definition, on the same lines."""
        first = first_line(self.tree)
        if isinstance(self.tree, gast.Lambda):
            text = ast.unparse(gast.gast_to_ast(self.tree)) + "\n"
        else:
            text = "".join(self.lines[first - 1 : self.tree.end_lineno])
        opening = "\n" * (first - 2) + "if 1:\n" if text[0].isspace() else "\n" * (first - 1)
        return opening + text + "".join(f"import {name}\n" for name in sorted(self.imports))

    def mangle(self, name: str) -> str:
        """What a name or attribute in `tree` stands for: `_Model__cache` for `__cache`."""
        owner = (self.class_name or "").lstrip("_")
        is_private = name.startswith("__") and not name.endswith("__")
        return f"_{owner}{name}" if owner and is_private else name


# Equal code objects may come from different files, so these are keyed by identity.
_sources: dict[int, Source] = {}


def find_source(function: FunctionType) -> Source:
    code = function.__code__
    if id(code) not in _sources:
        # The user saw any warnings about this text when it was first compiled.
        with deep_recursion(), warnings.catch_warnings(action="ignore"):
            try:
                source = _search(code, function.__globals__)
            except (RecursionError, MemoryError):
                raise NoSource(TOO_DEEP) from None
        _sources.setdefault(id(code), source)
        weakref.finalize(code, _sources.pop, id(code), None)
    return _sources[id(code)]


def _search(code: CodeType, namespace: dict[str, Any]) -> Source:
    has_text = False
    for file in source_files(code, namespace):
        has_text = True
        if proven := _proven_definition(code, file, namespace):
            tree = gast.ast_to_gast(proven[0])
            classes = [name for name, is_class in enclosing_scopes(code) if is_class]
            class_name = classes[-1] if classes else None
            return Source(tree, code.co_filename, file.lines, class_name, proven[1])
    raise NoSource(_reason(code, has_text))


def _proven_definition(
    code: CodeType, file: SourceFile, namespace: dict[str, Any]
) -> tuple[Definition, frozenset[str]] | None:
    wanted = behaviour(code)
    found: tuple[Definition, frozenset[str]] | None = None
    for definition, imports in _candidates(code, file, namespace):
        if found and first_line(definition) != first_line(found[0]):
            break
        compiled = compile_like(code, definition, imports, namespace)
        if compiled is not None and behaviour(compiled) == wanted:
            # Lambdas on one line may be alike in all but their columns.
            if code.co_name != "<lambda>" or compiled.co_linetable == code.co_linetable:
                return definition, imports
            found = found or (definition, imports)
    return found


def _candidates(
    code: CodeType, file: SourceFile, namespace: dict[str, Any]
) -> Iterator[tuple[Definition, frozenset[str]]]:
    """Definitions with the imports to compile them under, from the cheapest to the least likely.

    A notebook compiles each statement alone, as if nothing had been imported.
    """
    line = code.co_firstlineno
    if code.co_name != "<lambda>" and (quick := file.definition_at(line, last_line(code))):
        yield quick, file.likely_imports.intersection(namespace)
        yield quick, frozenset()
    named = file.definitions.get(code.co_name, [])
    for rank, definition in enumerate(sorted(named, key=lambda node: abs(first_line(node) - line))):
        if rank >= _NEIGHBOURS and first_line(definition) != line:
            return
        yield definition, file.imports
        if file.imports:
            yield definition, frozenset()


def _reason(code: CodeType, has_text: bool) -> str:
    if has_text and not is_typed_in(code):
        return (
            f"the text of {code.co_filename} is not the code that runs: the file has changed since "
            "it was imported, or a tool rewrote the function; reload the module or restart Python"
        )
    if is_typed_in(code):
        return (
            f"it was compiled from a string ({code.co_filename}) by `exec`, `eval` or piped input, "
            "so Python kept no source; define it in a file or in IPython"
        )
    return f"its source file {code.co_filename} cannot be read; restore it, or install the source"
