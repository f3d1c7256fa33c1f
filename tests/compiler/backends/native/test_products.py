"""Thin products in loops that become matrix products, stacks of matrices, and masks."""

import numpy as np
import pytest

import srcad
from srcad.inspection.sources import Subject, text_at
from tests.compiler.backends.native.checking import assert_slope, check

RNG = np.random.default_rng(0)
INPUTS, MIXING = RNG.normal(size=(150, 170)), RNG.normal(size=(180, 170)) / 13


def recurrent(w):
    h = np.zeros(180)
    for x in INPUTS:
        h = np.tanh(w @ h / 13 + MIXING @ x)
    return np.sum(h**2)


def upper_gram(x):
    gram = np.zeros((x.shape[1], x.shape[1]))
    for k in range(x.shape[1]):
        gram[: k + 1, k] = x[:, k] @ x[:, : k + 1]
    return np.sum(gram**2 * np.arange(len(gram)))


def shrinking_inner_sum(a):
    b = np.zeros_like(a)
    for i in range(len(a) - 1, 0, -1):
        b[i, i:] = a[i + 1 :, i] @ a[i + 1 :, i:]
    return np.sum(np.sin(b))


def scatter_matrix(x):
    total = np.zeros((x.shape[1], x.shape[1]))
    for k in range(len(x)):
        total[k:] += np.outer(x[k, k:], x[k])
    return np.sum(np.cos(total))


def stack_of_rows(m):
    return np.sum((INPUTS.reshape(10, 15, 1, 170) @ m) ** 2) + np.sum(
        np.sin(m[:40, :20].T @ m.reshape(-1, 40, 17))
    )


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (recurrent, (180, 180)),
        (upper_gram, (200, 150)),
        (shrinking_inner_sum, (170, 170)),
        (scatter_matrix, (150, 170)),
        (stack_of_rows, (170, 120)),
    ],
)
def test_one_matrix_product_serves(function, shape):
    x = RNG.normal(size=shape)
    assert "gemm" in text_at("llvm", Subject.of("", check(function, x), (x,), {}))


def test_lengths_known_only_at_run_time():
    derivative = srcad.grad(upper_gram, backend="native")
    for shape in (3, 4), (40, 65), (70, 128), (2, 2):
        x = RNG.normal(size=shape)
        assert_slope(upper_gram, derivative(x), x)


def test_a_loop_that_reads_what_it_writes_keeps_its_order():
    def function(a):
        a, total = a / 200, np.zeros_like(a)
        for k in range(1, len(a)):
            a[k] += a[k - 1] @ a
            total += np.outer(a[k], total[k - 1] + 1)
        return np.sum(total**2)

    check(function, RNG.normal(size=(170, 170)))


def test_padding_meets_no_infinity():
    a = RNG.normal(size=(170, 170))
    a[2, 100] = np.inf

    def function(x, a):
        b = np.zeros_like(a)
        for i in range(len(a)):
            b[i] = a[i:, i] @ a[i:]
        return x * np.sum(b[3:])

    assert srcad.grad(function, backend="native")(1.0, a) == pytest.approx(function(1.0, a))


def by_masks(x):
    level, total = np.sin(np.arange(x.size)).reshape(x.shape), 0.0
    for k in range(40):
        chosen = (level > k / 50) & (level < 0.9)
        total += x[chosen].mean() ** 2 + np.sum(x[~chosen]) * k + np.sum(x[level > 0.99] ** 3)
        total += np.sum(x[level > 2]) + len(x[chosen]) * np.sum(x[np.nonzero(level > 0.999)] ** 2)
    return total


@pytest.mark.parametrize("shape", [(100,), (3, 700), (70_001,)])
def test_masks(shape):
    check(by_masks, RNG.normal(size=shape))


def summed_products(m):
    chained = MIXING @ m @ m.T
    chained[0] *= 2
    return np.sum(chained) + np.sum(m.T @ INPUTS.reshape(6, 170, 25))


def written_after_a_broadcast(m):
    rows = np.broadcast_to(m[:, 0], (40, 170)) @ m
    rows[3] = 0
    return np.sum(np.sin(rows))


def butterflies(m):
    return np.sum(np.abs(np.exp(1j * m[:2, :2]) @ (m.reshape(2, -1) + 0.5j)) ** 3)


@pytest.mark.parametrize("function", [summed_products, written_after_a_broadcast, butterflies])
def test_repeated_rows_and_narrow_sides(function):
    check(function, RNG.normal(size=(170, 20)) / 9)
