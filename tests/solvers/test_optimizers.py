"""Roots, minima and fits against closed forms."""

import numpy as np
import pytest
from scipy import optimize

import srcad
from srcad.solvers import slopes
from tests.solvers.checks import check, check_refused

ROOTS = {
    "brentq": lambda g: optimize.brentq(g, 0, 5),
    "toms748": lambda g: optimize.toms748(g, 0, 5, full_output=True)[1].root,
    "newton": lambda g: optimize.newton(g, 2.0),
    "newton on arrays": lambda g: optimize.newton(g, np.array([1.0, 3.0]))[1],
    "root_scalar": lambda g: optimize.root_scalar(g, bracket=(0, 5)).root,
    "fsolve": lambda g: optimize.fsolve(g, 2.0)[0],
    "root": lambda g: optimize.root(g, [1.0], method="df-sane").x[0],
    "overdetermined root": lambda g: optimize.root(lambda x: [g(x[0])] * 2, [1], method="lm").x[0],
    "newton_krylov": lambda g: optimize.newton_krylov(g, np.ones((2, 2)))[1, 0],
    "fixed_point": lambda g: optimize.fixed_point(lambda x: x - g(x) / 12, 1.0)[()],
    "least_squares": lambda g: optimize.least_squares(g, [2.0]).x[0],
    "leastsq": lambda g: optimize.leastsq(g, [2.0])[0][0],
    "minimize_scalar": lambda g: optimize.minimize_scalar(lambda x: g(x) ** 2, (1, 3)).x,
    "fminbound": lambda g: optimize.fminbound(lambda x: g(x) ** 2, 1, 3),
}


@pytest.mark.parametrize("name", ROOTS)
def test_a_cube_root_also_from_a_warm_start(name):
    def f(p):
        return ROOTS[name](lambda x: p[1] * x**3 - p[0])

    check(f, lambda p: np.cbrt(p[0] / p[1]), [8, 1])


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_the_check_of_a_root_has_no_scale(scale):
    def solved(p):
        return optimize.fsolve(lambda x: (x / scale) ** 2 - p[0], scale)[0] / scale

    check(solved, lambda p: np.sqrt(p[0]), [2.0], order=1)
    with pytest.warns(RuntimeWarning):
        check_refused(solved, [-2.0], "simple root")


MULTIPLE = {
    "to the last bits": lambda r: optimize.fsolve(lambda x: (x - r) ** 2, 2.0)[0],
    "secant": lambda r: optimize.newton(lambda x: (x - r) ** 2 * (x + 3), 2.0, maxiter=200),
    "expanded": lambda r: optimize.fsolve(lambda x: x * x - 2 * r * x + r * r, 2.0)[0],
    "triple": lambda r: optimize.brentq(lambda x: (x - r) ** 3, -1, 2.2, maxiter=500),
    "vertical": lambda r: optimize.brentq(lambda x: np.cbrt(x - r), 0, 3.1, maxiter=900),
    "in a system": lambda r: optimize.fsolve(lambda x: [(x[0] - r) ** 2, x[1] - x[0]], [2, 1])[1],
    "a flat minimum": lambda r: optimize.minimize_scalar(lambda x: (x - r) ** 4, (0, 2)).x,
}


@pytest.mark.parametrize("name", MULTIPLE)
def test_a_multiple_root_that_stays_one(name):
    check(lambda p: MULTIPLE[name](p[0] ** 3), lambda p: p[0] ** 3, [0.9])


@pytest.mark.parametrize("a", np.linspace(0.3, 1.3, 8))
def test_a_double_root_whose_residual_rounds_to_zero(a):
    assert srcad.grad(MULTIPLE["expanded"])(a) == pytest.approx(1)


def test_a_double_root_that_splits_is_refused():
    def root(p):
        return optimize.newton(lambda x: (x - 1) ** 2 - p[0], 2.0, maxiter=200)

    check_refused(root, [0.0], "simple root")


