"""Negative log-likelihood of a Kalman filter with 4 states and 2 observations, 300 steps."""

import numpy as np

WRT = (0, 1, 2, 3)


def args():
    rng = np.random.default_rng(17)
    F = 0.95 * np.eye(4) + 0.1 * np.eye(4, k=2)
    H = np.eye(2, 4) + 0.1 * rng.normal(size=(2, 4))
    return F, H, rng.normal(size=4) - 2.0, rng.normal(size=2), rng.normal(size=(300, 2))


def primal(F, H, log_q, log_r, ys):
    Q = np.diag(np.exp(log_q))
    R = np.diag(np.exp(log_r))
    x = np.zeros(4)
    P = np.eye(4)
    loss = 0.0
    for y in ys:
        x = F @ x
        P = F @ P @ F.T + Q
        innovation = y - H @ x
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x = x + K @ innovation
        P = (np.eye(4) - K @ H) @ P
        loss += 0.5 * (innovation @ np.linalg.solve(S, innovation) + np.log(np.linalg.det(S)))
    return loss


def with_jax():
    import jax.numpy as jnp
    from jax import checkpoint, lax

    def times(A, B):  # XLA fuses this, but would call a library for a product or an inverse
        return jnp.sum(A[:, :, None] * B, 1)

    def f(F, H, log_q, log_r, ys):
        Q, R = jnp.diag(jnp.exp(log_q)), jnp.diag(jnp.exp(log_r))

        def step(state, y):
            x, P = times(F, state[0]), times(times(F, state[1]), F.T) + Q
            innovation, PHt = y[:, None] - times(H, x), times(P, H.T)
            S = times(H, PHt) + R
            det = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
            inverse = (jnp.trace(S) * np.eye(2) - S) / det
            K = times(PHt, inverse)
            loss = jnp.sum(innovation * inverse * innovation.T) + jnp.log(det)
            return (x + times(K, innovation), P - times(K, PHt.T)), loss

        start = jnp.zeros((4, 1)), jnp.eye(4)
        return 0.5 * jnp.sum(lax.scan(checkpoint(step, prevent_cse=False), start, ys)[1])

    return f


def _eager(xp, const):
    def f(F, H, log_q, log_r, ys):
        Q, R, Ft, Ht = xp.diag(xp.exp(log_q)), xp.diag(xp.exp(log_r)), F.T, H.T
        x, P = const(np.zeros(4)), const(np.eye(4))
        innovations, inverses = [], []
        for y in ys:
            x, P = F @ x, F @ P @ Ft + Q
            PHt = P @ Ht
            innovations.append(y - H @ x)
            inverses.append(xp.linalg.inv(H @ PHt + R))
            K = PHt @ inverses[-1]
            x, P = x + K @ innovations[-1], P - K @ PHt.T
        v, W = xp.stack(innovations), xp.stack(inverses)
        return 0.5 * (xp.sum(v[:, :, None] * W * v[:, None]) - xp.sum(xp.linalg.slogdet(W)[1]))

    return f


def with_torch():
    import torch

    return _eager(torch, torch.from_numpy)


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp, np.asarray)
