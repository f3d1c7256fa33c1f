"""Whole programs: a hot loop, with the objects, records and libraries that people put around it.

Each is a function of the two parameters in `POINT`.
"""

import contextlib
import io
import itertools
import logging
import math
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import integrate, sparse, stats
from scipy.sparse.linalg import spsolve
from scipy.spatial import cKDTree
from tqdm import trange

POINT = np.array([2.0, 0.1])
PROGRAMS = {}

log = logging.Logger("benchmark", logging.INFO)
log.addHandler(logging.StreamHandler(io.StringIO()))
rng = np.random.default_rng(0)
atoms = rng.uniform(size=(150, 2))
visits = pd.DataFrame({"hours": np.full(8_000, 0.01), "level": rng.lognormal(size=8_000)})
counts = rng.poisson(3.0, size=(40, 50))
evaluations, seconds = [], defaultdict(float)


def program(what):
    def register(function):
        PROGRAMS[function.__name__] = function, what
        return function

    return register


class Reactor:
    def __init__(self):
        self.steps, self.log = 0, {"time": [], "yield": []}

    def reset(self, rate, diffusion):
        self.rate, self.diffusion, self.time = rate, diffusion, 0.0
        self.u = np.linspace(0, 1, 96)
        for column in self.log.values():
            column.clear()

    def step(self, dt):
        u = self.u
        u[1:-1] += self.diffusion * (u[2:] - 2 * u[1:-1] + u[:-2])
        u += dt * self.rate * u * (1 - u)
        self.time += dt
        self.steps += 1
        self.log["time"].append(self.time)
        self.log["yield"].append(u.mean())


reactor = Reactor()


@program("an outside object that keeps a log")
def reactor_run(p):
    reactor.reset(*p)
    for k in range(1_500):
        reactor.step(1e-3)
        if k % 500 == 0:
            log.info("t = %.2f, yield %.3f", reactor.time, reactor.log["yield"][-1])
    return np.mean(reactor.log["yield"])


@contextlib.contextmanager
def timed(name):
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[name] += time.perf_counter() - start


@program("a progress bar, and a timer on each step")
def timed_wave(p):
    u, v = np.sin(np.linspace(0, 6, 128)), np.zeros(128)
    for _ in trange(1_000, file=io.StringIO()):
        with timed("forces"):
            v += 1e-2 * (p[0] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) - p[1] * np.sin(u))
        u += 1e-2 * v
    return np.sum(u * u)


@program("a data frame, a dosing schedule and a history")
def dosing_fit(p):
    doses, level, error = {0: 2.0, 2_400: 1.0, 4_800: 1.0}, 0.0, 0.0
    for k, (hours, seen) in enumerate(zip(visits["hours"], visits["level"], strict=True)):
        level += doses.get(k, 0.0)
        level -= hours * p[1] * level / (p[0] + level)
        error += (math.log(level) - math.log(seen)) ** 2
    evaluations.append((p.copy(), error))
    return error


@dataclass
class Ball:
    height: float
    speed: float


@program("a mode, a dataclass for each state, and `try`")
def bouncing_ball(p):
    states, mode, score = [Ball(1.0, 0.0)], "flight", 0.0
    for _ in range(15_000):
        now = states[-1]
        mode = "contact" if now.height < 0 else "flight"
        push = -1e3 * p[0] * now.height * (1 - p[1] * now.speed) if mode == "contact" else 0.0
        speed = now.speed + 1e-4 * (push - 9.8)
        states.append(Ball(now.height + 1e-4 * speed, speed))
        try:
            score += math.sqrt(now.height) ** 3
        except ValueError:
            continue
    return score


@program("a k-d tree for the neighbours of each step")
def soft_spheres(p):
    x = atoms.copy()
    for _ in range(8):
        force = np.zeros_like(x)
        for i, j in cKDTree(x).query_pairs(0.15, output_type="ndarray"):
            d = x[i] - x[j]
            r = np.sqrt(d @ d)
            push = p[0] * (0.15 - r) ** 2 * d / r
            force[i] += push
            force[j] -= push
        x = x + p[1] * force
    return np.sum(x * x)


@program("a list that is read as it grows, and `itertools`")
def delayed_growth(p):
    sizes = [0.5] * 200
    for _ in range(15_000):
        sizes.append(sizes[-1] + 1e-3 * p[0] * sizes[-1] * (1 + p[1] - sizes[-200]))
    return sum((b - a) ** 2 + a for a, b in itertools.pairwise(sizes))


@program("`scipy.stats` in a hierarchical model")
def log_posterior(p):
    total = stats.gamma.logpdf(p[0], 2.0) + stats.norm(0, 1).logpdf(p[1])
    for k, row in enumerate(counts):
        total += stats.poisson.logpmf(row, p[0] * math.exp(p[1] * k / 40)).sum()
    return total


@program("`solve_ivp`")
def predators(p):
    def rates(t, y):
        return [p[0] * y[0] - y[0] * y[1], p[1] * y[0] * y[1] - y[1]]

    times = np.linspace(0, 10, 50)
    found = integrate.solve_ivp(rates, (0, 10), [10.0, 1.0], t_eval=times, rtol=1e-9, atol=1e-9)
    return np.sum(found.y[1] ** 2)


@program("`spsolve` on 20,000 unknowns")
def heated_rod(p):
    k = p[0] + p[1] * np.sin(np.linspace(0, 9, 20_001))
    stiffness = sparse.diags([-k[1:-1], k[:-1] + k[1:] + 0.01, -k[1:-1]], [-1, 0, 1], format="csc")
    return np.mean(spsolve(stiffness, np.cos(np.arange(20_000.0) / 10)) ** 2)
