"""The operations that a `Store` can combine by."""

import numpy as np

from srcad.compiler.affine.forms import DType
from srcad.compiler.backends.native.loops.indices import Atom, constant


def identity_of(operation: str, dtype: DType) -> Atom:
    """The number that leaves every other unchanged."""
    if operation in ("maximum", "minimum"):
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            return constant(low if operation == "maximum" else high, dtype)
        if dtype.kind == "f":
            return constant(-np.inf if operation == "maximum" else np.inf, dtype)
    return constant(operation in ("multiply", "bitwise_and", "minimum"), dtype)


def neutral(operation: str, dtype: DType) -> Atom:
    """As `identity_of`, and it keeps even the sign of a zero."""
    is_sum = operation == "add" and dtype.kind == "f"
    return constant(-0.0, dtype) if is_sum else identity_of(operation, dtype)
