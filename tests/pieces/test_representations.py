"""Lists, rows, optional values, look-ups and handlers, where compiled code holds them otherwise."""

import collections
import itertools
import math
import warnings

import numpy as np
import pytest

import srcad
from tests.pieces.test_effects import check

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def pop_while(p, world):
    world.items.extend([0.1 * k for k in range(50)])
    t = 0.0
    while world.items:
        t = math.sin(t + world.items.pop() * p[0]) + p[1]
    return t


@case
def appended_array_mutated_later(p, world):
    u = np.ones(3)
    with warnings.catch_warnings():
        for _ in range(50):
            u = u * np.cos(p[0])
            world.items.append(u)
        u += p[1]
    return sum(x.sum() for x in world.items)


@case
def appended_same_array(p, world):
    u = np.ones(3)
    with warnings.catch_warnings():
        for _ in range(50):
            u *= np.cos(p[0])
            world.items.append(u)
        u += p[1]
    return sum(x.sum() for x in world.items)


@case
def appended_same_dict(p, world):
    r = {"a": 0.0}
    with warnings.catch_warnings():
        for _ in range(50):
            r["a"] += p[0] * p[1]
            world.items.append(r)
    return sum(x["a"] for x in world.items)


@case
def row_kept_then_changed(p, world):
    with warnings.catch_warnings():
        for k in range(50):
            r = {"a": p[0] * k}
            world.items.append(r)
        r["a"] = p[1]
    return sum(x["a"] for x in world.items)


@case
def buffer_rows_alias(p, world):
    us = [np.ones(2), np.ones(2)]
    for k in range(50):
        us.append(us[-2] * np.cos(p[0]))
        if k == 20:
            us[-1][0] = p[1]
    return us[-1].sum() + us[-2].sum()


@case
def buffer_same_item(p, world):
    us = [np.ones(2) * p[0], np.ones(2)]
    for _ in range(50):
        us.append(us[-2])
    us[0][0] = p[1]
    return us[-1].sum() + us[-2].sum()


@case
def buffer_ints(p, world):
    n = [1, 1]
    for _ in range(95):
        n.append(n[-1] + n[-2])
    return p[0] * p[1] * (n[-1] % 7)


@case
def buffer_setitem(p, world):
    xs = [1.0, 2.0]
    for k in range(50):
        xs.append(xs[k] * 0.5 + p[0])
        xs[k] = xs[-1] * p[1]
    return sum(xs)


@case
def buffer_slice_copy(p, world):
    xs = [1.0, 2.0]
    t = 0.0
    for _ in range(50):
        old = xs[-2:]
        xs.append(xs[-2] * 0.5 + p[0])
        xs[-2] = p[1]
        t += old[1]
    return t


@case
def either_identity(p, world):
    best = None
    t = 0.0
    for k in range(50):
        x = math.sin(k + p[0])
        prev = best
        if x > 0.5:
            best = x * p[1]
        elif x < -0.9:
            best = None
        t += 1 if prev is None else (2 * prev if isinstance(prev, float) else 9)
        t += best or 0.3
        world.items.append(best)
    return t


@case
def either_match(p, world):
    m = "a"
    t = 0.0
    for k in range(50):
        m = "b" if math.sin(k) > 0 else "a" if k % 2 else None
        match m:
            case "a":
                t += p[0]
            case None:
                t += p[1]
            case _:
                t += p[0] * p[1]
        t += isinstance(m, str) * p[0] + (type(m) is str) + (m in ("a", None)) + len(m or "")
    return t


@case
def either_array(p, world):
    last = None
    t = 0.0
    for k in range(50):
        if k % 7 == 3:
            last = np.ones(2) * p[0]
        if last is not None:
            last += p[1]
            t += last.sum()
    world.items.append(last)
    return t


@case
def membership(p, world):
    t = 0.0
    for k in range(50):
        x = k / 2
        t += p[0] * (
            (x in (1, 2.5, "a")) + (k in {3.0, True}) + (x in range(4)) + (k in range(40, 3, -3))
        ) + p[1] * {1: 2.0, True + 1: 3.0}.get(k, 0)
    return t


