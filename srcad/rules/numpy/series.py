"""The series of `numpy.polynomial`, lowest degree first."""

from typing import Any

import numpy as np
from numpy import polynomial

from srcad.rules.declare import composite
from srcad.rules.entry import Rule, UnhandledArgument

# Each basis obeys P[k + 1] = rise * P[k] - fall * P[k - 1]; these return rise and fall.


def _powers(k: Any, x: Any) -> Any:
    return x, None


def _chebyshev(k: Any, x: Any) -> Any:
    return min(k + 1, 2) * x, 1


def _legendre(k: Any, x: Any) -> Any:
    return (2 * k + 1) / (k + 1) * x, k / (k + 1)


def _laguerre(k: Any, x: Any) -> Any:
    return (2 * k + 1 - x) / (k + 1), k / (k + 1)


def _hermite(k: Any, x: Any) -> Any:
    return 2 * x, 2 * k


def _hermite_e(k: Any, x: Any) -> Any:
    return x, k


def _holds_numbers(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.number, int, float, complex))


def _series(recurrence: Rule) -> Rule:
    def clenshaw(x: Any, c: Any, tensor: bool = True) -> Any:
        if isinstance(x, (list, tuple)):
            x = np.asarray(x)
        if not _holds_numbers(x):
            raise UnhandledArgument("x must hold plain numbers")
        c = np.atleast_1d(c)
        if c.dtype.kind not in "fc":
            c = c.astype(float)
        if c.ndim > 1 and tensor:
            c = c[(...,) + (None,) * np.ndim(x)]
        total = c[-1] + x * 0
        previous = np.zeros(np.shape(total), total.dtype)[()]
        for k in range(c.shape[0] - 2, -1, -1):
            rise, fall = recurrence(k, x)[0], recurrence(k + 1, x)[1]
            term = c[k] + total * rise
            total, previous = (term if fall is None else term - fall * previous), total
        return total

    return clenshaw


for _function, _recurrence in (
    (polynomial.polynomial.polyval, _powers),
    (polynomial.chebyshev.chebval, _chebyshev),
    (polynomial.legendre.legval, _legendre),
    (polynomial.laguerre.lagval, _laguerre),
    (polynomial.hermite.hermval, _hermite),
    (polynomial.hermite_e.hermeval, _hermite_e),
):
    composite(_function)(_series(_recurrence))
