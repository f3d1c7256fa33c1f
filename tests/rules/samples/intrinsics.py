import operator

import numpy as np

from srcad import runtime as rt
from tests.rules.sampling import complex_normal, normal, sample

SAMPLES = [
    sample(rt.chain, normal(2, 1), normal(3)).also_complex(),
    sample(rt.chain_matmul, normal(2, 3), normal(3, 2), 0).also_complex(),
    sample(rt.snapshot, normal(3)),
    sample(rt.cast, complex_normal(3), np.float64),
    sample(rt.conform, normal(3), (3,), np.complex128, "a gradient"),
    sample(rt.unbroadcast, normal(2, 3, 2), (3, 1)),
    sample(operator.getitem, normal(3, 2), (np.array([2, 0, 2]), 1)).also_complex(),
    sample(operator.setitem, normal(3), np.array([2, 0, 2]), normal(3)).also_complex(),
    sample(rt.add_to, normal(3), slice(1, None), normal()),
    sample(rt.subtract_from, normal(3), 1, normal()),
    sample(rt.scatter_add, normal(3), np.array([2, 0, 2]), normal(3)),
]
