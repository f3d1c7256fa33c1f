import numpy as np

from tests.rules.sampling import at, each, normal, sample


def shared(operation):
    return lambda x: operation(x[:3], x[2:])


SAMPLES = [
    *each([np.union1d, np.setdiff1d, np.setxor1d], normal(2, 2), normal(3)),
    *[sample(f, normal(4)).through(shared(f)) for f in (np.intersect1d, np.setdiff1d, np.setxor1d)],
    *each([np.unique_values, np.unique_all, np.unique_counts, np.unique_inverse], at([2, 1, 3])),
    sample(np.unique, normal(2, 2)),
    sample(np.unique, normal(3), return_inverse=True, return_counts=True),
    sample(np.unique, normal(3, 2), axis=0),
]
