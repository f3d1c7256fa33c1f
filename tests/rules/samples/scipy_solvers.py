import math

import numpy as np
from scipy import integrate, optimize

from srcad.rules.python.intrinsics import refused
from srcad.rules.scipy.optimize import unspecified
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
        *[sample(f, positive(2)).through(by_root) for f in (optimize.root, unspecified)],
        sample(refused, positive()).through(lambda x: x * refused(2.0, "it is a constant")),
        sample(optimize.fixed_point, lambda x, p: np.cos(p * x), 0.5, (positive(),), 1e-13),
        sample(integrate.quad, bell, at(-0.3), positive(), positive()).through(area),
        sample(integrate.quad, bell, np.inf, at(0.2), args=(positive(),)).through(area),
        sample(integrate.quad, bell, -np.inf, np.inf, positive()).through(area),
        sample(integrate.quad, at(1.3)).through(step_at),
    ]
]
