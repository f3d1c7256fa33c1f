import numpy as np

from tests.rules.sampling import normal, sample

SAMPLES = [
    sample(np.einsum, "bid,de,bje->bij", normal(2, 3, 2), normal(2, 2), normal(2, 1, 2)),
    sample(np.einsum, "...d,ed", normal(2, 2, 3), normal(2, 3), optimize=True).also_complex(),
    sample(np.einsum, "bii->b", normal(2, 3, 3)),
    sample(np.einsum, "ii->i", normal(3, 3)),
    sample(np.einsum, "ba", normal(2, 3)),
    sample(np.einsum, "i,i", normal(3), normal(3)),
    sample(np.einsum, "ij, jk -> ki", normal(2, 1), normal(3, 2)),
    sample(np.einsum, normal(2, 3), [0, 1], normal(3), [1], normal(), [], [0]),
]
