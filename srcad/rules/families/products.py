"""Matrix and tensor products."""

import operator
from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.declare import multilinear
from srcad.runtime import chain, chain_matmul, unbroadcast


def _transposed(a: Any) -> Any:
    return a.T if a.ndim == 2 else np.swapaxes(a, -1, -2)


@multilinear(np.matmul, operator.matmul, shape=shapes.matrix_product)
def matmul_transposes(g: Any, out: Any, a: Any, b: Any) -> Any:
    if a.ndim == 1 and b.ndim == 1:
        return chain(g, b), chain(g, a)
    if a.ndim == 2 and b.ndim == 1:
        return chain(g[:, None], b), chain_matmul(g, a, 0)
    if a.ndim == 1 and b.ndim == 2:
        return chain_matmul(b, g, 1), chain(g, a[:, None])
    if b.ndim == 1:
        return chain(g[..., None], b), unbroadcast(chain(g[..., None], a), b.shape)
    if a.ndim == 1:
        rows = g[..., None, :]
        return unbroadcast(chain(rows, b).sum(axis=-1), a.shape), chain(rows, a[:, None])
    return (
        unbroadcast(chain_matmul(g, _transposed(b), 0), a.shape),
        unbroadcast(chain_matmul(_transposed(a), g, 1), b.shape),
    )
