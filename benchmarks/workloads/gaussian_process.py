"""Negative log marginal likelihood of a Gaussian process, by np.linalg, n=200, d=3."""

import numpy as np

WRT = (0, 1, 2)
LOG_2PI = float(np.log(2.0 * np.pi))


def args():
    rng = np.random.default_rng(23)
    X = rng.normal(size=(200, 3))
    return 0.2 * rng.normal(size=3), 0.1, -1.5, X, np.sin(X.sum(1)) + 0.2 * rng.normal(size=200)


def primal(log_lengths, log_signal, log_noise, X, y):
    n = len(y)
    Z = X / np.exp(log_lengths)
    distances = np.sum((Z[:, None, :] - Z[None, :, :]) ** 2, axis=-1)
    K = np.exp(2.0 * log_signal) * np.exp(-0.5 * distances) + np.exp(2.0 * log_noise) * np.eye(n)
    L = np.linalg.cholesky(K)
    z = np.linalg.solve(L, y)
    return 0.5 * z @ z + np.sum(np.log(np.diag(L))) + 0.5 * n * LOG_2PI


def _generic(xp, solve_lower, const=np.asarray):
    def f(log_lengths, log_signal, log_noise, X, y):
        n = len(y)
        Z = X / xp.exp(log_lengths)
        half = log_signal - 0.5 * xp.sum(Z * Z, 1)
        K = xp.exp(Z @ Z.T + half[:, None] + half) + xp.exp(2.0 * log_noise) * const(np.eye(n))
        L = xp.linalg.cholesky(K)
        z = solve_lower(L, y)
        return 0.5 * xp.sum(z * z) + xp.sum(xp.log(xp.diag(L))) + 0.5 * n * LOG_2PI

    return f


def with_jax():
    import jax.numpy as jnp
    from jax.scipy.linalg import solve_triangular

    return _generic(jnp, lambda L, y: solve_triangular(L, y, lower=True))


def with_torch():
    import torch

    def solve_lower(L, y):
        return torch.linalg.solve_triangular(L, y[:, None], upper=False)

    return _generic(torch, solve_lower, torch.from_numpy)


def with_autograd():
    import autograd.numpy as anp
    from autograd.scipy.linalg import solve_triangular

    return _generic(anp, lambda L, y: solve_triangular(L, y, lower=True))
