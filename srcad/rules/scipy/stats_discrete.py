"""The common discrete distributions, with `loc` 0.

`arguments` has the parameters of the object in `scipy.stats`, and sorts them into (shapes, loc).
The formulas are used only for allowed shapes, and for counts inside the support.
"""

from typing import Any

import numpy as np
from scipy import special


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _power(base: Any, exponent: Any, log: Any) -> Any:
    """`base ** exponent` as a logarithm, given as `log`, and a factor.

    Where the base is 0 the power is the factor, as a logarithm of 0 would lose its slope.
    """
    return np.where(base == 0, 0.0, log), np.where(base == 0, base, 1.0) ** exponent


class Counts:
    def high(self, *shapes: Any) -> Any:
        return np.inf


class Poisson(Counts):
    def arguments(self, mu: Any, loc: Any = 0) -> Any:
        return (mu,), loc

    def allows(self, mu: Any) -> Any:
        return mu >= 0

    def logpmf(self, k: Any, mu: Any) -> Any:
        return special.xlogy(k, mu) - special.gammaln(k + 1) - mu

    def pmf(self, k: Any, mu: Any) -> Any:
        log, factor = _power(mu, k, special.xlogy(k, mu))
        return np.exp(log - special.gammaln(k + 1) - mu) * factor

    def cdf(self, k: Any, mu: Any) -> Any:
        return special.gammaincc(k + 1, mu)


class Trials(Counts):
    def high(self, *shapes: Any) -> Any:
        return shapes[0]

    def allows(self, n: Any, p: Any) -> Any:
        return (n >= 0) & (n == np.floor(n)) & _is_probability(p)

    def log_ways(self, k: Any, n: Any) -> Any:
        return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)

    def logpmf(self, k: Any, n: Any, p: Any) -> Any:
        return self.log_ways(k, n) + special.xlogy(k, p) + special.xlog1py(n - k, -p)

    def pmf(self, k: Any, n: Any, p: Any) -> Any:
        log_hits, hits = _power(p, k, special.xlogy(k, p))
        log_misses, misses = _power(1 - p, n - k, special.xlog1py(n - k, -p))
        return np.exp(self.log_ways(k, n) + log_hits + log_misses) * hits * misses

    def cdf(self, k: Any, n: Any, p: Any) -> Any:
        return special.betaincc(k + 1, n - k, p)


class Binom(Trials):
    def arguments(self, n: Any, p: Any, loc: Any = 0) -> Any:
        return (n, p), loc


class Bernoulli(Trials):
    def arguments(self, p: Any, loc: Any = 0) -> Any:
        return (1, p), loc


class Failures(Counts):
    def allows(self, n: Any, p: Any) -> Any:
        return (n > 0) & (p > 0) & (p <= 1)

    def log_ways(self, k: Any, n: Any) -> Any:
        return special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)

    def logpmf(self, k: Any, n: Any, p: Any) -> Any:
        return self.log_ways(k, n) + n * np.log(p) + special.xlog1py(k, -p)

    def pmf(self, k: Any, n: Any, p: Any) -> Any:
        log_misses, misses = _power(1 - p, k, special.xlog1py(k, -p))
        return np.exp(self.log_ways(k, n) + n * np.log(p) + log_misses) * misses

    def cdf(self, k: Any, n: Any, p: Any) -> Any:
        return special.betainc(n, k + 1, p)


class Nbinom(Failures):
    def arguments(self, n: Any, p: Any, loc: Any = 0) -> Any:
        return (n, p), loc


class Geom(Failures):
    def arguments(self, p: Any, loc: Any = 0) -> Any:
        return (1, p), np.add(loc, 1)


DISCRETE = {
    "poisson": Poisson(),
    "binom": Binom(),
    "bernoulli": Bernoulli(),
    "nbinom": Nbinom(),
    "geom": Geom(),
}
