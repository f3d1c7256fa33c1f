"""Python's `max`, `min` and `math.fsum`, narrowed to plain numbers so that each has one rule."""

import math
from typing import Any


def largest(*numbers: Any) -> Any:
    """`max(*numbers)`."""
    return _prefer_float(max(numbers), numbers)


def smallest(*numbers: Any) -> Any:
    """`min(*numbers)`."""
    return _prefer_float(min(numbers), numbers)


def _prefer_float(chosen: Any, numbers: tuple[Any, ...]) -> Any:
    """An integer cannot carry its share of a tie's derivative, so an equal float stands in."""
    if hasattr(chosen, "__index__"):
        for number in numbers:
            if number == chosen and not hasattr(number, "__index__"):
                return number
    return chosen


def exact_sum(vector: Any) -> float:
    """`math.fsum(vector)`."""
    return math.fsum(vector)