def test_roots_at_zero_at_a_jump_and_in_the_complex_plane():
    check(
        lambda p: optimize.brentq(lambda x: np.sinh(x) - p[0], -1, 2),
        lambda p: np.arcsinh(p[0]),
        [0.0],
        order=1,
    )
    check(
        lambda p: optimize.newton(lambda z: z * z + p[0], 1 + 1j).imag,
        lambda p: np.sqrt(p[0]),
        [2.0],
        order=1,
    )
    check_refused(
        lambda p: optimize.brentq(lambda x: 1e4 * (x - 0.3) + np.sign(x - p[0]), 0, 3),
        [0.3],
        "simple root",
    )
    check_refused(lambda p: optimize.bisect(lambda x: x**3 - p[0], -1, 2), [0.0], "simple root")


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead", "Powell", "L-BFGS-B", "SLSQP"])
def test_the_point_and_the_value_of_a_minimum(method):
    def f(p):
        found = optimize.minimize(
            lambda x, a: np.exp(x[0]) - a * x[0] + (x[1] - p[1] * x[0]) ** 2, [0, 0], p[0], method
        )
        return found.x[1] + found.fun

    def exact(p):
        return p[1] * np.log(p[0]) + p[0] - p[0] * np.log(p[0])

    check(f, exact, [2, 0.5], order=1 + (method == "BFGS"))


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "trust-constr"])
def test_bounds_that_hold_and_move(method):
    def f(p):
        found = optimize.minimize(
            lambda x: (x[0] - 3) ** 2 + (x[1] - p[1] * x[0]) ** 2,
            [0.0, 0.0],
            method=method,
            bounds=[(None, p[0]), (-9, 9)],
        )
        return found.x[1] + found.fun

    check(f, lambda p: p[0] * p[1] + (p[0] - 3) ** 2, [1, 0.5], order=1 + (method == "SLSQP"))


CIRCLES = {
    "equality": lambda r: {"type": "eq", "fun": lambda x: x @ x - r * r},
    "inequality": lambda r: [
        {"type": "ineq", "fun": lambda x, r: r * r - x @ x, "args": (r,)},
        {"type": "ineq", "fun": lambda x: x[0] + 9},
    ],
    "object": lambda r: optimize.NonlinearConstraint(lambda x: x @ x, 0.1, r * r),
}


@pytest.mark.parametrize("name", CIRCLES)
def test_constraints(name):
    def f(p):
        found = optimize.minimize(
            lambda x: -x[0] - p[0] * x[1], [1, 1], constraints=CIRCLES[name](p[1]), tol=1e-10
        )
        return found.x[0] + found.fun

    check(f, lambda p: p[1] / np.hypot(1, p[0]) - p[1] * np.hypot(1, p[0]), [2, 1.5])


def test_a_portfolio_on_the_simplex():
    def f(risk):
        found = optimize.minimize(
            lambda w: risk @ w**2 + 9 * w[2],
            np.ones(3) / 3,
            bounds=optimize.Bounds(0, 1),
            constraints=optimize.LinearConstraint(np.ones(3), 1, 1),
        )
        return found.x[0]

    check(f, lambda risk: risk[1] / (risk[0] + risk[1]), [1, 2, 3])


def test_a_scalar_minimum_at_its_bound():
    def f(p):
        found = optimize.minimize_scalar(lambda x: p[1] * x * x, bounds=(p[0], 4), method="bounded")
        return found.x + found.fun

    check(f, lambda p: p[0] + p[1] * p[0] ** 2, [1, 2])


