import numpy as np

from tests.rules.sampling import normal, positive, sample

SAMPLES = [
    sample(np.average, normal(3, 2), axis=0, weights=positive(3)).also_complex(),
    sample(np.average, normal(3), weights=[1, 2, 3], returned=True),
    sample(np.average, normal(2, 3), axis=1, returned=True, keepdims=True),
    sample(np.average, normal(2, 2, 3), axis=(2, 0), weights=positive(3, 2)),
]
