"""Elliptic integrals."""

from typing import Any

import numpy as np
from scipy import special

from srcad.markers import stop_gradient
from srcad.rules.declare import elementwise
from srcad.rules.integers import widened
from srcad.runtime import chain


# The hypergeometric forms do not cancel at m = 0, as those in K and E do.
@elementwise(special.ellipk, total=True)
def ellipk(out: Any, m: Any) -> Any:
    return np.pi / 8 * special.hyp2f1(1.5, 1.5, 2, m)


@elementwise(special.ellipe, total=True)
def ellipe(out: Any, m: Any) -> Any:
    return -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2, m)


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


def _carlson_integral(x: Any, y: Any, z: Any) -> Any:
    """The slope of `elliprd` in an `x` near `z`, by the trapezoid rule in the logarithm."""
    size = stop_gradient(np.abs(z) * np.float64(1))
    t = np.exp(np.arange(-228, 60) / 3)
    first, second = t + np.expand_dims(x / size, -1), t + np.expand_dims(y / size, -1)
    third = t + np.expand_dims(z / size, -1)
    return -np.sum(t * first**-1.5 * second**-0.5 * third**-1.5, axis=-1) / 4 * size**-2.5


def _carlson_by_first(out: Any, x: Any, y: Any, z: Any) -> Any:
    """The slope of `elliprd` in `x`. The closed form cancels as `x` nears `z`."""
    # The integral's nodes are too far apart for a singularity in the right half plane.
    near = (np.abs(x - z) < 0.01 * np.abs(z)) & (np.real(y) >= 0) & (np.real(z) >= 0)
    closed = (special.elliprd(y, z, x) - out) / (2 * np.where(near, 1, x - z))
    integral = _carlson_integral(np.where(near, x, 1), np.where(near, y, 1), np.where(near, z, 1))
    return np.where(near, integral, closed)


@elementwise(special.elliprd, total=True)
def elliprd(out: Any, x: Any, y: Any, z: Any) -> Any:
    x, y, z = widened(x), widened(y), widened(z)
    by_x, by_y = _carlson_by_first(out, x, y, z), _carlson_by_first(out, y, x, z)
    # The function is homogeneous of degree -3/2.
    return by_x, by_y, -(1.5 * out + chain(x, by_x) + chain(y, by_y)) / z


def _amplitude_integral(phi: Any, m: Any, *, cubed: bool) -> Any:
    """The integral to `phi` of `sin**2` over the root of `1 - m sin**2`, or over its cube."""
    turns = np.rint(phi / np.pi)
    sine, cosine = np.sin(phi - np.pi * turns), np.cos(phi)
    under = 1 - m * sine * sine
    # With no whole turns, `m` may exceed 1.
    whole = np.where(turns == 0, 0.5, 1 - m)
    if cubed:
        part, half = special.elliprd(cosine * cosine, 1, under), special.elliprd(0, 1, whole)
    else:
        part, half = special.elliprd(cosine * cosine, under, 1), special.elliprd(0, whole, 1)
    return (sine**3 * part + chain(2 * turns, half)) / 3


@elementwise(special.ellipkinc, total=True)
def ellipkinc(out: Any, phi: Any, m: Any) -> Any:
    phi = widened(phi)
    return 1 / np.sqrt(1 - m * np.sin(phi) ** 2), _amplitude_integral(phi, m, cubed=True) / 2


@elementwise(special.ellipeinc, total=True)
def ellipeinc(out: Any, phi: Any, m: Any) -> Any:
    phi = widened(phi)
    return np.sqrt(1 - m * np.sin(phi) ** 2), -_amplitude_integral(phi, m, cubed=False) / 2
