"""Hand-written in-place LU factorisation and two triangular solves, n=50.

The matrix is diagonally dominant, so no row is swapped. The peers also eliminate by hand: the loop
is what is being measured.
"""

import numpy as np

WRT = (0, 1)


def args():
    rng = np.random.default_rng(15)
    return rng.normal(size=(50, 50)) + 50.0 * np.eye(50), rng.normal(size=50)


def primal(A, b):
    n = len(b)
    LU = A.copy()
    for k in range(n - 1):
        for i in range(k + 1, n):
            LU[i, k] /= LU[k, k]
            LU[i, k + 1 :] -= LU[i, k] * LU[k, k + 1 :]
    x = b.copy()
    for i in range(1, n):
        x[i] -= LU[i, :i] @ x[:i]
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - LU[i, i + 1 :] @ x[i + 1 :]) / LU[i, i]
    return np.sum(x**2)


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    def f(A, b):
        n = len(b)
        index = jnp.arange(n)

        def eliminate(M, k):  # shapes are static, so mask
            factors = jnp.where(index > k, M[:, k] / M[k, k], 0.0)
            return M - jnp.outer(factors, M[k]), None

        def substitute(x, step):
            i, row = step
            return x.at[i].set((row[n] - row[:n] @ x) / row[i]), None

        M, _ = lax.scan(eliminate, jnp.column_stack([A, b]), index[:-1])
        x, _ = lax.scan(substitute, jnp.zeros(n), (index, M), reverse=True)
        return jnp.sum(x**2)

    return f


def _eager(xp):
    def f(A, b):  # a shrinking block needs no in-place writes
        M, rows = xp.concatenate([A, b[:, None]], 1), []
        for _ in range(len(b)):
            rows.append(M[0, 1:] / M[0, 0])
            M = M[1:, 1:] - xp.outer(M[1:, 0], rows[-1])
        x = rows.pop()
        for row in reversed(rows):
            x = xp.concatenate([row[-1:] - xp.dot(row[:-1], x), x])
        return xp.sum(x**2)

    return f


def with_torch():
    import torch

    return _eager(torch)


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp)
