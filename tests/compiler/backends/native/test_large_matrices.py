"""Tiles of rows, a few rows times a large matrix, large triangular systems and sparse gradients."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular

import srcad
from srcad.compiler.backends.native.loops.nodes import For
from srcad.compiler.backends.native.passes import probes, tiling
from tests.compiler.backends.native.checking import (
    assert_slope,
    check,
    computed,
    only_machine_code,
    unseen,
)

RNG = np.random.default_rng(0)


def grouped(w, x, groups):
    z = x @ w + w[groups]
    return np.sum(np.log1p(np.exp(z))) + w @ w


def centred(w, x, groups):
    z = x @ w
    return np.sum(np.sin(z - z.mean()))


def neighbours(w, x, groups):
    z = x @ w
    return np.sum(np.sin(z[1:] * z[:-1]))


def mirrored(w, x, groups):
    z = x @ w
    return np.sum(np.sin(z) * z[::-1])


def shuffled(w, x, groups):
    z = x @ w
    return np.sum(np.sin(z) * z[groups * 97])


@pytest.fixture
def tiled(monkeypatch):
    """Gets an item for each loop over tiles."""
    loops, make = [], tiling._loop
    monkeypatch.setenv("SRCAD_CACHE", "0")
    monkeypatch.setattr(tiling, "_loop", lambda *args: loops.append(args) or make(*args))
    return loops


def regression(height, width):
    x = RNG.normal(size=(height, width))
    return RNG.normal(size=width) / width, x, RNG.integers(min(width, 20), size=height)


@pytest.mark.parametrize("shape", [(8000, 20), (7001, 23), (61, 3000)])
def test_a_regression_reads_its_data_once(shape, tiled):
    derivative = check(unseen(grouped), *regression(*shape))
    assert len(tiled) == 1
    for height in 1, 5000:
        w, *data = regression(height, shape[1])
        assert_slope(grouped, derivative(w, *data)[1], w, *data)


@pytest.mark.parametrize("function", [centred, neighbours, mirrored, shuffled])
def test_rows_that_depend_on_other_rows_are_not_tiled(function, tiled):
    check(function, *regression(8000, 20))
    assert not tiled


def ensemble(theta, x):
    v, cost = np.zeros_like(x), 0.0
    for _ in range(12):
        v = v - 0.1 * (theta[0] * x + theta[1] * v + x**3)
        x = x + 0.1 * v
        cost += 0.5 * np.sum(x * v) / len(x)
    return np.mean(x**2) + cost


def columns(a, weights):
    a = a * weights
    for k in range(1, a.shape[2]):
        a[:, :, k] += np.sin(a[:, :, k - 1]) * a[:, :, k]
    return np.sum(np.cos(a))


def test_an_ensemble_keeps_the_tape_of_one_tile(tiled):
    theta = np.array([1.0, 0.3])
    derivative = check(unseen(ensemble), theta, RNG.normal(size=30_001))
    group, _, shrunk = tiled[0]
    assert sum(isinstance(item.statement, For) for item in group.members.items) == 2
    assert any(buffer.saved for buffer in shrunk)
    for length in 5, 40_000:
        x = RNG.normal(size=length)
        assert_slope(ensemble, derivative(theta, x)[1], theta, x)


def test_a_sweep_along_the_last_axis(tiled):
    check(unseen(columns), RNG.normal(size=(67, 70, 30)) / 3, RNG.normal(size=30))
    assert tiled


def with_mean_field(theta, x):
    for _ in range(9):
        x = np.sin(theta[0] * x + x.mean())
    return np.mean(x)


def with_fixed_cost(theta, x):
    cost = 0.0
    for _ in range(9):
        x = np.sin(theta[0] * x)
        cost += np.sum(x) / len(x) + theta[1]
    return cost


def with_discount(theta, x):
    cost = 0.0
    for _ in range(9):
        x = np.sin(theta[0] * x)
        cost = cost * theta[1] + np.sum(x) / len(x)
    return cost


@pytest.mark.parametrize("function", [with_mean_field, with_fixed_cost, with_discount])
def test_what_lies_between_the_kernels_of_a_loop_counts_once(function):
    check(function, np.array([1.2, 0.7]), RNG.random(70_000))


def test_a_mean_that_decides_a_branch_is_not_taken_tile_by_tile():
    def function(scale, x):
        level = 0.0
        for _ in range(9):
            x = x * scale
            level += np.sum(x) / len(x)
        return level if level == 9 else -level

    for length in 150_001, 170_003:
        assert srcad.grad(unseen(function), backend="native")(
            1.0, np.ones(length)
        ) == pytest.approx(45)


def test_a_bad_position_in_a_late_tile():
    w, x, groups = regression(8000, 20)
    groups[-1] = 20
    with pytest.raises(IndexError):
        srcad.grad(grouped, backend="native")(w, x, groups)


@pytest.mark.parametrize(("count", "order"), [(2, "C"), (7, "F"), (12, "C")])
def test_a_few_rows_times_a_large_matrix(count, order):
    def function(x, matrix):
        return np.sum(np.sin(x @ matrix)) + np.sum(np.cos(matrix.T @ x.T))

    matrix = np.array(RNG.normal(size=(523, 511)) / 30, order=order)
    check(function, RNG.normal(size=(count, 523)), matrix)


@pytest.mark.parametrize("lower", [False, True])
def test_triangular_systems_of_many_blocks(lower):
    def solutions(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a), solve_triangular(a, b, lower=lower)

    full = RNG.normal(size=(117, 117)) / 20 + np.eye(117)
    a, b = np.tril(full) if lower else np.triu(full), RNG.normal(size=(117, 19))
    for layout in a, np.asfortranarray(a), np.repeat(a, 2, 1)[:, ::2]:
        with only_machine_code():
            first, inverse, second = computed(solutions, layout, b)
        for product, expected in (first, b), (inverse, np.eye(117)), (second, b):
            np.testing.assert_allclose(a @ product, expected, atol=1e-12)


@pytest.mark.parametrize("place", [(0, 1), (0, 39), (38, 39), (17, 30)])
def test_one_entry_spoils_a_triangle(place):
    a = np.tril(RNG.normal(size=(40, 40))) / 20 + np.eye(40)
    a[place] = 0.5
    for layout in a, a.T:
        np.testing.assert_allclose(layout @ computed(np.linalg.inv, layout), np.eye(40), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("place", [(0, 1), (7, 7)])
def test_a_nan_is_noticed_on_its_way_into_a_large_gradient(dtype, place, monkeypatch):
    def function(a, weights):
        total = np.sqrt(a[0, 1]) * weights[0, 1]
        for i in range(len(a)):
            total += np.sqrt(a[i, i]) * weights[i, i]
        return total

    moves, move = [], probes._move
    monkeypatch.setenv("SRCAD_CACHE", "0")
    monkeypatch.setattr(probes, "_move", lambda *args: moves.append(args) or move(*args))
    a, weights = np.full((200, 200), 0.25, dtype), np.eye(200, dtype=dtype)
    weights[0, 1] = 1
    a[place] = weights[place] = 0
    assert np.array_equal(srcad.grad(unseen(function), backend="native")(a, weights), weights)
    assert moves


def test_a_recurrent_layer_whose_sweeps_prefer_other_layouts():
    def function(w, inputs):
        h = np.zeros(32)
        for x in inputs:
            h = np.tanh(x + (w @ h)[:32] * (w @ h)[32:64])
        return np.sum(h**2)

    check(function, RNG.normal(size=(70, 32)) / 6, RNG.normal(size=(300, 32)))
