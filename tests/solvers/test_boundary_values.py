"""`solve_bvp` against closed forms."""

import numpy as np
from scipy.integrate import solve_bvp

from tests.solvers.checks import check, check_refused


def rod(p, load=lambda x: 0 * x):
    """y'' = k^2 y from y(0) = 0 to y(length) = end."""
    k, end, length = p[:3]
    return solve_bvp(
        lambda x, y: np.vstack([y[1], k * k * y[0] + load(x)]),
        lambda ya, yb: np.array([ya[0], yb[0] - end]),
        np.linspace(0, length, 3),
        np.zeros((2, 3)),
        tol=1e-7,
    )


def test_the_mesh_the_spline_and_an_interval_that_moves():
    def f(p):
        found = rod(p)
        return found.sol(p[3])[0] + found.y[1, 0] + found.yp[0, -1] + found.sol(0.3, 1)[0]

    def exact(p):
        k, end, length, x = p
        return (
            end
            * (np.sinh(k * x) + k * (1 + np.cosh(k * length) + np.cosh(0.3 * k)))
            / np.sinh(k * length)
        )

    check(f, exact, [1.5, 2, 1.2, 0.7], order=1)


def test_from_a_solution_of_zero_the_mesh_is_refined():
    def f(p):
        return rod([4.0, p[0], 1.0]).sol(0.3)[0]

    check(f, lambda p: p[0] * np.sinh(1.2) / np.sinh(4), [0.0], order=1)


def test_an_eigenvalue():
    def f(p):
        x = np.linspace(0, p[0], 5)
        return solve_bvp(
            lambda x, y, k: np.vstack([y[1], -(k[0] ** 2) * y[0]]),
            lambda ya, yb, k: np.array([ya[0], yb[0], ya[1] - k[0]]),
            x,
            np.array([np.sin(3 * x), 3 * np.cos(3 * x)]),
            p=[3],
        ).p[0]

    check(f, lambda p: np.pi / p[0], [1.1], 1e-5)


def test_a_singular_term():
    def f(p):
        found = solve_bvp(
            lambda x, y: np.vstack([y[1], p[0] ** 2 * y[0]]),
            lambda ya, yb: np.array([ya[1], yb[0] - 1]),
            np.linspace(0, 1, 5),
            np.ones((2, 5)),
            S=np.diag([0, -2]),
            tol=1e-7,
        )
        return found.y[0, 0] + found.yp[1, 0]

    check(f, lambda p: p[0] / np.sinh(p[0]) * (1 + p[0] ** 2 / 3), [2.0], order=1)


def test_what_has_no_rule_is_refused():
    def switched(p):
        return rod([1.0, 1.0, 1.0], lambda x: np.where(x < p[0], (x - 0.4) ** 2, 0)).y[1, 0]

    check_refused(switched, [0.4], "switches")
    check_refused(lambda p: rod(p).sol.derivative()(0.5)[0], [1, 1, 1], "only calls")
    check_refused(lambda p: rod(p).sol.c.sum(), [1, 1, 1], "only calls")
