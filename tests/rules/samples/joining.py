import numpy as np

from tests.rules.sampling import each, normal, sample

SAMPLES = [
    sample(np.concatenate, [normal(2), np.ones(3), [normal(), 1]]).also_complex(),
    sample(np.concatenate, (normal(2, 1), normal(2, 2)), axis=-1),
    sample(np.concatenate, (normal(2, 1), normal(3)), axis=None),
    sample(np.concatenate, normal(3, 2, 2), 1),
    sample(np.stack, [normal(2, 3), np.ones((2, 3), int), normal(2, 3)], axis=1).also_complex(),
    sample(np.stack, (normal(), normal())),
    *each((np.hstack, np.vstack, np.dstack, np.column_stack), [normal(2), normal(2)]),
    sample(np.hstack, [normal(2), normal(), 1]),
    sample(np.hstack, normal(2, 2, 3)),
    sample(np.append, normal(2, 2), normal()),
    sample(np.append, normal(2, 2), [[normal(), 0]], axis=0),
    sample(np.block, [[normal(2, 2), np.ones((2, 1))], [normal(2), normal()]]),
]
