"""Points where the textbook formula of a slope overflows or is 0 / 0, though the slope exists."""

import math

import numpy as np
import pytest
from scipy import special, stats

import srcad


def assert_slopes(f, point, expected, rtol=1e-10):
    for mode in ("forward", "reverse"):
        found = srcad.jacobian(f, mode=mode)(np.array(point))
        np.testing.assert_allclose(found, expected, rtol=rtol)


@pytest.mark.parametrize("size", [1e170, 1e-170, 1.0])
@pytest.mark.parametrize("angle", [np.arctan2, math.atan2])
def test_the_angle_of_a_huge_or_tiny_vector(angle, size):
    assert_slopes(lambda v: angle(v[0], v[1]), [3 * size, 4 * size], [0.16 / size, -0.12 / size])


@pytest.mark.parametrize("size", [1e25, 1e-25])
def test_the_angle_in_single_precision(size):
    point = np.float32([3 * size, 4 * size])
    assert_slopes(lambda v: np.arctan2(v[0], v[1]), point, [0.16 / size, -0.12 / size], 1e-5)


@pytest.mark.parametrize(
    ("z", "m", "slope"),
    [(0, 3, 2), (-1, 3, -1), (-2, 2, -3), (-3, 0, 0), (0, -1, -1), (-1, 1.5, -math.sqrt(math.pi))],
)
def test_a_rising_factorial_at_the_poles_of_gamma(z, m, slope):
    assert_slopes(lambda x: special.poch(x, m), float(z), slope)


def test_the_curvature_of_a_rising_factorial_at_a_pole():
    assert srcad.hessian(lambda z: special.poch(z, 3))(0.0) == pytest.approx(6)
    assert srcad.hessian(lambda z: special.poch(z, 2))(-2.0) == pytest.approx(2)


def test_beta_where_it_is_zero():
    assert_slopes(lambda v: special.beta(v[0], v[1]), [0.5, -0.5], [-2 * math.pi] * 2)


@pytest.mark.parametrize("gap", [0, 1e-13])
def test_carlson_integral_at_equal_arguments(gap):
    slopes = np.array([-0.3, -0.3, -0.9]) * 2**-2.5
    assert_slopes(lambda v: special.elliprd(v[0], v[1], v[2]), [2 + gap, 2.0, 2.0], slopes)
    assert_slopes(lambda x: special.elliprd(x, 0, 1), 1.0 + gap, -9 * math.pi / 32)


def test_student_with_infinite_freedom_is_normal():
    density = stats.norm.pdf(0.7)
    assert_slopes(lambda x: stats.t.cdf(x, df=np.inf), 0.7, density)
    assert_slopes(lambda q: stats.t.ppf(q, np.inf), stats.norm.cdf(0.7), 1 / density)
    assert_slopes(lambda v: special.stdtr(v[0], v[1]), [np.inf, 0.7], [0, density])
