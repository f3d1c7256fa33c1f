import numpy as np

from tests.rules.sampling import also_complex, at, each, normal, sample

SMOOTH = [np.sum, np.mean, np.prod, np.var, np.std]
EXTREMES = [np.max, np.min, np.nanmax, np.nanmin, np.ptp]
METHODS = [np.ndarray.sum, np.ndarray.mean, np.ndarray.prod, np.ndarray.std, np.ndarray.max]
MASK = np.array([True, False, True, True])

SAMPLES = [
    *also_complex(each(SMOOTH, normal(2, 3), axis=-1)),
    *each(EXTREMES, normal(2, 3), axis=0),
    *each([*SMOOTH, np.max], normal(2, 3, 2), axis=(2, 0)),
    *each([*SMOOTH, np.min], normal(3, 2), 0, keepdims=True),
    *each(METHODS, normal(2, 2)),
    *each([np.sum, np.mean, np.prod, np.max], normal()),
    *each(SMOOTH, normal(2, 4), axis=1, where=MASK),
    *each([np.sum, np.prod, np.max], normal(2, 4), axis=1, where=MASK, initial=0.25),
    *each([np.sum, np.max], [normal(), 0.1, normal()]),
    sample(np.sum, normal(2, 3), axis=0, dtype=complex),
    sample(np.sum, normal(2, 3), axis=0, out=normal(3)),
    sample(np.sum, normal(0, 3), axis=0),
    sample(np.mean, normal(3), out=None),
    sample(np.var, normal(4), ddof=1),
    sample(np.std, normal(2, 4), axis=1, correction=1),
    sample(np.prod, at([[2.0, 0.0, 3.0], [0.0, 5.0, 0.0]]), axis=1),
    sample(np.nanmax, at([1.0, np.nan, 2.0])),
]
