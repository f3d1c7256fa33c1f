import re

import numpy as np
import pytest

import srcad
from srcad.runtime import dense
from tests.compiler.backends.native.checking import assert_slope

RNG = np.random.default_rng(0)
CUBE, KEYS = RNG.normal(size=(9, 8, 1, 70)), RNG.random(5000)
SQUARE = RNG.normal(size=(70, 70)) / 9


def stack_of_rows(m):
    return np.sum(np.sin(CUBE @ m))


def whitened(a):
    factor = np.linalg.cholesky(a @ a.T + np.eye(len(a)))
    return np.sum(np.sin(np.linalg.solve(factor, a[0]))) + np.sum(np.sin(factor))


def masked_mean(x):
    return x[KEYS < 0.3].mean() ** 2


def recurrent(w):
    h = np.ones(len(w))
    for _ in range(150):
        h = np.tanh(w @ h + 0.3)
    return h.sum()


def triangle(a):
    total = 0.0
    for k in range(len(a)):
        total += np.sum(np.sin((a[k:, k] + total / 1e3) @ a[k:, : k + 1]))
    return total


def updated_while_read(a):
    w = a.copy()
    for k in range(40):
        w += 0.01 * np.outer(np.sin(w @ a[k]), a[k])
    return np.sum(w**2)


@pytest.mark.parametrize(
    ("function", "x", "spelling"),
    [
        (stack_of_rows, SQUARE, "stack_matmul("),
        (whitened, RNG.normal(size=(150, 150)) / 9, "solve_triangular("),
        (masked_mean, RNG.normal(size=5000), "np.flatnonzero("),
        (recurrent, SQUARE, "add_outer("),
        (triangle, SQUARE, "add_outer("),
    ],
)
def test_large_arrays_get_the_faster_spelling(function, x, spelling):
    derivative = srcad.value_and_grad(function)
    value, gradient = derivative(x)
    assert spelling in srcad.source(derivative, x, optimized=True)
    assert value == pytest.approx(function(x), rel=1e-12)
    assert_slope(function, gradient, x)


def test_a_sum_that_the_loop_reads_is_kept_up_to_date():
    assert_slope(updated_while_read, srcad.grad(updated_while_read)(SQUARE), SQUARE)


def test_small_arrays_keep_the_plain_spelling():
    assert "add_outer" not in srcad.source(srcad.grad(recurrent), SQUARE[:5, :5], optimized=True)


def test_an_infinite_term_stays_inside_its_window():
    target, pending = np.zeros((3, 3)), []
    dense.add_outer(pending, target, np.s_[:2, 1:], np.array([[np.inf], [1]]), np.array([1.0, 2]))
    dense.add_pending(pending)
    np.testing.assert_equal(target, [[0, np.inf, np.inf], [0, 1, 2], [0, 0, 0]])


@pytest.mark.parametrize("part", [np.tril, np.triu, np.asarray])
def test_a_triangular_solve_takes_any_matrix(part):
    a, b = part(RNG.normal(size=(131, 131)) + 30 * np.eye(131)), RNG.normal(size=(131, 3))
    np.testing.assert_allclose(a @ dense.solve_triangular(a, b), b, atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        dense.solve_triangular(a * (np.arange(131) != 99), b)


@pytest.mark.parametrize("backend", ["python", "native"])
@pytest.mark.parametrize("bounds", [None, (0.1, 0.8)])
def test_even_bins_agree_with_numpy_on_their_edges(bounds, backend):
    edges = np.linspace(*(bounds or (0, 1.1)), 50)
    keys = np.concatenate(
        [edges, np.nextafter(edges[1:], 0), [np.nan, np.inf, -1] if bounds else []]
    )

    def function(weights):
        return np.histogram(keys, 49, bounds, weights=weights)[0] @ np.arange(1.0, 50)

    expected = [function(row) for row in np.eye(len(keys))]
    np.testing.assert_equal(srcad.grad(function, backend=backend)(np.ones(len(keys))), expected)


def offset_rows(x, a):
    return np.sum(np.sin((a - x) @ a))


def offset_columns(x, a):
    return np.sum(np.sin(a @ (a - x[:, None])))


@pytest.mark.parametrize("function", [offset_rows, offset_columns])
def test_an_offsets_gradient_takes_no_product_of_matrices(function):
    x, a = RNG.normal(size=7), RNG.normal(size=(7, 7))
    assert_slope(function, srcad.grad(function)(x, a), x, a)
    text = srcad.source(srcad.grad(function), x, a, optimized=True)
    assert re.search(r"axis=0\) @ a.T|a.T @ .*axis=1, keepdims=True\)", text), text
