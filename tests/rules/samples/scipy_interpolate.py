import numpy as np
from scipy import interpolate, ndimage
from scipy.interpolate._ndbspline import make_ndbspl
from scipy.interpolate._rgi import _ndim_coords_from_arrays
from scipy.sparse.linalg import spsolve

from srcad.rules.scipy.ndimage import filtered_inside, window_means
from srcad.rules.scipy.ndimage_interpolation import prefiltered
from tests.rules.sampling import at, between, normal, sample

KNOTS = np.array([0.0, 0.7, 1.5, 2.0, 3.2])
POINTS = at([[-0.3, 0.4], [1.9, 3.5]])
CUBIC = interpolate.CubicSpline(KNOTS, np.sin(KNOTS))
COLUMNS = interpolate.PchipInterpolator(KNOTS, np.cos([KNOTS, 2 * KNOTS]), axis=1)
B_SPLINE = interpolate.make_interp_spline(KNOTS, np.sin([KNOTS, 2 * KNOTS]), axis=1)
TCK = interpolate.splrep(KNOTS, np.sin(KNOTS))
CALLS = interpolate.PPoly.__call__, interpolate.BSpline.__call__


def built(kind):
    return lambda knots, values, x: kind(knots, values)(x)


def by_coefficients(c, x):
    return interpolate.BSpline(TCK[0], c, 3)(x)


def through_data(**options):
    return lambda sites, values, x: interpolate.make_interp_spline(sites, values, **options)(x)


def periodic(sites, values, x):
    closed = np.append(values, values[0])
    return [interpolate.make_interp_spline(sites, closed, k, None, "periodic")(x) for k in (2, 3)]


def with_slope(sites, values, x, slope):
    return interpolate.make_interp_spline(sites, values, bc_type=([(1, slope)], "natural"))(x)


def cubic(sites, values, x):
    return interpolate.interp1d(sites, values, "cubic", fill_value="extrapolate")(x)


def by_fitpack(sites, values, x):
    return interpolate.splev(x, interpolate.splrep(sites, values, k=2))


def by_fitpack_object(sites, values, x):
    spline = interpolate.InterpolatedUnivariateSpline(sites, values, ext="const")
    return spline(x), spline.get_coeffs()


def on_grid(**options):
    def interpolated(line, values, x):
        return interpolate.RegularGridInterpolator((line, LINE), values, **options)(x)

    return interpolated


def by_interpn(values, x):
    return interpolate.interpn((KNOTS, LINE), values, (x, 0.5))


def surface(line, values, x):
    spline = interpolate.RectBivariateSpline(line, LINE, values, ky=2)
    return spline.ev(x[0], x[1]), spline(x[0], x[1], 1)


LINE = np.array([0.0, 0.6, 1.0, 2.1])
TABLE = np.sin(KNOTS[:, None] + LINE**2)
DATA = at(KNOTS), normal(5), POINTS
INSIDE = between(0.1, 1.9, 3, 2)
GRID = interpolate.RegularGridInterpolator
FILLED = GRID((KNOTS, LINE), np.stack([TABLE, -TABLE], -1), bounds_error=False, fill_value=2.0)
PRODUCT = make_ndbspl((KNOTS, LINE), TABLE, (3, 1))
SURFACE = interpolate.RectBivariateSpline(KNOTS, LINE, TABLE)
CURVE = interpolate.UnivariateSpline(KNOTS, np.sin(KNOTS), s=0)
MODES = ("nearest", "reflect", "mirror", "wrap", "grid-wrap", "grid-constant")

