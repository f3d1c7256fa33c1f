import numpy as np

from tests.rules.sampling import at, complex_normal, normal, sample

POINTS, KNOTS = at([-1, 0.3, 0.9, 1.7, 5]), at([0, 0.8, 2, 3])

SAMPLES = [
    sample(np.interp, POINTS, KNOTS, normal(4)),
    sample(np.interp, POINTS, [0, 1, 2], normal(3), normal(), right=2),
    sample(np.interp, at(0.4), KNOTS, complex_normal(4)),
    sample(np.interp, POINTS, [1.0], normal(1)),
    sample(np.interp, POINTS, KNOTS, normal(4), period=at(2.6)),
]