def test_minima_without_a_derivative():
    def flat(p):
        return optimize.minimize(lambda x: (x[0] + x[1]) ** 2 - p[0] * (x[0] + x[1]), [0, 0])

    def stopped(p):
        return optimize.minimize(lambda x: optimize.rosen(x - p), [0, 3], options={"maxiter": 2})

    def kinked(p):
        return optimize.minimize(lambda x: abs(x[0] - p[0]), [0], method="Nelder-Mead")

    check(lambda p: flat(p).fun, lambda p: -(p[0] ** 2) / 4, [1.0], order=1)
    check_refused(lambda p: flat(p).x[0], [1.0], "singular")
    check_refused(lambda p: flat(p).jac[0], [1.0], "last steps")
    check_refused(lambda p: stopped(p).x[0], [1.0], "smooth, isolated minimum")
    check_refused(lambda p: kinked(p).fun, [1.0], "smooth, isolated minimum")


TIMES = np.linspace(0, 3, 8)
DATA = 2 * np.exp(-TIMES) + 0.3 * np.sin(5 * TIMES)
EXACTLY = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def decay(t, size, rate):
    return size * np.exp(-rate * t)


def decay_slopes(t, size, rate):
    return np.stack([np.exp(-rate * t), -t * decay(t, size, rate)], 1)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_least_squares_with_large_residuals(loss):
    def f(p):
        found = optimize.least_squares(
            lambda q: decay(TIMES, *q) - DATA - p[0] * TIMES,
            [2, 1],
            lambda q: decay_slopes(TIMES, *q),
            loss=loss,
            f_scale=p[1],
            **EXACTLY,
        )
        return found.x[1] + found.cost + found.fun[2]

    check(f, f, [0.1, 0.3], 1e-4, order=1, h=3e-4)


def test_curve_fit_and_its_covariance():
    def f(p):
        x, covariance = optimize.curve_fit(
            decay, p[0] * TIMES, DATA + p[1], sigma=1 + p[2] * TIMES, jac=decay_slopes, **EXACTLY
        )
        return x[1] + np.sqrt(covariance[0, 0])

    check(f, f, [1, 0.1, 0.2], 1e-4, order=1, h=1e-2)


def test_bounded_linear_least_squares():
    def matrix(p):
        return np.array([[1, p[0]], [1, -1], [0, 2]]), np.array([p[1], 3, -4])

    def by_nnls(p):
        x, norm = optimize.nnls(*matrix(p))
        return x @ x + norm**2

    def by_lsq_linear(p):
        found = optimize.lsq_linear(*matrix(p), bounds=(0, np.inf))
        return found.x @ found.x + 2 * found.cost

    for f in (by_nnls, by_lsq_linear):
        check(f, lambda p: ((p[1] + 3) ** 2 + 2 * (p[1] - 3) ** 2) / 4, [0.5, 1])


@srcad.implicit(lambda x, a: x**3 + x - a)
def by_bisection(a, steps=40):
    low, high = np.full(np.shape(a), -9.0), np.full(np.shape(a), 10.0)
    for _ in range(steps):
        middle = (low + high) / 2
        is_low = middle**3 + middle < a
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return (low + high) / 2


def cardano(a):
    root = np.sqrt(a * a / 4 + 1 / 27)
    return np.cbrt(a / 2 + root) + np.cbrt(a / 2 - root)


@pytest.mark.parametrize("backend", ["python", "native"])
def test_implicit_bisection(backend):
    check(lambda p: by_bisection(p[0]), lambda p: cardano(p[0]), [2.0], backend=backend)
    check(lambda p: by_bisection(a=p[0], steps=28), lambda p: cardano(p[0]), [0.0], order=1)


def test_implicit_at_third_order_and_for_many_separate_unknowns():
    third = srcad.grad(srcad.grad(srcad.grad(by_bisection)))
    assert third(2.0) == pytest.approx((3 * 36 - 6 * 4) / 4**5)
    a = np.linspace(-3, 3, 20_000)
    slopes = srcad.grad(lambda a: np.sum(by_bisection(a)))(a)
    np.testing.assert_allclose(slopes, 1 / (3 * cardano(a) ** 2 + 1), rtol=1e-7)


