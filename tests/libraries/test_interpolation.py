"""Interpolants, image filters, distances and rotations in whole programs."""

import functools
import itertools

import numpy as np
import pytest
from scipy import interpolate, ndimage
from scipy.spatial import distance
from scipy.spatial.transform import Rotation, Slerp

import srcad
from srcad.rules import table
from srcad.rules.scipy.spatial_rotation import IS_PYTHON
from tests.reference import BACKENDS, assert_close, check_gradient, differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
rotations = pytest.mark.skipif(not IS_PYTHON, reason="Rotation is compiled code before SciPy 1.17")

X, Y = np.array([0.0, 0.7, 1.5, 2.0, 3.2]), np.array([0.0, 0.6, 1.0, 2.1])
TABLE = np.sin(X[:, None] + Y**2)
P = np.array([0.3, 0.8, 1.4])
LINEAR = interpolate.RegularGridInterpolator((X, Y), TABLE)
CUBIC = interpolate.RegularGridInterpolator((X, Y), TABLE, "cubic", bounds_error=False)
SURFACE = interpolate.RectBivariateSpline(X, Y, TABLE)
CURVES = interpolate.make_interp_spline(X, np.sin(X)), interpolate.CubicSpline(X, np.cos(X))
OLD_CURVE = interpolate.interp1d(X, np.sin(X), "cubic")


def in_tables(p):
    x = p[0]
    for _ in range(12):
        x = x + 0.05 * (LINEAR((x, p[1])) + SURFACE.ev(x, p[2]) + CUBIC([x, p[2]])[0])
    return x


def on_curves(p):
    return np.sum(CURVES[0](p) * CURVES[1](p, 1)) + CURVES[0](p[0])


def in_an_image(p):
    return np.sum(ndimage.map_coordinates(TABLE * p[0], [p, p**2], mode="mirror") ** 2)


def turning(p):
    attitude = Rotation.identity()
    for _ in range(12):
        attitude = attitude * Rotation.from_rotvec(0.1 * attitude.inv().apply(p))
    return np.sum(attitude.as_matrix() @ Rotation.from_euler("xyz", p).as_rotvec())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "program", [in_tables, on_curves, in_an_image, pytest.param(turning, marks=rotations)]
)
def test_evaluation_compiles(program, backend):
    check_gradient(program, P, backend=backend, compiled=True)


def test_interp1d_made_outside():
    check_gradient(lambda p: np.sum(OLD_CURVE(p) ** 2), P)


def cubic_at_a_point(values):
    return interpolate.RegularGridInterpolator((X, Y), values, "cubic")((0.4, 0.9))


def test_a_cubic_grid_of_zeros_has_its_weights():
    along_x = interpolate.make_interp_spline(X, np.eye(5))(0.4)
    along_y = interpolate.make_interp_spline(Y, np.eye(4))(0.9)
    assert_close(srcad.grad(cubic_at_a_point)(np.zeros((5, 4))), np.outer(along_x, along_y))
    assert srcad.value_and_grad(cubic_at_a_point)(TABLE)[0] == pytest.approx(
        cubic_at_a_point(TABLE), rel=1e-13
    )


def test_the_edge_of_a_surface_has_the_slope_from_inside():
    assert_close(srcad.grad(lambda x: SURFACE.ev(x, 0.5))(0.0), SURFACE.ev(0.0, 0.5, dx=1))


def test_a_smoothing_spline_is_refused_only_by_its_data():
    with pytest.raises(srcad.SrcadError, match="s=0"):
        srcad.grad(lambda z: interpolate.RectBivariateSpline(X, Y, z, s=0.1).ev(1, 1))(TABLE)
    check_gradient(lambda x: interpolate.RectBivariateSpline(X, Y, TABLE, s=0.1).ev(x, 1), 0.4)


def test_a_point_off_the_grid_raises_what_scipy_raises():
    with pytest.raises(ValueError, match="out of bounds"):
        srcad.grad(lambda x: LINEAR((x, 0.5)))(9.0)


MODES = ("constant", "nearest", "reflect", "mirror", "wrap", "grid-wrap", "grid-constant")


