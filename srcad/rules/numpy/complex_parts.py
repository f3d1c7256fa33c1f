"""The parts of complex numbers.

For a real result, an elementwise slope is `d/dx - i d/dy`: the sweeps conjugate it going
backward, and keep the real part of the tangent going forward.
"""

import cmath
import math
from typing import Any

import numpy as np

from srcad.rules import layouts, shapes
from srcad.rules.declare import composite, elementwise, linear
from srcad.rules.entry import Complex, View

_REAL_OR_COMPLEX: dict[str, Any] = {"result": layouts.unknown}  # as the values decide
_PART: dict[str, Any] = {"shape": shapes.same, "complex": Complex.HANDLED, "total": True}


@linear(np.real, np.ndarray.real, view=View.ALWAYS, **_PART)
def real(g: Any, out: Any, val: Any) -> Any:
    return g


@linear(np.imag, np.ndarray.imag, view=View.MAYBE, **_PART)
def imag(g: Any, out: Any, val: Any) -> Any:
    return 1j * g if np.iscomplexobj(val) else None


@linear(np.conjugate, **_PART)
def conjugate(g: Any, out: Any, x: Any) -> Any:
    return np.conjugate(g) if np.iscomplexobj(x) else g


@composite(np.ndarray.conjugate, np.ndarray.conj)
def conjugate_method(a: Any) -> Any:
    return np.conjugate(a) if np.iscomplexobj(a) else a


@elementwise(cmath.phase)
@elementwise(np.angle, operands=1, shape=shapes.same, total=True)
def angle(out: Any, z: Any, deg: Any = False) -> Any:
    if not np.iscomplexobj(z):
        return None
    return (-180j / math.pi if deg else -1j) * (z != 0) / (z + (z == 0))


@composite(cmath.polar)
def polar(z: Any, /) -> Any:
    return abs(complex(z)), cmath.phase(z)


@elementwise(cmath.rect)
def rect(out: Any, r: Any, phi: Any) -> Any:
    return cmath.rect(1.0, phi), 1j * out


@composite(np.real_if_close, **_REAL_OR_COMPLEX)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    a = np.asarray(a)
    if not np.iscomplexobj(a):
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return a.real if np.all(np.abs(a.imag) < limit) else a


def _complex_outside(x: Any, low: float, high: float) -> Any:
    x = np.asarray(x)
    return x + 0j if not np.iscomplexobj(x) and np.any((x < low) | (x > high)) else x


def _widening(ufunc: Any, low: float, high: float) -> Any:
    def definition(x: Any) -> Any:
        return ufunc(_complex_outside(x, low, high))

    return definition


for _name in ("sqrt", "log", "log2", "log10"):
    composite(getattr(np.emath, _name), **_REAL_OR_COMPLEX)(
        _widening(getattr(np, _name), 0, math.inf)
    )
for _name in ("arcsin", "arccos", "arctanh"):
    composite(getattr(np.emath, _name), **_REAL_OR_COMPLEX)(_widening(getattr(np, _name), -1, 1))


@composite(np.emath.power, **_REAL_OR_COMPLEX)
def complex_power(x: Any, p: Any) -> Any:
    p = np.asarray(p)
    return np.power(_complex_outside(x, 0, math.inf), p * 1.0 if np.any(p < 0) else p)


@composite(np.emath.logn, **_REAL_OR_COMPLEX)
def complex_logn(n: Any, x: Any) -> Any:
    return np.emath.log(x) / np.emath.log(n)
