"""Normalisation and losses, which are differentiated as they are written."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from srcad.nn.activations import Axis, log_softmax, rsqrt


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    axis: Axis = -1,
) -> Any:
    """`x` with mean 0 and variance 1 along `axis`, times `weight`, plus `bias`."""
    if isinstance(weight, tuple | int):
        raise TypeError(
            "layer_norm: the second argument is the weight, an array; choose the axes with axis="
        )
    x = np.asarray(x)
    centred = x - np.mean(x, axis=axis, keepdims=True)
    out = centred * rsqrt(np.mean(centred * centred, axis=axis, keepdims=True) + eps)
    if weight is not None:
        out = out * weight
    return out if bias is None else out + bias


def cross_entropy(
    logits: ArrayLike, labels: ArrayLike, axis: int = -1, reduction: str = "mean"
) -> Any:
    """Minus the log-probability that `softmax(logits, axis)` gives to `labels`.

    `labels` are class numbers, with the shape of `logits` but for `axis`; or probabilities, with
    all of its shape. `reduction` is "mean", "sum" or "none".
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    scores, labels = log_softmax(logits, axis), np.asarray(labels)
    if labels.ndim == scores.ndim:
        if labels.shape != scores.shape:
            raise ValueError(
                f"cross_entropy: probabilities of shape {labels.shape} do not fit logits of shape "
                f"{scores.shape}; class numbers have one axis fewer"
            )
        # A class that is ruled out costs nothing if its probability is 0.
        is_free = (labels == 0) & (scores == -np.inf)
        losses = -np.sum(np.where(is_free, 0, scores) * labels, axis=axis)
    else:
        places = class_positions(labels, scores.shape, axis)
        losses = -np.ravel(scores)[places]
    if reduction == "none":
        return losses
    return np.mean(losses) if reduction == "mean" else np.sum(losses)


def class_positions(labels: Any, shape: tuple[int, ...], axis: int) -> Any:
    """Where each label's score is in a flattened array of this shape."""
    axis = np.lib.array_utils.normalize_axis_index(axis, len(shape))
    wanted = (*shape[:axis], *shape[axis + 1 :])
    if labels.shape != wanted:
        raise ValueError(
            f"cross_entropy: for logits of shape {shape}, labels must be class numbers of shape "
            f"{wanted} or probabilities of shape {shape}, but have shape {labels.shape}"
        )
    is_valid = (labels >= 0) & (labels < shape[axis]) & (labels == np.floor(labels))
    if not np.all(is_valid):
        raise ValueError(
            f"cross_entropy: labels must be whole numbers in range({shape[axis]}), "
            f"not {labels[~is_valid][0]}"
        )
    index = list(np.indices(wanted, sparse=True))
    index.insert(axis, labels.astype(np.intp))
    return np.asarray(np.ravel_multi_index(index, shape))
