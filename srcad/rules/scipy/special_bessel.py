"""Bessel, Airy and Struve functions. Those that take only whole orders have no slope in them."""

from typing import Any

import numpy as np
from scipy import special

from srcad.rules.declare import elementwise, explicit
from srcad.rules.entry import Complex
from srcad.rules.integers import widened
from srcad.rules.scipy.special_orders import by_order
from srcad.runtime import chain


@elementwise(special.jv, total=True)
def jv(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = (special.jv(v - 1, z) - special.jv(v + 1, z)) / 2
    return by_order(special.jv, out, v, z), by_argument


@elementwise(special.yv, total=True)
def yv(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = (special.yv(v - 1, z) - special.yv(v + 1, z)) / 2
    return by_order(special.yv, out, v, z), by_argument


@elementwise(special.iv, total=True)
def iv(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = (special.iv(v - 1, z) + special.iv(v + 1, z)) / 2
    return by_order(special.iv, out, v, z), by_argument


@elementwise(special.kv, total=True)
def kv(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = -(special.kv(v - 1, z) + special.kv(v + 1, z)) / 2
    return by_order(special.kv, out, v, z), by_argument


@elementwise(special.yn, total=True)
def yn(out: Any, n: Any, x: Any) -> Any:
    return NotImplemented, (special.yv(np.trunc(n) - 1, x) - special.yv(np.trunc(n) + 1, x)) / 2


@elementwise(special.kn, total=True)
def kn(out: Any, n: Any, x: Any) -> Any:
    return NotImplemented, -(special.kv(np.trunc(n) - 1, x) + special.kv(np.trunc(n) + 1, x)) / 2


@elementwise(special.ive, complex=Complex.REFUSED, total=True)
def ive(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = (special.ive(v - 1, z) + special.ive(v + 1, z)) / 2 - np.sign(z) * out
    return by_order(special.ive, out, v, z), by_argument


@elementwise(special.kve, total=True)
def kve(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = out - (special.kve(v - 1, z) + special.kve(v + 1, z)) / 2
    return by_order(special.kve, out, v, z), by_argument


@elementwise(special.hankel1, total=True)
def hankel1(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = (special.hankel1(v - 1, z) - special.hankel1(v + 1, z)) / 2
    return by_order(special.hankel1, out, v, z), by_argument


@elementwise(special.hankel2, total=True)
def hankel2(out: Any, v: Any, z: Any) -> Any:
    v = widened(v)
    by_argument = (special.hankel2(v - 1, z) - special.hankel2(v + 1, z)) / 2
    return by_order(special.hankel2, out, v, z), by_argument


@elementwise(special.j0, total=True)
def j0(out: Any, x: Any) -> Any:
    return -special.j1(x)


@elementwise(special.j1, total=True)
def j1(out: Any, x: Any) -> Any:
    return (special.j0(x) - special.jv(2, x)) / 2


@elementwise(special.y0, total=True)
def y0(out: Any, x: Any) -> Any:
    return -special.y1(x)


@elementwise(special.y1, total=True)
def y1(out: Any, x: Any) -> Any:
    return special.y0(x) - out / x


@elementwise(special.i0, total=True)
def i0(out: Any, x: Any) -> Any:
    return special.i1(x)


@elementwise(special.i1, total=True)
def i1(out: Any, x: Any) -> Any:
    return (special.i0(x) + special.iv(2, x)) / 2


@elementwise(special.k0, total=True)
def k0(out: Any, x: Any) -> Any:
    return -special.k1(x)


@elementwise(special.k1, total=True)
def k1(out: Any, x: Any) -> Any:
    return -special.k0(x) - out / x


@elementwise(special.i0e, total=True)
def i0e(out: Any, x: Any) -> Any:
    return special.i1e(x) - np.sign(x) * out


@elementwise(special.i1e, total=True)
def i1e(out: Any, x: Any) -> Any:
    return (special.i0e(x) + special.ive(2, x)) / 2 - np.sign(x) * out


@elementwise(special.k0e, total=True)
def k0e(out: Any, x: Any) -> Any:
    return out - special.k1e(x)


@elementwise(special.k1e, total=True)
def k1e(out: Any, x: Any) -> Any:
    return out - special.k0e(x) - out / x


@elementwise(special.spherical_jn)
def spherical_jn(out: Any, n: Any, z: Any) -> Any:
    n = widened(n)
    below, above = special.spherical_jn(np.abs(n - 1), z), special.spherical_jn(n + 1, z)
    return NotImplemented, (n * below - (n + 1) * above) / (2 * n + 1)


@elementwise(special.spherical_yn)
def spherical_yn(out: Any, n: Any, z: Any) -> Any:
    n = widened(n)
    return NotImplemented, n * out / z - special.spherical_yn(n + 1, z)


@elementwise(special.spherical_in)
def spherical_in(out: Any, n: Any, z: Any) -> Any:
    n = widened(n)
    below, above = special.spherical_in(np.abs(n - 1), z), special.spherical_in(n + 1, z)
    return NotImplemented, (n * below + (n + 1) * above) / (2 * n + 1)


@elementwise(special.spherical_kn)
def spherical_kn(out: Any, n: Any, z: Any) -> Any:
    n = widened(n)
    return NotImplemented, n * out / z - special.spherical_kn(n + 1, z)


def airy_tangent(tangents: Any, out: Any, z: Any) -> Any:
    d_z = tangents[0]
    return chain(d_z, out[1]), chain(d_z, z * out[0]), chain(d_z, out[3]), chain(d_z, z * out[2])


@explicit(special.airy, jvp=airy_tangent, complex=Complex.HOLOMORPHIC)
def airy_gradient(g: Any, out: Any, z: Any) -> Any:
    values = chain(g[0], out[1]) + chain(g[2], out[3])
    return values + z * (chain(g[1], out[0]) + chain(g[3], out[2]))


@elementwise(special.struve, total=True)
def struve(out: Any, v: Any, x: Any) -> Any:
    v = widened(v)
    source = (x / 2) ** v * special.rgamma(v + 1.5) / np.sqrt(np.pi)
    by_argument = (special.struve(v - 1, x) - special.struve(v + 1, x) + source) / 2
    return by_order(special.struve, out, v, x), by_argument
