"""Hand-written column Cholesky factorisation with in-place slices, n=60.

The peers also factorise by hand: the loop is what is being measured.
"""

import numpy as np

WRT = (0,)


def args():
    rng = np.random.default_rng(11)
    B = rng.normal(size=(60, 60))
    return B @ B.T / 60 + np.eye(60), rng.normal(size=(60, 60))


def primal(A, W):
    n = A.shape[0]
    L = np.zeros((n, n))
    for j in range(n):
        L[j, j] = np.sqrt(A[j, j] - np.dot(L[j, :j], L[j, :j]))
        L[j + 1 :, j] = (A[j + 1 :, j] - L[j + 1 :, :j] @ L[j, :j]) / L[j, j]
    return np.sum(W * L)


def with_jax():
    import jax.numpy as jnp
    from jax import checkpoint, lax

    def f(A, W):
        index = jnp.arange(A.shape[0])

        def column(U, j):  # U is L transposed; shapes are static, so mask
            v = A[:, j] - U[:, j] @ U
            return U.at[j].set(jnp.where(index >= j, v / jnp.sqrt(v[j]), 0.0)), None

        U, _ = lax.scan(checkpoint(column, prevent_cse=False), jnp.zeros_like(A), index, unroll=2)
        return jnp.sum(W * U.T)

    return f


def _eager(xp):
    def f(A, W):  # outer-product form, which needs no in-place writes
        total = 0.0
        for j in range(A.shape[0]):
            col = A[:, 0] / xp.sqrt(A[0, 0])
            total = total + xp.dot(W[j:, j], col)
            tail = col[1:]
            A = A[1:, 1:] - xp.outer(tail, tail)
        return total

    return f


def with_torch():
    import torch

    return _eager(torch)


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp)
