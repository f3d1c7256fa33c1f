"""Explicit heat equation by in-place slice updates, 128x128, 100 steps."""

import numpy as np

WRT = (0, 1)
STEPS = 100


def args():
    rng = np.random.default_rng(8)
    return rng.random((128, 128)), 0.2, rng.random((128, 128))


def primal(u0, kappa, target):
    u = u0.copy()
    for _ in range(STEPS):
        u[1:-1, 1:-1] += kappa * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
        )
    return np.sum((u - target) ** 2)


def _laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    interior = np.pad(np.ones((126, 126)), 1)

    def f(u0, kappa, target):
        def step(u, _):
            return u + kappa * interior * _laplacian(jnp.pad(u, 1)), None

        u, _ = lax.scan(step, u0, length=STEPS)
        return jnp.sum((u - target) ** 2)

    return f


def with_torch():
    def f(u0, kappa, target):
        u = u0.clone()
        for _ in range(STEPS):
            u[1:-1, 1:-1].add_(kappa * _laplacian(u))
        return (u - target).square().sum()

    return f


def with_autograd():
    import autograd.numpy as anp

    def f(u, kappa, target):
        for _ in range(STEPS):
            u = u + anp.pad(kappa * _laplacian(u), 1, mode="constant")
        return anp.sum((u - target) ** 2)

    return f