@pytest.mark.parametrize("mode", MODES)
def test_an_image_is_sampled_as_scipy_samples_it(mode):
    points = np.arange(-30, 30, 0.25)[None]
    defined = table.builtin(ndimage.map_coordinates).definition
    for order, length, prefilter in itertools.product(range(6), (1, 2, 5), (True, False)):
        args = np.cos(X[:length]), points, None, order, mode, 0.7, prefilter
        np.testing.assert_allclose(defined(*args), ndimage.map_coordinates(*args), atol=1e-12)


@pytest.mark.parametrize("mode", MODES)
def test_an_image_is_moved_as_scipy_moves_it(mode):
    moves = [
        *[(ndimage.shift, by) for by in (1.0, (0.3, -2.0))],
        *[(ndimage.zoom, by) for by in (1, 0.2, 2.3, (7.0, 1.5))],
        *[(ndimage.rotate, by) for by in (30, 45, 90)],
        (ndimage.affine_transform, [[0.1, 0.3, 0.2], [0.7, 0.2, -0.1], [0, 0, 1]]),
    ]
    for (move, by), order in itertools.product(moves, (1, 3)):
        found, _ = srcad.vjp(functools.partial(move, order=order, mode=mode), TABLE, by)
        np.testing.assert_allclose(found, move(TABLE, by, order=order, mode=mode), atol=1e-12)


def around_a_gap(scale):
    signal = scale * np.array([1, 2, np.nan, 4, 5])
    return ndimage.correlate(signal, [1.0, 0.0, 1.0])[2]


def beside_a_gap(weights):
    return np.nansum(ndimage.correlate1d(np.array([np.nan, 1, 2, 4, 8]), weights)[2:])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_nan_that_a_filter_does_not_read(mode):
    assert srcad.value_and_grad(around_a_gap)(2.0)[0] == 12
    slopes = srcad.jacobian(beside_a_gap, mode=mode)(np.ones(3))
    np.testing.assert_array_equal(slopes, [7, 14, 20])


def test_the_tangent_of_a_nan_under_a_zero_weight():
    assert srcad.jvp(around_a_gap, (2.0,), (1.0,)) == (12, 6)


def nearest(x, others):
    return np.sum(np.nanmin(distance.cdist(x, others), axis=1))


@pytest.mark.parametrize("far", [1e9, 1e20, np.inf, np.nan])
def test_a_far_point_leaves_the_other_distances_alone(far):
    x, others = np.array([[1.0, 2.0]]), np.array([[-2.0, -2.0], [far, far]])
    for mode in ("forward", "reverse"):
        np.testing.assert_allclose(srcad.jacobian(nearest, mode=mode)(x, others), [[0.6, 0.8]])


def test_a_far_point_leaves_the_curvature_alone():
    x, others = np.array([[1.0, 2.0]]), np.array([[-2.0, -2.0], [1e20, 1e20]])
    curvature = np.array([[0.64, -0.48], [-0.48, 0.36]]) / 5
    np.testing.assert_allclose(srcad.hessian(nearest)(x, others)[0, :, 0], curvature)


def between_attitudes(p):
    keys = Rotation.concatenate([Rotation.from_rotvec(p), Rotation.from_euler("x", p[0])])
    return np.sum(Slerp([0, 2], keys)(p[1]).apply(p)) + keys[0].magnitude()


@rotations
def test_slerp():
    check_gradient(between_attitudes, P)


def misfit(v):
    return np.sum((Rotation.from_rotvec(v).apply(TABLE[:, :3]) - TABLE[:, 1:]) ** 2)


@rotations
def test_the_curvature_at_the_identity():
    start = np.zeros(3)
    assert_close(srcad.hessian(misfit)(start), differences(srcad.grad(misfit), (start,)))


@rotations
@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_gimbal_lock_is_refused():
    with pytest.raises(srcad.SrcadError, match="gimbal lock"):
        srcad.grad(lambda v: Rotation.from_rotvec(v).as_euler("zxz")[0])(np.zeros(3))
