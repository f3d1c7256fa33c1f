"""Driven scalar recurrence with a data-dependent branch, 10,000 steps."""

import math

import numpy as np

WRT = (0, 1, 2)
STEPS = 10_000


def args():
    return tuple(float(v) for v in np.random.default_rng(1).uniform(0.5, 0.8, 3))


def primal(x, a, b):
    total = 0.0
    for i in range(STEPS):
        if x > 0.5:
            x = a * math.sin(x) - 0.3 * b
        else:
            x = b * math.exp(-x * x) + 0.4 * math.cos(0.37 * i)
        total += x * x
    return total / STEPS


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    def f(x, a, b):
        def step(x, drive):
            x = jnp.where(x > 0.5, a * jnp.sin(x) - 0.3 * b, b * jnp.exp(-x * x) + drive)
            return x, x

        _, xs = lax.scan(step, x, 0.4 * jnp.cos(0.37 * jnp.arange(STEPS)))
        return jnp.mean(xs * xs)

    return f


def with_torch():
    import torch

    def f(x, a, b):
        shift, xs = 0.3 * b, []
        for i in range(STEPS):
            if x.item() > 0.5:
                x = a * torch.sin(x) - shift
            else:
                x = b * torch.exp(-x * x) + 0.4 * math.cos(0.37 * i)
            xs.append(x)
        return torch.stack(xs).square().mean()

    return f


def with_autograd():
    import autograd.numpy as anp

    def f(x, a, b):
        shift, total = 0.3 * b, 0.0
        for i in range(STEPS):
            if x > 0.5:
                x = a * anp.sin(x) - shift
            else:
                x = b * anp.exp(-x * x) + 0.4 * math.cos(0.37 * i)
            total = total + x * x
        return total / STEPS

    return f
