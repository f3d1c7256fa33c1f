"""Hot loops with the lines that real programs have around and inside them.

Each takes `P`. What they leave behind is in `state()`.
"""

import collections
import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import json
import logging
import math
import random
import time
import warnings

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from tqdm import tqdm

import srcad

P = np.array([2.0, 0.1])
STEPS = 600
PROGRAMS = []

log = logging.Logger("pieces", logging.INFO)
frame = pd.DataFrame({"t": np.arange(STEPS) * 0.01, "y": np.sin(np.arange(STEPS) * 0.01)})
points = np.random.default_rng(0).uniform(size=(60, 2))
edges = [(k, (7 * k + 1) % 60, 0.5 + k / 600) for k in range(60)] * 6
observations = [{"name": f"n{k}", "t": k / STEPS, "y": math.cos(k)} for k in range(STEPS)]


class Body:
    def __init__(self, k):
        self.x, self.v, self.mass = np.array([k, k * k]) / 3.0, np.zeros(2), 1.0 + k


class World:
    def __init__(self):
        self.bodies, self.time, self.trace = [Body(k) for k in range(3)], 0.0, []

    def step(self, p):
        for a in self.bodies:
            for b in self.bodies:
                if a is not b:
                    d = b.x - a.x
                    a.v += 1e-2 * p[0] * b.mass * d / (d @ d + p[1]) ** 1.5
        for body in self.bodies:
            body.x = body.x + 1e-2 * body.v
        self.time += 1e-2
        self.trace.append((self.time, self.bodies[0].x.copy()))


class Running:
    __slots__ = ("count", "mean", "squares")

    def __init__(self):
        self.count, self.mean, self.squares = 0, 0.0, 0.0

    def add(self, x):
        self.count += 1
        change = x - self.mean
        self.mean += change / self.count
        self.squares += change * (x - self.mean)


def reset():
    global out, history, calls, totals, counts, world, running, window
    out, history, calls = io.StringIO(), [], 0
    totals, counts = collections.defaultdict(float), collections.Counter()
    world, running, window = World(), Running(), collections.deque([0.0] * 4, 4)
    log.handlers = [logging.StreamHandler(out)]


def state():
    moments = running.count, running.mean, running.squares
    bodies = [vars(body) for body in world.bodies]
    return out.getvalue(), history, calls, totals, counts, world.trace, bodies, moments, [*window]


def program(function):
    PROGRAMS.append(function)
    return function


def step(x, v, p):
    v = v + 1e-2 * (-p[0] * math.sin(x) - p[1] * v)
    return x + 1e-2 * v, v


def swing(p):
    x, v, cost = 1.0, 0.0, 0.0
    for _ in range(STEPS):
        x, v = step(x, v, p)
        cost += x * x
    return cost


def positions(p):
    x, v = 1.0, 0.0
    while True:
        x, v = step(x, v, p)
        yield x


@program
def keeps_a_history(p):
    cost = swing(p)
    history.append((p.copy(), cost))
    return cost


@program
def loop_inside_with_and_finally(p):
    global calls
    x, v, cost = 1.0, 0.0, 0.0
    with warnings.catch_warnings():
        try:
            for k in range(STEPS):
                x, v = step(x, v, p)
                if k % 7 == 0:
                    continue
                if x < -0.9:
                    break
                cost += x * x
        finally:
            calls += 1
    return cost


@program
def logs_prints_and_writes(p):
    x, v, cost, table = 1.0, 0.0, 0.0, csv.writer(out)
    for k in range(STEPS):
        x, v = step(x, v, p)
        cost += x * x
        if k % 100 == 0:
            log.info("step %d at %.3f", k, x)
            print(f"{k}: {v:.3f}", file=out)
            table.writerow([k, k * k])
    return cost


@program
def shows_a_progress_bar(p):
    x, v = 1.0, 0.0
    for _ in tqdm(range(STEPS), file=io.StringIO()):
        x, v = step(x, v, p)
    return x


@contextlib.contextmanager
def stage(name):
    start = time.perf_counter()
    try:
        yield
    finally:
        counts[name] += time.perf_counter() >= start


