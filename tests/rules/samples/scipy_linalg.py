import numpy as np
import scipy
from scipy import linalg

from srcad.rules.scipy.linalg_compatible import wrapped_solve
from srcad.rules.scipy.linalg_options import scratch
from tests.rules.samples.linalg import ROTATING, invertible, spread
from tests.rules.sampling import also_complex, at, each, normal, sample

# Older versions solve with one triangular matrix at a time.
STACK = (2,) if np.lib.NumpyVersion(scipy.__version__) >= "1.16.0" else ()

PIVOTED = at([[0.3, 2, 1], [0.5, 0.1, 3], [4, 1, -1]])
PIVOTS = np.array([2, 2, 2], np.int32)
BANDS = at([[9, 0.5, 1, -1], [4, 5, 6, 5], [1, -1, 0.5, 9], [0.3, 1, 9, 9]])

SAMPLES = also_complex(
    [
        sample(linalg.solve, invertible(3, 3), normal(3)),
        *[
            sample(linalg.solve, spread(3, 3), normal(3, 2), assume_a=structure, lower=lower)
            for structure, lower in (("sym", True), ("pos", False))
        ],
        sample(linalg.solve_triangular, invertible(3, 3), normal(3), lower=True),
        sample(linalg.solve_triangular, invertible(3, 3), normal(3, 2), "T", overwrite_b=False),
        sample(linalg.solve_triangular, invertible(*STACK, 3, 3), normal(3), 2, True, True),
        *each([linalg.cholesky, linalg.cho_factor], spread(3, 3)),
        *each([linalg.cholesky, linalg.cho_factor], spread(3, 3), lower=True),
        sample(linalg.cho_solve, (invertible(3, 3), False), normal(3)),
        sample(linalg.cho_solve, (invertible(3, 3), True), normal(3, 2)),
        *each([linalg.inv, linalg.det, linalg.lu_factor, linalg.lu], PIVOTED),
        sample(linalg.lu, normal(2, 3, 2), permute_l=True),
        sample(linalg.lu, normal(2, 3), p_indices=True),
        *[sample(linalg.lu_solve, (invertible(3, 3), PIVOTS), normal(3), t) for t in (0, 2)],
        sample(linalg.solve_banded, (2, 1), BANDS, normal(4)),
        sample(linalg.solve_banded, (2, 1), BANDS, normal(4, 2)),
        # The default driver flips the sign of a vector under the smallest change.
        *each([linalg.eigh, linalg.eigvalsh], spread(3, 3), driver="evd"),
        sample(linalg.eigh, spread(3, 3)).through(lambda a: np.abs(linalg.eigh(a)[1])),
        sample(linalg.eigh, spread(3, 3), invertible(3, 3), lower=False, subset_by_index=(1, 2)),
        *each([linalg.eig, linalg.eigvals], ROTATING),
        sample(linalg.eig, spread(2, 2)),
        *each([linalg.svd, linalg.qr], spread(3, 3)),
        sample(linalg.qr, invertible(4, 2), mode="economic"),
        *each([linalg.svdvals, linalg.pinv, linalg.norm], spread(3, 2)),
        sample(linalg.lstsq, invertible(4, 2), normal(4)),
        *each([linalg.expm, linalg.sqrtm, linalg.logm], invertible(3, 3)),
        sample(linalg.expm, normal(2, 2, 2)),
        sample(linalg.solve_sylvester, invertible(2, 2), invertible(3, 3), normal(2, 3)),
        sample(linalg.solve_continuous_lyapunov, invertible(2, 2), normal(2, 2)),
        sample(linalg.solve_discrete_lyapunov, at([[0.5, 0.2], [-0.3, 0.1]]), normal(2, 2)),
        sample(linalg.block_diag, normal(2, 1), normal(), normal(2)),
        *each([linalg.toeplitz, linalg.circulant], normal(3)),
        sample(linalg.toeplitz, normal(2), normal(3)),
    ]
)
SAMPLES += [
    *each([linalg.expm, linalg.sqrtm, linalg.logm], at(np.eye(2))),
    sample(linalg.solve, invertible(2, 2), normal(2), transposed=True),
]


def overwritten(a, b):
    a, b = np.asfortranarray(a + 3 * np.eye(3)), 2 * b
    factor = linalg.cho_factor(a @ a.T, overwrite_a=True)
    x = linalg.solve_triangular(a, b, overwrite_b=True)
    return linalg.cho_solve(factor, x, True), linalg.solve(a, b.shape[0] * np.ones(3), False, True)


SAMPLES.append(sample(scratch, normal(3, 3), normal(3)).through(overwritten))
SAMPLES.append(sample(wrapped_solve, PIVOTED, normal(3)))
