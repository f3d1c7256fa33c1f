"""Exponential, trigonometric and elliptic integrals, and other special functions."""

from typing import Any

import numpy as np
from scipy import special

from srcad.rules.declare import elementwise, explicit
from srcad.rules.entry import Complex
from srcad.runtime import chain


@elementwise(special.expm1, total=True)
def expm1(out: Any, x: Any) -> Any:
    return np.exp(x)


@elementwise(special.log1p, total=True)
def log1p(out: Any, x: Any) -> Any:
    return np.divide(1, 1 + x)


@elementwise(special.cbrt, total=True)
def cbrt(out: Any, x: Any) -> Any:
    return 1 / (3 * out * out)


@elementwise(special.exprel, total=True)
def exprel(out: Any, x: Any) -> Any:
    return special.hyp1f1(2, 3, x) / 2


@elementwise(special.boxcox, total=True)
def boxcox(out: Any, x: Any, lmbda: Any) -> Any:
    log = np.log(x)
    return np.power(x, lmbda - 1.0), log * log * special.hyp1f1(2, 3, lmbda * log) / 2


@elementwise(special.boxcox1p, total=True)
def boxcox1p(out: Any, x: Any, lmbda: Any) -> Any:
    return boxcox(out, 1 + x, lmbda)


@elementwise(special.exp1, total=True)
def exp1(out: Any, x: Any) -> Any:
    return -np.exp(-x) / x


@elementwise(special.expi, total=True)
def expi(out: Any, x: Any) -> Any:
    return np.exp(x) / x


@elementwise(special.lambertw, operands=1)
def lambertw(out: Any, z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return np.exp(-out) / (1 + out)


@elementwise(special.hyp1f1, total=True)
def hyp1f1(out: Any, a: Any, b: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, a / b * special.hyp1f1(a + 1, b + 1, x)


@elementwise(special.hyp2f1, total=True)
def hyp2f1(out: Any, a: Any, b: Any, c: Any, z: Any) -> Any:
    slope = a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, z)
    return NotImplemented, NotImplemented, NotImplemented, slope


# The hypergeometric forms do not cancel at m = 0, as those in K and E do.
@elementwise(special.ellipk, total=True)
def ellipk(out: Any, m: Any) -> Any:
    return np.pi / 8 * special.hyp2f1(1.5, 1.5, 2, m)


@elementwise(special.ellipe, total=True)
def ellipe(out: Any, m: Any) -> Any:
    return -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2, m)


def airy_tangent(tangents: Any, out: Any, z: Any) -> Any:
    d_z = tangents[0]
    return chain(d_z, out[1]), chain(d_z, z * out[0]), chain(d_z, out[3]), chain(d_z, z * out[2])


@explicit(special.airy, jvp=airy_tangent, complex=Complex.HOLOMORPHIC)
def airy_gradient(g: Any, out: Any, z: Any) -> Any:
    values = chain(g[0], out[1]) + chain(g[2], out[3])
    return values + z * (chain(g[1], out[0]) + chain(g[3], out[2]))


def fresnel_tangent(tangents: Any, out: Any, z: Any) -> Any:
    angle = np.pi / 2 * z * z
    return chain(tangents[0], np.sin(angle)), chain(tangents[0], np.cos(angle))


@explicit(special.fresnel, jvp=fresnel_tangent, complex=Complex.HOLOMORPHIC)
def fresnel_gradient(g: Any, out: Any, z: Any) -> Any:
    angle = np.pi / 2 * z * z
    return chain(g[0], np.sin(angle)) + chain(g[1], np.cos(angle))


def sici_tangent(tangents: Any, out: Any, x: Any) -> Any:
    return chain(tangents[0], np.sinc(x / np.pi)), chain(tangents[0], np.cos(x) / x)


@explicit(special.sici, jvp=sici_tangent, complex=Complex.HOLOMORPHIC)
def sici_gradient(g: Any, out: Any, x: Any) -> Any:
    return chain(g[0], np.sinc(x / np.pi)) + chain(g[1], np.cos(x) / x)
