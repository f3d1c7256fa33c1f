import numpy as np

from tests.rules.sampling import each, normal, positive, sample

SUBSCRIPT, GRID = type(np.r_).__getitem__, type(np.mgrid).__getitem__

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
    sample(SUBSCRIPT, np.r_, (normal(2), normal(), 0, slice(2, 4))),
    sample(SUBSCRIPT, np.r_, (normal(2), 1.5)),
    sample(SUBSCRIPT, np.r_, ("1,2,0", normal(2), normal(2))),
    sample(SUBSCRIPT, np.c_, (normal(2, 2), normal(2), slice(2))),
    sample(SUBSCRIPT, positive()).through(lambda x: np.r_[0:x:3j, [x, 1]]),
    sample(GRID, positive()).through(lambda x: np.mgrid[0:x:3j, :2]),
    sample(GRID, positive()).through(lambda x: np.ogrid[0:x:3j, :2]),
    sample(np.array_split, normal(5), 3),
    sample(np.split, normal(2, 4), 2, axis=-1),
    *each((np.split, np.hsplit, np.vsplit, np.dsplit), normal(2, 2, 2), [1]),
]
if hasattr(np, "unstack"):
    SAMPLES.append(sample(np.unstack, normal(2, 2), axis=1))
