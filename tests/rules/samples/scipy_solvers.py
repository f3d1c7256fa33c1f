import math

import numpy as np
from scipy import integrate, optimize

from srcad.rules.python.intrinsics import refused
from srcad.rules.solvers.compiled_roots import zero_to_order
from srcad.rules.solvers.implicit import call_implicit
from srcad.solvers.decorator import implicit
from tests.rules.sampling import at, each, positive, sample


def cubic(x, p, q=1.0):
    return x**3 + p * x - q


def with_slope(x, p):
    return cubic(x, p), 3 * x**2 + p


def system(x, p):
    return [x[0] ** 3 + p[0] * x[1] - 1, x[1] - p[1] * np.sin(x[0])]


def closed_over(p):
    return optimize.brentq(lambda x: math.exp(p * x) - 2, 0, 5 * p)


def reported(p):
    root, report = optimize.brentq(cubic, 0, 2, args=p, full_output=True)
    return root, report.root


def by_root(p):
    return optimize.root(system, [1.0, 1.0], (p,), tol=1e-12).x


def bell(x, width):
    return math.exp(-x * x / width)


def area(*args, **options):
    return integrate.quad(*args, **options)[0]


def step_at(edge):
    return area(lambda x: x if x < edge else 2.0, 0, 3, points=[edge])


square_root = implicit(lambda x, p: x * x - p)(lambda p: math.sqrt(p))


def large_scale(solver):
    return lambda p: solver(lambda x: p - x, [0.5], f_tol=1e-13)


def older_minimum(solver):
    # The value at a minimum is far more accurate than its place.
    return lambda p: solver(lambda x: x * x - p * x, full_output=True)[1]


def fit(p):
    return lambda x: np.array([1.0, 2.0]) * x[0] - np.array([p, 1.0])


def rod(p):
    ends = lambda ya, yb: ya - p  # noqa: E731
    start = np.ones((1, 2))
    return integrate.solve_bvp(lambda x, y: p * x[None], ends, [0, 1], start, tol=1e-12).y[0, -1]


MATRIX = np.array([[1.0], [2.0]])
THROUGH = {
    **{
        solver: large_scale(solver)
        for solver in (
            *(optimize.anderson, optimize.broyden1, optimize.broyden2, optimize.newton_krylov),
            *(optimize.diagbroyden, optimize.excitingmixing, optimize.linearmixing),
        )
    },
    **{solver: older_minimum(solver) for solver in (optimize.brent, optimize.golden)},
    optimize.fminbound: lambda p: optimize.fminbound(lambda x: x * x - p * x, -9, 9),
    optimize.minimize_scalar: lambda p: optimize.minimize_scalar(lambda x: x * x - p * x).fun,
    optimize.minimize: lambda p: optimize.minimize(lambda x: x @ x - p * x[0], [0.0]).fun,
    optimize.least_squares: lambda p: optimize.least_squares(fit(p), [1.0]).cost,
    optimize.leastsq: lambda p: optimize.leastsq(fit(p), [1.0], Dfun=lambda x: MATRIX)[0],
    optimize.curve_fit: lambda p: optimize.curve_fit(
        lambda t, k: k * t, [1, 2], [p, 1], jac=lambda t, k: MATRIX
    )[0],
    optimize.lsq_linear: lambda p: optimize.lsq_linear(MATRIX, [p, 1.0]).x,
    optimize.nnls: lambda p: optimize.nnls(MATRIX, [p, 1.0])[0],
    integrate.quad_vec: lambda p: integrate.quad_vec(lambda t: p * p * t, 0, 1)[0],
    integrate.odeint: lambda p: integrate.odeint(lambda y, t: p * p, p, [0, 1]),
    integrate.solve_ivp: lambda p: integrate.solve_ivp(lambda t, y: p * p, (0, 1), [p]).y[:, -1],
    integrate.solve_bvp: rod,
}
BRACKETING = [optimize.bisect, optimize.brenth, optimize.brentq, optimize.ridder, optimize.toms748]

SAMPLES = [
    one.float64_only()
    for one in [
        *each(BRACKETING, cubic, 0.0, 2.0, (positive(), positive())),
        sample(optimize.brentq, at(1.3)).through(closed_over),
        sample(optimize.brentq, positive()).through(reported),
        sample(optimize.newton, cubic, at(0.5), args=(positive(),), tol=1e-13),
        sample(optimize.newton, cubic, np.ones(2), args=(positive(2),), tol=1e-12),
        sample(optimize.root_scalar, positive()).through(
            lambda p: optimize.root_scalar(with_slope, p, x0=1.0, fprime=True, xtol=1e-13).root
        ),
        sample(optimize.fsolve, system, [1.0, 1.0], args=positive(2), xtol=1e-12),
        sample(optimize.root, positive(2)).through(by_root),
        sample(zero_to_order, positive()).through(lambda x: x + zero_to_order(x, 3)),
        sample(call_implicit, positive()).through(square_root),
        *[sample(solver, positive()).through(call) for solver, call in THROUGH.items()],
        sample(refused, positive()).through(lambda x: x * refused(2.0, "it is a constant")),
        sample(optimize.fixed_point, lambda x, p: np.cos(p * x), 0.5, (positive(),), 1e-13),
        sample(integrate.quad, bell, at(-0.3), positive(), positive()).through(area),
        sample(integrate.quad, bell, np.inf, at(0.2), args=(positive(),)).through(area),
        sample(integrate.quad, bell, -np.inf, np.inf, positive()).through(area),
        sample(integrate.quad, at(1.3)).through(step_at),
    ]
]
