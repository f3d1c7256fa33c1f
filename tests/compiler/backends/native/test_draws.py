"""Random numbers that machine code draws itself."""

import math

import numpy as np
import pytest

import srcad
from tests.compiler.backends.native.checking import only_machine_code


def every_distribution(x, rng):
    total = 0.0
    for k in range(50):
        total += x * rng.normal(x, 2.0) + rng.random() + rng.exponential(x) + rng.uniform(-1, k)
        total += np.sum(rng.standard_normal((2, 5)) * np.arange(5)) + rng.gamma(2.5, x)
        total += rng.integers(k + 1) + rng.integers(-(2**40), 2**40, 3)[1] / 2**40 + rng.poisson(k)
        total += rng.laplace() + rng.lognormal(0.1, 0.2) + rng.beta(2, 3) + rng.standard_t(5)
        rng.standard_cauchy()
    return total


def legacy(x, rng):
    total = 0.0
    for k in range(51):
        total += x * rng.randn() + rng.rand(2)[1] + rng.normal(x, 2.0, 4).sum() + rng.randint(k + 3)
        total += rng.uniform(1, 2) * rng.random_sample()
    return total


@pytest.mark.parametrize(
    ("function", "make"),
    [(every_distribution, np.random.default_rng), (legacy, np.random.RandomState)],
)
def test_the_stream_is_numpys_own(function, make):
    own, plain = make(1), make(1)
    derivative = srcad.value_and_grad(function, backend="native")
    with only_machine_code():
        results = [derivative(0.5, own) for _ in range(3)]
    np.testing.assert_allclose(
        [v for v, _ in results], [function(0.5, plain) for _ in range(3)], 1e-12
    )
    assert own.standard_normal() == plain.standard_normal()
    slope = (function(0.5 + 1e-6, make(1)) - function(0.5 - 1e-6, make(1))) / 2e-6
    assert results[0][1] == pytest.approx(slope, 1e-6)


def test_the_global_generator_and_one_made_inside():
    def function(x):
        rng = np.random.default_rng(3)
        for _ in range(45):
            x = 0.9 * x + rng.normal() * np.random.randn()
        return x

    np.random.seed(0)
    expected = function(1.0), np.random.randn()
    np.random.seed(0)
    with only_machine_code(["numpy.random.default_rng"]):
        value, slope = srcad.value_and_grad(function, backend="native")(1.0)
    np.testing.assert_allclose([value, np.random.randn(), slope], [*expected, 0.9**45])


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("stop", [5, 30, 100])
def test_an_abandoned_call_draws_each_number_once(make, stop, capsys):
    def function(x, rng, stop):
        for k in range(61):
            x = x * 0.9 + rng.standard_normal() + math.sqrt(stop - k)
            if k % 20 == 19:
                print(k, rng.binomial(1000, 0.5))
            # Machine code gives up at this, although Python has no objection.
            x += (2**60 + k) / 2**60 if k == 50 else 0.0
        return x

    def observed(function):
        rng = make(1)
        try:
            result = function(1.0, rng, stop)
        except ValueError:
            result = 0.0
        return round(result, 9), capsys.readouterr().out, rng.standard_normal()

    derivative = srcad.value_and_grad(function, backend="native")
    assert observed(lambda *args: derivative(*args)[0]) == observed(function)
