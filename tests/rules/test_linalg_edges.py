"""Singular matrices, repeated values and refusals, where finite differences say too little."""

import numpy as np
import pytest
import scipy.linalg

import srcad

TALL = np.array([[2.0, 0.5], [0.3, 1.0], [1.0, -1.0], [0.2, 0.7]])
# Its two zero eigenvalues come out as different rounding errors.
RANK_ONE = np.outer([0.3, 0.7, -1.1], [0.3, 0.7, -1.1])
JORDAN_BLOCK = np.array([[1.0, 1.0], [0.0, 1.0]])


def squared_eigenvalues(a):
    return np.sum(np.linalg.eigh(a)[0] ** 2)


def squared_singular_values(a):
    return np.sum(np.linalg.svd(a).S ** 2)


def top_vector(a):
    return np.linalg.eigh(a).eigenvectors[0, -1] * np.linalg.eigh(a).eigenvectors[2, -1]


def nuclear(a):
    return np.linalg.norm(a, "nuc")


def row_norms(a):
    return np.sum(np.linalg.norm(a, axis=1) + np.linalg.norm(a, 3, axis=1))


def spectral(a):
    return np.linalg.norm(a, 2)


def determinant(a):
    return np.linalg.det(a)


def root_entry(a):
    return scipy.linalg.sqrtm(a)[0, 1]


def factor_sum(a):
    return np.sum(np.linalg.cholesky(a))


CASES = [
    (squared_eigenvalues, np.eye(3), 2 * np.eye(3)),
    (squared_singular_values, np.eye(4, 2), 2 * np.eye(4, 2)),
    (top_vector, np.diag([1.0, 1.0, 3.0]), [[0, 0, 0], [0, 0, 0], [0.5, 0, 0]]),
    (nuclear, np.eye(2), np.eye(2)),
    (nuclear, np.zeros((2, 2)), np.zeros((2, 2))),
    (spectral, np.eye(2), np.eye(2) / 2),
    (row_norms, [[0, 0], [0, -2]], [[0, 0], [0, -2]]),
    (determinant, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    (determinant, np.ones((3, 3)), np.zeros((3, 3))),
    (root_entry, np.eye(2), [[0, 0.5], [0, 0]]),
    (factor_sum, [[1, 99], [0, 1]], [[0.5, 0], [1, 0.5]]),
]


@pytest.mark.parametrize(("f", "point", "expected"), CASES)
def test_slopes_stay_finite(f, point, expected):
    a = np.array(point, dtype=float)
    np.testing.assert_allclose(srcad.grad(f)(a), expected, atol=1e-12)
    direction = np.arange(1.0, a.size + 1).reshape(a.shape)
    assert srcad.jvp(f, (a,), (direction,))[1] == pytest.approx(np.vdot(direction, expected))


def test_hessian_of_a_singular_determinant():
    expected = np.fliplr(np.diag([1, -1, -1, 1])).reshape(2, 2, 2, 2)
    np.testing.assert_allclose(srcad.hessian(determinant)(np.zeros((2, 2))), expected, atol=1e-12)


def root_by_eigenvectors(a):
    values, vectors = np.linalg.eigh(a)
    return (vectors * np.sqrt(values) @ vectors.T)[0, 1]


def exponential_by_eigenvectors(a):
    values, vectors = np.linalg.eigh(a)
    return (vectors * np.exp(values) @ vectors.T)[0, 1]


def exponential_by_singular_vectors(a):
    u, s, _ = np.linalg.svd(a)
    return (u * np.exp(s) @ u.T)[0, 1]


def squares_by_eigvals(a):
    return np.sum(np.real(np.linalg.eigvals(a)) ** 2)


def squares_by_eig(a):
    return np.sum(np.real(np.linalg.eig(a)[0]) ** 2)


def test_repeated_values_with_vectors_of_their_own_keep_their_slope():
    np.testing.assert_allclose(srcad.grad(squares_by_eigvals)(np.eye(2)), 2 * np.eye(2))


def lowest_vector(a):
    vector = np.linalg.eigh(a)[1][:, 0]
    return vector[0] * vector[1]


def test_small_values_beside_a_huge_one_are_not_taken_for_repeats():
    gradient = srcad.grad(lowest_vector)(np.diag([1.0, 3.0, 1e20]))
    np.testing.assert_allclose(gradient, [[0, 0, 0], [-0.5, 0, 0], [0, 0, 0]], atol=1e-12)


def extra_vector(a):
    return np.linalg.svd(a)[0][0, 3]


def extra_column(a):
    return np.linalg.qr(a, "complete")[0][0, 3]


def truncated(a):
    return np.sum(np.linalg.pinv(a, 0.9))


def reflectors(a):
    return np.sum(np.linalg.qr(a, "raw")[0])


def overwritten(a):
    scratch = np.asfortranarray(a + np.eye(2)[::-1] / 3)
    scipy.linalg.cho_factor(scratch, overwrite_a=True)
    return np.sum(scratch)


def overwritten_triangular(a):
    b = np.sum(a, axis=0)
    scipy.linalg.solve_triangular(2 * a, b, overwrite_b=True)
    return np.sum(b)


@pytest.mark.parametrize(
    ("f", "a", "reason"),
    [
        (root_by_eigenvectors, np.eye(2), "repeated eigenvalue"),
        (exponential_by_eigenvectors, RANK_ONE, "repeated eigenvalue"),
        (exponential_by_eigenvectors, RANK_ONE.astype(np.float32), "repeated eigenvalue"),
        (root_by_eigenvectors, 1000 * RANK_ONE + np.eye(3), "repeated eigenvalue"),
        (exponential_by_singular_vectors, RANK_ONE, "repeated eigenvalue"),
        (squares_by_eigvals, JORDAN_BLOCK, "too few eigenvectors"),
        (squares_by_eig, JORDAN_BLOCK, "too few eigenvectors"),
        (extra_vector, TALL, "extra vectors"),
        (extra_column, TALL, "extra vectors"),
        (truncated, TALL, "cutoff"),
        (reflectors, TALL, "raw"),
        (overwritten, np.eye(2), "overwrite"),
        (overwritten_triangular, np.eye(2), "overwrite"),
    ],
)
def test_refused(f, a, reason):
    with pytest.raises(srcad.SrcadError, match=reason):
        srcad.grad(f)(a)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (root_by_eigenvectors, np.eye(2)),
        (exponential_by_eigenvectors, RANK_ONE),
        (squares_by_eigvals, JORDAN_BLOCK),
        (squares_by_eig, JORDAN_BLOCK),
        (extra_vector, TALL),
    ],
)
def test_what_is_undetermined_has_no_tangent(f, a):
    assert np.isnan(srcad.jvp(f, (a,), (np.ones_like(a),))[1])


