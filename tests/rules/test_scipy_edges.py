"""SciPy rules in whole programs: refusals, singular points, and constants that change."""

import numpy as np
import pytest
from scipy import sparse, special, stats
from scipy.spatial import distance

import srcad


def test_a_slope_with_no_closed_form_is_refused_only_if_wanted():
    def riemann(s, q):
        return special.zeta(s, q)

    assert srcad.grad(riemann, wrt=1)(2.0, 3.0) == pytest.approx(-2 * special.zeta(3.0, 3.0))
    with pytest.raises(srcad.SrcadError, match="zeta"):
        srcad.grad(riemann)(2.0, 3.0)
    with pytest.raises(srcad.SrcadError, match="zeta"):
        srcad.jvp(riemann, (2.0, 3.0), (1.0, 0.0))


@pytest.mark.parametrize(
    ("function", "order", "slope"),
    [
        (special.jv, 0.0, lambda z: np.pi / 2 * special.y0(z)),
        (special.yv, 0.0, lambda z: -np.pi / 2 * special.j0(z)),
        (special.kv, 0.0, np.zeros_like),
        (special.kv, 1.0, lambda z: special.k0(z) / z),
        (special.kv, 0.5, lambda z: np.sqrt(np.pi / 2 / z) * special.exp1(2 * z) * np.exp(z)),
        (special.kve, 2.0, lambda z: 2 * special.k0e(z) / z**2 + 2 * special.k1e(z) / z),
    ],
)
def test_bessel_functions_by_their_order(function, order, slope):
    z = np.array([1e-6, 0.1, 2.5, 30.0, 300.0])
    found = srcad.grad(lambda v: np.sum(function(v, z)))(np.full(5, order))
    np.testing.assert_allclose(found, slope(z), rtol=1e-10)


def test_a_bessel_function_at_the_origin_does_not_change_with_its_order():
    assert srcad.grad(lambda v: special.jv(v, 0.0) + special.iv(v, 0.0))(1.5) == 0


def impossible_path(x):
    scores = special.logsumexp(x + np.array([[-np.inf], [0.0]]), axis=1)
    return special.logsumexp(scores)


def test_log_of_a_zero_probability_contributes_nothing():
    x = np.array([[1.0, 2.0], [3.0, 3.0]])
    np.testing.assert_allclose(srcad.grad(impossible_path)(x), [[0, 0], [0.5, 0.5]])


def mixture(weights):
    return special.logsumexp(np.log([2.0, 6.0]), b=weights)


def test_a_zero_weight_has_a_slope():
    np.testing.assert_allclose(srcad.grad(mixture)(np.array([1.0, 0.0])), [1, 3])


def density(x):
    return np.sum(stats.gamma.pdf(x, 2))


def test_a_density_is_flat_outside_its_support():
    np.testing.assert_allclose(srcad.grad(density)(np.array([-1.0, 2.0])), [0, -np.exp(-2)])


def frozen_isotropic(variance):
    return stats.multivariate_normal(np.zeros(2), variance * np.eye(2)).logpdf([2.0, 0.0])


def test_a_covariance_with_repeated_eigenvalues():
    assert srcad.grad(frozen_isotropic)(1.0) == pytest.approx(1.0)


def total_distance(points):
    return np.sum(distance.cdist(points, points))


def test_distances_far_from_the_origin_and_of_zero():
    points = np.array([[0.0, 0.0], [3.0, 4.0]]) + 1e14
    np.testing.assert_allclose(srcad.grad(total_distance)(points), [[-1.2, -1.6], [1.2, 1.6]])


DENSE = np.array([[1.0, 0, 2], [0, 0, -3]])


def both_sides(x, matrix):
    return np.sum(matrix @ x) + np.sum(x[:2] @ matrix) + np.sum(matrix.T.dot(x[:2]))


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.dia_array])
def test_sparse_products(layout):
    np.testing.assert_allclose(srcad.grad(both_sides)(np.ones(3), layout(DENSE)), [7, -6, -1])


def squared_product(x, matrix):
    return np.sum((matrix @ x) ** 2)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
def test_a_compressed_matrix_times_a_vector_compiles_in_one_piece(layout):
    gradient, x = srcad.grad(squared_product), np.array([0.3, 0.5, 0.9])
    assert "general form" not in str(srcad.explain(gradient, x, layout(DENSE)))
    for dense in (DENSE, np.ones((5, 3)), np.zeros((1, 3))):
        np.testing.assert_allclose(gradient(x, layout(dense)), 2 * dense.T @ dense @ x)


def rescaled_after_use(x, matrix):
    first = np.sum(matrix @ x)
    matrix.data *= 10
    return first + np.sum(matrix @ x)


def test_a_sparse_matrix_that_changes_after_use():
    slope = srcad.grad(rescaled_after_use)(np.ones(3), sparse.csr_array(DENSE))
    np.testing.assert_allclose(slope, [11, 0, -11])


def transformed_zero(power):
    return special.boxcox(0.0, power)


def test_box_cox_of_zero():
    assert srcad.grad(transformed_zero)(0.5) == pytest.approx(4.0)  # it is -1 / power
    assert srcad.grad(transformed_zero)(-0.5) == np.inf


def test_the_slope_of_exprel_overflows_with_its_value():
    assert srcad.grad(lambda x: special.exprel(x))(1e300) == np.inf


@pytest.mark.parametrize(
    ("mass", "edge", "expected"),
    [
        (lambda k, p: stats.poisson.pmf(k, p), 0.0, [-1, 1, 0, 0]),
        (lambda k, p: stats.bernoulli.pmf(k, p), 0.0, [-1, 1, 0, 0]),
        (lambda k, p: stats.binom.pmf(k, 3, p), 1.0, [0, 0, -3, 3]),
        (lambda k, p: stats.geom.pmf(k, p), 1.0, [0, 1, -1, 0]),
    ],
    ids=["poisson", "bernoulli", "binom", "geom"],
)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_mass_that_is_zero_at_the_edge_of_its_parameter_has_a_slope(mass, edge, expected, mode):
    slopes = srcad.jacobian(mass, wrt=1, mode=mode)(np.arange(4), edge)
    np.testing.assert_allclose(slopes, expected, atol=1e-12)
