"""Generated Python source, and the functions that compiling exactly that text gives."""

import hashlib
import linecache
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

from srcad.compiler.ir.nodes import Origin
from srcad.datatypes import dataclass

_ORIGINS = "__origins__"


@dataclass(frozen=True, eq=False)
class Module:
    """Generated source. It defines the functions `names`, and needs `constants` as globals."""

    text: str
    names: tuple[str, ...]
    # From line numbers of `text`, which start at 1.
    origins: dict[int, Origin]
    constants: dict[str, Any]

    @property
    def filename(self) -> str:
        return filename_of(self.names[0], self.text)

    def load(self) -> Callable[..., Any]:
        """The first function."""
        return self.load_all()[0]

    def load_all(self) -> tuple[Callable[..., Any], ...]:
        namespace = {"__name__": "srcad.generated", _ORIGINS: self.origins, **self.constants}
        exec(compile_visibly(self.text, self.filename), namespace)
        return tuple(namespace[name] for name in self.names)


def filename_of(name: str, text: str) -> str:
    """What tracebacks call a generated text. Different texts never share a name."""
    return f"<srcad {name} {hashlib.blake2b(text.encode(), digest_size=4).hexdigest()}>"


def compile_visibly(text: str, filename: str) -> CodeType:
    """Compiles it so that tracebacks and debuggers show its lines."""
    # With no modification time, `linecache.checkcache` leaves the entry alone.
    linecache.cache[filename] = len(text), None, text.splitlines(True), filename
    return compile(text, filename, "exec", dont_inherit=True)


def note_origin(error: BaseException) -> None:
    """Names the user's line, on an error that came through generated code."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if origin := frame.f_globals.get(_ORIGINS, {}).get(line):
            error.add_note(f"generated from {origin.filename}:{origin.line}: {origin.text}")
