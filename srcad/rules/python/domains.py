"""Where Python's own functions of numbers raise, so that compiled code can go to a handler."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

_LARGEST_EXPONENT = math.log(sys.float_info.max)


def is_negative(x: Any) -> Any:
    return x < 0


def is_not_positive(x: Any) -> Any:
    return x <= 0


def is_at_most_minus_one(x: Any) -> Any:
    return x <= -1


def is_beyond_one(x: Any) -> Any:
    return abs(x) > 1


def has_huge_exponential(x: Any) -> Any:
    return (x > _LARGEST_EXPONENT) & (x < math.inf)


def has_zero_divisor(x: Any, y: Any) -> Any:
    return y == 0


def is_outside(array: Any, index: Any) -> Any:
    return (index >= len(array)) | (index < -len(array))


# Each function raises the error wherever the test of its arguments is true.
FAILURES: dict[Any, tuple[type[Exception], Callable[..., Any]]] = {
    math.sqrt: (ValueError, is_negative),
    **dict.fromkeys((math.log, math.log2, math.log10), (ValueError, is_not_positive)),
    math.log1p: (ValueError, is_at_most_minus_one),
    **dict.fromkeys((math.asin, math.acos), (ValueError, is_beyond_one)),
    math.exp: (OverflowError, has_huge_exponential),
    **dict.fromkeys(
        (operator.truediv, operator.floordiv, operator.mod), (ZeroDivisionError, has_zero_divisor)
    ),
    operator.getitem: (IndexError, is_outside),
}
