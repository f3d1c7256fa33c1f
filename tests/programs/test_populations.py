"""Long lists of objects whose fields change. Each is right, and most of them compile whole."""

import copy
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, check_gradient, differences

Q, N = np.array([0.3, 1.1, 0.7]), 40


class Particle:
    def __init__(self, x, model=None):
        self.x, self.v, self.hits, self.model = x, 0, 0, model

    def move(self, force):
        self.v += 0.1 * force
        self.x += 0.1 * self.v
        self.hits += int(self.x > 0.5)


class Body:
    def __init__(self, r, v):
        self.r, self.v = r, v


@dataclass
class Point:
    x: float
    y: float

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __rmul__(self, k):
        return Point(k * self.x, k * self.y)


def particles(q):
    return [Particle(q[2] * i / N) for i in range(N)]


def bodies(q):
    found = []
    for i in range(N):
        r = np.array([math.cos(i), q[2] * math.sin(i)])
        found.append(Body(r, np.zeros(2)))
    return found


def size(items):
    return sum(np.sin(b.r) @ b.r for b in items)


def mean_field(q):
    ps = particles(q)
    for _ in range(5):
        centre = sum(p.x for p in ps) / len(ps)
        for p in ps:
            p.move(-q[0] * math.sin(p.x - centre) - q[1] * p.v)
    return sum(p.x**2 * (1 + p.hits) for p in ps)


def dicts(q):
    ps = [{"x": i / N, "v": 0.0} for i in range(N)]
    for _ in range(3):
        for p in ps:
            p["v"] -= q[0] * math.sin(p["x"])
            p["x"] += q[1] * p["v"]
    return sum(p["x"] ** 2 for p in ps)


def two_names_for_one_item(q):
    ps = particles(q)
    first, last = ps[0], ps[-1]
    for i in range(N):
        a, b = ps[i], ps[(i * i) % N]
        a.x += q[0] * math.sin(b.x + first.x)
        b.x *= math.cos(a.x * q[1])
    return first.x + last.x + sum(p.x for p in ps)


def pairs_by_slices(q):
    ps = particles(q)
    for i, a in enumerate(ps):
        for b in ps[i + 1 :]:
            force = q[0] * math.sin(a.x - b.x) / N
            a.x -= force
            b.x += force * q[1]
    return sum(p.x**2 for p in ps)


def pairs_by_identity(q):
    items = bodies(q)
    for a in items:
        for b in items:
            if a is not b:
                d = b.r - a.r
                a.v += q[0] * d / (d @ d + q[1]) / N
    for a, b in itertools.product(items, items):
        if a == b:
            a.r += a.v
    return size(items)


def arrays_replaced(q):
    items = bodies(q)
    for _ in range(3):
        for b in items:
            b.v = np.zeros(2)
            b.v[0] += q[0] * b.r[1]
            b.r = b.r + q[1] * b.v
    return size(items)


def shared_model(q):
    model = {"rate": q[0]}
    ps = [Particle(i / N, model) for i in range(N)]
    for _ in range(3):
        model["rate"] *= q[1]
        for p in ps:
            p.move(p.model["rate"])
    return sum(p.x**2 for p in ps)


def fields_that_are_objects(q):
    items = [Body(Point(i / N, q[2]), Point(0.0, 0.1)) for i in range(N)]
    for b in items:
        old = b.r
        b.r = b.r + q[0] * b.v
        b.v = b.v + q[1] * old
    return sum(b.r.x * b.v.y + b.r.y * b.v.x for b in items)


def one_array_for_all(q):
    v = np.zeros(2)
    items = [Body(np.full(2, i / N), v) for i in range(N)]
    for b in items:
        b.v += q[0] * b.r / N
        b.r += b.v * q[1]
    return size(items)


def one_array_for_two_fields(q):
    items = [Body(*[np.full(2, i / N)] * 2) for i in range(N)]
    for b in items:
        b.v *= q[0]
    return size(items)


def rows_of_one_array(q):
    state = np.ones((N, 2))
    items = [Body(state[i], np.ones(2)) for i in range(N)]
    for b in items:
        b.r *= q[0]
    return state.sum() + size(items)


