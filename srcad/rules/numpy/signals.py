"""Convolution and cross-correlation of vectors."""

from typing import Any

import numpy as np

from srcad.rules.conjugation import conjugated
from srcad.rules.declare import composite, multilinear


def _slid(g: Any, other: Any, operand: Any) -> Any:
    """The gradient of one operand of a full convolution. Zeros of `g` cancel NaN in the other."""
    kernel = np.ravel(other)[::-1]
    finite = np.isfinite(kernel)
    gradient = np.convolve(g, kernel, "valid")
    if not np.all(finite):
        clean = np.convolve(g, np.where(finite, kernel, 0), "valid")
        gradient = np.where(np.convolve(g != 0, ~finite, "valid"), gradient, clean)
    return gradient if np.ndim(operand) else gradient[0]


@multilinear(np.convolve)
def convolve(g: Any, out: Any, a: Any, v: Any, mode: Any = "full") -> Any:
    if mode != "full":
        cut = np.size(a) + np.size(v) - 1 - g.shape[0]
        g = np.pad(g, (cut // 2, cut - cut // 2))
    return _slid(g, v, a), _slid(g, a, v)


@composite(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = np.asarray(a), conjugated(np.asarray(v))
    # Of an odd number of entries to cut, the longer operand decides which end loses more.
    if mode != "valid" and mode != "full" and v.shape[0] > a.shape[0]:
        return np.convolve(v, a[::-1], mode)[::-1].copy()
    return np.convolve(a, v[::-1], mode)
