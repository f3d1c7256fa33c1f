"""The sums, products and moments that skip NaN."""

from typing import Any

import numpy as np

from srcad.rules.declare import composite


def _nan_as(a: Any, fill: int) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), fill, a) if a.dtype.kind in "fc" else a


@composite(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sum(_nan_as(a, 0), axis, dtype, **options)


@composite(np.nanprod)
def nanprod(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.prod(_nan_as(a, 1), axis, dtype, **options)


@composite(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(_nan_as(a, 0), axis, dtype)


@composite(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumprod(_nan_as(a, 1), axis, dtype)


def _over_numbers(reduce: Any, a: Any, axis: Any, dtype: Any, where: Any, options: Any) -> Any:
    present = ~np.isnan(a)
    included = present if where is True else present & where
    return reduce(_nan_as(a, 0), axis, dtype, where=included, **options)


@composite(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Any:
    return _over_numbers(np.mean, a, axis, dtype, where, options)


@composite(np.nanvar)
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Any:
    return _over_numbers(np.var, a, axis, dtype, where, options)


@composite(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Any:
    return _over_numbers(np.std, a, axis, dtype, where, options)
