"""One LSTM layer (8 inputs, 32 hidden) over 200 steps, squared-error readout."""

import numpy as np

WRT = (0, 1, 2, 3)
H = 32


def args():
    rng = np.random.default_rng(6)
    shapes = [(4 * H, 8), (4 * H, H), (4 * H,), (H,)]
    params = [0.2 * rng.normal(size=s) for s in shapes]
    return (*params, rng.normal(size=(200, 8)), rng.normal(size=200))


def sigmoid(z):
    return 1.0 / (1.0 + np.exp(-z))


def primal(Wx, Wh, b, v, xs, ys):
    h = np.zeros(H)
    c = np.zeros(H)
    loss = 0.0
    for t in range(len(xs)):
        z = Wx @ xs[t] + Wh @ h + b
        i = sigmoid(z[:H])
        f = sigmoid(z[H : 2 * H])
        g = np.tanh(z[2 * H : 3 * H])
        o = sigmoid(z[3 * H :])
        c = f * c + i * g
        h = o * np.tanh(c)
        loss += (v @ h - ys[t]) ** 2
    return loss / len(xs)


def with_jax():
    import jax.numpy as jnp
    from jax import lax, nn

    def fn(Wx, Wh, b, v, xs, ys):
        def step(state, zx):
            h, c = state
            i, f, g, o = jnp.split(zx + Wh @ h, 4)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
            h = nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        _, hs = lax.scan(step, (jnp.zeros(H), jnp.zeros(H)), xs @ Wx.T + b, unroll=2)
        return jnp.mean((hs @ v - ys) ** 2)

    return fn


def with_torch():
    import torch

    zero = torch.zeros(1, 1, H, dtype=torch.float64)
    no_bias = torch.zeros(4 * H, dtype=torch.float64)

    def fn(Wx, Wh, b, v, xs, ys):
        # The operator behind torch.nn.LSTM: the time loop runs in C++.
        hs, _, _ = torch.lstm(
            xs[:, None], (zero, zero), (Wx, Wh, b, no_bias), True, 1, 0.0, True, False, False
        )
        return (hs[:, 0] @ v - ys).square().mean()

    return fn


def with_autograd():
    import autograd.numpy as anp
    from autograd.scipy.special import expit

    def fn(Wx, Wh, b, v, xs, ys):
        zx = anp.dot(xs, Wx.T) + b
        h, c, hs = np.zeros(H), np.zeros(H), []
        for t in range(len(xs)):
            z = zx[t] + anp.dot(Wh, h)
            s = expit(z)
            c = s[H : 2 * H] * c + s[:H] * anp.tanh(z[2 * H : 3 * H])
            h = s[3 * H :] * anp.tanh(c)
            hs.append(h)
        return anp.mean((anp.dot(anp.array(hs), v) - ys) ** 2)

    return fn
