"""Kinks, ties and singular points, where finite differences cannot say what is right."""

import math

import numpy as np
import pytest

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = np.inf, np.nan


def squares_firsts_and_zeroths(x):
    return np.sum(x**2 + x**1 + x**0 + x**0.0)


def stable_softplus(x):
    return np.sum(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def root_of_positive_part(x):
    return np.sum(np.sqrt(np.maximum(x, 0.0)))


def floored_log(x):
    return np.sum(np.maximum(np.log(x), -5.0))


def hidden_root(x):
    return np.sum(np.where(x > 0, np.sqrt(x), 0.0))


def saturated(x):
    return np.sum(np.tanh(x) + 2 * np.logaddexp(0.0, x))


def log_probabilities(x):
    return np.logaddexp(np.logaddexp(x[0] - INF, x[1] - INF), x[2])


def two_scalars(x):
    return max(x[0], 0) + max(0, x[1]) + min(x[2], x[3])


def three_scalars(x):
    return max(x[0], x[1], x[2])


def generated(x):
    return min(v * v for v in x)


def scalar_root_of_positive_part(x):
    return math.sqrt(max(float(x[0]), 0.0)) + x[1]


def largest(x):
    return np.max(x)


def builtin_largest(x):
    return max(x)


def clipped(x):
    return np.sum(np.clip(x, 0.0, 1.0))


def lengths(x):
    return np.hypot(x[0], x[1]) + math.hypot(x[0], x[1]) + abs(x[0] + 1j * x[1]) + np.std(x)


def product(x):
    return np.prod(x)


def distinct(x):
    return np.sum(np.unique(x) * [1.0, 10.0])


def middle(x):
    return np.median(x)


def steps(x):
    return np.sum(np.floor(x) + np.sign(x) + np.round(x) + x // 2) + int(x[0]) + np.argmax(x)


def floored_in_place(x):
    y = 2 * x
    np.floor(y, out=y)
    return np.sum(y * x)


def safe_ratio(x):
    return np.sum(np.divide(1.0, x, out=np.zeros(x.shape), where=x != 0))


def exactly_summed(x):
    return math.fsum([1e100, x[0], -1e100]) * x[1]


CASES = [
    (squares_firsts_and_zeroths, [0, -3], [1, -5]),
    (stable_softplus, [0], [0.5]),
    (root_of_positive_part, [-1, 4], [0, 0.25]),
    (floored_log, [0, 2], [0, 0.5]),
    (hidden_root, [-1, 0, 4], [0, 0, 0.25]),
    (saturated, [800, -800, 0], [2, 0, 2]),
    (log_probabilities, [1, 2, 3], [0, 0, 1]),
    (two_scalars, [0, 0, 2, 2], [0.5, 0.5, 0.5, 0.5]),
    (three_scalars, [1, 1, 1], [1 / 3, 1 / 3, 1 / 3]),
    (three_scalars, [1, NAN, 0], [1, 0, 0]),
    (generated, [1, -1, 2], [1, -1, 0]),
    (scalar_root_of_positive_part, [-1, 0], [0, 1]),
    (largest, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
    (builtin_largest, [3, NAN, 3], [0.5, 0, 0.5]),
    (clipped, [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
    (lengths, [0, 0], [0, 0]),
    (product, [2, 0, 3], [0, 6, 0]),
    (product, [1e-200, 1e-200, 1e200], [1, 1, 0]),
    (distinct, [1, 2, 1], [0.5, 10, 0.5]),
    (middle, [INF, 1, 2, -INF], [0, 0.5, 0.5, 0]),
    (steps, [0.3, 2.2, -1.7], [0, 0, 0]),
    (floored_in_place, [0.7, 1.3], [1, 2]),
    (safe_ratio, [0, 2], [0, -0.25]),
    (exactly_summed, [3, 2], [2, 3]),
]


@pytest.mark.parametrize(("f", "point", "expected"), CASES)
def test_gradient(f, point, expected):
    x = np.array(point, dtype=float)
    value, gradient = srcad.value_and_grad(f)(x)
    assert value == pytest.approx(f(x))
    np.testing.assert_allclose(gradient, expected, atol=1e-12)


@pytest.mark.parametrize(("f", "point", "expected"), CASES)
def test_tangent(f, point, expected):
    direction = np.arange(1.0, len(point) + 1)
    _, tangent = srcad.jvp(f, (np.array(point, dtype=float),), (direction,))
    assert tangent == pytest.approx(direction @ expected)


def correlation(x):
    return np.corrcoef(x, np.array([1.0, 2.0, 4.0]))[0, 1]


def test_a_perfect_correlation_keeps_its_curvature():
    x, step = np.array([3.0, 6.0, 12.0]), np.array([1e-3, 0, 0])
    expected = (correlation(x + step) - 2 * correlation(x) + correlation(x - step)) / 1e-6
    assert srcad.hessian(correlation)(x)[0, 0] == pytest.approx(expected, rel=1e-5)


def quantile_by_level(q):
    return np.quantile(np.arange(5.0), q)


def median_in_place(x):
    return np.median(x.copy(), overwrite_input=True)


@pytest.mark.parametrize(
    ("f", "x", "name"),
    [(quantile_by_level, 0.3, "quantile"), (median_in_place, np.ones(3), "overwrite_input")],
)
def test_what_a_rule_does_not_handle_is_refused(f, x, name):
    with pytest.raises(srcad.SrcadError, match=name):
        srcad.grad(f)(x)


def into_integers(x):
    return np.sum(np.multiply(x, 2.0, out=np.zeros(2, int)))


def test_out_keeps_the_casting_rule():
    with pytest.raises(TypeError):
        srcad.grad(into_integers)(np.ones(2))
