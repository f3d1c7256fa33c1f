"""`np.unique` and the set operations, whose results are some of their operands' entries."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import Complex, UnhandledArgument
from srcad.rules.python.intrinsics import plainly
from srcad.runtime import scatter_add


def _distinct(a: Any, axis: Any, equal_nan: Any) -> Any:
    """For each entry or slice of `a`, where `np.unique` put it and how many it stands for."""
    _, places, counts = np.unique(
        a, return_inverse=True, return_counts=True, axis=axis, equal_nan=equal_nan
    )
    places = np.ravel(places)
    return places, counts[places].astype(a.dtype)


def unique_tangent(
    tangents: Any,
    out: Any,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    values = out[0] if isinstance(out, tuple) else out
    places, counts = _distinct(ar, axis, equal_nan)
    merged = np.zeros(values.shape, values.dtype)
    if axis is None:
        scatter_add(merged, places, np.ravel(tangents[0]) / counts)
    else:
        shares = np.moveaxis(tangents[0], axis, -1) / counts
        scatter_add(np.moveaxis(merged, axis, -1), (..., places), shares)
    return (merged,) + (None,) * (len(out) - 1) if isinstance(out, tuple) else merged


@explicit(np.unique, jvp=unique_tangent, complex=Complex.HANDLED)
def unique(
    g: Any,
    out: Any,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    """Equal entries share evenly, as ties do in `np.max`."""
    by_value = g[0] if isinstance(g, tuple) else g
    places, counts = _distinct(ar, axis, equal_nan)
    if axis is None:
        return np.reshape(by_value[places] / counts, ar.shape)
    return np.moveaxis(np.moveaxis(by_value, axis, -1)[..., places] / counts, -1, axis)


@composite(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate((np.ravel(ar1), np.ravel(ar2))))


@composite(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = np.ravel(ar1) if assume_unique else np.unique(ar1)
    return values[~np.isin(values, ar2)]


@composite(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return np.sort(np.concatenate((np.setdiff1d(ar1, ar2), np.setdiff1d(ar2, ar1))))


@composite(np.intersect1d, result=layouts.unknown)
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    if return_indices:
        raise UnhandledArgument("return_indices=True is not supported")
    both = np.union1d(ar1, ar2)
    return both[np.isin(both, ar1) & np.isin(both, ar2)]


@composite(np.unique_values)
def unique_values(x: Any, /) -> Any:
    # NumPy does not promise an order here.
    return _in_order_of(plainly(np.unique_values, x), np.unique(x, equal_nan=False))


def _in_order_of(found: Any, ordered: Any) -> Any:
    return ordered[np.argsort(np.argsort(found))]


def _with_values(function: Any) -> Any:
    def definition(x: Any, /) -> Any:
        found = plainly(function, x)
        values = _in_order_of(found[0], np.unique(x, equal_nan=False))
        return type(found)(values, *found[1:])

    return definition


for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    composite(_function)(_with_values(_function))
