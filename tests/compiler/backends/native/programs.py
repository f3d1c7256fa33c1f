"""Numerical programs in many styles."""

import math

import numpy as np

CASES = {}
RNG = np.random.default_rng(0)


def case(*args, wrt=None):
    """Registers a program with its arguments. A tuple stands for normal numbers of that shape."""
    values = tuple(RNG.normal(size=arg) if isinstance(arg, tuple) else arg for arg in args)

    def register(function):
        CASES[function.__name__] = function, values, wrt or tuple(range(len(args)))
        return function

    return register


def positive_definite(size):
    factor = RNG.normal(size=(size, size))
    return factor @ factor.T / size + np.eye(size)


@case((40, 3), 0.1)
def pairs_by_broadcasting(x, softening):
    d = x[:, None, :] - x[None, :, :]
    r = np.sqrt(np.einsum("ijk,ijk->ij", d, d) + softening)
    return np.sum(np.triu(1.0 / r, 1))


@case((30, 3), (30,))
def pairs_with_a_cutoff(x, charge):
    energy = 0.0
    for i in range(len(x)):
        for j in range(i):
            r = np.linalg.norm(x[i] - x[j])
            if r > 2.0:
                continue
            energy += charge[i] * charge[j] * math.exp(-r) / r
    return energy


@case((12, 3), (12, 3))
def leapfrog(x, v):
    x, v = x.copy(), v.copy()
    for _ in range(20):
        force = np.zeros_like(x)
        for i in range(12):
            for j in range(i + 1, 12):
                d = x[j] - x[i]
                pull = d / (d @ d + 0.1) ** 1.5
                force[i] += pull
                force[j] -= pull
        v += 0.01 * force
        x += 0.01 * v
    return np.sum(np.cross(x, v) ** 2)


@case((32, 32), 0.1)
def periodic_wave(u, speed):
    previous = u
    for _ in range(20):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
        u, previous = 2 * u - previous + speed * (around - 4 * u), u
    return np.mean(u**2)


@case((24, 24), 0.1)
def swapped_buffers(start, rate):
    u, new = start.copy(), start.copy()
    for _ in range(10):
        for i in range(1, 23):
            for j in range(1, 23):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                new[i, j] = u[i, j] + rate * (around - 4 * u[i, j] - u[i, j] ** 3)
        u, new = new, u
    return (u * u).sum()


@case((100,), 0.05)
def padded_differences(u, rate):
    for _ in range(20):
        flux = np.tanh(np.diff(np.pad(u, 1)))
        u = np.clip(u + rate * np.diff(flux), -1.5, 1.5)
    return np.linalg.norm(u)


@case((64,), (5,))
def repeated_convolution(u, taps):
    for _ in range(5):
        u = np.tanh(np.convolve(u, taps, mode="same"))
    return np.trapezoid(np.gradient(u) ** 2)


@case((6, 6), (6, 4), RNG.integers(4, size=50), wrt=(0, 1))
def hidden_markov(moves, emissions, seen):
    log_moves = moves - np.log(np.exp(moves).sum(axis=1, keepdims=True))
    alpha = emissions[:, seen[0]]
    for t in range(1, len(seen)):
        scores = alpha[:, None] + log_moves
        top = scores.max(axis=0)
        alpha = top + np.log(np.exp(scores - top).sum(axis=0)) + emissions[:, seen[t]]
    return np.logaddexp.reduce(alpha)


@case((30,), (25,))
def alignment_table(x, y):
    table = np.full((31, 26), np.inf)
    table[0, 0] = 0.0
    for i in range(30):
        for j in range(25):
            best = min(table[i, j + 1], table[i + 1, j], table[i, j])
            table[i + 1, j + 1] = abs(x[i] - y[j]) + best
    return table[-1, -1]


@case(0.1, 0.2, 0.6, (200,), wrt=(0, 1, 2))
def volatility(omega, alpha, beta, returns):
    variance = np.empty(len(returns))
    variance[0] = np.var(returns)
    for t in range(1, len(returns)):
        variance[t] = omega + alpha * returns[t - 1] ** 2 + beta * variance[t - 1]
    return 0.5 * np.sum(np.log(variance) + returns**2 / variance)


@case((3, 3), (2, 3), (40, 2), wrt=(0, 1))
def small_filter(drift, sensor, readings):
    step, x, spread, total = np.eye(3) + 0.1 * drift, np.zeros(3), np.eye(3), 0.0
    for t in range(len(readings)):
        x, spread = step.dot(x), step.dot(spread).dot(step.T) + 0.1 * np.eye(3)
        miss, noise = readings[t] - sensor @ x, sensor @ spread @ sensor.T + np.eye(2)
        gain = np.linalg.solve(noise, sensor @ spread).T
        x, spread = x + gain @ miss, spread - gain @ noise @ gain.T
        total += np.linalg.slogdet(noise)[1] + miss @ np.linalg.solve(noise, miss)
    return total


