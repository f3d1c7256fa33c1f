"""Loops that the Python back end turns into array operations, and those that it must leave."""

import copy
import math

import numpy as np
import pytest

import srcad
from tests.reference import assert_close, check_gradient, differences

rng = np.random.default_rng(5)
X, POINTS, GRID = rng.normal(size=32), rng.normal(size=(18, 3)), rng.normal(size=(18, 18))
STARTS, COLUMNS = np.arange(33) * 3 // 2, rng.integers(32, size=48)
OTHER = rng.normal(size=30)


def periodic_stencil(x):
    n, u = len(x), np.empty_like(x)
    for i in range(n):
        u[i] = x[i - 1] * x[(i + 1) % n] - 2 * x[i]
    return np.sum(u**2)


def jacobi(w):
    new = w.copy()
    for i in range(1, len(w) - 1):
        for j in range(1, len(w) - 1):
            new[i][j] = math.sin(w[i - 1, j] + w[i, j + 1]) * w[j, i]
    return np.sum(new**2)


def red_black(x):
    u = np.zeros(2 * len(x))
    u[::2] = x
    for i in range(1, len(u) - 1, 2):
        u[i] = u[i - 1] * u[i + 1]
    return np.sum(u**2)


def pair_forces(p):
    forces = np.zeros_like(p)
    for i in range(len(p)):
        for j in range(i + 1, len(p)):
            d = p[i] - p[j]
            r = np.linalg.norm(d)
            if r > 2.0:
                continue
            forces[i] += d / r
            forces[j] -= d / r
    return np.sum(forces**2)


def sparse_rows(x):
    total = 0.0
    for i in range(len(x)):
        row = 0.0
        for k in range(STARTS[i], STARTS[i + 1]):
            row += x[COLUMNS[k]] * (k + 1)
        total += math.sin(row)
    return total


def recurrence_for_each(x):
    total = 0
    for v in x:
        y = v
        for _ in range(5):
            y = np.sin(y * v) + 0.3
        total += max(y, 0.2)
    return total


def elimination(w):
    a = w + 9 * np.eye(len(w))
    for k in range(len(a) - 1):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    return np.sum(a**2)


def warping(x):
    table = np.full((len(x) + 1, len(OTHER) + 1), 50.0)
    table[0, 0] = 0
    for i in range(1, len(x) + 1):
        for j in range(1, len(OTHER) + 1):
            best = min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
            table[i, j] = (x[i - 1] - OTHER[j - 1]) ** 2 + best
    return table[-1, -1]


def looks_ahead(x):
    u = x.copy()
    for i in range(len(u) - 1):
        u[i] = np.sin(u[i] * u[i + 1])
    return np.sum(u**2)


def running(x):
    u = x.copy()
    for i in range(1, len(u)):
        u[i] += np.sin(u[i - 1])
    return np.sum(u**2)


def wraps_onto_itself(x):
    u = x.copy()
    for i in range(-len(u), len(u)):
        u[i] = np.sin(u[i])
    return np.sum(u)


def last_write_wins(x):
    u = np.zeros(32)
    for k in range(32):
        u[COLUMNS[k]] = x[k] * k
    return np.sum(u**2)


@pytest.mark.parametrize(
    ("function", "point", "loops"),
    [
        (periodic_stencil, X, 0),
        (jacobi, GRID, 0),
        (red_black, X, 0),
        (looks_ahead, X, 0),
        (pair_forces, POINTS, 0),
        (sparse_rows, X, 0),
        (recurrence_for_each, X, 1),
        (elimination, GRID, 1),
        (warping, X, 1),
        (running, X, 1),
        (wraps_onto_itself, X, 1),
        (last_write_wins, X, 1),
    ],
)
def test_independent_passes_become_array_operations(function, point, loops):
    check_gradient(function, point, compiled=True)
    lines = srcad.source(srcad.grad(function), point, optimized=True).splitlines()
    assert sum(line.lstrip().startswith("for ") for line in lines) == 2 * loops