@case
def try_order(p, world):
    t = 0.0
    a = np.arange(5.0)
    for k in range(50):
        try:
            t += a[k % 8] * p[0] + math.log(k % 3)
            world.total += 1 / (k % 4)
        except (IndexError, KeyError):
            t += p[1]
        except Exception:
            t *= 0.9
    return t


@case
def try_nested(p, world):
    t = 0.0
    for k in range(50):
        try:
            try:
                t += math.sqrt(k % 5 - 1) * p[0]
            except ValueError:
                t += 1 / (k % 10)
            finally:
                world.total += 1
        except ZeroDivisionError:
            t += p[1]
    return t


@case
def try_numpy_scalar(p, world):
    t = 0.0
    for k in range(50):
        d = p[0] * 0 + k % 2 if k > 9 else float(k % 2)
        with np.errstate(all="ignore"):
            try:
                t += min(1 / d, 3) * p[1]
            except ZeroDivisionError:
                t += p[0]
    return t


@case
def islice_edges(p, world):
    def g():
        for k in itertools.count():
            world.items.append(k)
            yield k * p[0]

    t = (
        sum(itertools.islice(g(), 0))
        + sum(itertools.islice(g(), 3, 2))
        + sum(itertools.islice(g(), 2, 40, 3))
    )
    t += (
        sum(a * b for a, b in zip(g(), range(40), strict=False))
        + sum(a * b for a, b in zip(range(40), g(), strict=False))
        + sum(a * b for a, b in zip(range(0), g(), strict=False))
    )
    return t * p[1]


@case
def product_snapshot(p, world):
    a = np.arange(8.0) * p[0]
    t = 0.0
    for x, y in itertools.product(a, a[:6]):
        a[:] = a * 0.99
        t += x * y * p[1]
    return t


@case
def inner_grad(p, world):
    t = 0.0
    for k in range(40):
        world.log.warning("k")
        t += srcad.grad(lambda x: math.sin(x * p[0]) * p[1])(k / 9)
    return t


@case
def defaultdict_read_creates(p, world):
    d = collections.defaultdict(float)
    c = collections.Counter()
    with warnings.catch_warnings():
        for _ in range(50):
            d["a"] += p[0] + d["b"] + c["z"]
            c["n"] += 1
    world.items += [sorted(d), sorted(c), type(d).__name__, d["new"], c.most_common(1)]
    return d["a"] * p[1]


@case
def dict_read_under_the_keys_that_it_is_given(p, world):
    d = {0: 1.0}
    for k in range(1, 60):
        d[k] = math.sin(d.get(k - 1, 0.0) * p[0]) + len(d) * p[1]
    return d[59]


@case
def dict_given_keys_under_two_names(p, world):
    d = {}
    same, t = d, 0.0
    for k in range(60):
        t = math.sin(t + p[0]) + p[1] * len(same)
        d[k % 7] = t
    world.items.append([*d])
    return sum(same.values())


@case
def dict_given_one_array_many_times(p, world):
    d, u = {}, np.ones(2)
    for k in range(60):
        u *= np.cos(p)
        d[k] = u
    world.items.append(d[0] is d[59])
    return np.sum(d[0])


@case
def dict_given_one_nan_many_times(p, world):
    d, key, t = {}, math.nan, 0.0
    for _ in range(60):
        t = math.sin(t + p[0]) * p[1]
        d[key] = t
    world.items.append(len(d))
    return sum(d.values())


@case
def dict_loses_and_gains_keys_in_branches(p, world):
    d, t = {"a": 0.0}, 0.0
    with warnings.catch_warnings():
        for k in range(60):
            t = math.sin(t + p[0]) * p[1]
            if k % 20 == 7:
                d["b"] = d.pop("a", 1.0) + t
            elif k % 20 == 13:
                d["a"] = d.pop("b") * t
    world.items.append([*d])
    return sum(d.values())


@pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")
@pytest.mark.parametrize("f", CASES, ids=lambda f: f.__name__)
def test_same_as_the_plain_call(f):
    check(f, calls=1)
