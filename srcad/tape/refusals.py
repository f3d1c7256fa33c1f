"""Why a derivative cannot be had, and the message that says so.

A refusal is never raised inside the user's function, where an `except` clause could swallow it.
The sweep records it, and raises it afterwards if a derivative really needs that operation.
"""

from __future__ import annotations

import itertools
import linecache
import sys
from collections.abc import Sequence
from types import CodeType, FrameType

from srcad import context
from srcad.datatypes import dataclass
from srcad.errors import SrcadError, SrcadWarning
from srcad.libraries import is_library
from srcad.tape.rewriting import is_general

_LONGEST_CHAIN = 12
REGISTER_OR_STOP = (
    "Register a rule with srcad.register_gradient, or wrap the value in srcad.stop_gradient."
)

# The general-form frames on the stack, innermost first, each as its code and instruction offset.
Trail = tuple[tuple[CodeType, int], ...]


def trail() -> Trail:
    """Where the user's program now is. NumPy, SciPy and built-in rules are left out."""
    found: list[tuple[CodeType, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < _LONGEST_CHAIN:
        if is_general(frame.f_code) and not is_library(frame.f_globals.get("__name__")):
            found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(found)


@dataclass(frozen=True)
class Refusal:
    what: str
    cause: str
    way_out: str
    trail: Trail
    origins: int = 0
    kind: type[SrcadError] = SrcadError

    def error(self, names: Sequence[str]) -> SrcadError:
        """The error to raise. `names` are those of the differentiated arguments."""
        lines = [f"cannot differentiate {self.what}: {self.cause}"]
        if self.trail:
            lines = [f"{place(*self.trail[0])}: {lines[0]}", *quote(*self.trail[0])]
        for code, offset in self.trail[1:]:
            text = "".join(quote(code, offset)[:1]).strip()
            lines.append(f"  called from {place(code, offset)} in {code.co_name}: {text}")
        sources = [f"`{name}`" for bit, name in enumerate(names) if self.origins >> bit & 2]
        plural = "s" if len(sources) > 1 else ""
        depends = f"The value depends on argument{plural} {', '.join(sources)}. " if sources else ""
        return self.kind("\n".join([*lines, depends + self.way_out]).rstrip())


def _position(code: CodeType, offset: int) -> tuple[int, int | None, int | None, int | None]:
    line, end_line, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    return line or code.co_firstlineno, end_line, start, end


def place(code: CodeType, offset: int) -> str:
    return f"{code.co_filename}:{_position(code, offset)[0]}"


def warn(
    message: str, where: Trail, category: type[SrcadWarning] = SrcadWarning, lasts: bool = False
) -> None:
    """Warns at the user's line. One that `lasts` is shown even from another solver's function."""
    code, offset = where[0] if where else (warn.__code__, 0)
    context.warn(category, message, code.co_filename, _position(code, offset)[0], lasts)


def quote(code: CodeType, offset: int) -> list[str]:
    """The line of source, and under it carets that mark the operation."""
    line, end_line, start, end = _position(code, offset)
    text = linecache.getline(code.co_filename, line).rstrip()
    if not text:
        return []
    indent = len(text) - len(text.lstrip())
    # Columns count bytes of UTF-8.
    left = len(text.encode()[:start].decode(errors="ignore")) if start else indent
    right = len(text.encode()[:end].decode(errors="ignore")) if end_line == line else len(text)
    return [f"    {text.lstrip()}", "    " + " " * (left - indent) + "^" * max(right - left, 1)]
