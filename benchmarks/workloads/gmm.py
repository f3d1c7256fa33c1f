"""Full-covariance Gaussian mixture log-likelihood, d=10, K=25, n=1000.

Component k whitens its residuals with diag(exp(q[k])) plus the strict lower
triangle of L[k]; alpha holds the unnormalised log weights.
"""

import numpy as np

WRT = (0, 1, 2, 3)
LOG_2PI = float(np.log(2.0 * np.pi))


def args():
    rng = np.random.default_rng(7)
    d, K, n = 10, 25, 1000
    return (
        rng.normal(size=K),
        rng.normal(size=(K, d)),
        0.1 * rng.normal(size=(K, d)),
        0.1 * rng.normal(size=(K, d, d)),
        rng.normal(size=(n, d)),
    )


def primal(alpha, mu, q, L, X):
    n, d = X.shape
    K = len(alpha)
    logp = np.empty((n, K))
    for k in range(K):
        Q = np.tril(L[k], -1) + np.diag(np.exp(q[k]))
        z = (X - mu[k]) @ Q.T
        logp[:, k] = alpha[k] + np.sum(q[k]) - 0.5 * np.sum(z * z, axis=1)
    m = np.max(logp, axis=1)
    ll = np.sum(m + np.log(np.sum(np.exp(logp - m[:, None]), axis=1)))
    return ll - n * np.log(np.sum(np.exp(alpha))) - 0.5 * n * d * LOG_2PI


def _generic(xp, logsumexp, const=np.asarray):
    def f(alpha, mu, q, L, X):
        n, d = X.shape
        K = len(alpha)
        Q = L * const(np.tri(d, k=-1)) + xp.exp(q)[:, :, None] * const(np.eye(d))
        # One matrix product serves all K components.
        z = (Q.reshape(K * d, d) @ X.T).reshape(K, d, n) - Q @ mu[:, :, None]
        logp = (alpha + xp.sum(q, 1))[:, None] - 0.5 * xp.sum(z * z, 1)
        return xp.sum(logsumexp(logp, 0)) - n * logsumexp(alpha, 0) - 0.5 * n * d * LOG_2PI

    return f


def with_jax():
    import jax

    return _generic(jax.numpy, jax.nn.logsumexp)


def with_torch():
    import torch

    return _generic(torch, torch.logsumexp, torch.from_numpy)


def with_autograd():
    import autograd.numpy as anp
    from autograd.scipy.special import logsumexp

    return _generic(anp, lambda a, axis: logsumexp(a, axis=axis))
