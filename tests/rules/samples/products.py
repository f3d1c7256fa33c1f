import numpy as np

from tests.rules.sampling import also_complex, each, normal, sample

SHAPES = [((2, 3), (3, 2)), ((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2))]
BATCHED = [((2, 1, 2, 3), (2, 3, 1)), ((2, 2, 3), (3,)), ((3,), (2, 3, 2))]

SAMPLES = [
    *also_complex(sample(np.matmul, normal(*a), normal(*b)) for a, b in SHAPES + BATCHED),
    *[sample(np.dot, normal(*a), normal(*b)) for a, b in SHAPES[:2] + BATCHED],
    sample(np.dot, normal(), [normal(), 2]),
    sample(np.ndarray.dot, normal(2, 3), normal(3)),
    *also_complex(each((np.vdot, np.inner, np.outer, np.vecdot), normal(2, 3), normal(2, 3))),
    sample(np.inner, normal(2), normal(2, 3, 2)),
    sample(np.vecdot, normal(3, 2), normal(3), axis=0),
    sample(np.tensordot, normal(2, 3), normal(2, 3, 2), axes=([0, 1], [2, 1])),
    *[sample(np.tensordot, normal(2, 2), normal(2, 2), count) for count in (0, 1, 2)],
    sample(np.kron, normal(2, 3), normal(2)).also_complex(),
    sample(np.cross, normal(3), normal(3)).also_complex(),
    sample(np.cross, normal(3, 2), normal(3), axisa=0, axisc=0),
]
if hasattr(np, "matvec"):
    SAMPLES.append(sample(np.matvec, normal(2, 2, 3), normal(2, 3)))
    SAMPLES.append(sample(np.vecmat, normal(2, 2), normal(2, 3)).also_complex())
