"""Sums into neighbouring entries, which are merged in registers and shared out by halves."""

import numpy as np
import pytest

import srcad
from tests.compiler.backends.native.checking import (
    assert_slope,
    check,
    computed,
    plan_for_vectors_of,
    unseen,
)

RNG = np.random.default_rng(0)


def neighbours(x):
    return np.sum(np.real(x[2:] * x[:-2] * x[1:-1] ** 2))


def uneven(x):
    """Its terms lie further apart than some vectors are long."""
    return np.sum(x[9:] * x[:-9] * x[1:-8] * x[4:-5] * x[8:-1])


def backwards(x):
    y = x[::-1]
    return np.sum(y[1:] * y[:-1] ** 2 * np.arange(1, len(x)))


def periodic(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i - 1] * x[i] ** 2 * x[(i + 2) % len(x)]
    return total


def waves(x):
    before, now, after = x.copy(), x * x, np.zeros(x.shape)
    for _ in range(4):
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] * now[1:-1, :-2] / 4
        after[1:-1, 1:-1] = now[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * around
        before, now, after = now, after, before
    return np.sum(np.sin(now))


def row_by_row(x):
    total = 0.0
    for i in range(1, len(x) - 1):
        total += np.sum(np.sin(x[i - 1, 1:] * x[i + 1, :-1] + x[i, 1:] * x[i, :-1]))
    return total


def relaxed(x):
    u = np.zeros(x.shape)
    for _ in range(5):
        for i in range(1, x.shape[0] - 1):
            for j in range(1, x.shape[1] - 1):
                u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + x[i, j]) / 4
    return np.sum(u**3)


@pytest.mark.parametrize("function", [neighbours, uneven, backwards, periodic])
@pytest.mark.parametrize("length", [12, 17, 18, 25, 1003])
def test_fixed_lengths(function, length):
    check(unseen(function), RNG.uniform(0.5, 1.5, length))


@pytest.mark.parametrize("function", [neighbours, uneven, backwards, periodic])
@pytest.mark.parametrize("vector_bytes", [16, 64])
def test_any_length(function, vector_bytes, monkeypatch):
    plan_for_vectors_of(vector_bytes, monkeypatch)
    derivative = check(unseen(function), RNG.uniform(0.5, 1.5, 2000))
    for length in *range(10, 36), 700_001:
        x = RNG.uniform(0.5, 1.5, length)
        np.testing.assert_allclose(derivative(x)[1], srcad.grad(function)(x), 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, complex])
def test_other_dtypes(dtype):
    x = RNG.uniform(0.5, 1.5, 203).astype(dtype) + (0.5j if dtype is complex else 0)
    gradient = srcad.grad(unseen(neighbours), backend="native")(x)
    assert_slope(neighbours, gradient, x.astype(np.result_type(x, float)), rtol=1e-4)


@pytest.mark.parametrize("function", [waves, row_by_row, relaxed])
@pytest.mark.parametrize("shape", [(9, 11), (70, 35), (35, 66)], ids=str)
def test_grids(function, shape):
    check(unseen(function), RNG.uniform(0, 1, shape))


@pytest.mark.parametrize("function", [waves, row_by_row])
def test_grids_that_are_large_enough_for_threads(function):
    x = RNG.uniform(0, 1, (811, 603))
    gradient = check(unseen(function), x)(x)[1]
    np.testing.assert_allclose(gradient, srcad.grad(function)(x), atol=1e-12)


def test_the_sign_of_a_zero_is_kept():
    def spread(x):
        y = np.full(len(x) + 2, -0.0)
        for i in range(len(x)):
            y[i] += x[i]
            y[i + 2] += x[i]
        return y

    assert np.signbit(computed(spread, np.full(300, -0.0))).all()
