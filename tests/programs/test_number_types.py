"""Integers, doubles, singles and complex powers keep their meaning in compiled code."""

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, check_gradient

SINGLE = np.float32(0.5)


def filled(x, c):
    y = np.full(3, max(c, 0))
    y[1] = x
    return y[1] * x


def truncated_later(x, c):
    k = 2 if c < 0 else 0.5
    y = np.array([k, k]) * 3
    for i in range(2):
        y[i] = y[i] + x
    return x * np.sum(y)


def wrapped(x, c):
    return x * np.sum(np.array([100], np.int8) * (1 if c < 0 else 0.5) * 2)


def nanoseconds(x, c):
    late = 0
    for k in range(40):
        if c > k:
            late += c
    return x * ((1_700_000_000_000_000_001 + late) % 7)


def asks_for_the_type(x, c):
    total = 0
    for k in range(40):
        if c > k:
            total += c * x
    return total**2 + x * (3 if isinstance(total, int) else 5)


def double_or_single(x, c):
    return np.float64(x) * (16_777_217.0 if c < 0 else SINGLE) - x * 16_777_216.0 * (c < 0)


ON_ONE_PATH = [filled, truncated_later, wrapped, asks_for_the_type, double_or_single]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", [*ON_ONE_PATH, nanoseconds])
def test_a_join_keeps_the_type_of_each_path(f, backend):
    df = srcad.value_and_grad(f, backend=backend)
    for c in (1.5, -1.0):
        slope = (f(2.75, c) - f(2.25, c)) / 0.5
        np.testing.assert_allclose(df(2.5, c), (f(2.5, c), slope), 1e-12)


@pytest.mark.parametrize("f", ON_ONE_PATH)
def test_the_other_path_stays_compiled(f):
    df = srcad.grad(f)
    df(2.5, 1.5)
    assert df.compiled.counts.last is not None


def test_a_sum_that_starts_from_a_builtin_stays_compiled():
    def f(x):
        total = 0
        for entry in x:
            total += entry * entry
        return max(total, 0) ** 1.5 + total**2 + np.clip(total, 0, 99) + np.linalg.norm([total, 1])

    check_gradient(f, np.linspace(0, 1, 50), compiled=True)


def test_an_integer_array_refuses_floats_as_numpy_does():
    def f(x, c):
        y = np.arange(3) * (2 if c > 0 else 0.5)
        y += x
        return np.sum(y)

    with pytest.raises(TypeError, match="Cannot cast"):
        srcad.grad(f)(0.5, 1.0)


def roots(b):
    d = (b * b - 4) ** 0.5
    return abs((-b + d) / 2) + abs(d)


def powers_in_a_loop(v):
    total = 0.0
    for i in range(200):
        total += abs(pow(v - i, 1 / 3))
    return total


def printed_power(v):
    print(end="")
    return (v**1.5).real + abs(v**1.5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("f", "x"), [(roots, 1.0), (roots, 3.0), (powers_in_a_loop, 5.25), (printed_power, -2.0)]
)
def test_a_negative_number_has_complex_powers(f, x, backend):
    check_gradient(f, x, backend=backend)