@case((6, 6), (40, 3), wrt=(0,))
def larger_filter(drift, readings):
    step, sensor = np.eye(6) + 0.05 * drift, np.eye(3, 6)
    x, spread, total = np.zeros(6), np.eye(6), 0.0
    for y in readings:
        x, spread = step @ x, step @ spread @ step.T + 0.1 * np.eye(6)
        miss, noise = y - sensor @ x, sensor @ spread @ sensor.T + np.eye(3)
        root = np.linalg.cholesky(noise)
        gain = spread @ sensor.T @ np.linalg.inv(noise)
        x, spread = x + gain @ miss, (np.eye(6) - gain @ sensor) @ spread
        total += np.sum(np.log(np.diag(root))) + np.sum(np.linalg.solve(root, miss) ** 2)
    return total


STARTS, COLUMNS = np.arange(0, 305, 5), RNG.integers(60, size=300)
ROWS = np.repeat(np.arange(60), 5)


@case((300,), (60,))
def compressed_rows(entries, x):
    for _ in range(4):
        y = np.zeros(60)
        for i in range(60):
            for k in range(STARTS[i], STARTS[i + 1]):
                y[i] += entries[k] * x[COLUMNS[k]]
        x = y / np.linalg.norm(y)
    return x[0]


@case((300,), (60,))
def counted_bins(entries, x):
    for _ in range(4):
        x = np.tanh(np.bincount(ROWS, weights=entries * np.take(x, COLUMNS), minlength=60))
    return x.std()


@case((60, 3), (300,))
def springs(x, rest):
    for _ in range(4):
        d = x[ROWS] - x[COLUMNS]
        length = np.sqrt((d**2).sum(-1, keepdims=True) + 1e-3)
        pull = (length - rest[:, None]) * d / length
        force = np.zeros_like(x)
        np.add.at(force, COLUMNS, pull)
        np.subtract.at(force, ROWS, pull)
        x = x + 0.01 * force
    return np.sum(x**2)


@case((20, 5), (5,), (100, 20), RNG.integers(5, size=100), wrt=(0, 1))
def softmax_regression(weights, bias, data, labels):
    scores = data @ weights + bias
    scores -= scores.max(axis=1, keepdims=True)
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return -np.log(chances[np.arange(len(labels)), labels]).mean() + np.abs(weights).sum()


@case((10,), (200, 10), (200,), wrt=(0,))
def robust_regression(beta, data, y):
    miss = data.dot(beta) - y
    loss = np.where(np.abs(miss) < 1, 0.5 * miss**2, np.abs(miss) - 0.5)
    return loss[y > -1].sum() + np.sum(np.logaddexp(0, miss)) + np.maximum(beta, 0).sum()


@case(positive_definite(30), (30,), (20, 30), wrt=(0, 1))
def normal_likelihood(covariance, mean, data):
    miss = data - mean
    _, size = np.linalg.slogdet(covariance)
    return len(data) * size + np.einsum("ij,ji->", miss, np.linalg.solve(covariance, miss.T))


@case((16, 8), (8, 8), (8, 8), (8, 8))
def attention(x, query, key, value):
    scores = np.einsum("id,jd->ij", x @ query, x @ key) / math.sqrt(8)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    h = x + (weights / weights.sum(-1, keepdims=True)) @ (x @ value)
    h = (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5)
    return np.tensordot(h, x) + np.outer(h[0], h[1]).trace()


@case((48, 20), (16, 20), (30, 4), wrt=(0, 1))
def gated_recurrence(gates, mixer, inputs):
    h, outputs = np.zeros(16), []
    for x in inputs:
        z, r, extra = np.split(1 / (1 + np.exp(-gates @ np.concatenate([h, x]))), 3)
        h = (1 - z) * h + z * np.tanh(mixer @ np.hstack([r * h, x])) * extra
        outputs.append(h)
    return np.mean(np.stack(outputs) ** 2)


def _swing(state, length, drag):
    angle, rate = state
    return rate, -9.8 / length * math.sin(angle) - drag * rate


@case(0.5, 1.2, 0.3)
def pendulum(angle, length, drag):
    state, time = (angle, 0.0), 0.0
    while time < 2.0:
        turn, push = _swing(state, length, drag)
        state = state[0] + 0.01 * turn, state[1] + 0.01 * push
        time += 0.01
    return state[0] ** 2


@case((20,))
def newton_roots(targets):
    total = 0.0
    for target in targets:
        x = 1.0
        while abs(x**3 + x - target) > 1e-13:
            x -= (x**3 + x - target) / (3 * x**2 + 1)
        total += x
    return total


