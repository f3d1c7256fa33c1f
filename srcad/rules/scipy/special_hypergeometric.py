"""Hypergeometric functions. Their slopes in the parameters have no closed form."""

from typing import Any

from scipy import special

from srcad.rules.declare import elementwise
from srcad.rules.integers import widened


@elementwise(special.hyp1f1, total=True)
def hyp1f1(out: Any, a: Any, b: Any, x: Any) -> Any:
    a, b = widened(a), widened(b)
    return NotImplemented, NotImplemented, a / b * special.hyp1f1(a + 1, b + 1, x)


@elementwise(special.hyp2f1, total=True)
def hyp2f1(out: Any, a: Any, b: Any, c: Any, z: Any) -> Any:
    a, b, c = widened(a), widened(b), widened(c)
    slope = a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, z)
    return NotImplemented, NotImplemented, NotImplemented, slope


@elementwise(special.hyp0f1, total=True)
def hyp0f1(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    return NotImplemented, special.hyp0f1(v + 1, z) / v


@elementwise(special.hyperu, total=True)
def hyperu(out: Any, a: Any, b: Any, x: Any) -> Any:
    a, b = widened(a), widened(b)
    return NotImplemented, NotImplemented, -a * special.hyperu(a + 1, b + 1, x)
