import numpy as np

from tests.rules.sampling import normal, sample

SAMPLES = [
    sample(np.ndarray, normal(2)).through(lambda x: np.ndarray((3, 0)).sum() + x),
    sample(np.full, (2, 3), normal()).also_complex(),
    sample(np.full, (2, 3), normal(3), order="F"),
    sample(np.full_like, np.ones((2, 2)), normal()),
]
