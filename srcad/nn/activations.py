"""Activation functions and encodings."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Axis = int | tuple[int, ...] | None

# `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which keeps its precision for negative `u`.
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


def relu(x: ArrayLike) -> Any:
    """`max(x, 0)`, with slope 0 at 0."""
    return np.maximum(x, 0)


def sigmoid(x: ArrayLike) -> Any:
    """`1 / (1 + exp(-x))`."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.multiply(x, -1.0)))


def softplus(x: ArrayLike) -> Any:
    """`log(1 + exp(x))`, without overflow."""
    return np.logaddexp(x, 0)


def gelu(x: ArrayLike, approximate: str = "none") -> Any:
    """`x` times the standard normal distribution at `x`; with "tanh", GPT-2's quicker formula."""
    return np.multiply(x, gelu_gate(x, approximate))


def gelu_gate(x: Any, approximate: str) -> Any:
    """The factor by which `gelu` multiplies `x`."""
    x = np.multiply(x, 1.0)
    if approximate == "tanh":
        with np.errstate(over="ignore"):
            return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x))
    if approximate != "none":
        raise ValueError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}')
    # NumPy has no error function, and SciPy is optional.
    scaled = np.multiply(x, -math.sqrt(0.5), dtype=float).ravel().tolist()
    doubled = np.fromiter(map(math.erfc, scaled), x.dtype, x.size)
    return doubled.reshape(x.shape) * 0.5


def rsqrt(x: ArrayLike) -> Any:
    """`1 / sqrt(x)`."""
    return 1 / np.sqrt(x)


def softmax(x: ArrayLike, axis: Axis = -1) -> Any:
    """`exp(x)`, scaled to sum to 1 along `axis`, without overflow."""
    weights = np.exp(np.subtract(x, 1.0 * np.max(x, axis=axis, keepdims=True)))
    return weights / np.sum(weights, axis=axis, keepdims=True)


def log_softmax(x: ArrayLike, axis: Axis = -1) -> Any:
    """`log(softmax(x, axis))`, without overflow or underflow."""
    shifted = np.subtract(x, 1.0 * np.max(x, axis=axis, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


def one_hot(indices: ArrayLike, depth: int, dtype: DTypeLike = np.float64) -> Any:
    """Adds a last axis of length `depth` that is 1 at each index and 0 elsewhere."""
    if not isinstance(depth, int | np.integer) or depth < 0:
        raise ValueError(f"one_hot: depth must be an integer of at least 0, not {depth!r}")
    labels = np.asarray(indices)
    hot = labels[..., None] == np.arange(depth)
    if np.count_nonzero(hot) != labels.size:
        stray = labels[~hot.any(axis=-1)][0]
        raise ValueError(f"one_hot: indices must be whole numbers in range({depth}), not {stray}")
    return hot.astype(dtype)
