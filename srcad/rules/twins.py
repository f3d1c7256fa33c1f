"""Lets a definition hand a call on to the source of the function that it stands for."""

import types
from typing import Any


def without_rule(function: Any) -> Any:
    """A twin of a Python function, which has no entry and so is differentiated as written."""
    parts = function.__code__, function.__globals__, function.__name__
    twin = types.FunctionType(*parts, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
