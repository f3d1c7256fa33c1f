"""Generated Python source, and the functions that compiling exactly that text gives."""

import hashlib
import linecache
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from srcad.ir.nodes import Origin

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
        """What tracebacks call this text. Different texts never share a name."""
        digest = hashlib.blake2b(self.text.encode(), digest_size=4).hexdigest()
        return f"<srcad {self.names[0]} {digest}>"

    def load(self) -> Callable[..., Any]:
        """The first function."""
        return self.load_all()[0]

    def load_all(self) -> tuple[Callable[..., Any], ...]:
        filename = self.filename
        # With no modification time, `linecache.checkcache` leaves the entry alone.
        linecache.cache[filename] = len(self.text), None, self.text.splitlines(True), filename
        namespace = {"__name__": "srcad.generated", _ORIGINS: self.origins, **self.constants}
        exec(compile(self.text, filename, "exec", dont_inherit=True), namespace)
        return tuple(namespace[name] for name in self.names)


def note_origin(error: BaseException) -> None:
    """Names the user's line, on an error that came through generated code."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if origin := frame.f_globals.get(_ORIGINS, {}).get(line):
            error.add_note(f"generated from {origin.filename}:{origin.line}: {origin.text}")
