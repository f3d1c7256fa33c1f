"""Where machine code could quietly part from Python and NumPy: errors, and precision."""

import math

import numpy as np
import pytest
from scipy.linalg import hilbert

import srcad
from srcad.compiler.backends.native.support import blas
from tests.compiler.backends.native.checking import computed, only_machine_code

SINGLE = np.float32


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error)


def mixed(x):
    y = np.zeros(2)
    for k in range(len(x)):
        y[k % 2] += x[k]
    return np.sum(np.minimum(np.exp(-x), 5)) + np.sum(np.maximum(np.log(x), -5)) + min(y[0], 1.0)


@pytest.mark.parametrize("error", ["all", "over", "under", "divide", "invalid"])
def test_the_callers_error_state_is_obeyed(error):
    derivative = srcad.value_and_grad(mixed, backend="native")
    for odd in 1.0, 0.0, -1.0, -1e4, 1e4, 1.5e308:
        x = np.full(40, 2.0)
        x[[4, 8]] = odd
        with np.errstate(all="ignore"):
            derivative(x)
            with np.errstate(**{error: "raise"}):
                expected, found = outcome(mixed, x), outcome(lambda: derivative(x)[0])  # noqa: B023
        assert found is expected or found == pytest.approx(expected, nan_ok=True)


def test_a_watched_call_stays_machine_code():
    def function(x):
        with np.errstate(divide="ignore"):
            logarithms = np.log(x)
        return np.sum(np.where(x > 0, logarithms, 0) * x[0])

    before = np.seterr(all="raise")
    try:
        with only_machine_code():
            value, _ = srcad.value_and_grad(function, backend="native")(np.arange(5.0)[::-1])
    finally:
        np.seterr(**before)
    assert value == pytest.approx(4 * math.log(24))


@pytest.mark.parametrize("size", [2, 3, 4, 6])
def test_a_matrix_is_singular_just_where_lapack_says(size):
    functions = {
        "solve": lambda a: np.linalg.solve(a, a[0]),
        "cholesky": lambda a: np.linalg.cholesky(a),
        "slogdet": lambda a: np.linalg.slogdet(a)[0],
    }
    rng = np.random.default_rng(size)
    for function in functions.values():
        for _ in range(40):
            factor = rng.integers(-7, 8, (size, size - 1)).astype(float)
            a = factor @ factor.T
            np.testing.assert_equal(outcome(computed, function, a), outcome(function, a))


@pytest.mark.parametrize("size", [4, 7, 12])
def test_single_precision_is_factored_in_double(size):
    def function(a):
        return np.linalg.solve(a, np.ones(len(a), SINGLE)), np.linalg.slogdet(a)[1]

    a = (hilbert(size) + 1e-6 * np.eye(size)).astype(SINGLE)
    for found, expected in zip(computed(function, a), function(a), strict=True):
        assert found.dtype == SINGLE
        np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize(
    "diagonal", [SINGLE([1e15, 1e25, 1e-20]), [1e200, 1e200, 1e-300], [1e-200, 1e-200, 1e300]]
)
def test_a_determinant_survives_its_partial_products(diagonal):
    a = np.diag(diagonal)
    np.testing.assert_allclose(computed(lambda a: np.linalg.det(a), a), np.linalg.det(a), 1e-6)


def test_long_sums_in_single_precision():
    def function(v, table, index, rows):
        spread = (
            np.mean(rows + v) + np.mean(rows @ v) + np.mean(v[index % 3]) + np.mean(table[index])
        )
        return spread, np.sum(rows.T.copy(), axis=1)

    count = 1_000_002
    rows, index = np.full((count, 3), 0.1, SINGLE), np.arange(count) % 3
    derivative = srcad.grad(function, (0, 1), has_aux=True, backend="native")
    (d_v, d_table), sums = derivative(np.ones(3, SINGLE), np.ones(2 * count, SINGLE), index, rows)
    np.testing.assert_allclose(d_v, 2 / 3 + 0.1, 1e-6)
    np.testing.assert_allclose(d_table[:4], [1 / 3, 1 / 3, 1 / 3, 0], 1e-6)
    np.testing.assert_allclose(sums, count / 10, 1e-6)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda n, y: n > y, (2**53 + 1, 2.0**53)),
        (lambda n, y: y == n, (2**53 + 1, 2.0**53)),
        (lambda n, y: n < y, (2**63 - 1, 2.0**63)),
        (lambda n, m: n / m, (1700000000000000129, 1000)),
        (lambda n, m: n**m, (3, 39)),
        (lambda n, m: n**m, (-3, 41)),
        (lambda n, m: n**m, (0, 0)),
        (lambda n, m: n << m, (3, 62)),
        (lambda n, m: n << m, (3, -1)),
        (lambda n, m: n >> m, (-(2**60), 70)),
        (lambda x, y: math.pow(x, y), (-4.0, 0.5)),
    ],
)
def test_builtin_numbers(function, args):
    assert outcome(computed, function, *args) == outcome(function, *args)


def test_a_negative_float_to_a_fractional_power_is_complex():
    value, _ = srcad.value_and_grad(lambda x, y: x * abs(y**0.5), backend="native")(3.0, -4.0)
    assert value == pytest.approx(6)


@pytest.mark.parametrize(
    "unread",
    [
        lambda x, k: math.sqrt(x[k] - 2),
        lambda x, k: x[2 * k],
        lambda x, k: 1 // (k - 30),
        lambda x, k: int(x[k] * math.inf),
        lambda x, k: np.linalg.inv(np.outer(x[:2], x[:2])),
    ],
)
def test_an_unread_operation_still_raises(unread):
    def function(x):
        total = 0.0
        for k in range(len(x)):
            unread(x, k)
            total += x[k]
        return total

    x = np.ones(40)
    assert outcome(srcad.grad(function, backend="native"), x) is outcome(function, x)


def test_the_width_of_lapacks_integers_is_read():
    assert blas.integer_bits("void (int *, int *, d *)") == 32
    assert blas.integer_bits("void (int64_t *, int64_t *, d *)") == 64
    assert blas.integer_bits("void (blas_int *, blas_int *, d *)") is None
