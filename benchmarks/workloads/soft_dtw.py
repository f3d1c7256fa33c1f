"""Soft dynamic time warping of two series of 100 points: a dynamic-programming table.

The peers fill one anti-diagonal at a time.
"""

import math

import numpy as np

WRT = (0, 1)
GAMMA = 0.5
FAR = 1e10


def args():
    rng = np.random.default_rng(16)
    t = np.linspace(0.0, 6.0, 100)
    return np.sin(t) + 0.2 * rng.normal(size=100), np.sin(1.2 * t) + 0.2 * rng.normal(size=100)


def softmin(a, b, c):
    low = min(a, b, c)
    total = math.exp((low - a) / GAMMA) + math.exp((low - b) / GAMMA) + math.exp((low - c) / GAMMA)
    return low - GAMMA * math.log(total)


def primal(x, y):
    n, m = len(x), len(y)
    R = np.full((n + 1, m + 1), FAR)
    R[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = (x[i - 1] - y[j - 1]) ** 2
            R[i, j] = cost + softmin(R[i - 1, j], R[i, j - 1], R[i - 1, j - 1])
    return R[n, m]


def _diagonal_costs(xp, x, y, const):
    """Row k holds the costs of the cells (i, k - i), and FAR outside the table."""
    column = np.arange(len(x) + len(y) - 1)[:, None] - np.arange(len(x))
    inside = const((column >= 0) & (column < len(y)))
    return xp.where(inside, (x - y[const(column % len(y))]) ** 2, FAR)


def _edges(n):
    return np.r_[0.0, np.full(n, FAR)], np.full(n + 1, FAR)


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    def f(x, y):
        def step(state, cost):
            older, old = state
            a, b, c = old[:-1], old[1:], older[:-1]
            low = lax.stop_gradient(jnp.minimum(jnp.minimum(a, b), c))
            total = sum(jnp.exp((low - value) / GAMMA) for value in (a, b, c))
            new = cost + low - GAMMA * jnp.log(total)
            return (old, jnp.pad(new, (1, 0), constant_values=FAR)), None

        (_, last), _ = lax.scan(step, _edges(len(x)), _diagonal_costs(jnp, x, y, np.asarray))
        return last[-1]

    return f


def _eager(xp, const):
    def f(x, y):  # holds -R / GAMMA, so that the soft minimum is two calls of logaddexp
        older, old = (const(-edge / GAMMA) for edge in _edges(len(x)))
        border = old[:1]
        for gain in _diagonal_costs(xp, x, y, const) / -GAMMA:
            new = gain + xp.logaddexp(xp.logaddexp(old[:-1], old[1:]), older[:-1])
            older, old = old, xp.concatenate([border, new])
        return -GAMMA * old[-1]

    return f


def with_torch():
    import torch

    return _eager(torch, torch.from_numpy)


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp, np.asarray)
