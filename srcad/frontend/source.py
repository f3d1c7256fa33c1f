"""Finds the syntax tree of the code that really runs."""

import ast
import functools
import linecache
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import gast


class NoSource(Exception):
    """The function's source is missing, or is not what was compiled. The message says which."""


@dataclass(frozen=True, eq=False)
class Source:
    """`tree` is a gast `FunctionDef` or `Lambda` with the file's line numbers. It is shared."""

    tree: Any
    filename: str
    lines: list[str]


def find_source(function: FunctionType) -> Source:
    return _source_of(function.__code__, function.__code__.co_filename)


@functools.cache
def _source_of(code: CodeType, filename: str) -> Source:
    lines = linecache.getlines(filename)
    for node in ast.walk(_parse("".join(lines))):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            if first == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name:
                return Source(gast.ast_to_gast(node), filename, lines)
    raise NoSource(f"{code.co_qualname} has no source file")


_parse = functools.cache(ast.parse)
