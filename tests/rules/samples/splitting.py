import numpy as np

from tests.rules.sampling import each, normal, sample

SAMPLES = [
    sample(np.array_split, normal(5), 3),
    sample(np.split, normal(2, 4), 2, axis=-1),
    *each((np.split, np.hsplit, np.vsplit, np.dsplit), normal(2, 2, 2), [1]),
]
if hasattr(np, "unstack"):
    SAMPLES.append(sample(np.unstack, normal(2, 2), axis=1))
