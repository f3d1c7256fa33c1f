import numpy as np

from tests.rules.sampling import at, each, sample

GAPS = at([[1.0, np.nan, -2.0, 0.7], [0.5, 3.0, np.nan, np.nan]])
SKIPPING = [np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nancumsum, np.nancumprod]

SAMPLES = [
    *each(SKIPPING, GAPS, axis=1),
    sample(np.nanstd, GAPS, ddof=1, keepdims=True),
    sample(np.nanmean, GAPS),
]
