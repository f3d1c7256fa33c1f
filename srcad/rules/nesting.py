"""What the definitions of solvers ask of the compiler."""

from collections.abc import Callable
from typing import Any


def is_compiled() -> bool:
    """True in compiled code, where the compiler answers this call itself."""
    return False


def call_back(solve: Callable[..., Any], like: Any, functions: Any, options: Any) -> Any:
    """In compiled code, a call without a derivative. Each function takes one value such as `like`.

    The result has to have the type and shape of `like` too, or the call is left to the tape.
    """
    return solve(**functions, **options)
