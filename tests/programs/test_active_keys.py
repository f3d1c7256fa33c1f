"""A float that is the key of a dict keeps its derivative, wherever the dict is read."""

import collections
import math

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq

import srcad
from tests.reference import BACKENDS, differences

pytestmark = pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")

P = np.array([0.7, 0.3])


def mixed(keys):
    s = 0.0
    for _ in range(100):
        for key in keys:
            s = 0.5 * math.sin(s + (key[0] if isinstance(key, tuple) else key))
    return s


def in_a_helper(p):
    return mixed({0.7: 1.0, 0.3: 2.0}) + mixed({float(p[0]): 1.0, float(p[1]): 2.0})


def in_tuples(p):
    return mixed({(p[0], 1): 1.0, (p[1], 2): 2.0})


def by_time(p):
    t, y, history = 0.0, 1.0, collections.OrderedDict()
    for _ in range(200):
        t, y = t + 0.01 * p[1], math.sin(y * p[0]) + 0.1
        history[t] = y
    return sum(t * y for t, y in history.items())


def in_a_dict_that_is_rewritten(p):
    d, s = {"a": 2.0, p[0]: 1.0}, 0.0
    for _ in range(100):
        s = math.sin(s + p[1])
        d["a"] = d.pop("a") + s
    return d["a"] + next(iter(d)) ** 2


def in_an_inner_derivative(p):
    lines = {p[0]: 1.0, p[1]: 2.0}
    return srcad.grad(lambda x: x * x * mixed(lines))(0.5)


def spectrum(lines, x):
    return sum(height * np.exp(-((x - centre) ** 2)) for centre, height in lines.items())


def in_an_integral(p):
    lines = {p[0]: 1.0, 2 * p[1]: p[0]}
    return quad(lambda x: spectrum(lines, x), 0, 1)[0]


def in_an_ode(p):
    lines = {p[0]: 1.0, 2 * p[1]: 2.0}
    found = solve_ivp(lambda t, y: spectrum(lines, t) - y, (0, 1), [1.0], rtol=1e-10, atol=1e-12)
    return found.y[0, -1]


def in_a_root(p):
    lines = {p[0]: 1.0, 2 * p[1]: 2.0}
    return brentq(lambda x: spectrum(lines, x) - 1, 1, 3, xtol=1e-14)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "f",
    [
        *(in_a_helper, in_tuples, by_time, in_a_dict_that_is_rewritten, in_an_inner_derivative),
        *(in_an_integral, in_an_ode, in_a_root),
    ],
)
def test_the_gradient(f, backend):
    expected, df = differences(f, (P,)), srcad.grad(f, backend=backend)
    for _ in range(2):
        np.testing.assert_allclose(df(P), expected, 1e-5)


def test_a_solver_leaves_the_keys_of_a_log_in_their_order():
    log = {}

    def f(p):
        def slope(t, y):
            log[t] = y[0]
            return p[1] - p[0] * y

        return solve_ivp(slope, (0, 1), [1.0], rtol=1e-9, atol=1e-11).y[0, -1]

    f(P)
    expected = [*log.items()]
    log.clear()
    srcad.grad(f)(P)
    assert [*log.items()] == expected
