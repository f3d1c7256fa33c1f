import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.rules.sampling import drawn, each, normal, sample

SHUFFLED = drawn(lambda rng: rng.normal(size=(2, 3, 2)).transpose(1, 0, 2))


def overlapping(x):
    return as_strided(x[1:], (2, 3), 2 * x.strides) ** 2


SAMPLES = [
    sample(np.reshape, normal(2, 3), (3, -1)).also_complex(),
    sample(np.reshape, normal(), 1),
    sample(np.reshape, normal(2, 3), (3, 2), order="F"),
    sample(np.ndarray.reshape, normal(2, 3), 3, 2),
    sample(np.ndarray.reshape, SHUFFLED, -1, order="A"),
    sample(np.ravel, normal(2, 3)),
    sample(np.ndarray.ravel, SHUFFLED),
    sample(np.ravel, normal(2, 3), "F"),
    sample(np.ravel, normal(2, 3, 2)).through(lambda a: np.swapaxes(a, 0, 1).ravel("K")),
    sample(np.ndarray.flatten, normal(2, 3)),
    sample(np.ndarray.flatten, normal(2, 3), "F"),
    sample(np.transpose, normal(2, 3, 1), (1, -1, 0)).also_complex(),
    *each((np.ndarray.T, np.ndarray.transpose, np.ndarray.mT, np.flipud, np.fliplr), normal(2, 3)),
    sample(np.ndarray.transpose, normal(2, 3, 2), 2, 0, 1),
    sample(np.swapaxes, normal(2, 3, 1), 0, -1),
    sample(np.moveaxis, normal(2, 3, 1), 0, -1),
    sample(np.moveaxis, normal(2, 3, 1, 2), [0, 1], [-1, 1]),
    sample(np.rollaxis, normal(2, 3, 1), 0, 3),
    sample(np.expand_dims, normal(2, 3), -2),
    sample(np.expand_dims, normal(), (0, 1)),
    sample(np.squeeze, normal(2, 1, 1), 1),
    sample(np.ndarray.squeeze, normal(1, 2, 1)),
    *each((np.atleast_1d, np.atleast_2d, np.atleast_3d), normal(2), normal()),
    sample(np.broadcast_to, normal(3, 1), (2, 3, 2)).also_complex(),
    sample(np.broadcast_to, normal(), 2),
    sample(np.broadcast_arrays, normal(2, 1), normal(2, 3), normal()),
    sample(np.flip, normal(2, 3)),
    sample(np.flip, normal(2, 3, 2), (0, -1)),
    *[sample(np.rot90, normal(2, 3), k) for k in (1, 2, -1, 4)],
    sample(np.ndarray.view, normal(2)),
    sample(sliding_window_view, normal(4), 2),
    sample(sliding_window_view, normal(2, 4), (3,), axis=(1,)),
    sample(as_strided, normal(6)).through(overlapping),
    sample(np.ndarray.__getitem__, normal(3), slice(1, None)),
]
