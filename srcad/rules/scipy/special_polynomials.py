"""Orthogonal polynomials. The slope of each is a polynomial of the degree below."""

from typing import Any

import numpy as np
from scipy import special

from srcad.rules.declare import elementwise
from srcad.rules.integers import widened


def _below(evaluate: Any, n: Any, *args: Any) -> Any:
    """The polynomial of degree `n - 1`, or 0 for `n` = 0."""
    return np.where(n == 0, 0, evaluate(n - (n != 0), *args))


@elementwise(special.eval_legendre, total=True)
def legendre(out: Any, n: Any, x: Any) -> Any:
    n = widened(n)
    degree = np.abs(n) - (n < 0)  # P(n) is P(-n - 1)
    return NotImplemented, _below(special.eval_gegenbauer, degree, 1.5, x)


@elementwise(special.eval_chebyt, total=True)
def chebyt(out: Any, n: Any, x: Any) -> Any:
    n = widened(n)
    return NotImplemented, n * _below(special.eval_chebyu, n, x)


@elementwise(special.eval_chebyu, total=True)
def chebyu(out: Any, n: Any, x: Any) -> Any:
    n = widened(n)
    degree, sign = np.abs(n + 1) - (n != -1), np.sign(n + 1)  # U(n) is -U(-n - 2)
    return NotImplemented, 2 * sign * _below(special.eval_gegenbauer, degree, 2.0, x)


@elementwise(special.eval_gegenbauer, total=True)
def gegenbauer(out: Any, n: Any, alpha: Any, x: Any) -> Any:
    n, alpha = widened(n), widened(alpha)
    slope = 2 * alpha * _below(special.eval_gegenbauer, n, alpha + 1, x)
    return NotImplemented, NotImplemented, slope


@elementwise(special.eval_jacobi, total=True)
def jacobi(out: Any, n: Any, alpha: Any, beta: Any, x: Any) -> Any:
    n, alpha, beta = widened(n), widened(alpha), widened(beta)
    slope = (n + alpha + beta + 1) / 2 * _below(special.eval_jacobi, n, alpha + 1, beta + 1, x)
    return NotImplemented, NotImplemented, NotImplemented, slope


@elementwise(special.eval_hermite, total=True)
def hermite(out: Any, n: Any, x: Any) -> Any:
    n = widened(n)
    return NotImplemented, 2 * n * _below(special.eval_hermite, n, x)


@elementwise(special.eval_hermitenorm, total=True)
def hermitenorm(out: Any, n: Any, x: Any) -> Any:
    n = widened(n)
    return NotImplemented, n * _below(special.eval_hermitenorm, n, x)


@elementwise(special.eval_laguerre, total=True)
def laguerre(out: Any, n: Any, x: Any) -> Any:
    n = widened(n)
    return NotImplemented, -_below(special.eval_genlaguerre, n, 1.0, x)


@elementwise(special.eval_genlaguerre, total=True)
def genlaguerre(out: Any, n: Any, alpha: Any, x: Any) -> Any:
    n, alpha = widened(n), widened(alpha)
    return NotImplemented, NotImplemented, -_below(special.eval_genlaguerre, n, alpha + 1, x)
