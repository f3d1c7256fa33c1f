import numpy as np

from tests.rules.sampling import at, complex_normal, normal, positive, sample

POINTS, KNOTS = at([-1, 0.3, 0.9, 1.7, 5]), at([0, 0.8, 2, 3])
MODES = ("same", "full", "valid")

SAMPLES = [
    *[sample(np.convolve, normal(5), normal(2), mode).also_complex() for mode in MODES],
    sample(np.convolve, normal(2), normal(5), mode="same"),
    sample(np.convolve, normal(2), normal()),
    sample(np.correlate, normal(5), normal(2)).also_complex(),
    *[sample(np.correlate, normal(2), normal(5), mode) for mode in MODES],
    sample(np.interp, POINTS, KNOTS, normal(4)),
    sample(np.interp, POINTS, [0, 1, 2], normal(3), normal(), right=2),
    sample(np.interp, at(0.4), KNOTS, complex_normal(4)),
    sample(np.interp, POINTS, [1.0], normal(1)),
    sample(np.interp, POINTS, KNOTS, normal(4), period=at(2.6)),
    sample(np.cov, normal(2, 4)).also_complex(),
    sample(np.cov, normal(4), bias=True),
    sample(np.cov, normal(4, 2), normal(4), False, None, 2, [1, 2, 1, 3], positive(4)),
    sample(np.corrcoef, normal(4), normal(4)).also_complex(),
]
