"""Whether the caller has asked NumPy to raise, or to call back, at a floating-point error."""

import functools
import importlib

import numpy as np

# NumPy keeps its error state as one immutable object, which `errstate` and `seterr` replace.
# Guards ask on every call, and `np.geterr` alone takes as long as a small gradient.
_current_state = importlib.import_module("numpy._core.umath")._extobj_contextvar.get


def errors_are_watched() -> bool:
    return _is_watched(_current_state())


@functools.lru_cache(maxsize=8)
def _is_watched(state: object) -> bool:
    return any(action not in ("ignore", "warn") for action in np.geterr().values())
