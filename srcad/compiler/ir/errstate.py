"""NumPy's handling of floating-point errors: what the caller has chosen, and changes to it."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

# NumPy keeps its error state as one immutable object, which `errstate` and `seterr` replace.
# Guards ask on every call, and `np.geterr` alone takes as long as a small gradient.
_state = importlib.import_module("numpy._core.umath")._extobj_contextvar
_current_state = _state.get


def errors_are_watched() -> bool:
    """Whether NumPy is to raise, or to call back."""
    return _is_watched(_current_state())


@functools.lru_cache(maxsize=8)
def _is_watched(state: object) -> bool:
    return any(action not in ("ignore", "warn") for action in np.geterr().values())


def without_warnings(run: Callable[..., Any], *args: Any) -> Any:
    """Raises `FloatingPointError` where NumPy would warn, so that a second run can take over."""
    token = _state.set(_raising(_current_state()))
    try:
        return run(*args)
    finally:
        _state.reset(token)


@functools.lru_cache(maxsize=8)
def _raising(state: object) -> object:
    changes: Any = {error: "raise" for error, action in np.geterr().items() if action == "warn"}
    with np.errstate(**changes):
        return _current_state()
