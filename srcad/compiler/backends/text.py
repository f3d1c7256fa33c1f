"""Turns users' text into names, comments and strings from which it cannot escape."""

import functools
import keyword
import unicodedata
from collections.abc import Container

LINE_LENGTH = 100
INDENT = "    "


@functools.lru_cache(maxsize=1024)
def identifier(text: str) -> str:
    """The closest valid name: `layer_w` for `layer['w']`."""
    # The parser normalises names, so two spellings could otherwise be one variable.
    name = unicodedata.normalize("NFKC", text)
    if not name.isidentifier():
        words = "".join(char if f"_{char}".isidentifier() else " " for char in name).split()
        name = "_".join(words) or "value"
        if not name.isidentifier():
            name = f"item_{name}"
    is_special = keyword.iskeyword(name) or (name.startswith("__") and name.endswith("__"))
    return f"{name.strip('_') or 'value'}_" if is_special else name


def unused_name(stem: str, taken: Container[str]) -> str:
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name


def printable(text: str) -> str:
    """`text` with line breaks and other control characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _escaped(text: str) -> str:
    return printable(text.replace("\\", "\\\\"))


def string_literal(text: str) -> str:
    return repr(text) if '"' in text else f'"{_escaped(text)}"'


def docstring_lines(text: str) -> list[str]:
    """The lines of a triple-quoted string, not yet indented."""
    text = text.encode(errors="backslashreplace").decode()  # a docstring must be valid UTF-8
    lines = [_escaped(line.rstrip()) for line in text.strip().split("\n")]
    if any('"""' in line for line in lines) or lines[-1].endswith('"'):
        lines = [line.replace('"', '\\"') for line in lines]
    lines[0] = f'"""{lines[0]}'
    return [f'{lines[0]}"""'] if len(lines) == 1 else [*lines, '"""']
