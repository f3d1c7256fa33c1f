import numpy as np

from tests.rules.sampling import at, each, normal, positive, sample

GAPS = at([[1.0, np.nan, -2.0, 0.7], [0.5, 3.0, np.nan, np.nan]])
SKIPPING = [np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nancumsum, np.nancumprod]

SAMPLES = [
    sample(np.average, normal(3, 2), axis=0, weights=positive(3)).also_complex(),
    sample(np.average, normal(3), weights=[1, 2, 3], returned=True),
    sample(np.average, normal(2, 3), axis=1, returned=True, keepdims=True),
    sample(np.average, normal(2, 2, 3), axis=(2, 0), weights=positive(3, 2)),
    sample(np.bincount, np.array([2, 0, 2, 3]), normal(4)),
    sample(np.bincount, [1, 1], weights=normal(2), minlength=4),
    sample(np.bincount, np.array([True, False, True]), normal(3)),
    sample(np.histogram, normal(7), 3, weights=positive(7)),
    sample(np.histogram, normal(7), at([-1.0, 0.2, 1.0]), density=True),
    sample(np.histogram, np.arange(5.0), 2, (0, 3), weights=normal(5)),
    *each(SKIPPING, GAPS, axis=1),
    sample(np.nanstd, GAPS, ddof=1, keepdims=True),
    sample(np.nanmean, GAPS),
]
