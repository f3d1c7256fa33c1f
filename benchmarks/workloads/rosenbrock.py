"""Vectorised Rosenbrock function, n=100: mostly a test of per-call overhead."""

import numpy as np

WRT = (0,)


def args():
    return (np.random.default_rng(2).uniform(-1.0, 1.0, 100),)


def primal(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def _generic(xp):
    def f(x):
        head = x[:-1]
        return xp.sum(100.0 * (x[1:] - head**2) ** 2 + (1.0 - head) ** 2)

    return f


def with_jax():
    import jax.numpy as jnp

    return _generic(jnp)


def with_torch():
    import torch

    return _generic(torch)


def with_autograd():
    import autograd.numpy as anp

    return _generic(anp)
