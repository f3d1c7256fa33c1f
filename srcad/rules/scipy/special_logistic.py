"""The logistic family, log-sum-exp, and the entropies."""

from typing import Any

import numpy as np
from scipy import special

from srcad.markers import stop_gradient
from srcad.rules.conjugation import real_part
from srcad.rules.declare import composite, elementwise
from srcad.rules.entry import Complex
from srcad.rules.integers import widened
from srcad.runtime import chain


@elementwise(special.expit, total=True)
def expit(out: Any, x: Any) -> Any:
    return out * (1 - out)


@elementwise(special.logit, total=True)
def logit(out: Any, p: Any) -> Any:
    return np.divide(1, p * (1 - p))


@elementwise(special.log_expit, total=True)
def log_expit(out: Any, x: Any) -> Any:
    return special.expit(-x)


if hasattr(special, "softplus"):

    @elementwise(special.softplus, total=True)
    def softplus(out: Any, x: Any) -> Any:
        return special.expit(x)


def _shift(a: Any, axis: Any) -> Any:
    """What to subtract so that `exp` cannot overflow. The result does not depend on it."""
    largest = np.max(real_part(stop_gradient(a)), axis=axis, keepdims=True)
    return np.where(np.isfinite(largest), largest, 0)


@composite(special.logsumexp, sequence=True)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = np.asarray(a) if np.ndim(a) else np.reshape(a, (1,))
    if b is None:
        shift = _shift(a, axis)
        terms = np.exp(a - shift)
    else:
        b = np.asarray(b) if isinstance(b, list | tuple) else b
        shift = _shift(np.where(b != 0, a, -np.inf), axis)
        terms = chain(b, np.exp(a - shift))
    total = np.sum(terms, axis=axis, keepdims=keepdims)
    with np.errstate(divide="ignore", invalid="ignore"):
        log = np.log(np.abs(total) if return_sign else total)
        offset = np.reshape(shift, total.shape)
        result = log + offset
        is_tiny = np.abs(log) + np.abs(offset) < np.finfo(log.dtype).eps ** 0.25
        if not np.iscomplexobj(total) and np.any(is_tiny):
            exact = _log_near_one(stop_gradient(terms), a == shift, np.sign(total), axis, keepdims)
            result = result + np.where(is_tiny, exact + offset - stop_gradient(result), 0)[()]
    return (result, np.sign(total)) if return_sign else result


def _log_near_one(terms: Any, is_largest: Any, sign: Any, axis: Any, keepdims: bool) -> Any:
    """The logarithm of a sum, with the small terms that adding them to 1 would round away."""
    largest = np.sum(np.where(is_largest, terms, 0), axis=axis, keepdims=keepdims)
    rest = np.sum(np.where(is_largest, 0, terms), axis=axis, keepdims=keepdims)
    return np.log1p((sign * largest - 1) + sign * rest)


@composite(special.softmax, operands=1)
def softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    weights = np.exp(x - np.max(stop_gradient(x), axis=axis, keepdims=True))
    return weights / np.sum(weights, axis=axis, keepdims=True)


@composite(special.log_softmax, operands=1)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = np.asarray(x)
    shifted = x - _shift(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


def _ratio(x: Any, y: Any) -> Any:
    """x / y, and 0 for 0 / 0."""
    return np.divide(x, y + ((x == 0) & (y == 0)))


@elementwise(special.xlogy, total=True)
def xlogy(out: Any, x: Any, y: Any) -> Any:
    y = widened(y)
    return np.log(y), _ratio(x, y)


@elementwise(special.xlog1py, total=True)
def xlog1py(out: Any, x: Any, y: Any) -> Any:
    y = widened(y)
    return np.log1p(y), _ratio(x, 1 + y)


@elementwise(special.entr, total=True)
def entr(out: Any, x: Any) -> Any:
    return -1 - np.log(x)


@elementwise(special.rel_entr, total=True)
def rel_entr(out: Any, x: Any, y: Any) -> Any:
    return np.log(_ratio(x, y)) + 1, -_ratio(x, y)


@elementwise(special.kl_div, total=True)
def kl_div(out: Any, x: Any, y: Any) -> Any:
    return np.log(_ratio(x, y)), 1 - _ratio(x, y)


@elementwise(special.huber, complex=Complex.REFUSED, total=True)
def huber(out: Any, delta: Any, r: Any) -> Any:
    delta, r = widened(delta), widened(r)
    return np.maximum(np.abs(r) - delta, 0), np.clip(r, -delta, delta)


@elementwise(special.pseudo_huber, complex=Complex.REFUSED, total=True)
def pseudo_huber(out: Any, delta: Any, r: Any) -> Any:
    root = np.sqrt(1 + np.divide(r, delta) ** 2)
    return delta * (root - 1) ** 2 / root, r / root
