"""What runs in NumPy's and SciPy's own C code, or is searched for, with no trip to Python."""

import bisect
import math

import numpy as np
import pytest
from scipy import special

import srcad
from srcad import nn
from tests.compiler.backends.native.checking import check, computed, only_machine_code

RNG = np.random.default_rng(0)
EVEN, UNEVEN = np.linspace(-2, 2, 30), np.sort(RNG.normal(size=30))


def special_functions(x):
    total = 0.0
    for k in range(len(x)):
        total += special.gamma(x[k]) * special.j0(total) + special.erfinv(x[k] / 3)
    table = special.iv(np.arange(3)[:, None], x) + special.gammainc(2.0, x) + special.fresnel(x)[1]
    total += np.sum(
        nn.softmax(table, 0) * nn.log_softmax(table) + nn.relu(table - 1) * nn.sigmoid(x)
    )
    total += np.sum(nn.softplus(table) * nn.rsqrt(x))
    return total + np.sum(np.fmax(table, 0.5) + np.sinc(x) + np.abs(special.wofz(x + 1j)))


def lookups(x):
    level = 0.0
    for k in range(len(x)):
        level += np.interp(level / 9, UNEVEN, x) + np.interp(x[k], [0, 1, 3], [1, 5, 2], -1.0)
    return level + np.sum(np.interp(x, EVEN, x**2) * x[np.digitize(x, UNEVEN[1:])])


def order_statistics(x):
    total = 0.0
    for k in range(len(x)):
        total += np.median(x[k]) * np.sort(x[k])[1] + np.clip(x[k], -1, 1)[np.argsort(x[k])[2]]
        total += np.percentile(x[k], 35) * np.quantile(x[k], k / 40)
    return total + np.median(x) + np.sum(np.sort(x, axis=0)[2] * np.median(x, axis=0))


def spectra(x):
    total = 0.0
    for k in range(len(x)):
        values, vectors = np.linalg.eigh(x[k] + x[k].T)
        total += values[0] * vectors[1, 2] + np.linalg.svd(x[k, :2], compute_uv=False)[0]
    return total + np.sum(np.linalg.svd(x[:, :, :2], full_matrices=False)[0][:, 0, 0])


def binned(weights):
    return np.sum(np.histogram(np.sin(np.arange(300.0)), 20, weights=weights)[0] ** 2)


def shuffled_in_place(x):
    y = x.copy()
    for _ in range(40):
        y[:] = np.sin(y.reshape(4, 2, 3).transpose(1, 0, 2).reshape(24) + 1)
    return y @ x


def until_convergence(x):
    y, total = np.ones_like(x), 0.0
    for k in range(100):
        new = np.cos(y * x) / 2
        if np.allclose(new, y, atol=1e-4) and math.isclose(new[0], y[0], rel_tol=1e-3):
            break
        total += (-1) ** k * np.linalg.norm(new - y, 1) / 3 ** (k % 9) + np.linalg.norm(y, np.inf)
        total += math.gamma(1 + y[0]) * (k << 2) * x[bisect.bisect(EVEN, y[1]) >> 3]
        y = new + 1e-5 * nn.one_hot(2, len(x))
    return total + y[0]


def classified(x):
    return nn.cross_entropy(x, np.arange(len(x)) % 3) + nn.cross_entropy(x, np.arange(5) // 2, 0)


def rearranged(x):
    return np.sum(
        np.tile(x, (2, 1, 2))[:, :, :5] ** 2 * np.roll(x, (1, -2), (0, 1)) * np.roll(x, 3)
    )


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (special_functions, RNG.uniform(0.5, 2, 40)),
        (lookups, RNG.normal(size=30)),
        (order_statistics, RNG.normal(size=(41, 6))),
        (spectra, RNG.normal(size=(40, 3, 3))),
        (binned, RNG.normal(size=300)),
        (shuffled_in_place, RNG.normal(size=24)),
        (until_convergence, RNG.normal(size=5)),
        (classified, RNG.normal(size=(7, 5))),
        (rearranged, RNG.normal(size=(4, 5))),
    ],
)
def test_gradient(function, x):
    check(function, x)


def searches(table, keys):
    values = np.cos(table)
    return (
        np.searchsorted(table, keys),
        np.searchsorted(table, keys, "right"),
        np.interp(keys, table, values),
    )


def test_searches_at_knots_ties_and_ends():
    for table in EVEN, UNEVEN, np.repeat(UNEVEN, 3), np.ones(12), EVEN[:1], EVEN[:5]:
        keys = np.concatenate(
            [table, np.nextafter(table, 9), RNG.normal(size=50), [-np.inf, np.inf]]
        )
        for found, expected in zip(
            computed(searches, table, keys), searches(table, keys), strict=True
        ):
            np.testing.assert_allclose(found, expected, 0, 1e-15)


@pytest.mark.parametrize("table", [EVEN, EVEN[::-1].copy(), np.append(EVEN[1:], np.nan)])
def test_searches_with_nan_or_in_a_descending_table(table):
    keys = np.array([0.1, np.nan, 1.5, -3.0])
    np.testing.assert_allclose(computed(searches, table, keys), searches(table, keys), 0, 1e-15)


def test_ties_and_nan_sort_as_in_numpy():
    def function(x):
        return (
            np.argsort(x),
            np.argsort(x, kind="stable"),
            np.sort(x),
            np.median(x, 1, keepdims=True),
        )

    x = RNG.integers(5, size=(3, 200)).astype(float)
    x[1, 7] = np.nan
    with only_machine_code():
        found = computed(function, x)
    for own, expected in zip(found, function(x), strict=True):
        np.testing.assert_array_equal(own, expected)


def test_closeness_at_the_edges():
    def function(a, b):
        return np.isclose(a[:, None], b), np.array([math.isclose(x, y) for x in a for y in b])

    numbers = np.array([0, 1e-9, 1, 1 + 1e-10, 1 + 1e-6, 2, np.inf, -np.inf, np.nan])
    with only_machine_code():
        found = computed(function, numbers, numbers)
    np.testing.assert_equal(found, function(numbers, numbers))


def test_an_inner_loop_raises_when_scipy_is_asked_to():
    derivative = srcad.grad(lambda x: np.sum(special.gamma(x)), backend="native")
    derivative(np.array([1.0, 2.0]))
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        derivative(np.array([1.0, -1.0]))


def test_a_decomposition_that_fails_raises():
    with pytest.raises(np.linalg.LinAlgError):
        computed(lambda a: np.linalg.inv(a), np.ones((6, 6), complex))
