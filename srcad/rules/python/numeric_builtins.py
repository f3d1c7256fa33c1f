"""Python's numeric builtins, and NumPy's scalar types."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from srcad import kinds
from srcad.rules import shapes
from srcad.rules.declare import composite, elementwise, linear
from srcad.rules.entry import Complex, View
from srcad.rules.higher_order import at_tie, kinked
from srcad.runtime.scalars import largest, smallest

_REAL = (int, float, np.integer, np.floating, np.bool_)


class _Omitted:
    """The default of an argument for which None is a value like any other."""


@linear(float, complex=Complex.HANDLED)
def to_float(g: Any, out: Any, x: Any) -> Any:
    return g if np.ndim(x) == 0 else np.broadcast_to(g, x.shape)


@elementwise(complex)
def to_complex(out: Any, real: Any, imag: Any = None) -> Any:
    return 1 if imag is None else (1, 1j)


def to_scalar_type(g: Any, out: Any, x: Any) -> Any:
    return g


# Given an array of their own dtype, these return it. Some are one type on some platforms.
for _type in dict.fromkeys(
    (np.float16, np.float32, np.float64, np.longdouble, np.complex64, np.complex128, np.clongdouble)
):
    linear(_type, shape=shapes.same, complex=Complex.HANDLED, view=View.MAYBE)(to_scalar_type)


@composite(pow)
def builtin_pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else type(base).__pow__(base, exp, mod)


@composite(sum)
def builtin_sum(iterable: Any, /, start: Any = 0) -> Any:
    if type(iterable) is np.ndarray and iterable.ndim > 0 and iterable.dtype.kind in "fc":
        return start + np.sum(iterable, axis=0)
    total = start
    for item in iterable:
        total = total + item
    return total


def _kind_of_any(*numbers: Any) -> Any:
    found = [n if isinstance(n, kinds.Scalar) else kinds.kind_of(n) for n in numbers]
    return reduce(lambda a, b: a and b and kinds.join(a, b), found)  # type: ignore[arg-type,return-value]


def _even_shares(out: Any, numbers: Any) -> Any:
    # Python returns NaN only if it comes first.
    hits = [1.0 * ((numbers[0] == out) | (out != out))] + [1.0 * (n == out) for n in numbers[1:]]
    count = sum(hits[1:], hits[0])
    return tuple([hit / count for hit in hits])


@elementwise(largest, result=_kind_of_any, total=True, discards=True)
def largest_shares(out: Any, *numbers: Any) -> Any:
    if len(numbers) == 2:
        a, b = numbers
        share = (b > a) + 0.5 * (b == a)
        return 1 - share, share
    return _even_shares(out, numbers)


@elementwise(smallest, result=_kind_of_any, total=True, discards=True)
def smallest_shares(out: Any, *numbers: Any) -> Any:
    if len(numbers) == 2:
        a, b = numbers
        share = (b < a) + 0.5 * (b == a)
        return 1 - share, share
    return _even_shares(out, numbers)


kinked(largest, at=at_tie, name="max")
kinked(smallest, at=at_tie, name="min")


def _first_best(items: Any, key: Any, beats: Any) -> Any:
    best = items[0]
    best_score = best if key is None else key(best)
    for item in items[1:]:
        score = item if key is None else key(item)
        if beats(score, best_score):
            best, best_score = item, score
    return best


def _extreme(args: Any, key: Any, default: Any, of_numbers: Any, of_array: Any, beats: Any) -> Any:
    if len(args) > 1 and default is not _Omitted:
        raise TypeError("Cannot specify a default with multiple positional arguments")
    items = args if len(args) > 1 else args[0]
    is_vector = type(items) is np.ndarray and items.ndim == 1 and items.dtype.kind in "iuf"
    if not is_vector:
        items = list(items)
    if len(items) == 0:
        if default is _Omitted:
            raise ValueError("iterable argument is empty")
        return default
    if key is not None:
        return _first_best(items, key, beats)
    if is_vector:
        return items[0] if np.isnan(items[0]) else of_array(items)
    numbers = [item[()] if type(item) is np.ndarray and item.ndim == 0 else item for item in items]
    if len(numbers) > 1 and all([isinstance(number, _REAL) for number in numbers]):
        return of_numbers(*numbers)
    return _first_best(items, None, beats)


@composite(max)
def builtin_max(*args: Any, key: Any = None, default: Any = _Omitted) -> Any:
    return _extreme(args, key, default, largest, np.nanmax, operator.gt)


@composite(min)
def builtin_min(*args: Any, key: Any = None, default: Any = _Omitted) -> Any:
    return _extreme(args, key, default, smallest, np.nanmin, operator.lt)
