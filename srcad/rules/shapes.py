"""Shape facts that many rules share.

A length is an int, a symbol that is only compared with others, or None if nothing is known.
"""

from collections.abc import Hashable
from typing import Any

from srcad.datatypes import dataclass

Lengths = tuple[Hashable, ...]


@dataclass(frozen=True, slots=True)
class Shaped:
    """Stands for an array in the arguments of a shape fact."""

    shape: Lengths


@dataclass(frozen=True, slots=True)
class Broadcast:
    """The length that these lengths broadcast to; the analysis works it out."""

    lengths: Lengths


@dataclass(frozen=True, slots=True)
class Counted:
    """The length of `range(*bounds)`; the analysis works it out."""

    bounds: Lengths


@dataclass(frozen=True, slots=True)
class Product:
    """The product of these lengths; the analysis works it out."""

    lengths: Lengths


@dataclass(frozen=True, slots=True)
class Asked:
    """A length that was asked for, unless it turns out to be the -1 that stands for any."""

    length: Hashable


def shape_of(argument: Any) -> Lengths:
    if isinstance(argument, list | tuple):
        return (len(argument), *(shape_of(argument[0]) if argument else ()))
    return tuple(getattr(argument, "shape", ()))


def same(x: Any, *args: Any, **kwargs: Any) -> Lengths:
    return shape_of(x)


def given(shape: Any, *args: Any, **kwargs: Any) -> Lengths:
    """For functions such as `np.zeros`, whose first argument is the shape."""
    lengths = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    return tuple(None if isinstance(n, Shaped) or n == -1 else n for n in lengths)


def second_given(x: Any, shape: Any, *args: Any, **kwargs: Any) -> Lengths:
    return given(shape)


def broadcast(*args: Any, **kwargs: Any) -> Lengths:
    return broadcast_shapes(*map(shape_of, args))


def broadcast_shapes(*shapes: Lengths) -> Lengths:
    ndim = max(map(len, shapes), default=0)
    return tuple(
        Broadcast(tuple(shape[axis] for shape in shapes if len(shape) >= -axis))
        for axis in range(-ndim, 0)
    )


def reduced(x: Any, axis: Any = None, *args: Any, keepdims: bool = False, **kwargs: Any) -> Lengths:
    shape = shape_of(x)
    if axis is None:
        axis = tuple(range(len(shape)))
    axes = {k % len(shape) for k in (axis if isinstance(axis, tuple) else (axis,))}
    return tuple(1 if k in axes else n for k, n in enumerate(shape) if keepdims or k not in axes)


def matrix_product(a: Any, b: Any, *args: Any) -> Lengths:
    left, right = shape_of(a), shape_of(b)
    columns = right[-1:] if len(right) > 1 else ()
    return (*broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *columns)
