"""The scalar root finders that compile with the loop around them."""

import math

import numpy as np
import pytest
from scipy import optimize

import srcad
from srcad.rules.solvers import compiled_roots
from tests.solvers.checks import check

EPS = np.finfo(float).eps


def kepler(e, eccentricity, anomaly):
    return e - eccentricity * math.sin(e) - anomaly


def kepler_slope(e, eccentricity, anomaly):
    return 1 - eccentricity * math.cos(e)


@srcad.implicit(kepler)
def by_iteration(eccentricity, anomaly):
    e = anomaly
    for _ in range(60):
        e = anomaly + eccentricity * math.sin(e)
    return e


FINDERS = {
    "brentq": lambda *args: optimize.brentq(kepler, -1, 8, args),
    "bisect": lambda *args: optimize.bisect(kepler, -1, 8, args),
    "secant": lambda *args: optimize.newton(kepler, args[1], args=args),
    "newton": lambda *args: optimize.newton(kepler, args[1], kepler_slope, args),
    "implicit": by_iteration,
}


@pytest.mark.parametrize("name", FINDERS)
def test_the_loop_around_a_root_stays_compiled(name):
    finder = FINDERS[name]

    def f(p):
        return sum(finder(p[0], p[1] * m) for m in np.linspace(0.1, 6, 20))

    assert "general form" not in str(srcad.explain(srcad.grad(f), np.array([0.5, 0.7])))
    check(f, f, [0.5, 0.7], 1e-5, order=1 + (name == "brentq"), h=5e-3)
    if name == "brentq":
        np.testing.assert_allclose(
            *[srcad.grad(f, backend=b)([0.5, 0.7]) for b in ("python", "native")]
        )


def test_the_searches_take_the_steps_of_scipy():
    rng = np.random.default_rng(0)
    for a, b, c, xtol in zip(
        *rng.uniform(0.2, 2, (3, 200)), 10 ** rng.uniform(-13, -2, 200), strict=True
    ):

        def f(x):
            return float(a * x**3 + math.tanh(5 * b * (x - 1)) - c)  # noqa: B023

        limits = xtol, 4 * EPS, 100
        assert compiled_roots.by_bisection(f, -1.0, 4.0, limits) == optimize.bisect(
            f, -1, 4, (), xtol
        )
        found = compiled_roots.by_brent(f, -1.0, 4.0, limits)
        assert found == pytest.approx(optimize.brentq(f, -1, 4, (), xtol), rel=1e-14, abs=0)
        found = compiled_roots.by_secant(f, np.float64(1), (xtol, 0, 50))
        assert np.isnan(found) or found == optimize.newton(f, 1.0, tol=xtol)


def square_root(a):
    return optimize.brentq(lambda x: x * x - a, 0, 9)


def test_a_third_derivative_and_an_error_go_to_the_tape():
    assert srcad.grad(srcad.grad(srcad.grad(square_root)))(4.0) == pytest.approx(3 / 256)
    with pytest.raises(ValueError, match="different signs"):
        srcad.grad(square_root)(-1.0)


def test_side_effects_in_a_loop_happen_once(capsys):
    def effects(operator):
        log = []

        def f(a):
            total = 0.0
            for k in range(1, 40):
                total += optimize.brentq(lambda x: log.append(x) or x * x - k * a, 0, 9)  # noqa: B023
            for k in range(1, 40):
                total += optimize.brentq(lambda x: print(x) or x * x - k * a, 0, 9)  # noqa: B023
            return total

        return operator(f)(1.0), log, capsys.readouterr().out

    value, *seen = effects(lambda f: f)
    assert effects(srcad.grad) == (pytest.approx(value / 2), *seen)