@case(positive_definite(20), (20,))
def conjugate_gradients(matrix, b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    for _ in range(8):
        image, size = matrix @ p, r @ r
        step = size / np.dot(p, image)
        x += step * p
        r -= step * image
        p = r + (r @ r) / size * p
    return np.vdot(x, x)


@case((20, 12))
def gram_schmidt(a):
    q, total = a.copy(), 0.0
    for j in range(12):
        for k in range(j):
            q[:, j] -= (q[:, k] @ q[:, j]) * q[:, k]
        total += np.log(np.linalg.norm(q[:, j]))
        q[:, j] /= np.linalg.norm(q[:, j])
    return total + q[0].sum()


@case((15, 15))
def pivoted_elimination(a):
    a = a.copy()
    for k in range(14):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(np.log(np.abs(np.diag(a))))


@case(positive_definite(15))
def scalar_cholesky(a):
    n = len(a)
    low = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j] - sum(low[i, k] * low[j, k] for k in range(j))
            low[i, j] = math.sqrt(rest) if i == j else rest / low[j, j]
    return low.sum()


@case(0.2, 0.05, (50, 40), wrt=(0, 1))
def option_paths(spread, rate, noise):
    paths = np.exp(np.cumsum(0.02 * (rate - spread**2 / 2) + spread * 0.14 * noise, axis=1))
    return np.exp(-rate) * np.maximum(paths.mean(axis=1) - 1.0, 0.0).mean() + paths[0].prod()


@case((6,), (12,), (50,))
def curves(coefficients, heights, x):
    for _ in range(3):
        x = np.interp(np.polyval(coefficients, np.tanh(x)), np.linspace(-4, 4, 12), heights)
    return np.sum(np.sort(x)[:10]) + np.sum(np.tile(x, 2) * np.repeat(x, 2) * np.flip(np.r_[x, x]))


@case((20, 20), (20,))
def sinkhorn(cost, mass):
    kernel, mass = np.exp(-(cost**2)), np.exp(mass)
    u = np.ones(20)
    for _ in range(10):
        v = mass / (kernel.T @ u)
        u = mass / (kernel @ v)
    return np.sum(u[:, None] * kernel * v * cost)


@case((10, 10, 2), (3, 3, 2))
def sliding_filter(image, taps):
    out = np.zeros((8, 8))
    for i in range(8):
        for j in range(8):
            out[i, j] = np.sum(image[i : i + 3, j : j + 3] * taps)
    out[out < 0] = 0.0
    return out.reshape(4, 2, 4, 2).max(axis=(1, 3)).sum()


@case((12,), (5,), (3, 4))
def slides_and_repeats(signal, taps, table):
    slid = [np.convolve(signal, taps, mode) for mode in ("full", "same", "valid")]
    slid.append(np.convolve(taps[:4], signal, "same"))
    wide = np.repeat(table, 2, axis=0).sum(0) @ np.repeat(taps[:3], np.array([3, 0, 1]))
    framed = np.pad(table, ((1, 0), (2, 1))) * np.arange(7)
    return np.sum(np.sin(np.concatenate(slid))) + wide + np.sum(np.cumsum(framed, 0) ** 2)


@case((300,), (300,))
def segment_sums(entries, x):
    sums = np.add.reduceat(entries * np.take(x, COLUMNS), np.array([0, 7, 7, 200, 40]))
    return np.sum(np.sin(sums))


@case(positive_definite(20), (20, 3))
def solves_with_a_factor(covariance, data):
    factor = np.linalg.cholesky(covariance)
    return np.sum(np.linalg.solve(factor, data) ** 2) + np.sum(np.linalg.inv(factor.T) ** 3)


@case((30,), (41,), 0.3)
def alignment_by_diagonals(x, y, gap):
    table = np.zeros((len(x) + 1, len(y) + 1))
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            skipped = np.logaddexp(table[i - 1, j], table[i, j - 1]) - gap
            table[i, j] = np.logaddexp(table[i - 1, j - 1] + x[i - 1] * y[j - 1], skipped)
    return table[-1, -1]


@case((34, 31))
def sweep_that_looks_up_and_right(w):
    u = w.copy()
    for i in range(1, 33):
        for j in range(1, 30):
            u[i, j] = np.sin(u[i - 1, j + 1] + u[i, j - 1])
    return np.sum(u * u)


@case((12, 14), 0.1)
def wave_with_rotating_buffers(start, speed):
    old, now, new = start.copy(), start.copy(), np.zeros_like(start)
    for _ in range(5):
        for i in range(1, 11):
            for j in range(1, 13):
                around = now[i + 1, j] + now[i - 1, j] + now[i, j + 1] + now[i, j - 1]
                new[i, j] = 2 * now[i, j] - old[i, j] + speed * (around - 4 * now[i, j])
        old, now, new = now, new, old
    return np.sum(now**2)


@case(positive_definite(13), (13, 13), (13,))
def factors_recalled_and_replaced(a, b, y):
    total = y @ np.linalg.solve(a, y) + np.linalg.slogdet(a)[1]
    a = a + 0.1 * b
    total += np.linalg.slogdet(a)[1] + np.sum(np.linalg.solve(a, b)) + np.linalg.solve(a.T, y) @ y
    a[12, 12] += 1
    return total + np.sum(np.linalg.inv(a))
