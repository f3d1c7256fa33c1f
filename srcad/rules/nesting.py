"""What the rules of solvers need from the layers above them, which fill these in on import."""

from collections.abc import Callable
from typing import Any

# `srcad.jvp`, for the slope of the user's function.
jvp: Callable[..., Any]

# How many derivatives are being taken of the code that is running now.
depth: Callable[[], int]
