"""SciPy's forms of the elementary functions, the Box-Cox transforms, and Lambert's W."""

import math
from typing import Any

import numpy as np
from scipy import special

from srcad.rules import shapes
from srcad.rules.declare import elementwise, zero_gradient
from srcad.rules.integers import widened

DEGREE = math.pi / 180

zero_gradient(special.round, shape=shapes.same, total=True)


@elementwise(special.expm1, total=True)
def expm1(out: Any, x: Any) -> Any:
    return np.exp(x)


@elementwise(special.log1p, total=True)
def log1p(out: Any, x: Any) -> Any:
    return np.divide(1, 1 + x)


@elementwise(special.cbrt, total=True)
def cbrt(out: Any, x: Any) -> Any:
    return 1 / (3 * out * out)


def _exprel_slope(x: Any) -> Any:
    # It overflows before 1000, and SciPy's time grows with x: for infinity it never returns.
    return special.hyp1f1(2, 3, np.minimum(x, 1000)) / 2


@elementwise(special.exprel, total=True)
def exprel(out: Any, x: Any) -> Any:
    return _exprel_slope(x)


@elementwise(special.boxcox, total=True)
def boxcox(out: Any, x: Any, lmbda: Any) -> Any:
    x = widened(x)
    # A finite stand-in for log(0) gives the slope its limit there, 1 / lmbda**2.
    log = np.log(x + (x == 0)) - 1e12 * (x == 0)
    return np.power(x, lmbda - 1.0), log * log * _exprel_slope(lmbda * log)


@elementwise(special.boxcox1p, total=True)
def boxcox1p(out: Any, x: Any, lmbda: Any) -> Any:
    x = widened(x)
    return boxcox(out, 1 + x, lmbda)


@elementwise(special.inv_boxcox, total=True)
def inv_boxcox(out: Any, y: Any, lmbda: Any) -> Any:
    by_x, by_lmbda = boxcox(y, out, lmbda)
    return 1 / by_x, -by_lmbda / by_x


@elementwise(special.inv_boxcox1p, total=True)
def inv_boxcox1p(out: Any, y: Any, lmbda: Any) -> Any:
    return inv_boxcox(1 + out, y, lmbda)


@elementwise(special.exp2, total=True)
def exp2(out: Any, x: Any) -> Any:
    return math.log(2) * out


@elementwise(special.exp10, total=True)
def exp10(out: Any, x: Any) -> Any:
    return math.log(10) * out


@elementwise(special.powm1, total=True)
def powm1(out: Any, x: Any, y: Any) -> Any:
    return y * np.power(x, y - 1.0), special.xlogy(out + 1, x)


@elementwise(special.cosm1, total=True)
def cosm1(out: Any, x: Any) -> Any:
    return -np.sin(x)


@elementwise(special.sindg, total=True)
def sindg(out: Any, x: Any) -> Any:
    return DEGREE * special.cosdg(x)


@elementwise(special.cosdg, total=True)
def cosdg(out: Any, x: Any) -> Any:
    return -DEGREE * special.sindg(x)


@elementwise(special.tandg, total=True)
def tandg(out: Any, x: Any) -> Any:
    return DEGREE * (1 + out * out)


@elementwise(special.cotdg, total=True)
def cotdg(out: Any, x: Any) -> Any:
    return -DEGREE * (1 + out * out)


@elementwise(special.lambertw, operands=1)
def lambertw(out: Any, z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return np.exp(-out) / (1 + out)


@elementwise(special.wrightomega, total=True)
def wrightomega(out: Any, z: Any) -> Any:
    return out / (1 + out)
