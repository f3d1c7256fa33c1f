"""Exponential, trigonometric and elliptic integrals, and other special functions."""

from typing import Any

import numpy as np
from scipy import special

from srcad.rules.declare import elementwise, explicit
from srcad.rules.entry import Complex
from srcad.runtime import chain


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


def shichi_tangent(tangents: Any, out: Any, x: Any) -> Any:
    return chain(tangents[0], special.hyp0f1(1.5, x * x / 4)), chain(tangents[0], np.cosh(x) / x)


@explicit(special.shichi, jvp=shichi_tangent, complex=Complex.HOLOMORPHIC)
def shichi_gradient(g: Any, out: Any, x: Any) -> Any:
    return chain(g[0], special.hyp0f1(1.5, x * x / 4)) + chain(g[1], np.cosh(x) / x)


@elementwise(special.hyp0f1, total=True)
def hyp0f1(out: Any, v: Any, z: Any) -> Any:
    return NotImplemented, special.hyp0f1(v + 1, z) / v


@elementwise(special.hyperu, total=True)
def hyperu(out: Any, a: Any, b: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, -a * special.hyperu(a + 1, b + 1, x)


@elementwise(special.expn, total=True)
def expn(out: Any, n: Any, x: Any) -> Any:
    order = np.trunc(n)
    below = special.expn(np.maximum(order - 1, 0), x)
    return NotImplemented, np.where(order > 0, -below, -out * (1 + 1 / (x + (order > 0))))


@elementwise(special.spence, total=True)
def spence(out: Any, z: Any) -> Any:
    return -special.hyp2f1(1, 1, 2, 1 - z)


@elementwise(special.wrightomega, total=True)
def wrightomega(out: Any, z: Any) -> Any:
    return out / (1 + out)


@elementwise(special.struve, total=True)
def struve(out: Any, v: Any, x: Any) -> Any:
    source = (x / 2) ** v * special.rgamma(v + 1.5) / np.sqrt(np.pi)
    return NotImplemented, (special.struve(v - 1, x) - special.struve(v + 1, x) + source) / 2


@elementwise(special.ellipkm1, total=True)
def ellipkm1(out: Any, p: Any) -> Any:
    return -special.elliprd(0, 1, p) / 6


@elementwise(special.elliprf, total=True)
def elliprf(out: Any, x: Any, y: Any, z: Any) -> Any:
    return (
        -special.elliprd(y, z, x) / 6,
        -special.elliprd(z, x, y) / 6,
        -special.elliprd(x, y, z) / 6,
    )


def _carlson_by_first(out: Any, x: Any, y: Any, z: Any) -> Any:
    """The slope of `elliprd` in `x`. It is 0 / 0 where `x` equals `z`."""
    return (special.elliprd(y, z, x) - out) / (2 * (x - z))


@elementwise(special.elliprd, total=True)
def elliprd(out: Any, x: Any, y: Any, z: Any) -> Any:
    by_x, by_y = _carlson_by_first(out, x, y, z), _carlson_by_first(out, y, x, z)
    # The function is homogeneous of degree -3/2.
    return by_x, by_y, -(1.5 * out + chain(x, by_x) + chain(y, by_y)) / z


def _amplitude_integral(phi: Any, m: Any, first: bool) -> Any:
    """The integral to `phi` of `sin**2` over the root of `1 - m sin**2`, or over its cube."""
    turns = np.rint(phi / np.pi)
    sine, cosine = np.sin(phi - np.pi * turns), np.cos(phi)
    under = 1 - m * sine * sine
    # With no whole turns, `m` may exceed 1.
    whole = np.where(turns == 0, 0.5, 1 - m)
    if first:
        part, half = special.elliprd(cosine * cosine, under, 1), special.elliprd(0, whole, 1)
    else:
        part, half = special.elliprd(cosine * cosine, 1, under), special.elliprd(0, 1, whole)
    return (sine**3 * part + chain(2 * turns, half)) / 3


@elementwise(special.ellipkinc, total=True)
def ellipkinc(out: Any, phi: Any, m: Any) -> Any:
    return 1 / np.sqrt(1 - m * np.sin(phi) ** 2), _amplitude_integral(phi, m, False) / 2


@elementwise(special.ellipeinc, total=True)
def ellipeinc(out: Any, phi: Any, m: Any) -> Any:
    return np.sqrt(1 - m * np.sin(phi) ** 2), -_amplitude_integral(phi, m, True) / 2
