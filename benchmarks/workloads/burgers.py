"""Viscous Burgers equation with scalar indexing on a periodic grid, 200 points, 200 steps."""

import numpy as np

WRT = (0, 1)
STEPS = 200
DX = 2.0 * np.pi / 200
DT = 0.002


def args():
    x = DX * np.arange(200)
    noise = np.random.default_rng(12).normal(size=200)
    return 1.5 + np.sin(x) + 0.01 * noise, 0.07, 1.5 + 0.8 * np.sin(x - 0.6)


def primal(u0, nu, target):
    n = len(u0)
    u = u0.copy()
    for _ in range(STEPS):
        old = u.copy()
        for i in range(n):
            left = old[i - 1]
            right = old[(i + 1) % n]
            advection = old[i] * (old[i] - left) / DX
            diffusion = nu * (right - 2.0 * old[i] + left) / DX**2
            u[i] += DT * (diffusion - advection)
    return DX * np.sum((u - target) ** 2)


def _step(xp, u, nu):
    behind = u - xp.roll(u, 1)
    return u + nu * (DT / DX**2) * (xp.roll(u, -1) - u - behind) - (DT / DX) * u * behind


def with_jax():
    import jax
    import jax.numpy as jnp

    def f(u0, nu, target):
        step = jax.checkpoint(lambda u, _: (_step(jnp, u, nu), None), prevent_cse=False)
        u, _ = jax.lax.scan(step, u0, length=STEPS)
        return DX * jnp.sum((u - target) ** 2)

    return f


def _eager(xp):
    def f(u, nu, target):
        for _ in range(STEPS):
            u = _step(xp, u, nu)
        return DX * xp.sum((u - target) ** 2)

    return f


def with_torch():
    import torch

    return _eager(torch)


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp)
