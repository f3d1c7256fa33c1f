import numpy as np

from tests.rules.sampling import normal, positive, sample

SUBSCRIPT, GRID = type(np.r_).__getitem__, type(np.mgrid).__getitem__

SAMPLES = [
    sample(SUBSCRIPT, np.r_, (normal(2), normal(), 0, slice(2, 4))),
    sample(SUBSCRIPT, np.r_, (normal(2), 1.5)),
    sample(SUBSCRIPT, np.r_, ("1,2,0", normal(2), normal(2))),
    sample(SUBSCRIPT, np.c_, (normal(2, 2), normal(2), slice(2))),
    sample(SUBSCRIPT, positive()).through(lambda x: np.r_[0:x:3j, [x, 1]]),
    sample(GRID, positive()).through(lambda x: np.mgrid[0:x:3j, :2]),
    sample(GRID, positive()).through(lambda x: np.ogrid[0:x:3j, :2]),
]
