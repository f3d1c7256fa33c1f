"""What a piece could get wrong: errors half way, shared objects, and libraries that keep state."""

import collections
import contextlib
import copy
import io
import logging
import math
import queue
import random
import threading
import types
import warnings

import numpy as np
import pandas as pd
import pytest

import srcad
from tests.programs.test_random_whole_programs import assert_alike
from tests.reference import differences

P = np.array([0.7, 0.2])
CASES = []


def case(function):
    CASES.append(function)
    return function


def new_world():
    world = types.SimpleNamespace(out=io.StringIO(), items=[], total=0.0, u=np.ones(4))
    world.log = logging.Logger("effects")
    world.log.addHandler(logging.StreamHandler(world.out))
    world.same, world.view = world, world.u[1:3]
    return world


def left_in(world):
    return copy.deepcopy((world.out.getvalue(), world.items, world.total, world.u, world.view))


@case
def raises_half_way(p, world):
    try:
        for k in range(100):
            world.total += math.sin(p[0] * k)
            world.u[k % 4] *= p[1] + 1
            world.log.warning("step %d", k)
            world.items.append(np.linalg.inv(np.eye(2) * (k - 70))[0, 0])
    except np.linalg.LinAlgError:
        world.out.write("stopped")
    return world.total + world.u.sum()


@case
def writes_under_two_names(p, world):
    for k in range(100):
        world.total = 0.5 * world.same.total + p[0]
        world.view[0] += p[1] * world.u[2]
        world.u[2] = np.sin(world.u[1] + k)
    return world.total * world.view.sum()


@case
def swaps_outside_arrays(p, world):
    a, b = world.u, np.zeros(4)
    with warnings.catch_warnings():
        for _ in range(51):
            b[:] = np.sin(a * p[0] + b)
            a, b = b, a
        b[0] += p[1]
    return world.u @ a


@case
def logs_what_it_has_just_changed(p, world):
    for _ in range(70):
        world.items.append(len(world.items))
        world.total += p[0] * p[1]
        world.log.warning("%s", world.items[-2:])
        world.log.warning("%s", world.items)
    return world.total


@case
def handler_reads_the_state(p, world):
    class Counting(logging.Handler):
        def emit(self, record):
            world.out.write(f"{len(world.items)};")

    world.log.addHandler(Counting())
    for k in range(70):
        world.items.append(k)
        world.total += math.sin(p[0] * k) * p[1]
        world.log.warning("")
    return world.total


@case
def library_overwrites_an_array_that_it_gave(p, world):
    series, total = pd.Series(np.arange(4.0)), 0.0
    for k in range(70):
        values = series.to_numpy()
        total += p[0] * values[0]
        series.update(pd.Series([float(k)]))
        total += p[1] * values[0]
    return total


@case
def library_shuffles_its_argument(p, world):
    random.seed(0)
    order, total = [0, 1, 2, 3], 0.0
    for k in range(70):
        random.shuffle(order)
        total += p[order[0] % 2] * k
    return total


@case
def numbers_pass_through_a_queue(p, world):
    waiting, recent, total = queue.SimpleQueue(), collections.deque(), 0.0
    for k in range(70):
        waiting.put(k)
        recent.append(p[0] * k)
        total += p[1] * waiting.get() * (recent.popleft() if k % 2 else 1)
    return total


@case
def manager_swallows_errors(p, world):
    for k in range(70):
        with contextlib.suppress(ValueError), threading.Lock():
            world.total += p[0]
            world.total += math.log(k % 5) * p[1]
    return world.total


@contextlib.contextmanager
def noting_errors(world):
    try:
        yield 2.0
    except ZeroDivisionError:
        world.items.append("error")
    else:
        world.items.append("fine")


@case
def generator_handles_an_error(p, world):
    for k in range(70):
        with noting_errors(world) as scale:
            world.total += p[0] * p[1] * scale / 2
            if k == 9:
                continue
            world.total += 1 / (k - 50)
    return world.total


@case
def helper_counts_before_it_raises(p, world):
    def root(x):
        world.total += 1
        return math.sqrt(x)

    total = 0.0
    for k in range(70):
        try:
            total += root(math.sin(k) + p[0])
        except ValueError:
            total += p[1]
    return total


@case
def loop_extends_what_it_runs_over(p, world):
    pending, total = [0.5] * 40, 0.0
    for x in pending:
        total += x * p[1]
        if len(pending) < 90:
            pending.append(math.sin(x * p[0]))
    return total


@case
def loop_extends_a_list_of_rows(p, world):
    with warnings.catch_warnings():
        pending, total = [(k, 2) for k in range(40)], 0.0
        for k, weight in pending:
            total += k * weight * p[0] * p[1]
            if k % 2:
                pending.append((2 * k, 3))
    return total


@case
def closure_sees_the_loops_variables(p, world):
    x, readers = 0.0, []
    with warnings.catch_warnings():
        readers.append(lambda: x * k)
        for k in range(70):
            x = math.sin(x + p[0] * k / 70) + p[1]
    return readers[0]()


@pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")
@pytest.mark.parametrize("f", CASES, ids=lambda f: f.__name__)
def test_same_as_the_plain_call(f):
    check(f, calls=2)


def check(f, calls):
    expected = f(P, world := new_world()), left_in(world)
    slopes, df = differences(lambda p: f(p, new_world()), (P,)), srcad.value_and_grad(f)
    for _ in range(calls):
        value, gradient = df(P, world := new_world())
        assert_alike((value, left_in(world)), expected)
        np.testing.assert_allclose(gradient, slopes, 1e-5)


def test_an_error_that_escapes_leaves_the_state_of_the_plain_call():
    def f(p, world):
        for k in range(100):
            world.items.append(p[0] * k)
            world.log.warning("step %d", k)
            world.total += world.u[k // 20]
        return world.total

    states = []
    for function in (f, srcad.grad(f), srcad.grad(f, backend="native")):
        with pytest.raises(IndexError):
            function(P, world := new_world())
        states.append(left_in(world))
    assert_alike(states[1:], states[:1] * 2)


def test_a_loop_in_a_rule_is_not_shared_between_its_closures():
    """The series of every basis are summed by one loop, which is given the basis as a function."""
    series, bases = np.linspace(1, 2, 9) / 9, np.polynomial
    for evaluate, derive in [
        (bases.laguerre.lagval, bases.laguerre.lagder),
        (bases.hermite.hermval, bases.hermite.hermder),
    ]:

        def f(x, evaluate=evaluate):
            with warnings.catch_warnings():
                return evaluate(x, series)

        df = srcad.grad(f)
        for _ in range(20):
            np.testing.assert_allclose(df(0.3), evaluate(0.3, derive(series)))
