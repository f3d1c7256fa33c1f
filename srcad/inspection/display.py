"""Highlighted code, for notebooks and terminals."""

from typing import Any

import pygments
from pygments.formatters import HtmlFormatter, TerminalFormatter
from pygments.lexers import LlvmLexer, PythonLexer

from srcad.inspection.sources import source


def as_html(derivative: Any) -> str:
    formatter = HtmlFormatter(noclasses=True)
    return str(pygments.highlight(source(derivative), PythonLexer(), formatter))


def for_terminal(text: str, stage: str) -> str:
    lexer = LlvmLexer() if stage == "llvm" else PythonLexer()
    return str(pygments.highlight(text, lexer, TerminalFormatter()))
