"""Jitted functions are differentiated from their Python source."""

import collections

import numba
import numpy as np
import pytest
from numba import njit
from scipy.integrate import odeint

import srcad
from tests.libraries.sparse_checks import check_along
from tests.reference import BACKENDS, differences

X = np.array([0.1, 0.2, 0.7])
RETURNS = np.sin(np.arange(40.0))
GAIN = 2.0
TABLE = np.array([1.0, 2.0, 3.0])


@njit
def next_variance(p, r, variance=1.0):
    return p[0] + p[1] * r**2 + p[2] * variance


@njit(fastmath=True)
def garch(p, returns):
    variance, cost = 1.0, 0.0
    for t in numba.prange(len(returns)):
        cost += np.log(variance) + returns[t] ** 2 / variance
        variance = next_variance(p, returns[t], variance)
    return cost


@njit
def diffuse(u, rate, step):
    for i in range(1, len(u) - 1):
        u[i] += rate * step(u, u[i - 1])
    return u[1:], len(u)


def writes_and_views(x):
    u = np.r_[x, x**2]
    before = np.sum(u**3)
    view, count = diffuse(u, x[0], next_variance)
    view[0] *= x[1]
    return before + np.sum(u**2) / count + next_variance(x, r=2.0)


@njit
def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


@njit
def noisy(scale, rng):
    return np.sin(scale * rng.random())


def with_a_generator(x):
    rng = np.random.default_rng(0)
    return noisy(x[0], rng) * noisy(x[1], rng) + rng.normal() * x[2]


@numba.vectorize
def leaky(x, slope):
    return x if x > 0 else np.expm1(slope * x)


Line = collections.namedtuple("Line", "slope offset")


@njit
def heights(line, points):
    found = numba.typed.List()
    for point in points:
        found.append(line.slope * numba.float64(point) + line.offset)
    return sum(found) ** 2


@pytest.mark.parametrize(
    "f",
    [
        lambda p: garch(p, RETURNS),
        writes_and_views,
        lambda x: power(x[2], 4),
        with_a_generator,
        lambda x: np.sum(leaky(RETURNS[:4, None], x) ** 2) + leaky(-x[0], 2.0),
        lambda x: heights(Line(x[0], x[1]), x),
    ],
)
def test_programs(f):
    check_along(f, X)


@njit
def relax(u, rate):
    for i in range(1, len(u)):
        u[i] += rate * (u[i - 1] - u[i])


def test_a_loop_of_jitted_calls_is_compiled():
    def f(x):
        u = RETURNS.copy()
        for _ in range(60):
            relax(u, next_variance(x, u[3], variance=0.1))
        return u @ u

    expected = differences(f, (X,))
    df = srcad.grad(f, backend="native")
    np.testing.assert_allclose(df(X), expected, rtol=1e-6)
    assert "on the tape, 1 operation in all" in str(srcad.explain(df))


def test_a_jitted_right_hand_side():
    rates = njit(lambda y, t, k: -k * y)
    slope = srcad.grad(lambda k: odeint(rates, [1.0], [0, 2.0], (k,))[-1, 0])(0.5)
    assert slope == pytest.approx(-2 * np.exp(-1), rel=1e-6)


def test_compiled_code_notices_where_numba_means_something_else():
    rounded = njit("float64(int64, float64)")(lambda n, x: n * x)
    df = srcad.value_and_grad(lambda x, n: rounded(n, x))
    assert df(2.0, 3.0) == (6, 3)
    with pytest.raises(srcad.SrcadError, match="signature"):
        df(2.0, 3.5)


def test_a_function_that_numba_compiles_again_before_the_backward_sweep():
    cube = njit(lambda v: v**3)
    cube(1.0)

    def f(x):
        history = []
        for _ in range(30):
            x = np.array([cube(x[0]), x[1], x[2]]) ** (1 / 3)
            history.append(x)
        return cube(history[0]) + cube(x)[0]

    _, pullback = srcad.vjp(f, X)
    np.testing.assert_allclose(pullback(np.ones(3))[0], [12 * X[0] ** 2, 1, 1])


def test_a_jitclass_is_refused():
    @numba.experimental.jitclass([("stiffness", numba.float64)])
    class Spring:
        def __init__(self, stiffness):
            self.stiffness = stiffness

    with pytest.raises(srcad.SrcadError, match="test_numba"):
        srcad.grad(lambda k: Spring(k).stiffness * 2)(1.0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_jitted_function_itself(backend):
    found = srcad.grad(garch, backend=backend)(X, RETURNS)
    np.testing.assert_allclose(found, differences(garch, (X, RETURNS)), rtol=1e-6)


def test_a_closure_over_an_active_value():
    def f(k):
        return njit(lambda v: k * k * v)(3.0)

    assert srcad.grad(f)(2.0) == 12


def test_globals_are_frozen(monkeypatch):
    scaled = njit(lambda x: GAIN * x)
    scaled(1.0)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    assert srcad.value_and_grad(scaled)(0.0) == (0, 2)


def test_a_frozen_array_that_has_changed_is_refused():
    table = TABLE.copy()
    weighted = njit(lambda x: table[0] * x)
    assert srcad.grad(weighted)(1.0) == 1
    table[0] = 7
    with pytest.raises(srcad.SrcadError, match="freezes globals"):
        srcad.grad(weighted)(1.0)


def test_division_by_zero_is_numba_s():
    def f(x):
        try:
            return divide(x[0], x[1] - x[1])
        except ZeroDivisionError:
            return 3 * x[0]

    divide = njit(lambda a, b: a / b)
    np.testing.assert_array_equal(srcad.grad(f)(X), [3, 0, 0])


def test_it_prints_once(capsys):
    @njit
    def chatty(x):
        print("hello")
        return x * x

    assert srcad.grad(chatty)(3.0) == 6
    assert capsys.readouterr().out == "hello\n"


@njit
def draws(x):
    return x * np.random.rand()


@njit
def overflows(x):
    seed = 1
    for _ in range(70):
        seed = seed * 3 + 1
    return x * (seed % 7 + seed % 11)


@pytest.mark.parametrize(
    ("f", "message"), [(draws, "random stream"), (overflows, "wraps integers")]
)
def test_other_meanings_are_refused(f, message):
    with pytest.raises(srcad.SrcadError, match=message) as caught:
        srcad.grad(lambda x: f(x))(1.0)
    assert __file__ in str(caught.value)
    assert srcad.grad(lambda x: x + 0 * f(1.0))(1.0) == 1
