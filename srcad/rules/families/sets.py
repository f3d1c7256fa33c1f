"""Set operations, whose results are some of their operands' entries."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument
from srcad.rules.families.intrinsics import plainly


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
