"""Where the text of code that came from no file may still be found.

None of it is sure to be the code in question. Like any other text, it must be proven.
"""

import ast
import contextlib
import linecache
import os
import re
import stat
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

_COMMAND_OPTION = re.compile(r"-[a-zA-Z]*?c")
_MAGIC_CALLS = ("run_line_magic", "run_cell_magic")
_CONTINUATION = re.compile(r"[\s)\]}#]|(else|elif|except|finally)\b")
_LONGEST_STATEMENT = 1_000  # in lines


def typed_texts(code: CodeType) -> Iterator[str]:
    """Texts that may define `code`, newest first."""
    word = "lambda" if code.co_name == "<lambda>" else code.co_name
    if code.co_filename == "<string>":
        yield from (_command(argument) for argument in sys.orig_argv[1:] if word in argument)
    if code.co_filename == "<stdin>":
        yield _redirected_input()
    if code.co_filename in ("<stdin>", "<console>"):
        yield from _statements_at_prompt(word)
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        yield from (shell.transform_cell(text) for text in _magic_bodies() if word in text)


def _command(argument: str) -> str:
    """The text of `python -c TEXT`, which may also be written `-cTEXT`."""
    option = _COMMAND_OPTION.match(argument)
    return argument[option.end() :] if option else argument


def _redirected_input() -> str:
    """The file of `python < script.py`. A pipe keeps nothing of what has been read."""
    with contextlib.suppress(OSError, ValueError):
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode) and hasattr(os, "pread"):
            return os.pread(0, status.st_size, 0).decode()
    return ""


def _statements_at_prompt(word: str) -> Iterator[str]:
    """The prompt keeps each line in the history of `readline`, and compiles a statement alone."""
    readline = sys.modules.get("readline")
    count = readline.get_current_history_length() if readline else 0
    lines = [f"{readline.get_history_item(k + 1) or ''}\n" for k in range(count) if readline]
    for start in reversed(range(count)):
        if not lines[start][0].isspace():
            yield _statement(lines[start : start + _LONGEST_STATEMENT], word)


def _statement(lines: list[str], word: str) -> str:
    """The statement that starts these lines, if it holds `word`; else nothing."""
    for end, following in enumerate([*lines[1:], "end"], 1):
        if not _CONTINUATION.match(following) and not lines[end - 1].startswith("@"):
            text = "".join(lines[:end])
            return text if word in text else ""
    return ""


def _magic_bodies() -> Iterator[str]:
    """What IPython's `%time` and its kin compile: from those now running, then from past cells."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "IPython.core.magics.execution":
            yield from [each for each in frame.f_locals.values() if type(each) is str]
        frame = frame.f_back
    # IPython files each cell here, with no time of change, after it has made magics into calls.
    for entry in reversed(list(linecache.cache.values())):
        if len(entry) == 4 and entry[1] is None and "_magic(" in (cell := "".join(entry[2])):
            with contextlib.suppress(SyntaxError):
                for node in ast.walk(ast.parse(cell)):
                    if getattr(getattr(node, "func", None), "attr", None) in _MAGIC_CALLS:
                        last = node.args[-1:]  # type: ignore[attr-defined]
                        yield from [str(x.value) for x in last if isinstance(x, ast.Constant)]
