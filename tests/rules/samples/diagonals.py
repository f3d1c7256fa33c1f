import numpy as np

from tests.rules.sampling import each, normal, sample

SAMPLES = [
    *each((np.diagonal, np.trace, np.diag, np.tril, np.triu), normal(3, 4), 1),
    *each((np.ndarray.diagonal, np.ndarray.trace), normal(3, 2, 3), -1, 2, 0),
    *each((np.diagflat, np.diag, np.tril, np.triu), normal(3)),
    sample(np.trace, normal(2, 2)).also_complex(),
    sample(np.diagflat, normal(2, 1), -1),
]
