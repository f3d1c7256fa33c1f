"""Penalised logistic regression with an intercept for each of 20 groups, n=10,000, d=30."""

import numpy as np

WRT = (0, 1)
GROUPS = np.random.default_rng(21).integers(20, size=10_000)


def args():
    rng = np.random.default_rng(22)
    X = rng.normal(size=(10_000, 30))
    return 0.2 * rng.normal(size=30), rng.normal(size=20), X, 1.0 * (rng.random(10_000) < 0.4)


def primal(beta, intercepts, X, y):
    eta = X @ beta + intercepts[GROUPS]
    log_likelihood = np.sum(y * eta - np.log1p(np.exp(eta)))
    return -log_likelihood + 0.5 * (beta @ beta + np.sum(intercepts**2))


def _generic(xp):
    def f(beta, intercepts, X, y):
        eta = xp.dot(X, beta) + intercepts[GROUPS]
        penalty = 0.5 * (xp.dot(beta, beta) + xp.dot(intercepts, intercepts))
        return xp.sum(xp.log1p(xp.exp(eta))) - xp.dot(y, eta) + penalty

    return f


def with_jax():
    import jax.numpy as jnp

    return _generic(jnp)


def with_torch():
    import torch

    groups = torch.from_numpy(GROUPS)

    def f(beta, intercepts, X, y):
        eta = torch.addmv(intercepts.gather(0, groups), X, beta)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(eta, y, reduction="sum")
        return loss + 0.5 * (beta @ beta + intercepts @ intercepts)

    return f


def with_autograd():
    import autograd.numpy as anp

    return _generic(anp)
