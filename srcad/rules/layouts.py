"""Shape and kind facts of the functions that build and rearrange arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from srcad.kinds import Array, Kind, Numeric, Scalar, kind_of
from srcad.rules.shapes import Counted, Lengths, given, shape_of


def numeric(argument: Any) -> Numeric | None:
    """The kind of an argument of a `result` fact, as NumPy would convert it."""
    if isinstance(argument, Scalar | Array):
        return argument
    if not isinstance(argument, list | tuple):
        return kind_of(argument)
    items = [kind for kind in map(numeric, argument) if kind is not None]
    if len(items) != len(argument) or len({kind.ndim for kind in items}) != 1:
        return None
    return Array(np.result_type(*(kind.dtype for kind in items)), items[0].ndim + 1, True)


def rank(shape: Any) -> int | None:
    """The number of axes that a shape argument asks for, if its kind tells."""
    if isinstance(shape, list | tuple):
        return len(shape)
    return 1 if isinstance(numeric(shape), Scalar) else None


def with_rank(a: Any, ndim: int | None, contiguous: bool = False) -> Kind | None:
    """An array with the dtype of `a`."""
    kind = numeric(a)
    return None if kind is None or ndim is None else Array(kind.dtype, ndim, contiguous)


def of_dtype(dtype: Any, ndim: int | None, contiguous: bool = False) -> Kind | None:
    """An array whose dtype an argument names."""
    is_numeric = np.dtype(dtype).kind in "biufc" and np.dtype(dtype).isnative
    return Array(np.dtype(dtype), ndim, contiguous) if is_numeric and ndim is not None else None


def unknown(*args: Any, **kwargs: Any) -> None:
    """For a result whose kind depends on values or lengths."""


def unknown_lengths(a: Any) -> Lengths:
    return (None,) * len(shape_of(a))


def is_constant(*axes: Any) -> bool:
    return all(isinstance(axis, int) for axis in axes)


def like(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None, **kwargs: Any
) -> Lengths:
    return shape_of(a) if shape is None else given(shape)


def rectangle(N: Any, M: Any = None, *args: Any, **kwargs: Any) -> Lengths:
    return given((N, N if M is None else M))


def square(n: Any, *args: Any, **kwargs: Any) -> Lengths:
    return given((n, n))


def nested(object: Any, *args: Any, **kwargs: Any) -> Lengths:
    return shape_of(object)


def counted(*bounds: Any, **kwargs: Any) -> Lengths:
    if not bounds or len(bounds) > 3:
        return (None,)
    return (Counted((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]),)


def with_length(lengths: Lengths, axis: int, length: Hashable) -> Lengths:
    axis %= len(lengths)
    return (*lengths[:axis], length, *lengths[axis + 1 :])
