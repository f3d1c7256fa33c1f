"""Shifted log-sum-exp of a million numbers: vector exp and memory traffic."""

import numpy as np

WRT = (0,)


def args():
    return (np.random.default_rng(3).normal(size=1_000_000),)


def primal(x):
    m = np.max(x)
    return m + np.log(np.sum(np.exp(x - m)))


def with_jax():
    from jax.nn import logsumexp

    return logsumexp


def with_torch():
    import torch

    return lambda x: torch.logsumexp(x, 0)


def with_autograd():
    import autograd.numpy as anp
    from autograd.tracer import getval

    def f(x):
        m = np.max(getval(x))  # the shift does not affect the gradient
        return m + anp.log(anp.sum(anp.exp(x - m)))

    return f
