import numpy as np

from tests.rules.sampling import also_complex, at, each, normal, positive, sample

ZEROS = at([[2.0, 0.0, 3.0, 1.5], [0.0, 5.0, 0.0, 2.0]])
POINTS = at([0.0, 0.4, 1.5, 2.0])

SAMPLES = [
    sample(np.cumprod, ZEROS, axis=1).also_complex(),
    sample(np.cumprod, ZEROS),
    sample(np.cumprod, positive(3, 2), 0),
    sample(np.cumsum, normal(2, 3), axis=-1).also_complex(),
    *each([np.ndarray.cumsum, np.ndarray.cumprod], positive(2, 2)),
    *also_complex(each([np.diff, np.ediff1d, np.trapezoid, np.gradient], normal(2, 3))),
    sample(np.diff, normal(3, 2), 2, axis=0, prepend=normal(), append=normal(1, 2)),
    sample(np.ediff1d, normal(3), to_end=normal(2), to_begin=normal()),
    sample(np.trapezoid, normal(4, 2), POINTS, axis=0),
    sample(np.trapezoid, normal(2, 3), normal(2, 3)),
    sample(np.trapezoid, normal(3), dx=positive()),
    sample(np.gradient, normal(4), positive(), edge_order=2),
    sample(np.gradient, normal(4, 3), POINTS, 0.5, edge_order=2),
    sample(np.gradient, normal(2, 4), POINTS, axis=-1),
    sample(np.unwrap, at([0.1, 5.0, -4.0])),
]
if hasattr(np, "cumulative_sum"):
    CUMULATIVE = [np.cumulative_sum, np.cumulative_prod]
    SAMPLES += each(CUMULATIVE, positive(2, 3), axis=1, include_initial=True)
