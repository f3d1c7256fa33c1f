"""Near-minimax polynomials, derived exactly from power series so that no table must be trusted."""

import functools
import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext

from srcad.compiler.backends.native.support.emit import Term, muladd

Series = Callable[[int], Decimal]

_TERMS = 32
_ZERO = Decimal(0)
_DIGITS = 60


@functools.cache
def fit(series: Series, low: float, high: float, degree: int) -> tuple[float, ...]:
    """Interpolates `sum(series(k) * x**k)` at the Chebyshev nodes; lowest coefficient first."""
    angles = [math.pi * (index + 0.5) / (degree + 1) for index in range(degree + 1)]
    nodes = [Decimal((low + high) / 2 + (high - low) / 2 * math.cos(angle)) for angle in angles]
    with localcontext(Context(prec=_DIGITS, traps=[])):
        # The interpolant is the remainder on dividing by the product of all (x - node).
        divisor = [Decimal(1)]
        for node in nodes:
            divisor = [
                a - node * b for a, b in zip([_ZERO, *divisor], [*divisor, _ZERO], strict=True)
            ]
        remainder = [series(power) for power in range(_TERMS)]
        while len(remainder) > degree + 1:
            leading = remainder.pop()
            for index, coefficient in enumerate(divisor[:-1], len(remainder) - degree - 1):
                remainder[index] -= leading * coefficient
    return tuple(map(float, remainder))


def evaluate(coefficients: Sequence[float], x: Term) -> Term:
    """Estrin's scheme: pairs of terms do not wait for each other, so the latency is short."""
    terms = [Term(x.builder, coefficient, x.type) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [muladd(high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        x = x * x
    return terms[0]
