import numpy as np
from scipy import interpolate

from tests.rules.sampling import at, normal, sample

KNOTS = np.array([0.0, 0.7, 1.5, 2.0, 3.2])
POINTS = at([[-0.3, 0.4], [1.9, 3.5]])
CUBIC = interpolate.CubicSpline(KNOTS, np.sin(KNOTS))
COLUMNS = interpolate.PchipInterpolator(KNOTS, np.cos([KNOTS, 2 * KNOTS]), axis=1)
B_SPLINE = interpolate.make_interp_spline(KNOTS, np.sin([KNOTS, 2 * KNOTS]), axis=1)
TCK = interpolate.splrep(KNOTS, np.sin(KNOTS))
CALLS = interpolate.PPoly.__call__, interpolate.BSpline.__call__


def built(kind):
    return lambda knots, values, x: kind(knots, values)(x)


def by_coefficients(c, x):
    return interpolate.BSpline(TCK[0], c, 3)(x)


SAMPLES = [
    one.float64_only()
    for one in [
        sample(CALLS[0], CUBIC, POINTS),
        sample(CALLS[0], CUBIC, at(0.3), 2),
        sample(CALLS[0], COLUMNS, POINTS, extrapolate=False),
        sample(CALLS[0], COLUMNS, POINTS, 1, "periodic"),
        *[
            sample(CALLS[0], at(KNOTS), normal(5), at([0.4, 1.9])).through(built(kind))
            for kind in (
                interpolate.CubicSpline,
                interpolate.PchipInterpolator,
                interpolate.interp1d,
            )
        ],
        sample(CALLS[1], B_SPLINE, POINTS),
        sample(CALLS[1], B_SPLINE, at(1.2), nu=2, extrapolate=False),
        sample(CALLS[1], normal(5), POINTS).through(by_coefficients),
        sample(interpolate.splev, POINTS, (TCK[0], normal(9), 3)),
        *[sample(interpolate.splev, POINTS, TCK, ext=ext) for ext in (1, 3)],
        sample(interpolate.splev, at(1.2), TCK, der=1),
    ]
]
