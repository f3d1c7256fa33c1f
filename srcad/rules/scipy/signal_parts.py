"""Convolution in any number of axes, which the rules of `signal` and `ndimage` share."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.declare import multilinear


def whole_convolution(a: Any, b: Any, mode: str, method: str) -> Any:
    from scipy import signal  # slow to import, and not needed to read the rules

    return signal.convolve(a, b, mode, method)


def _convolved_kind(a: Any, b: Any, mode: str, method: str) -> Any:
    first, second = layouts.numeric(a), layouts.numeric(b)
    if first is None or second is None:
        return None
    return layouts.of_dtype(np.result_type(first.dtype, second.dtype), first.ndim)


@multilinear(whole_convolution, result=_convolved_kind)
def convolution_transposes(g: Any, out: Any, a: Any, b: Any, mode: str, method: str) -> Any:
    """For `mode` "full", or "valid" with `a` the larger."""
    if mode == "full":
        return (
            whole_convolution(g, np.flip(b), "valid", method),
            whole_convolution(g, np.flip(a), "valid", method),
        )
    return (
        whole_convolution(g, np.flip(b), "full", method),
        whole_convolution(np.flip(a), g, "valid", method),
    )
