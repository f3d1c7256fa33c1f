"""The scalar root finders that compile with the loop around them."""

import math

import numpy as np
import pytest
from scipy import optimize

import srcad
from srcad.rules.solvers import compiled_roots
from srcad.solvers import calls
from tests.solvers.checks import check

EPS = np.finfo(float).eps


def kepler(e, eccentricity, anomaly):
    return e - eccentricity * math.sin(e) - anomaly


def kepler_slope(e, eccentricity, anomaly):
    return 1 - eccentricity * math.cos(e)


def pair(z, eccentricity, anomaly):
    return [kepler(z[0], eccentricity, anomaly), z[1] ** 3 + z[1] - z[0]]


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
    "ridder": lambda *args: optimize.ridder(kepler, -1, 8, args),
    "root_scalar": lambda *args: optimize.root_scalar(kepler, args, bracket=[-1, 8]).root,
    "fixed_point": lambda e, m: optimize.fixed_point(lambda x: m + e * np.sin(x), m) + 0.0,
    "fsolve": lambda *args: optimize.fsolve(pair, [1, 1], args)[1],
    "root": lambda *args: optimize.root(pair, np.ones(2), args, tol=1e-10).x[1],
    "minimize_scalar": lambda e, m: optimize.minimize_scalar(lambda x: np.cosh(x) - e * m * x).fun,
}


@pytest.mark.parametrize("name", FINDERS)
def test_the_loop_around_a_root_stays_compiled(name, monkeypatch):
    finder = FINDERS[name]

    def f(p):
        total = 0.0  # the built-in `sum` rounds in its own way from Python 3.12
        for m in np.linspace(0.1, 6, 20):
            total += finder(p[0], p[1] * m)
        return total

    monkeypatch.setattr(calls, "Call", None)  # which every solve on the tape makes
    check(f, f, [0.5, 0.7], 1e-5, order=1 + (name in ("brentq", "fsolve")), h=5e-3)
    if name in ("brentq", "fsolve"):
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


def test_a_report_that_is_kept_or_read_further_is_that_of_scipy():
    def solved(a):
        return optimize.root_scalar(lambda x: x * x - a, bracket=[0, 9])

    def counted(a):
        return solved(a).root * getattr(solved(a), "iterations", 0)

    assert srcad.grad(counted)(4.0) == pytest.approx(solved(4.0).iterations / 4)
    kept = []
    slope = srcad.grad(lambda a: sum(kept.append(solved(a)) or kept[-1].root for _ in range(60)))
    assert slope(4.0) == pytest.approx(15)
    assert {type(report) for report in kept} == {optimize.RootResults}


def test_a_search_that_fails_warns_once_and_is_refused():
    def f(a):
        return optimize.fsolve(lambda x: x * x + a, [1.0])[0]

    with pytest.warns(RuntimeWarning) as caught, pytest.raises(srcad.SrcadError, match="root"):
        srcad.grad(f)(1.0)
    assert len(caught) == 1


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


def test_a_complex_fixed_point_is_left_to_the_tape():
    def f(p):
        return optimize.fixed_point(lambda z: 0.5j * z + p, np.zeros(1))[0].imag

    check(f, lambda p: 0.4 * p[0], [1.0], order=1)
