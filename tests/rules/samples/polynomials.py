import numpy as np
from numpy import polynomial

from srcad.rules.numpy.series_trimming import BASES
from srcad.rules.numpy.trimming import shortened
from tests.rules.sampling import at, each, normal, positive, sample

SERIES = (
    polynomial.polynomial.polyval,
    polynomial.chebyshev.chebval,
    polynomial.legendre.legval,
    polynomial.laguerre.lagval,
    polynomial.hermite.hermval,
    polynomial.hermite_e.hermeval,
)
GRID = at([-1, 0, 0.5, 1, 2])


def in_every_basis(suffix):
    return [getattr(module, prefix + suffix) for prefix, module in BASES.items()]


SAMPLES = [
    sample(np.vander, at([0, -1, 2]), 4),
    sample(np.polyval, normal(3), normal(2)).also_complex(),
    sample(np.polyval, [1, normal()], normal()),
    *each((np.polyadd, np.polysub, np.polymul), normal(4), positive(2)),
    # NumPy trims the remainder by a tolerance that rounding in float32 can exceed.
    sample(np.polydiv, normal(4), positive(2)).float64_only(),
    sample(np.polyder, normal(4), 2),
    sample(np.polyint, normal(2), 2, normal(2)),
    sample(np.poly, normal(3)).also_complex(),
    sample(np.polyfit, GRID, normal(5), 2),
    sample(np.polyfit, GRID, normal(5, 2), 1, w=positive(5), cov=True),
    *each(SERIES, normal(2), normal(4)),
    sample(SERIES[0], normal(3), normal(2, 2)).also_complex(),
    sample(SERIES[1], normal(), [1, normal(), 3]),
    sample(shortened, normal(2)).through(lambda kept: shortened(kept, np.zeros(1))),
    sample(np.poly1d.__init__, normal(3), normal()).through(lambda c, x: np.poly1d(c)(x)),
    sample(polynomial.polyutils.trimseq, [normal(), normal(), 0.0]),
    sample(polynomial.polyutils.trimcoef, at([1, 2, 0.01]), 0.1),
    *each(in_every_basis("mulx"), normal(2)),
    *each(in_every_basis("line"), normal(), normal()),
    *each(in_every_basis("int"), normal(2), 1, [normal()], lbnd=normal()),
]
