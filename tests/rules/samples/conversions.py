import numpy as np

from tests.rules.sampling import each, normal, sample

SAMPLES = [
    sample(np.array, [[normal(), 0], [1.0, normal()]]).also_complex(),
    sample(np.array, (normal(2), [normal(), 2]), dtype=complex),
    sample(np.array, normal(2), copy=False, ndmin=3),
    sample(np.array, normal(2), float, copy=True),
    *each((np.asarray, np.asanyarray, np.asarray_chkfinite), normal(2), dtype=float),
    sample(np.asarray, [normal(), 1]),
    sample(np.asarray, normal(2, 2), order="F"),
    *each((np.ascontiguousarray, np.asfortranarray), normal(2, 3)),
    sample(np.ascontiguousarray, normal()),
    sample(np.ascontiguousarray, normal(2), complex),
    *each((np.copy, np.ndarray.copy, np.ndarray.__copy__, np.ndarray.__array__), normal(2, 2)),
    sample(np.ndarray.__deepcopy__, normal(2), {}),
    sample(np.ndarray.astype, normal(2), complex),
    sample(np.ndarray.astype, normal(2), float, copy=False),
    sample(np.astype, normal(2), np.float64),
    sample(np.ndarray.item, normal(1, 1)).also_complex(),
    sample(np.ndarray.item, normal(2, 2), 2),
    sample(np.ndarray.item, normal(2, 2), 1, 0),
    sample(np.ndarray.tolist, normal(2, 2)),
]
