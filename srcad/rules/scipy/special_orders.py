"""The slope of a Bessel or Struve function in its order, which has no closed form.

These functions are entire in the order, and change no faster than `exp(rate * order)` for a known
`rate`. So a polynomial through values nearby gives the slope to about eleven digits. It is written
in terms of the function itself, so that it can be differentiated again.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.markers import stop_gradient

# With n nodes on each side, the polynomial's relative error is about (_SPACING / 2) ** (2 * n).
_NODES, _SPACING = 8, 0.3
_WEIGHTS = tuple(
    (-1) ** (k + 1) * math.comb(2 * _NODES, _NODES + k) / (k * math.comb(2 * _NODES, _NODES))
    for k in range(1, _NODES + 1)
)


def by_order(function: Callable[..., Any], out: Any, v: Any, z: Any) -> Any:
    """`out` is `function(v, z)`."""
    # At the origin the value is 0 for all nearby orders, or else it jumps or is infinite.
    origin = z == 0
    z = np.where(origin, 1.0, z)[..., None]
    v, size = np.asarray(v, np.float64)[..., None], np.abs(stop_gradient(z))
    rate = np.pi + np.arcsinh((np.abs(stop_gradient(v)) + 1) / size)
    step = _SPACING / rate
    offsets = np.arange(1, _NODES + 1) * step
    changes = function(v + offsets, z) - function(v - offsets, z)
    slope = np.sum(changes * (np.array(_WEIGHTS) / step), axis=-1)
    return np.where(origin, np.where((out == 0) & (v[..., 0] > -1), 0.0, np.nan), slope)