def old_array_is_kept(q):
    items, total = bodies(q), 0.0
    for b in items:
        old = b.r
        b.r = b.r * q[0]
        total += old @ b.r
    return total


def new_array_is_changed_later(q):
    items = bodies(q)
    for b in items:
        new = b.r * q[0]
        b.r = new
        new[0] = q[1]
    return size(items)


def field_takes_another_field(q):
    items = bodies(q)
    for b in items:
        b.v = b.r
        b.v *= q[0]
    return size(items)


def array_of_another_shape(q):
    items = bodies(q)
    for b in items:
        b.r = b.r[:1] * q[0]
    return size(items)


def array_is_in_another_list(q):
    items, first = [], []
    for i in range(N):
        first.append(np.full(2, i / N))
        items.append(Body(first[-1], np.ones(2)))
    for b in items:
        b.r *= q[0]
    return size(items) + np.sum(first)


def best_is_kept(q):
    ps = particles(q)
    best = ps[0]
    for p in ps:
        if math.sin(9 * p.x) > math.sin(9 * best.x):
            best = p
    for p in ps:
        p.x *= q[0]
    return best.x


def changed_by_its_old_name(q):
    ps = []
    for i in range(N):
        p = Particle(i / N)
        ps.append(p)
    for each in ps:
        each.x *= q[0]
    return p.x


def one_object_twice(q):
    ps = []
    for i in range(N):
        p = Particle(i / N)
        ps.append(p)
        ps.append(p)
    for each in ps:
        each.x *= q[0]
    return sum(each.x for each in ps)


def born_later(q):
    ps = particles(q)
    last = ps[-1]
    ps.append(Particle(q[1]))
    last.x *= q[0]
    return sum(k * p.x for k, p in enumerate(ps))


def in_a_second_list(q):
    ps = particles(q)
    chosen = [p for p in ps if p.x > 0.3]
    for p in chosen:
        p.x *= q[0]
    return sum(p.x for p in ps)


WHOLE = [
    *(mean_field, dicts, two_names_for_one_item, pairs_by_slices, pairs_by_identity),
    *(arrays_replaced, shared_model, fields_that_are_objects),
]
SHARING = [
    *(one_array_for_all, one_array_for_two_fields, rows_of_one_array, old_array_is_kept),
    *(new_array_is_changed_later, field_takes_another_field, array_of_another_shape),
    array_is_in_another_list,
    *(best_is_kept, changed_by_its_old_name, one_object_twice, born_later, in_a_second_list),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("program", WHOLE)
def test_it_compiles_whole(program, backend):
    check_gradient(program, Q, backend=backend, compiled=True)


@pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")
@pytest.mark.parametrize("program", SHARING)
def test_what_has_two_names_changes_under_both(program):
    check_gradient(program, Q)


@pytest.mark.parametrize("program", [mean_field, arrays_replaced])
def test_second_derivatives(program):
    assert_close(srcad.hessian(program)(Q), differences(srcad.grad(program), (Q,)))


def test_an_array_that_is_returned_shows_the_changes_to_its_holder():
    def f(q):
        items = []
        for i in range(N):
            r = np.full(2, i / N)
            items.append(Body(r, np.ones(2)))
        for b in items:
            b.r *= q[0]
        return r

    assert_close(srcad.jacobian(f)(Q), differences(f, (Q,)))
    assert_close(srcad.vjp(f, Q)[0], f(Q))


def test_the_items_can_outlive_the_call():
    kept = []

    def f(q):
        items = bodies(q)
        for b in items:
            b.r *= q[0]
            b.v = b.r + q[1]
        kept.append(items)
        return size(items)

    f(Q)
    expected = copy.deepcopy(kept.pop())
    gradient = srcad.grad(f)(Q)
    (found,) = kept
    assert_close([[b.r, b.v] for b in found], [[b.r, b.v] for b in expected])
    assert_close(gradient, differences(f, (Q,)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_numpy_number_times_an_object(backend):
    def f(q):
        point = Point(1.0, 0.5)
        for _ in range(5):
            point = point + np.sin(q[0] * point.x) * point
        return point.x * point.y

    check_gradient(f, Q, backend=backend, compiled=True)
