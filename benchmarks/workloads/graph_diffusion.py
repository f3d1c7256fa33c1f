"""Nonlinear diffusion on a random graph by gather and scatter: 5,000 nodes, 20,000 edges."""

import numpy as np

WRT = (0, 1)
NODES, EDGES = 5000, 20_000
STEPS = 10
DT = 0.05
HEADS = np.sort(np.random.default_rng(18).integers(NODES, size=EDGES))
TAILS = np.random.default_rng(19).integers(NODES, size=EDGES)


def args():
    rng = np.random.default_rng(20)
    return rng.normal(size=NODES), rng.random(EDGES), rng.normal(size=NODES)


def primal(u0, weights, target):
    u = u0
    for _ in range(STEPS):
        difference = u[TAILS] - u[HEADS]
        flux = weights * difference / (1.0 + difference**2)
        change = np.zeros(len(u))
        np.add.at(change, HEADS, flux)
        np.add.at(change, TAILS, -flux)
        u = u + DT * change
    return np.mean((u - target) ** 2)


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    heads, tails = HEADS.astype(np.int32), TAILS.astype(np.int32)

    def f(u0, weights, target):
        def step(u, _):
            safe = {"mode": "promise_in_bounds"}
            difference = u.at[tails].get(**safe) - u.at[heads].get(indices_are_sorted=True, **safe)
            flux = DT * weights * difference / (1.0 + difference**2)
            u = u.at[heads].add(flux, indices_are_sorted=True, **safe)
            return u.at[tails].add(-flux, **safe), None

        u, _ = lax.scan(step, u0, length=STEPS)
        return jnp.mean((u - target) ** 2)

    return f


def with_torch():
    import torch

    heads, tails = torch.from_numpy(HEADS), torch.from_numpy(TAILS)

    def f(u, weights, target):
        rates = DT * weights
        for _ in range(STEPS):
            difference = u.gather(0, tails) - u.gather(0, heads)
            flux = rates * difference / (1.0 + difference.square())
            u = u.scatter_add(0, heads, flux).scatter_add(0, tails, -flux)
        return (u - target).square().mean()

    return f


def with_autograd():
    import autograd.numpy as anp
    from autograd.extend import defvjp, primitive

    # Autograd has no scatter, so these two are declared as each other's transposes.
    @primitive
    def gradient(u):
        return u[TAILS] - u[HEADS]

    @primitive
    def divergence(flux):
        return np.bincount(TAILS, flux, NODES) - np.bincount(HEADS, flux, NODES)

    defvjp(gradient, lambda *_: divergence)
    defvjp(divergence, lambda *_: gradient)

    def f(u, weights, target):
        rates = DT * weights
        for _ in range(STEPS):
            difference = gradient(u)
            u = u - divergence(rates * difference / (1.0 + difference * difference))
        return anp.mean((u - target) ** 2)

    return f
