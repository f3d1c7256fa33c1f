"""784-256-256-10 tanh network with softmax cross-entropy, batch 128."""

import numpy as np

WRT = (0, 1, 2, 3, 4, 5)


def args():
    rng = np.random.default_rng(5)
    params = []
    for m, n in [(784, 256), (256, 256), (256, 10)]:
        params += [rng.normal(size=(m, n)) / np.sqrt(m), 0.1 * rng.normal(size=n)]
    return (*params, rng.normal(size=(128, 784)), np.eye(10)[rng.integers(10, size=128)])


def primal(W1, b1, W2, b2, W3, b3, X, Y):
    h = np.tanh(X @ W1 + b1)
    h = np.tanh(h @ W2 + b2)
    z = h @ W3 + b3
    z = z - np.max(z, axis=1, keepdims=True)
    logp = z - np.log(np.sum(np.exp(z), axis=1, keepdims=True))
    return -np.sum(Y * logp) / X.shape[0]


def _generic(xp, log_softmax):
    def f(W1, b1, W2, b2, W3, b3, X, Y):
        h = xp.tanh(xp.dot(X, W1) + b1)
        h = xp.tanh(xp.dot(h, W2) + b2)
        return -xp.sum(Y * log_softmax(xp.dot(h, W3) + b3)) / X.shape[0]

    return f


def with_jax():
    import jax

    return _generic(jax.numpy, jax.nn.log_softmax)


def with_torch():
    import torch

    def f(W1, b1, W2, b2, W3, b3, X, Y):
        h = torch.addmm(b1, X, W1).tanh()
        h = torch.addmm(b2, h, W2).tanh()
        return torch.nn.functional.cross_entropy(torch.addmm(b3, h, W3), Y)

    return f


def with_autograd():
    import autograd.numpy as anp
    from autograd.scipy.special import logsumexp

    return _generic(anp, lambda z: z - logsumexp(z, axis=1, keepdims=True))