def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        counts[function.__name__] += 1
        return function(*args)

    return wrapper


counted_step = counted(step)


@program
def times_and_counts_each_step(p):
    x, v = 1.0, 0.0
    for _ in range(STEPS):
        with stage("physics"):
            x, v = counted_step(x, v, p)
    return x


@program
def adds_to_outside_dicts(p):
    x, v = 1.0, 0.0
    for _ in range(STEPS):
        x, v = step(x, v, p)
        counts["steps"] += 1
        totals["energy"] += v * v
    return totals["energy"]


@program
def keeps_running_statistics(p):
    for x in itertools.islice(positions(p), STEPS):
        running.add(x)
    return running.squares


@program
def smooths_over_a_window(p):
    x, v, cost = 1.0, 0.0, 0.0
    for _ in range(STEPS):
        x, v = step(x, v, p)
        window.append(x)
        cost += (sum(window) / len(window)) ** 2 + window[0]
    return cost


@program
def steps_a_world_made_outside(p):
    while world.time < 0.5:
        world.step(p)
    return sum(body.x @ body.x for body in world.bodies)


@dataclasses.dataclass
class State:
    x: float
    v: float = 0.0


@program
def keeps_every_state(p):
    now = State(1.0)
    states, series = [now], collections.defaultdict(list)
    for _ in range(STEPS):
        now = State(*step(now.x, now.v, p))
        states.append(now)
        series["v"].append(now.v)
    return sum(state.x**2 for state in states) + np.sum(np.array(series["v"]) ** 2)


@program
def draws_after_seeding(p):
    np.random.seed(0)
    random.seed(0)
    x, v = 1.0, 0.0
    for _ in range(STEPS):
        x, v = step(x, v + 0.01 * np.random.randn() + 0.01 * random.random(), p)
    return x


@program
def reads_a_frame_and_settings(p):
    x, v, cost = 1.0, 0.0, 0.0
    settings = json.loads('{"weight": 0.5}')
    for t, y in zip(frame["t"], frame["y"], strict=True):
        x, v = step(x, v, p)
        cost += settings["weight"] * t * (x - y) ** 2
    for row in frame.itertuples():
        cost += p[1] * row.y
    return cost


@program
def finds_neighbours_with_a_tree(p):
    x, tree, energy = points * p[0], cKDTree(points), 0.0
    for i, j in sorted(tree.query_pairs(0.6)):
        energy += math.exp(-p[1] * (x[i, 0] - x[j, 1]) ** 2)
    near = tree.query_ball_point(points, 0.4)
    for i in range(len(x)):
        for j in near[i]:
            energy += math.sin(x[i, 0] * x[j, 1])
    return energy


@program
def reads_lists_of_rows(p):
    x = points[:, 0] * p[0]
    springs = sum(weight * (x[i] - x[j]) ** 2 for i, j, weight in edges)
    return springs + sum((row["y"] - p[1] * row["t"]) ** 2 for row in observations)


@program
def pairs_and_products(p):
    times, cost = np.linspace(0, 1, 40), 0.0
    for a, b in itertools.combinations(times * p[0], 2):
        cost += math.sin(a - b)
    for i, j in itertools.product(range(40), repeat=2):
        cost += p[1] * i / (j + 1)
    for a, b in itertools.pairwise(itertools.accumulate(times * p[1])):
        cost += a * b
    return cost + sum(t * x for t, x in zip(times, positions(p), strict=False))


def checked_root(x):
    if x < -0.5:
        raise ArithmeticError("too far")
    return math.sqrt(x)


@program
def handles_errors_in_most_passes(p):
    global calls
    x, v, cost = 1.0, 0.0, 0.0
    for k in range(STEPS):
        x, v = step(x, v, p)
        try:
            cost += checked_root(x) ** 3
            cost += float(x) / (k % 3)
        except ZeroDivisionError:
            calls += 1
        except ValueError:
            cost += x * x
        except ArithmeticError:
            continue
        else:
            cost += v
    return cost


