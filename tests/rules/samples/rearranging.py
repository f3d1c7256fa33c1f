import numpy as np

from tests.rules.sampling import each, normal, sample

MASK = np.array([True, False, True])

SAMPLES = [
    sample(np.roll, normal(2, 3), 1, axis=1).also_complex(),
    sample(np.roll, normal(2, 3), (1, -1), (0, 1)),
    # NumPy 2.0 itself fails on an unsigned shift.
    sample(np.roll, normal(2, 3), np.int8(2) if np.__version__.startswith("2.0.") else np.uint8(2)),
    sample(np.tile, normal(2, 3), 2),
    sample(np.tile, normal(2), (2, 1, 3)),
    sample(np.tile, normal(), 2),
    sample(np.repeat, normal(2, 3), 2, axis=0),
    sample(np.repeat, normal(2, 2), 2),
    sample(np.repeat, normal(), 2),
    sample(np.ndarray.repeat, normal(2, 3), [2, 0, 1], -1),
    sample(np.resize, normal(3), (2, 4)),
    sample(np.take, normal(2, 3), [[2, 0], [-1, 2]], axis=1).also_complex(),
    sample(np.take, normal(2, 3), 7, mode="wrap"),
    sample(np.ndarray.take, normal(2, 3), [-1, 5], 0, mode="clip"),
    sample(np.take_along_axis, normal(2, 3), np.array([[0, 0], [2, 1]]), 1),
    *each((np.compress, np.extract), MASK, normal(3)),
    sample(np.ndarray.compress, normal(2, 3), MASK, axis=1),
    sample(np.trim_zeros, [0.0, normal(), 0.0, normal(), 0.0]),
    sample(np.delete, normal(2, 3), [0, 2], axis=1),
    sample(np.delete, normal(2, 3), slice(1, 3)),
    sample(np.insert, normal(3), [1, 1], normal(2)).also_complex(),
    sample(np.insert, normal(2, 3), 1, normal(), axis=1),
    sample(np.insert, normal(3), 0, 1),
    sample(np.select, [MASK, np.array([True, True, False])], [normal(3), normal()], normal()),
    sample(np.select, [MASK], [normal(2, 3)]),
    sample(np.choose, [1, 0, 1], [normal(3), normal(2, 1)]),
    sample(np.ndarray.choose, np.array([2, 0, -1]), normal(2, 3), mode="wrap"),
]
