"""The texts that a code object may have been compiled from, and the definitions in them."""

import ast
import contextlib
import functools
import importlib.util
import linecache
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any

from srcad.sources.typed import typed_texts

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IMPORT = re.compile(r"\n[ \t]*(?:from +\S+ +)?import +(\([^)]*\)|.*)")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNREADABLE = (OSError, ImportError, SyntaxError, ValueError)


class SourceFile:
    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        # Not `splitlines`, which also breaks at form feeds and other characters in strings.
        self.lines = [f"{line}\n" for line in self.text.removesuffix("\n").split("\n")]

    def definition_at(self, first: int, last: int) -> Definition | None:
        """Parses only the `def` that starts on line `first` and has code up to line `last`."""
        if not 0 < first <= last <= len(self.lines):
            return None
        indent = _indent_of(self.lines[first - 1])
        while last < len(self.lines) and _continues(self.lines[last], indent):
            last += 1
        # Lines and columns stay as they are, which leaves multi-line strings alone.
        opening = "\n" * (first - 2) + "if 1:\n" if indent else "\n" * (first - 1)
        try:
            statement = ast.parse(opening + "".join(self.lines[first - 1 : last])).body[0]
        except (SyntaxError, ValueError, IndexError):
            return None
        if isinstance(statement, ast.If):
            statement = statement.body[0]
        return statement if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) else None

    @cached_property
    def likely_imports(self) -> frozenset[str]:
        """The words of what look like import statements, found without parsing the file."""
        return frozenset(re.findall(r"\w+", " ".join(_IMPORT.findall(f"\n{self.text}"))))

    @cached_property
    def tree(self) -> ast.Module:
        try:
            # This flag only adds to the grammar: a notebook's cell may use `await` at its top.
            flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            tree: ast.Module = compile(self.text, "<source>", "exec", flags, dont_inherit=True)
        except (SyntaxError, ValueError):
            return ast.Module([], [])
        return tree

    @cached_property
    def imports(self) -> frozenset[str]:
        """The names that import statements bind in the module's own scope."""
        names = set()
        pending: list[ast.AST] = [self.tree]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
            elif not isinstance(node, (*_SCOPES, ast.expr)):
                pending += ast.iter_child_nodes(node)
        return frozenset(names)

    @cached_property
    def definitions(self) -> dict[str, list[Definition]]:
        """Every function and lambda, by the name that its code would have."""
        found: defaultdict[str, list[Definition]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, Definition):
                found[getattr(node, "name", "<lambda>")].append(node)
        return dict(found)


def first_line(definition: Definition) -> int:
    decorators = getattr(definition, "decorator_list", [])
    return int(min(node.lineno for node in (definition, *decorators)))


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _continues(line: str, indent: int) -> bool:
    return _indent_of(line) > indent or line.lstrip()[:1] in ("", "#", ")", "]", "}")


_received: dict[str, dict[str, None]] = {}
file_of = functools.lru_cache(maxsize=8)(SourceFile)


def source_files(code: CodeType, namespace: dict[str, Any]) -> Iterator[SourceFile]:
    """What `linecache` remembers, which covers notebooks and doctests; then what is on disk now."""
    seen = {""}
    for read in (_remembered, _from_loader, _from_disk):
        text = ""
        with contextlib.suppress(*_UNREADABLE):
            text = read(code, namespace)
        if text not in seen:
            seen.add(text)
            yield file_of(text)
    yield from map(file_of, _received.get(code.co_qualname, ()))
    if is_typed_in(code):
        yield from map(file_of, filter(None, typed_texts(code)))


def receive(qualified_name: str, text: str) -> None:
    """Text that came with a function from another process. Like any other, it must be proven."""
    _received.setdefault(qualified_name, {})[text] = None


def _remembered(code: CodeType, namespace: dict[str, Any]) -> str:
    lines = linecache.getlines(code.co_filename)
    # From Python 3.13, what is typed at the prompt or given to `-c` is filed under its code.
    if not lines and (typed := getattr(linecache, "_getlines_from_code", None)):
        lines = typed(code)
    return "".join(lines)


def _from_loader(code: CodeType, namespace: dict[str, Any]) -> str:
    """Reaches into zip files."""
    loader = getattr(namespace.get("__spec__"), "loader", None)
    if is_typed_in(code) or not hasattr(loader, "get_data"):
        return ""
    return importlib.util.decode_source(loader.get_data(code.co_filename))  # type: ignore[union-attr]


def _from_disk(code: CodeType, namespace: dict[str, Any]) -> str:
    """The module knows where it is, though it be frozen or the working folder have changed."""
    if is_typed_in(code):
        return ""
    path = Path(code.co_filename)
    if not path.is_file():
        path = Path(str(namespace.get("__file__")))
    return importlib.util.decode_source(path.read_bytes()) if path.suffix != ".pyc" else ""


def is_typed_in(code: CodeType) -> bool:
    """Whether the code came from a string, such as `<stdin>`, and not from a file."""
    return code.co_filename.startswith("<") and not code.co_filename.startswith("<frozen ")
