"""Lets recursive walks over deep syntax trees finish."""

import contextlib
import sys
import threading
from collections.abc import Iterator

# Python frames that the compiler may use beyond the recursion limit: some 1,500 levels of syntax.
_HEADROOM = 10_000
_lock = threading.RLock()


@contextlib.contextmanager
def headroom() -> Iterator[None]:
    """Room to walk a deep tree, however much of the stack the user's recursion has taken."""
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _HEADROOM)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def change_limit(frames: int) -> None:
    """Moves the recursion limit. Changes add up, so threads may make and undo them in any order."""
    with _lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)
