"""The interpreter's settings while the compiler works."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator

# Calls of the user's functions nest no deeper than this.
MAX_CALL_DEPTH = 3_000
# Python frames that the compiler may use beyond the recursion limit: some 1,500 levels of syntax.
_EXTRA_FRAMES = 10_000
# The compiler keeps most of what it makes, so frequent collections would find little.
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
# Held while anything is compiled. A fork waits for it, so that a child never inherits it taken.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Room to walk a deep tree, however much of the stack the user's recursion has taken."""
    with compiling:
        limit, (young, *older) = sys.getrecursionlimit(), gc.get_threshold()
        sys.setrecursionlimit(limit + _EXTRA_FRAMES)
        gc.set_threshold(young and max(young, _OBJECTS_BETWEEN_COLLECTIONS), *older)
        try:
            yield
        finally:
            gc.set_threshold(young, *older)
            sys.setrecursionlimit(limit)


def change_limit(frames: int) -> None:
    """Moves the recursion limit. Changes add up, so threads may make and undo them in any order."""
    with compiling:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)
