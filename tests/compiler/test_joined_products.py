"""The thin products of a single loop, which the Python back end makes as one before it."""

import numpy as np
import pytest

import srcad
from tests.compiler.backends.native.checking import assert_slope

RNG = np.random.default_rng(0)
X, U = RNG.normal(size=(300, 20)) / 9, RNG.normal(size=(300, 300)) / 30


def upper_triangle(x):
    gram = np.zeros((20, 20))
    for k in range(20):
        gram[: k + 1, k] = x[:, k] @ x[:, : k + 1]
    return np.sum(np.sin(gram))


def lower_triangle_backwards(x):
    total = 0.0
    for k in range(x.shape[1] - 2, 0, -1):
        total += np.sum(np.sin(x.T[k + 1 :, 5:] @ x[5:, k - 1]))
    return total


def recurrence(x):
    h = np.zeros(300)
    for column in x.T:
        h = np.tanh(U @ column + 0.5 * h)
    return h @ h


def dot_products(x):
    level = 0.0
    for k in range(1, 20):
        level = np.sin(level + np.dot(x[:, k], x[:, 0]))
    return level


def result_written(x):
    kept = np.zeros(20)
    for k in range(20):
        row = x[:, k] @ x
        row[k] *= 2
        kept = np.sin(kept + row)
    return kept.sum()


def operand_written(x):
    x = x.copy()
    for k in range(19):
        x[:, k + 1] += np.tanh(x[:, k] @ U)
    return np.sum(x * x)


def from_the_end(x):
    h = np.zeros(300)
    for k in range(20):
        h = np.tanh(U @ x[:, k - 1] + 0.5 * h)
    return h @ h


JOINED = upper_triangle, lower_triangle_backwards, recurrence, dot_products, result_written
JOINED += (from_the_end,)


@pytest.mark.parametrize("function", [*JOINED, operand_written])
def test_value_and_slope(function):
    derivative = srcad.value_and_grad(function)
    value, gradient = derivative(X)
    assert value == pytest.approx(function(X), rel=1e-12)
    assert_slope(function, gradient, X)
    assert ("products = " in srcad.source(derivative, X, optimized=True)) == (function in JOINED)
    assert "products = " not in srcad.source(derivative, X)


def test_an_infinity_in_a_product_that_no_pass_reads():
    def f(x):
        total = 0.0
        for k in range(19):
            total += np.sum(np.sin(x[:, k] @ x[:, : k + 1]))
        return total

    x = X.copy()
    x[:, 19] = np.inf
    value, gradient = srcad.value_and_grad(f)(x)
    assert value == pytest.approx(f(X), rel=1e-12)
    assert_slope(f, gradient, X)