class Market:
    def __init__(self, demand):
        self.demand = demand

    @srcad.implicit(lambda x, self, cost: (x["price"] * x["sold"] - self.demand, x["price"] - cost))
    def clear(self, cost):
        return {"price": round(cost, 12), "sold": round(self.demand / cost, 12)}


def test_implicit_on_a_method_with_a_structure_for_its_result():
    check(lambda p: Market(p[0]).clear(p[1])["sold"], lambda p: p[0] / p[1], [3, 2])


@pytest.mark.parametrize("size", [1.0, 1e-15])
def test_implicit_refuses_what_is_no_root(size):
    wrong = srcad.implicit(lambda x, a: x - a)(lambda a: 1.5 * a)
    check_refused(lambda p: wrong(p[0]), [size], "simple root")


def test_implicit_checks_its_arguments():
    short = srcad.implicit(lambda x, a: x[0] - a)(lambda a: np.array([a, a]))
    check_refused(lambda p: short(p[0])[0], [1.0], "1 equations for 2 unknowns")
    with pytest.raises(TypeError, match="implicit"):
        srcad.implicit(3)


@pytest.mark.parametrize("coupling", ["sparse", "dense"])
def test_thousands_of_unknowns_need_no_dense_matrix(coupling, monkeypatch):
    monkeypatch.setattr(slopes, "Dense", None)
    exact = np.linspace(1, 2, 2400)

    def coupled(x):
        return 3 * x + x**3 + (np.roll(x, 1) if coupling == "sparse" else np.mean(x))

    @srcad.implicit(lambda x, a: coupled(x) - coupled(a**2 * exact))
    def solve(a):
        return np.round(a**2 * exact, 9)

    def f(p):
        return np.mean(solve(p[0]) ** 2)

    check(f, lambda p: p[0] ** 4 * np.mean(exact**2), [1.1])


def test_many_bounds():
    targets = np.linspace(-1, 1, 400) + 1e-3

    def f(p):
        def objective(x):
            return np.sum((x - p[0] * targets) ** 2), 2 * (x - p[0] * targets)

        bounds = optimize.Bounds(np.full(400, p[1]), np.inf)
        return np.sum(optimize.minimize(objective, np.ones(400), jac=True, bounds=bounds).x)

    check(f, lambda p: np.sum(np.maximum(p[0] * targets, p[1])), [2, 0], order=1, h=1e-4)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "cauchy"])
def test_the_jacobian_and_covariance_of_a_fit(loss):
    t, tight = np.linspace(0, 1, 6), {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "loss": loss}

    def model(t, a, b):
        return a * np.exp(b * t)

    def slopes(t, a, b):
        return np.stack([np.exp(b * t), a * t * np.exp(b * t)], 1)

    def data(p):
        return p[0] * np.cos(p[1] * t)

    def by_least_squares(p):
        fit = optimize.least_squares(
            lambda x: model(t, *x) - data(p), [1.0, 0.0], lambda x: slopes(t, *x), **tight
        )
        return np.linalg.inv(fit.jac.T @ fit.jac)[1, 1] + fit.grad.sum()

    def by_curve_fit(p):
        return optimize.curve_fit(model, t, data(p), [1, 0], method="trf", jac=slopes, **tight)[1][
            1, 1
        ]

    check(by_least_squares, by_least_squares, [1.5, 1.2], 1e-4, h=1e-2)
    check(by_curve_fit, by_curve_fit, [1.5, 1.2], 1e-4, order=1, h=1e-2)


def test_a_fit_with_a_budget_is_differentiated_by_its_steps():
    def f(p):
        def residual(x):
            return np.array([x[0] - p[0], p[0] * x[0] ** 2])

        def slopes(x):
            return np.array([[1], [2 * p[0] * x[0]]])

        return optimize.least_squares(residual, [0.0], slopes, max_nfev=2).x[0]

    with pytest.warns(srcad.SrcadWarning, match="stopped at max_nfev"):
        check(f, f, [0.7], order=1)
