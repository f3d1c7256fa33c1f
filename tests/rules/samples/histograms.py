import numpy as np

from tests.rules.sampling import at, normal, positive, sample

SAMPLES = [
    sample(np.bincount, np.array([2, 0, 2, 3]), normal(4)),
    sample(np.bincount, [1, 1], weights=normal(2), minlength=4),
    sample(np.bincount, np.array([True, False, True]), normal(3)),
    sample(np.histogram, normal(7), 3, weights=positive(7)),
    sample(np.histogram, normal(7), at([-1.0, 0.2, 1.0]), density=True),
    sample(np.histogram, np.arange(5.0), 2, (0, 3), weights=normal(5)),
]
