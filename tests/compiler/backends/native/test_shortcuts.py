"""Quicker products and quotients give what NumPy's do, at any magnitude."""

import numpy as np
import pytest

import srcad
from tests.compiler.backends.native.checking import only_machine_code

RNG = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1.7e308]


def quotients(unused, x, divisor):
    q = x / divisor
    return unused, (q, np.floor(q))


def test_a_quotient_that_is_rounded_down_has_numpys_bits():
    derivative = srcad.grad(quotients, has_aux=True, backend="native")
    below_two = np.nextafter(2.0, 0)
    with np.errstate(all="ignore"), only_machine_code():
        for divisor in [0.1, -3.0, below_two, 1e-200, 1e200, *RNG.normal(size=200), *SPECIAL]:
            whole = np.arange(-2000, 2000) * divisor
            wide = RNG.normal(size=4000) * 2.0 ** np.linspace(-1070, 1020, 4000)
            x = np.concatenate([whole, np.nextafter(whole, 0), wide, SPECIAL, RNG.random(4000)])
            found, expected = derivative(1.0, x, divisor)[1][0], x / divisor
            np.testing.assert_array_equal(found, expected)
            assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_divisions_that_share_a_reciprocal(dtype):
    def shares(unused, a, b):
        total = a + b
        return unused, (a / total, b / total)

    limits = np.finfo(dtype)
    a = (2.0 ** np.linspace(limits.minexp - 20, limits.maxexp - 4, 64)).astype(dtype)
    with only_machine_code():
        first, second = srcad.grad(shares, has_aux=True, backend="native")(1.0, a, 3 * a)[1]
    np.testing.assert_allclose(first, a / (a + 3 * a), 4 * limits.eps)
    np.testing.assert_allclose(second, 3 * a / (a + 3 * a), 4 * limits.eps)


def damped(x, a, b):
    for _ in range(50):
        x = x * a * b - x / a * 0.25 * a
    return x


def test_steady_factors_of_a_recurrence():
    derivative = srcad.value_and_grad(damped, backend="native")
    with only_machine_code():
        for a, b in (2.0, 0.6), (-3.0, 0.0), (1e200, 1.2e-200):
            gain = (a * b - 0.25) ** 50
            np.testing.assert_allclose(derivative(1.5, a, b), (1.5 * gain, gain), 1e-12)


@pytest.mark.parametrize("factor", [1e200, 1e-200])
def test_steady_factors_whose_product_is_out_of_range(factor):
    def there_and_back(x, a):
        for _ in range(50):
            x = x * a * a / a / a
        return x

    derivative = srcad.value_and_grad(there_and_back, backend="native")
    with np.errstate(all="ignore"):
        assert derivative(1 / factor, factor)[0] == pytest.approx(1 / factor, rel=1e-12, abs=0)
