import numpy as np

from tests.rules.sampling import also_complex, at, normal, positive, sample

SAMPLES = [
    sample(np.arange, at(0.1), at(2.0), at(0.6)).float64_only(),
    sample(np.arange, at(0.1), 3, step=at(0.7)).float64_only(),
    sample(np.arange, at(2.5)).float64_only(),
    sample(np.linspace, normal(), normal(), 4).also_complex(),
    sample(np.linspace, normal(2, 1), normal(3), num=3, endpoint=False, axis=1),
    sample(np.linspace, 0, normal(), 3, retstep=True),
    sample(np.logspace, normal(), normal(), 3, base=positive()),
    sample(np.logspace, normal(), normal(2), 3, base=positive(2), axis=-1),
    *also_complex([sample(np.geomspace, positive(), positive(2), 3)]),
    sample(np.meshgrid, normal(2), normal(3), normal()),
    sample(np.meshgrid, normal(2), normal(3), indexing="ij", copy=False),
]
