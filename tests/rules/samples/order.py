import numpy as np

from tests.rules.sampling import at, each, normal, sample

GAPS = at([[1.0, np.nan, -2.0, 0.7], [0.5, 3.0, np.nan, np.nan]])

SAMPLES = [
    *each([np.sort, np.ndarray.sort, np.median], normal(4, 2), axis=0),
    sample(np.sort, normal(2, 2), axis=None).also_complex(),
    sample(np.sort_complex, normal(3)).float64_only(),
    *each([np.partition, np.ndarray.partition], normal(2, 6), 2),
    sample(np.partition, normal(2, 3), 1, axis=None),
    sample(np.median, normal(5)),
    sample(np.median, normal(2, 3, 2), axis=(0, 2), keepdims=True),
    sample(np.quantile, normal(2, 5), [0.1, 0.6], axis=1),
    sample(np.quantile, normal(6), 0.3, method="hazen"),
    sample(np.quantile, normal(4), 0.4, method="inverted_cdf", weights=np.arange(1.0, 5.0)),
    sample(np.percentile, normal(3, 2), [25, 80], keepdims=True),
    sample(np.percentile, normal(5), 30, method="nearest"),
    sample(np.nanmedian, GAPS, axis=1),
    sample(np.nanquantile, GAPS, 0.3, axis=1),
    sample(np.nanpercentile, GAPS, [30, 60]),
]
