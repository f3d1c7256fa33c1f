import numpy as np
from numpy import linalg

from srcad.rules.numpy.linalg_determinants import cofactors, cofactors_along
from srcad.rules.numpy.linalg_factors import solve_symmetric
from srcad.rules.numpy.linalg_parts import refuse_if
from tests.rules.sampling import also_complex, at, drawn, each, normal, positive_definite, sample


def invertible(*shape):
    return drawn(lambda rng: rng.normal(size=shape) / 2 + 2 * np.eye(*shape[-2:]))


def spread(*shape):
    """Not symmetric, so that reading the wrong triangle shows; spectra real and well apart."""
    scales = np.eye(*shape[-2:]) * 3 * np.arange(1, shape[-1] + 1)
    return drawn(lambda rng: rng.uniform(0.2, 0.6, shape) + scales)


def rank_two(left, right, b):
    return linalg.pinv(left @ right, 1e-10), linalg.lstsq(left @ right, b, 1e-10)[0]


def with_a_factor(a, right):
    return solve_symmetric(np.tril(a), right)


def leading_vectors(a):
    u, s, vh = linalg.svd(a)
    return u[:, :2], s, vh


SINGULAR = at([[1, 2, 3], [2, 4, 6], [0, 1, 5]])
ROTATING = at([[1, -2, 0.3], [3, 0.5, 0.2], [0.1, 0.4, 4]])

SAMPLES = also_complex(
    [
        sample(linalg.solve, invertible(3, 3), normal(3)),
        sample(linalg.solve, invertible(2, 3, 3), normal(3)),
        sample(linalg.solve, invertible(2, 1, 3, 3), normal(2, 3, 1)),
        *each([linalg.inv, linalg.det, linalg.slogdet, cofactors], invertible(2, 3, 3)),
        *each([linalg.det, linalg.slogdet], invertible(1, 1)),
        sample(cofactors_along, invertible(2, 3, 3), normal(2, 3, 3)),
        sample(linalg.pinv, invertible(2, 3, 2)),
        sample(linalg.pinv, invertible(2, 3)),
        sample(linalg.pinv, spread(2, 2), hermitian=True),
        sample(linalg.pinv, normal(4, 2), normal(2, 3), normal(4)).through(rank_two),
        sample(linalg.lstsq, invertible(4, 2), normal(4)),
        sample(linalg.lstsq, spread(2, 3), normal(2, 2)),
        sample(linalg.cholesky, spread(2, 3, 3)),
        sample(linalg.cholesky, spread(3, 3), upper=True),
        sample(linalg.qr, invertible(2, 4, 2)),
        sample(linalg.qr, invertible(2, 3)),
        sample(linalg.qr, invertible(3, 2), "r"),
        *each([linalg.eigh, linalg.eigvalsh], spread(2, 3, 3)),
        *each([linalg.eigh, linalg.eigvalsh], spread(3, 3), UPLO="U"),
        *each([linalg.eig, linalg.eigvals], spread(2, 3, 3)),
        *each([linalg.eig, linalg.eigvals], ROTATING),
        sample(linalg.svd, spread(2, 3, 2), full_matrices=False),
        sample(linalg.svd, spread(2, 6), False),
        sample(linalg.svd, spread(3, 3)),
        sample(linalg.svd, spread(4, 2)).through(leading_vectors),
        sample(linalg.svd, spread(2, 3), compute_uv=False),
        sample(linalg.svd, spread(3, 3), compute_uv=False, hermitian=True),
        *each([linalg.svdvals, linalg.cond], spread(2, 3, 2)),
        sample(linalg.cond, invertible(3, 3), 1),
        sample(linalg.norm, normal(2, 3), axis=1),
        sample(linalg.norm, normal(2, 3, 2), keepdims=True),
        sample(linalg.norm, normal()),
        *[sample(linalg.norm, normal(4), order) for order in (0, 1, 2, 3, -1.5, np.inf, -np.inf)],
        *[
            sample(linalg.norm, normal(3, 2, 2), order, (2, 0))
            for order in ("fro", "nuc", 1, -1, 2, -2, np.inf)
        ],
        sample(linalg.matrix_norm, normal(2, 3, 2), ord=1, keepdims=True),
        sample(linalg.vector_norm, normal(2, 3, 2), axis=(0, 2), ord=3, keepdims=True),
        sample(linalg.vector_norm, normal(2, 3)),
        *each([linalg.matmul, linalg.vecdot, linalg.cross], normal(3, 3), normal(3)),
        sample(linalg.outer, normal(2), normal(3)),
        sample(linalg.tensordot, normal(2, 3), normal(3, 2), axes=1),
        *each([linalg.trace, linalg.diagonal], normal(2, 3, 3), offset=1),
        sample(linalg.matrix_transpose, normal(2, 3, 2)),
        *[sample(linalg.matrix_power, invertible(2, 2, 2), n) for n in (6, -2, 0, 1)],
        sample(linalg.multi_dot, [normal(2, 3), normal(3, 2), normal(2)]),
        sample(linalg.multi_dot, [normal(3), normal(3, 2), normal(2, 2)]),
        sample(linalg.tensorinv, normal(4, 2, 2), 1).within(1e-4),
        sample(linalg.tensorsolve, normal(2, 4, 2), normal(4), (0, 2)).within(1e-4),
        sample(np.roots, at([2, -1, 3, 5])),
    ]
)
SAMPLES += [
    *each([linalg.det, cofactors], SINGULAR),
    sample(linalg.det, at(np.zeros((2, 2)))),
    sample(linalg.cholesky, positive_definite(1, 1)),
    sample(solve_symmetric, spread(3, 3), normal(2, 3, 3)).through(with_a_factor),
    sample(solve_symmetric, spread(2, 3, 3), normal(3, 3)).through(with_a_factor),
    *[sample(linalg.svd, spread(*shape)) for shape in ((3, 2), (2, 3))],
    sample(linalg.qr, invertible(3, 2), "complete"),
    sample(refuse_if, normal(2), False, "a reason"),
]
