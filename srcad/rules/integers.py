"""Constant integer operands, made safe for the arithmetic of a rule."""

from typing import Any

import numpy as np


def widened(x: Any) -> Any:
    """`x`, but signed and wide if it is a boolean, unsigned or short integer.

    Those wrap around under `x - 1` or `-x`, and NumPy takes their logarithm in low precision.
    """
    dtype = np.result_type(x)
    if dtype.kind in "bu" or (dtype.kind == "i" and dtype.itemsize < 4):
        return x + np.int64(0)
    return x


def or_zeros(tangent: Any, operand: Any) -> Any:
    """The tangent of an operand, which is None if that holds integers."""
    return np.zeros(np.shape(operand), np.float32) if tangent is None else tangent