def weights_for(a):
    return np.sin(1.0 + np.arange(a.size)).reshape(a.shape)


def rebuilt(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.sum(u * s @ vh * weights_for(a))


def logarithm_by_svd(a):
    u, s, vh = np.linalg.svd(a)
    return np.sum(u * np.log(s) @ vh * weights_for(a))


def logarithm_by_eigh(a):
    values, vectors = np.linalg.eigh(a)
    return np.sum(vectors * np.log(values) @ vectors.T * weights_for(a))


def rebuilt_by_eigh(a):
    values, vectors = np.linalg.eigh(a)
    return np.sum(vectors * values @ vectors.T * weights_for(a))


@pytest.mark.parametrize("a", [np.zeros((1, 1)), np.diag([2.0, 0.0]), np.diag([0.0, -1.0, 3.0])])
def test_a_square_matrix_with_one_zero_singular_value_is_rebuilt(a):
    np.testing.assert_allclose(srcad.grad(rebuilt)(a), weights_for(a))
    assert srcad.jvp(rebuilt, (a,), (np.ones_like(a),))[1] == pytest.approx(np.sum(weights_for(a)))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (rebuilt, np.eye(3, 2) * [2, 0]),
        (rebuilt, np.eye(2, 3) * [2, 0, 0]),
        (rebuilt, np.diag([2.0, 0, 0])),
        (rebuilt, np.zeros((2, 2))),
        (rebuilt_by_eigh, np.diag([2.0, 0, 0])),
        (logarithm_by_eigh, np.eye(2)),
        (logarithm_by_svd, np.eye(2)),
    ],
)
def test_rebuilding_from_undetermined_vectors_is_refused(f, a):
    with pytest.raises(srcad.SrcadError, match=r"zero singular value|one copy"):
        srcad.grad(f)(a)
    assert np.isnan(srcad.jvp(f, (a,), (np.ones_like(a),))[1])


def test_one_copy_of_a_repeated_value_has_a_slope_without_the_vectors():
    slope = srcad.grad(lambda t: scipy.linalg.eigvalsh(t * np.eye(2))[0])(1.0)
    assert slope == pytest.approx(1.0)
