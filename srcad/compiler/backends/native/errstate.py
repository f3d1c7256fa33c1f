"""The floating-point errors that the caller has asked NumPy to act on.

Machine code raises none itself. Where any is watched, a second version tests the results of the
user's operations and abandons the call at the first that NumPy might report.
"""

import importlib
from collections.abc import Callable, Iterable

import numpy as np

Watched = frozenset[str]

# NumPy keeps its error state as one immutable object, which `errstate` and `seterr` replace.
current_state: Callable[[], object] = importlib.import_module(
    "numpy._core.umath"
)._extobj_contextvar.get


def watched_errors() -> Watched:
    return frozenset(name for name, action in np.geterr().items() if not is_quiet(action))


def is_quiet(action: object) -> bool:
    return action in ("ignore", "warn")


def watched_within(watched: Watched, errstate: Iterable[tuple[str, str]]) -> Watched:
    """What is left inside `np.errstate` blocks, with these keywords, that ignore or warn."""
    named = {name for name, _ in errstate}
    return frozenset() if "all" in named else watched - named
