"""Six programs whose derivatives are pinned as text. The pinned files quote these line numbers."""

import math
from dataclasses import dataclass

import numpy as np


def kalman(F, H, Q, R, ys):
    x, P = np.zeros(len(F)), np.eye(len(F))
    loss = 0.0
    for y in ys:
        x = F @ x
        P = F @ P @ F.T + Q
        innovation = y - H @ x
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x = x + K @ innovation
        P = P - K @ H @ P
        loss += 0.5 * (innovation @ np.linalg.solve(S, innovation) + np.log(np.linalg.det(S)))
    return loss


def alignment(x, y):
    n, m = len(x), len(y)
    table = np.full((n + 1, m + 1), 1e3)
    table[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            gap = x[i - 1] - y[j - 1]
            up, left, diagonal = table[i - 1, j], table[i, j - 1], table[i - 1, j - 1]
            weight = math.exp(-up) + math.exp(-left) + math.exp(-diagonal)
            table[i, j] = gap * gap - math.log(weight)
    return table[n, m]


def diffusion(u0, k, target, steps):
    u = u0.copy()
    for _ in range(steps):
        u[1:-1] += k * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum((u - target) ** 2)


def pendulum(state, damping):
    angle, speed = state
    return np.array([speed, -np.sin(angle) - damping * speed])


def midpoint_step(rhs, state, dt, damping):
    half = state + 0.5 * dt * rhs(state, damping)
    return state + dt * rhs(half, damping)


def swing(state, damping, dt, steps):
    for _ in range(steps):
        state = midpoint_step(pendulum, state, dt, damping)
    return state @ state


def logistic(w, X, y):
    margin = y * (X @ w)
    return np.mean(np.log1p(np.exp(-margin))) + 0.5 * (w @ w)


@dataclass
class Block:
    query: np.ndarray
    key: np.ndarray
    value: np.ndarray
    up: np.ndarray
    down: np.ndarray


def normalize(x):
    scale = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-5)
    return x / scale


def attend(x, block):
    q, k, v = x @ block.query, x @ block.key, x @ block.value
    scores = q @ k.T / math.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def transformer(params, tokens, targets):
    x = params["embedding"][tokens]
    for block in params["blocks"]:
        x = x + attend(normalize(x), block)
        x = x + np.tanh(normalize(x) @ block.up) @ block.down
    logits = x @ params["embedding"].T
    chosen = logits[np.arange(len(targets)), targets]
    return np.mean(np.log(np.sum(np.exp(logits), axis=-1)) - chosen)
