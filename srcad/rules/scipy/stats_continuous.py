"""The common continuous distributions in their standard form, with `loc` 0 and `scale` 1.

`arguments` has the parameters of the object in `scipy.stats`, and sorts them into (shapes, loc,
scale). All shapes are positive. The formulas are used only inside the support.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from srcad.rules.scipy.stats_parts import chosen

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _no_shapes(self: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return (), loc, scale


class Continuous:
    low, high = -math.inf, math.inf
    # The density's formula does not hold at `low` itself.
    open_below = False
    # Near each end the density goes as a power of the distance to it, which `powers` gives.
    has_powers = False

    arguments: Any = _no_shapes


class Symmetric(Continuous):
    cdf: Any

    def sf(self, z: Any, *shapes: Any) -> Any:
        return self.cdf(-z, *shapes)


class Norm(Symmetric):
    def logpdf(self, z: Any) -> Any:
        return -0.5 * z * z - LOG_ROOT_TWO_PI

    def cdf(self, z: Any) -> Any:
        return special.ndtr(z)

    def logcdf(self, z: Any) -> Any:
        return special.log_ndtr(z)

    def logsf(self, z: Any) -> Any:
        return special.log_ndtr(-z)

    def ppf(self, q: Any) -> Any:
        return special.ndtri(q)


class T(Symmetric):
    def arguments(self, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
        return (df,), loc, scale

    def logpdf(self, z: Any, df: Any) -> Any:
        normal = df == np.inf
        df = chosen(normal, 1.0, df)
        scale = special.betaln(df / 2, 0.5) + np.log(df) / 2
        student = -scale - (df + 1) / 2 * np.log1p(z * z / df)
        if np.ndim(normal) == 0 and not normal:
            return student
        return chosen(normal, -0.5 * z * z - LOG_ROOT_TWO_PI, student)

    def cdf(self, z: Any, df: Any) -> Any:
        return special.stdtr(df, z)

    def ppf(self, q: Any, df: Any) -> Any:
        return special.stdtrit(df, q)


class Cauchy(Symmetric):
    def logpdf(self, z: Any) -> Any:
        huge = np.abs(z) > 1e150  # its square would overflow
        small = chosen(huge, 0.0, z)
        far = 2 * np.log(np.abs(chosen(huge, z, 1.0)))
        return -math.log(math.pi) - np.log1p(small * small) - far

    def cdf(self, z: Any) -> Any:
        return np.arctan2(1, -z) / np.pi


class Laplace(Symmetric):
    def logpdf(self, z: Any) -> Any:
        # SciPy takes the logarithm of the density, which underflows here.
        return chosen(np.abs(z) > 744.03, -np.inf, -math.log(2) - np.abs(z))

    def cdf(self, z: Any) -> Any:
        tail = np.exp(np.where(z > 0, -z, z)) / 2
        return np.where(z > 0, 1 - tail, tail)


class Logistic(Symmetric):
    def logpdf(self, z: Any) -> Any:
        return special.log_expit(z) + special.log_expit(-z)

    def cdf(self, z: Any) -> Any:
        return special.expit(z)

    def logcdf(self, z: Any) -> Any:
        return special.log_expit(z)

    def logsf(self, z: Any) -> Any:
        return special.log_expit(-z)

    def ppf(self, q: Any) -> Any:
        return special.logit(q)


class GumbelR(Continuous):
    def logpdf(self, z: Any) -> Any:
        return -z - np.exp(-z)

    def cdf(self, z: Any) -> Any:
        return np.exp(-np.exp(-z))

    def logcdf(self, z: Any) -> Any:
        return -np.exp(-z)

    def sf(self, z: Any) -> Any:
        return -np.expm1(-np.exp(-z))


class Uniform(Continuous):
    low, high = 0.0, 1.0

    def logpdf(self, z: Any) -> Any:
        return 0 * z

    def cdf(self, z: Any) -> Any:
        return z

    def sf(self, z: Any) -> Any:
        return 1 - z

    def ppf(self, q: Any) -> Any:
        return q


class Expon(Continuous):
    low = 0.0

    def logpdf(self, z: Any) -> Any:
        return -z

    def cdf(self, z: Any) -> Any:
        return -np.expm1(-z)

    def sf(self, z: Any) -> Any:
        return np.exp(-z)

    def logsf(self, z: Any) -> Any:
        return -z

    def ppf(self, q: Any) -> Any:
        return -np.log1p(-q)


class Halfnorm(Continuous):
    low = 0.0

    def logpdf(self, z: Any) -> Any:
        return math.log(2) - LOG_ROOT_TWO_PI - 0.5 * z * z

    def cdf(self, z: Any) -> Any:
        return special.erf(z * math.sqrt(0.5))

    def sf(self, z: Any) -> Any:
        return 2 * special.ndtr(-z)


class Halfcauchy(Continuous):
    low = 0.0

    def logpdf(self, z: Any) -> Any:
        return math.log(2 / math.pi) - np.log1p(z * z)

    def cdf(self, z: Any) -> Any:
        return 2 / math.pi * np.arctan(z)

    def sf(self, z: Any) -> Any:
        return 2 / math.pi * np.arctan2(1, z)


class Lognorm(Continuous):
    low, open_below = 0.0, True

    def arguments(self, s: Any, loc: Any = 0, scale: Any = 1) -> Any:
        return (s,), loc, scale

    def logpdf(self, z: Any, s: Any) -> Any:
        return -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - LOG_ROOT_TWO_PI

    def cdf(self, z: Any, s: Any) -> Any:
        return special.ndtr(np.log(z) / s)

    def sf(self, z: Any, s: Any) -> Any:
        return special.ndtr(-np.log(z) / s)

    def logcdf(self, z: Any, s: Any) -> Any:
        return special.log_ndtr(np.log(z) / s)

    def logsf(self, z: Any, s: Any) -> Any:
        return special.log_ndtr(-np.log(z) / s)

    def ppf(self, q: Any, s: Any) -> Any:
        return np.exp(s * special.ndtri(q))


class Powered(Continuous):
    low, has_powers = 0.0, True

    def powers(self, shape: Any) -> Any:
        return shape - 1, 0.0


class Gamma(Powered):
    def arguments(self, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
        return (a,), loc, scale

    def logpdf(self, z: Any, a: Any) -> Any:
        return special.xlogy(a - 1, z) - z - special.gammaln(a)

    def cdf(self, z: Any, a: Any) -> Any:
        return special.gammainc(a, z)

    def sf(self, z: Any, a: Any) -> Any:
        return special.gammaincc(a, z)


class Invgamma(Gamma):
    open_below, has_powers = True, False

    def logpdf(self, z: Any, a: Any) -> Any:
        return -(a + 1) * np.log(z) - 1 / z - special.gammaln(a)

    def cdf(self, z: Any, a: Any) -> Any:
        return special.gammaincc(a, 1 / z)

    def sf(self, z: Any, a: Any) -> Any:
        return special.gammainc(a, 1 / z)


class Chi2(Powered):
    def arguments(self, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
        return (np.divide(df, 2),), loc, np.multiply(scale, 2)

    logpdf, cdf, sf = Gamma.logpdf, Gamma.cdf, Gamma.sf


class WeibullMin(Powered):
    def arguments(self, c: Any, loc: Any = 0, scale: Any = 1) -> Any:
        return (c,), loc, scale

    def logpdf(self, z: Any, c: Any) -> Any:
        return np.log(c) + special.xlogy(c - 1, z) - z**c

    def cdf(self, z: Any, c: Any) -> Any:
        return -np.expm1(-(z**c))

    def sf(self, z: Any, c: Any) -> Any:
        return np.exp(-(z**c))

    def logsf(self, z: Any, c: Any) -> Any:
        return -(z**c)


class Beta(Continuous):
    low, high, has_powers = 0.0, 1.0, True

    def powers(self, a: Any, b: Any) -> Any:
        return a - 1, b - 1

    def arguments(self, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
        return (a, b), loc, scale

    def logpdf(self, z: Any, a: Any, b: Any) -> Any:
        return special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b)

    def cdf(self, z: Any, a: Any, b: Any) -> Any:
        return special.betainc(a, b, z)

    def sf(self, z: Any, a: Any, b: Any) -> Any:
        return special.betaincc(a, b, z)


CONTINUOUS = {
    "norm": Norm(),
    "t": T(),
    "cauchy": Cauchy(),
    "laplace": Laplace(),
    "logistic": Logistic(),
    "gumbel_r": GumbelR(),
    "uniform": Uniform(),
    "expon": Expon(),
    "halfnorm": Halfnorm(),
    "halfcauchy": Halfcauchy(),
    "lognorm": Lognorm(),
    "gamma": Gamma(),
    "invgamma": Invgamma(),
    "chi2": Chi2(),
    "weibull_min": WeibullMin(),
    "beta": Beta(),
}
