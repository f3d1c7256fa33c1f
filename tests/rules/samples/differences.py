import numpy as np

from tests.rules.sampling import also_complex, at, each, normal, positive, sample

POINTS = at([0.0, 0.4, 1.5, 2.0])

SAMPLES = [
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
