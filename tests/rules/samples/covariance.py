import numpy as np

from tests.rules.sampling import normal, positive, sample

SAMPLES = [
    sample(np.cov, normal(2, 4)).also_complex(),
    sample(np.cov, normal(4), bias=True),
    sample(np.cov, normal(4, 2), normal(4), False, None, 2, [1, 2, 1, 3], positive(4)),
    sample(np.corrcoef, normal(4), normal(4)).also_complex(),
]
