import numpy as np

from tests.rules.sampling import at, each, normal, positive, sample

MASK = np.array([True, False, True])
GAPS = at([1.5, np.nan, np.inf, -np.inf, -0.5])

SAMPLES = [
    *each([np.maximum, np.minimum, np.fmax, np.fmin], normal(3, 1), normal(3)),
    sample(np.maximum, normal(4), 0),
    *each([np.fmax, np.fmin], normal(2), np.array([np.nan, 0.0])),
    sample(np.heaviside, np.array([-1.0, 0.0, 2.0]), normal()),
    sample(np.where, MASK, normal(2, 3), normal(3)).also_complex(),
    sample(np.where, MASK, normal(), np.arange(6).reshape(2, 3)),
    sample(np.where, positive(3), 0.0, normal(3)),
    sample(np.where, positive(3)),
    sample(np.clip, at([-2.0, 0.1, 3.0]), at(-1.0), at([1.0, 1.0, 2.0])),
    sample(np.clip, normal(4), None, 0.2),
    sample(np.clip, normal(4), 0.0, None, out=normal(4)),
    sample(np.ndarray.clip, normal(4), min=0.1),
    sample(np.nan_to_num, GAPS, posinf=at(3.0), neginf=-2.0),
    sample(np.nan_to_num, GAPS, copy=False, nan=1.0, posinf=3.0, neginf=-2.0),
    sample(np.nan_to_num, normal()).also_complex(),
]
