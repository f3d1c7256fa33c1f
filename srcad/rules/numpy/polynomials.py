"""NumPy's `poly*` functions, highest power first."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument
from srcad.rules.numpy.trimming import despite


def _coefficients(p: Any) -> Any:
    return np.atleast_1d(p.coeffs if isinstance(p, np.poly1d) else p)


def _like_operands(coefficients: Any, *operands: Any) -> Any:
    is_object = any([isinstance(operand, np.poly1d) for operand in operands])
    return np.poly1d(coefficients) if is_object else coefficients


@composite(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    powers = np.arange(x.shape[0] if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


@composite(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        raise UnhandledArgument("composing polynomials is not supported")
    p, x = _coefficients(p), np.asanyarray(x)
    y = np.zeros(x.shape, np.result_type(p.dtype, x.dtype))[()]
    for k in range(p.shape[0]):
        y = y * x + p[k]
    return y


def _aligned(a1: Any, a2: Any) -> Any:
    first, second = _coefficients(a1), _coefficients(a2)
    length = max(first.shape[0], second.shape[0])
    return [np.pad(p, (length - p.shape[0], 0)) for p in (first, second)]


@composite(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    first, second = _aligned(a1, a2)
    return _like_operands(first + second, a1, a2)


@composite(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    first, second = _aligned(a1, a2)
    return _like_operands(first - second, a1, a2)


def _trimmed(p: Any) -> Any:
    """Without leading zeros; the constant term always stays."""
    present = p != 0
    start = int(np.argmax(present)) if np.any(present) else p.shape[0] - 1
    return despite(p[start:], p[:start])


@composite(np.poly1d.__init__, result=layouts.unknown)
def poly1d(self: Any, c_or_r: Any, r: bool = False, variable: Any = None) -> None:
    if isinstance(c_or_r, np.poly1d):
        self._coeffs = c_or_r.coeffs
        self._variable = c_or_r.variable if variable is None else variable
        return
    c = np.atleast_1d(np.poly(c_or_r) if r else c_or_r)
    if c.ndim > 1:
        raise ValueError("Polynomial must be 1d only.")
    if np.any(c):
        self._coeffs = np.trim_zeros(c, "f")
    else:
        # NumPy makes a new zero, but it stands for the constant term.
        self._coeffs = np.zeros(1, c.dtype) + (_trimmed(c) if c.size else c.dtype.type(0))
    self._variable = "x" if variable is None else variable


@composite(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    product = np.convolve(_trimmed(_coefficients(a1)), _trimmed(_coefficients(a2)))
    return _like_operands(product, a1, a2)


@composite(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    dividend, divisor = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    remainder = dividend.astype(np.result_type(dividend.dtype, divisor.dtype))
    steps = dividend.shape[0] - divisor.shape[0] + 1
    quotient = np.zeros(max(steps, 1), remainder.dtype)
    for k in range(steps):
        quotient[k] = 1.0 / divisor[0] * remainder[k]
        remainder[k : k + divisor.shape[0]] -= quotient[k] * divisor
    start = 0
    while start < remainder.shape[0] - 1 and abs(remainder[start]) <= 1e-8:
        start += 1
    # The terms that the division cancels are zero for all operands; the others only happen to be.
    remainder = despite(remainder[start:], remainder[max(steps, 0) : start])
    return _like_operands(quotient, u, v), _like_operands(remainder, u, v)


@composite(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    c = _coefficients(p)
    for _ in range(int(m)):
        c = c[:-1] * np.arange(c.shape[0] - 1, 0, -1)
    return _like_operands(c, p)


@composite(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    if m < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    constants = np.zeros(int(m)) if k is None else np.atleast_1d(k)
    if constants.shape[0] != 1 and constants.shape[0] < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    c = _coefficients(p)
    for step in range(int(m)):
        constant = constants[step % constants.shape[0]]
        c = np.concatenate((c / np.arange(c.shape[0], 0, -1), [constant]))
    return _like_operands(c, p)


@composite(np.poly, result=layouts.unknown)
def poly(seq_of_zeros: Any) -> Any:
    zeros = np.atleast_1d(seq_of_zeros)
    if zeros.ndim == 2:
        zeros = np.linalg.eigvals(zeros)
    if zeros.shape[0] == 0:
        return 1.0
    zeros = zeros * 1.0
    c = np.ones(1, zeros.dtype)
    for zero in zeros:
        c = np.convolve(c, np.array([1, -zero], zeros.dtype))
    if np.iscomplexobj(c) and np.all(np.sort(zeros) == np.sort(np.conjugate(zeros))):
        return np.real(c).copy()
    return c


@composite(np.polyfit, result=layouts.unknown)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or x.shape[0] == 0 or y.ndim not in (1, 2) or x.shape[0] != y.shape[0]:
        raise TypeError("expected a non-empty vector x, and a 1D or 2D y of the same length")
    if rcond is None:
        rcond = x.shape[0] * np.finfo(x.dtype).eps
    design = np.vander(x, int(deg) + 1)
    if w is not None:
        w = np.asarray(w) + 0.0
        design, y = design * w[:, None], (y.T * w).T
    scale = np.sqrt(np.sum(design * design, axis=0))
    design = design / scale
    scaled, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    c = (scaled.T / scale).T
    if full:
        return c, residuals, rank, singular_values, rcond
    if not cov:
        return c
    factor = 1 if cov == "unscaled" else _variance(residuals, x.shape[0] - c.shape[0])
    unscaled = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    return c, (unscaled if y.ndim == 1 else unscaled[:, :, None]) * factor


def _variance(residuals: Any, freedom: Any) -> Any:
    if freedom <= 0:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    return residuals / freedom