@pytest.mark.parametrize(("function", "point"), [(periodic_stencil, X), (pair_forces, POINTS)])
def test_other_operators_see_the_same_loop(function, point):
    direction, gradient = np.cos(point), srcad.grad(function)
    hessian = differences(gradient, (point,))
    assert_close(
        srcad.jvp(function, (point,), (direction,))[1], np.vdot(gradient(point), direction)
    )
    assert_close(srcad.hessian(function)(point), hessian)
    assert_close(
        srcad.hvp(function)(point, direction), np.tensordot(hessian, direction, point.ndim)
    )


def test_a_longer_loop_is_compiled_again_without_a_miss():
    gradient = srcad.grad(periodic_stencil)
    for point in (X[:5], X, X[:1], X[:0], X[:20]):
        assert_close(gradient(point), gradient.general(point))
    assert gradient.cache_info().misses + gradient.cache_info().disk_hits == 1


def logarithms(x, out):
    for i in range(len(x)):
        out[i] = math.log(x[i])
    return np.sum(out)


def reciprocals(x, out):
    for i in range(len(x)):
        out[i] = math.inf / float(x[i])
    return np.sum(x)


def past_the_end(x, out):
    for i in range(len(x)):
        out[i] = x[i + 1]
    return np.sum(out)


def checked(x, out):
    for i in range(len(x)):
        assert x[i] > 0
        out[i] = x[i]
    return np.sum(out)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (logarithms, ValueError),
        (reciprocals, ZeroDivisionError),
        (past_the_end, IndexError),
        (checked, AssertionError),
    ],
)
def test_an_error_stops_the_loop_at_its_pass(function, error):
    args = np.where(np.arange(32) == 20, 0.0, 2.0), np.zeros(32)
    expected = copy.deepcopy(args)
    with pytest.raises(error):
        function(*expected)
    with pytest.raises(error):
        srcad.grad(function)(*args)
    np.testing.assert_array_equal(args[1], expected[1])


def test_a_sum_that_is_compared_keeps_its_order():
    def f(x):
        total = 0.0
        for v in x:
            total += v
        return total if total > 2.0 else -total

    for point in (np.full(20, 0.1), np.r_[1e16, np.ones(30), -1e16]):
        value, gradient = srcad.value_and_grad(f)(point)
        assert value == f(point)
        np.testing.assert_array_equal(gradient, math.copysign(1, value))


def test_integers_do_not_wrap_around():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * (i**20 % 7) + x[i] * ((i * 2**62) % 5)
        return total

    assert_close(srcad.grad(f)(X), [i**20 % 7 + i * 2**62 % 5 for i in range(32)])


def test_max_passes_over_a_later_nan():
    def f(x, data):
        return sum(x[i] * max(1.0, data[i]) for i in range(len(x)))

    assert_close(srcad.grad(f)(X, np.full(32, np.nan)), np.ones(32))


def test_a_loop_without_passes_does_none_of_its_work():
    def f(x, scale, count):
        total = x[0]
        for i in range(count):
            total += x[i] * math.log(scale)
        return total

    gradient = srcad.grad(f)
    assert_close(gradient(X, 2.0, 32), np.eye(32)[0] + math.log(2))
    assert_close(gradient(X, -1.0, 0), np.eye(32)[0])


def test_a_print_happens_once(capsys):
    def f(x):
        print("start")
        return logarithms(x, np.zeros(len(x)))

    with pytest.raises(ValueError, match=r"domain|positive"):
        srcad.grad(f)(X)
    assert capsys.readouterr().out == "start\n"


def test_the_report_names_the_loop():
    report = srcad.explain(srcad.grad(periodic_stencil), X)
    assert "for i in range(n):" in report.partition("Runs as array operations")[2]
    assert "array operations" not in srcad.explain(srcad.grad(running), X)


def test_an_argument_of_a_branch_never_taken_is_unconnected():
    def f(x, scale):
        total = 0.0
        for v in x:
            if v > 100:
                total += scale * v
        return total + x[0]

    assert srcad.grad(f, 1, unconnected="none")(X, 2.0) is None
