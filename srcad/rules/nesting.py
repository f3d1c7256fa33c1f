"""What the definitions of solvers ask of the compiler and of the tape."""

from collections.abc import Callable
from typing import Any


def is_on_tape() -> bool:
    """False in compiled code. A sweep answers this call itself."""
    return False


def call_back(solve: Callable[..., Any], like: Any, functions: Any, options: Any) -> Any:
    """In compiled code, a call without a derivative. Each function takes one value such as `like`.

    The result has to have the type and shape of `like` too, or the call is left to the tape.
    """
    return solve(**functions, **options)
