"""The error function and its kin, and the normal distribution."""

import math
from typing import Any

import numpy as np
from scipy import special

from srcad.rules.declare import elementwise
from srcad.rules.entry import Complex
from srcad.rules.integers import widened

TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
ROOT_TWO_PI = math.sqrt(2 * math.pi)
ROOT_HALF = math.sqrt(0.5)


@elementwise(special.erf, total=True)
def erf(out: Any, x: Any) -> Any:
    return TWO_OVER_ROOT_PI * np.exp(-x * x)


@elementwise(special.erfc, total=True)
def erfc(out: Any, x: Any) -> Any:
    return -TWO_OVER_ROOT_PI * np.exp(-x * x)


@elementwise(special.erfi, total=True)
def erfi(out: Any, x: Any) -> Any:
    return TWO_OVER_ROOT_PI * np.exp(x * x)


def _far_slope(square: Any) -> Any:
    """Dawson's 1 - 2 x F(x) as a series in 1 / x**2, for where the difference cancels."""
    u = 1 / (2 * square)
    return -u * (1 + 3 * u * (1 + 5 * u * (1 + 7 * u * (1 + 9 * u))))


@elementwise(special.erfcx, total=True)
def erfcx(out: Any, x: Any) -> Any:
    far = (np.abs(x) > 50) & (np.real(x) >= 0)
    series = -TWO_OVER_ROOT_PI * _far_slope(np.where(far, -x * x, 1))
    return np.where(far, series, 2 * x * out - TWO_OVER_ROOT_PI)


@elementwise(special.wofz, total=True)
def wofz(out: Any, z: Any) -> Any:
    far = (np.abs(z) > 50) & (np.imag(z) >= 0)
    series = 1j * TWO_OVER_ROOT_PI * _far_slope(np.where(far, z * z, 1))
    return np.where(far, series, 1j * TWO_OVER_ROOT_PI - 2 * z * out)


@elementwise(special.dawsn, total=True)
def dawsn(out: Any, x: Any) -> Any:
    far = np.real(x * x) > 2500
    return np.where(far, _far_slope(np.where(far, x * x, 1)), 1 - 2 * x * out)


@elementwise(special.erfinv, total=True)
def erfinv(out: Any, y: Any) -> Any:
    return np.exp(out * out) / TWO_OVER_ROOT_PI


@elementwise(special.erfcinv, total=True)
def erfcinv(out: Any, y: Any) -> Any:
    return -np.exp(out * out) / TWO_OVER_ROOT_PI


@elementwise(special.ndtr, total=True)
def ndtr(out: Any, x: Any) -> Any:
    return np.exp(-x * x / 2) / ROOT_TWO_PI


@elementwise(special.log_ndtr, total=True)
def log_ndtr(out: Any, x: Any) -> Any:
    # Each form is accurate in one tail, and would overflow or cancel in the other.
    left = np.real(x) < 0
    lower = 2 / special.erfcx(np.where(left, -x, 0) * ROOT_HALF)
    return np.where(left, lower, np.exp(np.where(left, 0, -x * x / 2 - out))) / ROOT_TWO_PI


@elementwise(special.ndtri, total=True)
def ndtri(out: Any, p: Any) -> Any:
    return ROOT_TWO_PI * np.exp(out * out / 2)


@elementwise(special.ndtri_exp, total=True)
def ndtri_exp(out: Any, y: Any) -> Any:
    return 1 / log_ndtr(y, out)


@elementwise(special.owens_t, complex=Complex.REFUSED, total=True)
def owens_t(out: Any, h: Any, a: Any) -> Any:
    h, a = widened(h), widened(a)
    by_h = -np.exp(-h * h / 2) * special.erf(a * h * ROOT_HALF) / (2 * ROOT_TWO_PI)
    return by_h, np.exp(-h * h * (1 + a * a) / 2) / (2 * np.pi * (1 + a * a))


@elementwise(special.voigt_profile, complex=Complex.REFUSED, total=True)
def voigt_profile(out: Any, x: Any, sigma: Any, gamma: Any) -> Any:
    # The profile is the real part of a holomorphic function of x + i gamma.
    sharp = sigma == 0
    width, point = np.where(sharp, 1.0, sigma), x + 1j * gamma
    z = point * ROOT_HALF / width
    slope = np.where(
        sharp,
        -1j / (np.pi * np.where(sharp, point * point, 1)),
        wofz(special.wofz(z), z) * ROOT_HALF / (ROOT_TWO_PI * width * width),
    )
    by_sigma = np.where(sharp, 0.0, -(out + np.real(point * slope)) / width)
    return np.real(slope), by_sigma, -np.imag(slope)
