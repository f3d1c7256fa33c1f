import math

import numpy as np

from tests.rules.sampling import at, normal, sample


def ramp(x, y, power=2):
    return x**power * y if x > 0 else math.sin(x)


def pieces(x, c):
    return np.piecewise(x, [x < 0, x > 1], [np.sin, c, lambda t: c * t**2])


SAMPLES = [
    sample(np.vectorize.__call__, np.vectorize(ramp), at([-1, 2]), normal(2, 1)),
    sample(
        np.vectorize.__call__, np.vectorize(ramp, excluded={"power"}), at(2), normal(2), power=3
    ),
    sample(np.vectorize.__call__, np.vectorize(math.modf, otypes="dd"), at([0.3, 1.5])),
    sample(np.apply_along_axis, np.linalg.norm, 0, normal(3, 2)),
    sample(np.apply_along_axis, np.outer, 1, normal(2, 3, 2), normal(2)),
    sample(np.apply_over_axes, np.prod, normal(2, 3, 2), [0, 2]),
    sample(np.piecewise, at([-1, 0.5, 2]), normal()).through(pieces),
    sample(np.piecewise, normal(2), [True, False], [np.sin, 3]),
    sample(np.fromiter, normal(3)).through(lambda x: np.fromiter((v * v for v in x), float, 2)),
    sample(np.fromfunction, normal()).through(
        lambda x: np.fromfunction(lambda i, j: np.sin(i * x + j), (2, 2))
    ),
]