@program
def leaves_now_and_then(p):
    x, v, k, snapshots = 1.0, 0.0, 0, {}
    while k < STEPS:
        x, v = step(x, v, p)
        k += 1
        if k % 200 == 0:
            snapshots[k] = x + 0.1 * len(snapshots)
    return sum(snapshots.values())


@program
def hands_on_an_integer(p):
    x, v, penalty = 1.0, 0.0, 0
    with warnings.catch_warnings():
        for _ in range(STEPS):
            x, v = step(x, v, p)
            if x > 5:
                penalty += x
    history.append(penalty)
    return x + (2**60 + 1 + penalty) % 7


@program
def has_a_hook(p):
    return swing(srcad.map_gradient(p, lambda g: g + 0))


DOSES, SAVED = {50: 1.0, 300: 0.5}, [100, 200]
RATES = {"free": 0.0, "damped": 0.5}


@program
def follows_a_schedule(p):
    level, cost = 0.0, 0.0
    for k in range(STEPS):
        level += DOSES.get(k, 0.0) - 1e-2 * p[0] * level / (p[1] + level + 1)
        if k in SAVED or k in {7, 8} or k in range(400, 500, 3):
            cost += level
        if k in DOSES and k not in SAVED:
            cost += DOSES[k] * level
    return cost


@program
def switches_modes(p):
    x, v, mode, peak = 1.0, 0.0, "free", None
    with warnings.catch_warnings():
        for k in range(STEPS):
            x, v = step(x, v * (1 - 1e-2 * x * x * RATES[mode]), p)
            if (mode == "free") != (x > 0):
                mode = "damped" if mode == "free" else "free"
                history.append((k, mode))
            if v > 0 and (peak is None or v > peak):
                peak = v
    history.append(mode)
    return peak


@program
def reads_the_list_that_it_grows(p):
    xs, fields = [1.0] * 40, [np.ones(3), np.linspace(1, 2, 3)]
    for k in range(STEPS):
        xs.append(xs[k + 39] + 1e-2 * (p[1] - p[0] * xs[-40]))
        fields.append(0.5 * fields[-2] + 0.4 * np.sin(p[0] * fields[-1]))
    return np.mean(xs) + np.sum(fields[-1])


@program
def watches_its_residuals(p):
    x, v, residuals = 1.0, 0.0, []
    for _ in tqdm(range(STEPS), file=io.StringIO()):
        x, v = step(x, v, p)
        residuals.append(abs(v))
        if len(residuals) > 5 and max(residuals[-5:]) < 1e-9:
            break
    return x + sum(residuals)


@program
def keeps_the_last_batch(p):
    cost = 0.0
    for start in range(0, 60, 4):
        for _ in range(40):
            world.batch = batch = points[start : start + 4]
            cost += np.sum(np.tanh(batch @ p))
    history.append(int(np.shares_memory(world.batch, points)))
    return cost


@program
def fills_a_window_and_sorts_once(p):
    x, v, cost, recent = 1.0, 0.0, 0.0, collections.deque(maxlen=3)
    for k in range(STEPS):
        x, v = step(x, v, p)
        recent.append(x)
        cost += sum(recent)
        if k == 100:
            cost += sorted([x, v], key=abs)[0]
    return cost


@program
def keeps_its_history_in_dicts(p):
    x, v, by_step, by_time = 1.0, 0.0, {3: "replaced"}, {}
    for k in range(STEPS):
        x, v = step(x, v, p)
        by_step[k // 2] = x
        by_time[k * 0.01] = {"state": np.array([x, v]), "step": k}
    history.append(([*by_step], [*by_time], by_time[0.05]["step"]))
    return by_step[3] + by_step[200] * np.sum(by_time[0.05]["state"])


@program
def counts_under_keys_that_branches_make(p):
    x, v, sums = 1.0, 0.0, collections.defaultdict(float)
    for _ in range(STEPS):
        x, v = step(x, v, p)
        counts["above" if x > 0 else "below"] += 1
        if x > 5:
            sums["never"] += x
        elif v > 0:
            sums["rising"] += x * x
    history.append([*sums])
    return x + sums["rising"]
