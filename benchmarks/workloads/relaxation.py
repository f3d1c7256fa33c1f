"""Successive over-relaxation for Poisson's equation, in place, 32x32, 15 sweeps.

Each point needs its left neighbour's new value. The peers solve that recurrence for a whole row
with one triangular matrix.
"""

import numpy as np

WRT = (0, 1)
SWEEPS = 15


def args():
    rng = np.random.default_rng(13)
    return rng.normal(size=(32, 32)), 1.5, rng.normal(size=(32, 32))


def primal(source, omega, target):
    rows, columns = source.shape
    u = np.zeros((rows, columns))
    for _ in range(SWEEPS):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] += omega * (0.25 * (around + source[i, j]) - u[i, j])
    return np.sum((u - target) ** 2)


def _row_operators(weight, n, const):
    """A new row is `own @ row + carry @ (above + below + source)`, over its inner points."""
    lag = np.subtract.outer(np.arange(n), np.arange(n))
    recurrence = const(1.0 * (lag >= 0)) * weight ** const(1.0 * np.abs(lag))
    own = (1.0 - 4.0 * weight) * const(np.eye(n)) + weight * const(np.eye(n, k=1))
    return recurrence @ own, weight * recurrence


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    def f(source, omega, target):
        inner = source[1:-1, 1:-1]
        own, carry = _row_operators(0.25 * omega, inner.shape[1], np.asarray)

        def row(above, known):
            new = known + carry @ above
            return new, new

        def sweep(u, _):
            known = u @ own.T + (jnp.pad(u[1:], ((0, 1), (0, 0))) + inner) @ carry.T
            return lax.scan(row, jnp.zeros(inner.shape[1]), known)[1], None

        u, _ = lax.scan(sweep, jnp.zeros_like(inner), length=SWEEPS)
        return jnp.sum((jnp.pad(u, 1) - target) ** 2)

    return f


def _eager(xp, const, pad):
    def f(source, omega, target):
        inner = source[1:-1, 1:-1]
        m, n = inner.shape
        own, carry = _row_operators(0.25 * omega, n, const)
        u, shift = const(np.zeros((m, n))), const(np.eye(m, k=1))
        for _ in range(SWEEPS):
            rows = [const(np.zeros(n))]
            for known in u @ own.T + (shift @ u + inner) @ carry.T:
                rows.append(known + carry @ rows[-1])
            u = xp.stack(rows[1:])
        return xp.sum((pad(u) - target) ** 2)

    return f


def with_torch():
    import torch

    return _eager(torch, torch.from_numpy, lambda u: torch.nn.functional.pad(u, (1, 1, 1, 1)))


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp, np.asarray, lambda u: anp.pad(u, 1, mode="constant"))
