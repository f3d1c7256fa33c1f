"""Exponential, logarithmic and trigonometric integrals."""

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


@elementwise(special.expn, total=True)
def expn(out: Any, n: Any, x: Any) -> Any:
    order = np.trunc(n)
    below = special.expn(np.maximum(order - 1, 0), x)
    return NotImplemented, np.where(order > 0, -below, -out * (1 + 1 / (x + (order > 0))))


@elementwise(special.spence, total=True)
def spence(out: Any, z: Any) -> Any:
    return -special.hyp2f1(1, 1, 2, 1 - z)
