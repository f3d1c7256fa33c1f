"""Classical Runge-Kutta on the Lorenz system, 2,000 steps of 3-element arrays."""

import numpy as np

WRT = (0, 1)
STEPS = 2000
DT = 0.002


def args():
    return 1.0 + np.random.default_rng(10).random(3), np.array([10.0, 28.0, 8.0 / 3.0])


def lorenz(y, p):
    return np.array([p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]])


def primal(y0, p):
    y = y0
    cost = 0.0
    for _ in range(STEPS):
        k1 = lorenz(y, p)
        k2 = lorenz(y + 0.5 * DT * k1, p)
        k3 = lorenz(y + 0.5 * DT * k2, p)
        k4 = lorenz(y + DT * k3, p)
        y = y + DT / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
        cost += DT * np.sum(y * y)
    return cost


def with_jax():
    import jax
    import jax.numpy as jnp

    # Scalar state plus recomputation lets XLA compile each loop as one kernel,
    # over ten times faster than carrying a length-3 array.
    def f(y0, p):
        sigma, rho, beta = p

        def rhs(a, b, c):
            return sigma * (b - a), a * (rho - c) - b, a * b - beta * c

        def step(y, _):
            k1 = rhs(*y)
            k2 = rhs(*(a + 0.5 * DT * k for a, k in zip(y, k1, strict=False)))
            k3 = rhs(*(a + 0.5 * DT * k for a, k in zip(y, k2, strict=False)))
            k4 = rhs(*(a + DT * k for a, k in zip(y, k3, strict=False)))
            y = tuple(
                a + DT / 6.0 * (b + 2.0 * (c + d) + e)
                for a, b, c, d, e in zip(y, k1, k2, k3, k4, strict=False)
            )
            return y, y

        _, ys = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), tuple(y0), length=STEPS)
        return DT * sum(jnp.sum(v * v) for v in ys)

    return f


def with_torch():
    import torch

    def f(y, p):
        sigma, rho, beta = p

        def rhs(y):
            a, b, c = y
            return torch.stack([sigma * (b - a), a * (rho - c) - b, a * b - beta * c])

        ys = []
        for _ in range(STEPS):
            k1 = rhs(y)
            k2 = rhs(y.add(k1, alpha=0.5 * DT))
            k3 = rhs(y.add(k2, alpha=0.5 * DT))
            k4 = rhs(y.add(k3, alpha=DT))
            y = y.add((k1 + k4).add(k2 + k3, alpha=2.0), alpha=DT / 6.0)
            ys.append(y)
        return DT * torch.stack(ys).square().sum()

    return f


# No Autograd version: it takes about 7 s a call, five times PyTorch's time.
