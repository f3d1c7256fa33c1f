"""Zeros that NumPy trims: their derivative is refused, and that of the rest is kept."""

import numpy as np
import pytest
from numpy.polynomial import Polynomial, chebyshev, legendre
from numpy.polynomial import polynomial as power
from scipy import signal

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")

TRIMMED = {
    "polymul": lambda a: np.polyval(np.polymul([a, 1], [1, 2]), 0.5),
    "poly1d": lambda a: np.poly1d([a, 1])(0.5),
    "poly1d of zeros": lambda a: (np.poly1d([1.0, 2.0]) * a)(0.5),
    "polydiv": lambda a: np.polyval(np.polydiv([1, a + 3, 5], [1, 3, 2])[1], 0.5),
    "trim_zeros": lambda a: np.sum(np.trim_zeros(np.array([a, 1]))),
    "trim_zeros of a list": lambda a: sum(np.trim_zeros([1.0, a])),
    "roots": lambda a: np.real(np.roots([a, 1, 2])[-1]),
    "Polynomial": lambda a: (Polynomial([1, a]) * Polynomial([1, 2]))(0.5),
    "chebadd": lambda a: chebyshev.chebval(0.5, chebyshev.chebadd([1, a], [2])),
    "polytrim": lambda a: power.polyval(0.5, power.polytrim([1, a])),
    "polyint": lambda a: power.polyval(0.5, power.polyint([a])),
    "legmulx": lambda a: legendre.legval(0.5, legendre.legmulx([a])),
    "normalize": lambda a: np.sum(signal.normalize([a, 1], [1, 2, 3])[0]),
    "polyline": lambda a: power.polyval(0.5, power.polyline(1.0, a)),
}


@pytest.mark.parametrize("name", TRIMMED)
def test_a_trimmed_derivative_is_refused(name):
    f = TRIMMED[name]
    with pytest.raises(srcad.SrcadError, match="NumPy trims"):
        srcad.grad(f)(0.0)
    with pytest.raises(srcad.SrcadError, match="NumPy trims"):
        srcad.jvp(f, (0.0,), (1.0,))
    assert srcad.grad(f)(0.1) == pytest.approx((f(0.1 + 1e-6) - f(0.1 - 1e-6)) / 2e-6)


def written_through_the_view(a):
    padded = np.array([0.0, 1.0, 2.0])
    np.trim_zeros(padded)[0] = 5.0
    return a * padded[1]


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda a: np.polyval(np.polymul([1, a], [0.0, 1.0, 2.0]), 0.5), 2.5),
        (lambda a: np.poly1d([a])(0.5), 1),
        (lambda a: np.poly1d([0.0, 3.0, 1.0])(a), 3),
        (lambda a: np.polydiv([1, a + 3, 2], [1, 1])[0][1], 1),
        (lambda a: np.polydiv([1, a + 3, 2], [1, 1])[1][0], -1),
        (lambda a: sum(np.trim_zeros([0.0, 2 * a + 1, 0.0])), 2),
        (lambda a: Polynomial([1, a])(0.5), 0.5),
        (written_through_the_view, 5),
    ],
)
def test_other_zeros_keep_the_slope(f, slope):
    assert srcad.grad(f)(0.0) == pytest.approx(slope)
    assert srcad.jvp(f, (0.0,), (1.0,))[1] == pytest.approx(slope)