SAMPLES = [
    one.float64_only()
    for one in [
        sample(CALLS[0], CUBIC, POINTS),
        sample(CALLS[0], CUBIC, at(0.3), 2),
        sample(CALLS[0], COLUMNS, POINTS, extrapolate=False),
        sample(CALLS[0], COLUMNS, POINTS, 1, "periodic"),
        *[
            sample(CALLS[0], at(KNOTS), normal(5), at([0.4, 1.9])).through(built(kind))
            for kind in (
                interpolate.CubicSpline,
                interpolate.PchipInterpolator,
                interpolate.interp1d,
            )
        ],
        sample(CALLS[1], B_SPLINE, POINTS),
        sample(CALLS[1], B_SPLINE, at(1.2), nu=2, extrapolate=False),
        sample(CALLS[1], normal(5), POINTS).through(by_coefficients),
        sample(interpolate.splev, POINTS, (TCK[0], normal(9), 3)),
        *[sample(interpolate.splev, POINTS, TCK, ext=ext) for ext in (1, 3)],
        sample(interpolate.splev, at(1.2), TCK, der=1),
        *[sample(interpolate.splev, POINTS, TCK, 1, ext) for ext in (1, 3)],
        sample(type(CURVE).__call__, CURVE, POINTS, 1),
        *[
            sample(interpolate.make_interp_spline, *DATA).through(caller)
            for caller in (
                cubic,
                *[through_data(k=k) for k in (0, 1, 2)],
                through_data(bc_type="clamped"),
                through_data(k=1, t=[-1, -1, 0.5, 1.4, 2.2, 4, 4]),
            )
        ],
        sample(interpolate.make_interp_spline, at(KNOTS), normal(2, 5), POINTS).through(
            through_data(axis=1, bc_type="natural")
        ),
        sample(interpolate.make_interp_spline, at(KNOTS), normal(4), POINTS).through(periodic),
        sample(interpolate.make_interp_spline, *DATA, normal()).through(with_slope),
        sample(interpolate.splrep, *DATA).through(by_fitpack),
        sample(interpolate.InterpolatedUnivariateSpline.__init__, *DATA).through(by_fitpack_object),
        sample(GRID.__call__, FILLED, POINTS),
        sample(GRID.__call__, GRID((KNOTS, LINE), TABLE, "cubic"), INSIDE, nu=(1, 0)),
        *[
            sample(GRID.__call__, at(KNOTS[::-1]), normal(5, 4), INSIDE).through(on_grid(method=m))
            for m in ("linear", "nearest", "pchip")
        ],
        sample(GRID.__call__, at(KNOTS), normal(5, 4), POINTS).through(
            on_grid(bounds_error=False, fill_value=None)
        ),
        sample(make_ndbspl, at(KNOTS), normal(5, 4), INSIDE).through(
            on_grid(method="cubic", solver=spsolve)
        ),
        sample(_ndim_coords_from_arrays, normal(5, 4), between(0.1, 3, 2)).through(by_interpn),
        sample(type(PRODUCT).__call__, PRODUCT, POINTS, nu=(1, 0)),
        sample(type(PRODUCT).__call__, PRODUCT, POINTS, extrapolate=False),
        sample(type(SURFACE).__call__, SURFACE, POINTS, at([0.3, 2.5]), grid=False),
        sample(type(SURFACE).__call__, SURFACE, at([-1, 0.3, 4]), at(0.2), dy=1),
        sample(type(SURFACE).__init__, at(KNOTS), normal(5, 4), POINTS).through(surface),
        sample(ndimage.map_coordinates, normal(3, 4), between(-0.5, 3, 2, 5), cval=normal()),
        *[
            sample(ndimage.map_coordinates, normal(4), between(-6, 9, 1, 6), None, order, mode, 0.5)
            for order, mode in zip((3, 5, 2, 1, 4, 3), MODES, strict=True)
        ],
        sample(ndimage.shift, normal(3, 4), between(0.1, 0.9, 2), mode="mirror"),
        sample(ndimage.zoom, normal(3, 4), 1.5),
        sample(ndimage.zoom, normal(3), 2.0, mode="nearest", grid_mode=True),
        sample(ndimage.affine_transform, normal(3, 4), between(0.1, 0.4, 2, 2), between(0.1, 0.4)),
        sample(ndimage.affine_transform, normal(4), between(0.1, 0.4, 1), 0.5, (6,)),
        *[
            sample(interpolate.BSpline.integrate, B_SPLINE, at(7.1), at(-0.4), extrapolate)
            for extrapolate in (None, False, "periodic")
        ],
        sample(ndimage.spline_filter1d, normal(3, 2), axis=0, output=None).also_complex(),
        sample(ndimage.spline_filter1d, normal(3, 2)).through(ndimage.spline_filter),
        sample(prefiltered, normal(3), 3, 0, "reflect"),
        sample(filtered_inside, normal(3, 4), normal(2, 2), None),
        sample(window_means, normal(2, 5), 3, 1),
    ]
]
