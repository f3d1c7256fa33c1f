"""Lennard-Jones energy of 125 atoms in a periodic box: a pair loop with a cutoff, on 3-vectors."""

import numpy as np

WRT = (0, 1, 2)
BOX = 6.0
CUTOFF = 2.5


def args():
    lattice = np.indices((5, 5, 5)).reshape(3, -1).T * (BOX / 5)
    jitter = 0.08 * np.random.default_rng(14).normal(size=(125, 3))
    return np.ascontiguousarray(lattice + jitter), 1.0, 0.95


def primal(positions, epsilon, sigma):
    n = len(positions)
    energy = 0.0
    for i in range(n):
        for j in range(i + 1, n):
            d = positions[i] - positions[j]
            d -= BOX * np.round(d / BOX)
            r2 = np.dot(d, d)
            if r2 < CUTOFF**2:
                s6 = (sigma**2 / r2) ** 3
                energy += 4.0 * epsilon * (s6 * s6 - s6)
    return energy


def _generic(xp, const=np.asarray):
    def f(positions, epsilon, sigma):
        n = len(positions)
        r2 = const(np.tri(n) * BOX**2)  # puts each pair's second copy beyond the cutoff
        for axis in range(3):
            x = positions[:, axis]
            d = x[:, None] - x
            r2 = r2 + (d - BOX * xp.round(d / BOX)) ** 2
        s2 = sigma**2 / r2
        s6 = s2 * s2 * s2
        return 4.0 * epsilon * xp.sum((r2 < CUTOFF**2) * (s6 * s6 - s6))

    return f


def with_jax():
    import jax.numpy as jnp

    return _generic(jnp)


def with_torch():
    import torch

    return _generic(torch, torch.from_numpy)


def with_autograd():
    import autograd.numpy as anp

    return _generic(anp)
