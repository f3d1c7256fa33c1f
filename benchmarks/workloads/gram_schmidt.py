"""Modified Gram-Schmidt on a 120x80 matrix, one pair of columns at a time and in place.

The peers also orthogonalise by hand, but update all the later columns at once.
"""

import numpy as np

WRT = (0,)


def args():
    rng = np.random.default_rng(20)
    return rng.normal(size=(120, 80)), rng.normal(size=(120, 80))


def primal(A, W):
    Q, n = A.copy(), A.shape[1]
    R = np.zeros((n, n))
    for k in range(n):
        R[k, k] = np.sqrt(np.dot(Q[:, k], Q[:, k]))
        Q[:, k] /= R[k, k]
        for j in range(k + 1, n):
            R[k, j] = np.dot(Q[:, k], Q[:, j])
            Q[:, j] -= R[k, j] * Q[:, k]
    return np.sum(W * Q) + np.sum(R)


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    def f(A, W):
        index = jnp.arange(A.shape[1])

        def column(rest, k):  # `rest` is transposed; shapes are static, so mask
            norm = jnp.sqrt(rest[k] @ rest[k])
            q = rest[k] / norm
            r = jnp.where(index > k, rest @ q, 0.0)
            return rest - jnp.outer(r, q), (q, norm + r.sum())

        _, (Q, sums) = lax.scan(column, A.T, index)
        return jnp.sum(W * Q.T) + sums.sum()

    return f


def _eager(xp):
    def f(A, W):
        rest, total = A.T, 0.0
        for k in range(A.shape[1]):
            first, rest = rest[0], rest[1:]
            norm = xp.sqrt(xp.dot(first, first))
            q = first / norm
            r = rest @ q
            rest = rest - xp.outer(r, q)
            total = total + xp.dot(W[:, k], q) + norm + xp.sum(r)
        return total

    return f


def with_torch():
    import torch

    return _eager(torch)


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp)
