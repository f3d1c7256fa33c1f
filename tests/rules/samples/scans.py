import numpy as np

from tests.rules.sampling import at, each, normal, positive, sample

ZEROS = at([[2.0, 0.0, 3.0, 1.5], [0.0, 5.0, 0.0, 2.0]])

SAMPLES = [
    sample(np.cumprod, ZEROS, axis=1).also_complex(),
    sample(np.cumprod, ZEROS),
    sample(np.cumprod, positive(3, 2), 0),
    sample(np.cumsum, normal(2, 3), axis=-1).also_complex(),
    *each([np.ndarray.cumsum, np.ndarray.cumprod], positive(2, 2)),
]
if hasattr(np, "cumulative_sum"):
    CUMULATIVE = [np.cumulative_sum, np.cumulative_prod]
    SAMPLES += each(CUMULATIVE, positive(2, 3), axis=1, include_initial=True)
