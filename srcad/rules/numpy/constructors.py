"""New arrays of a given shape, filled with constants or with one value."""

from typing import Any

import numpy as np

from srcad.kinds import INT, Array, Kind
from srcad.rules import layouts, shapes
from srcad.rules.declare import composite, zero_gradient
from srcad.rules.entry import View


def _new_kind(shape: Any, dtype: Any = None, order: Any = "C", **options: Any) -> Kind | None:
    return layouts.of_dtype(dtype, layouts.rank(shape), order == "C")


def _like_kind(
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    **options: Any,
) -> Kind | None:
    kind = layouts.numeric(a)
    if kind is None:
        return None
    ndim = kind.ndim if shape is None else layouts.rank(shape)
    follows_c = order == "K" and (not isinstance(kind, Array) or kind.contiguous)
    contiguous = order == "C" or follows_c or ndim == 1
    return layouts.of_dtype(kind.dtype if dtype is None else dtype, ndim, contiguous)


def _indices_kind(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    ndim = layouts.rank(dimensions)
    if ndim is None:
        return None
    return (layouts.of_dtype(dtype, ndim),) * ndim if sparse else layouts.of_dtype(dtype, ndim + 1)


zero_gradient(np.zeros, np.ones, np.empty, result=_new_kind, shape=shapes.given)
zero_gradient(np.zeros_like, np.ones_like, np.empty_like, result=_like_kind, shape=layouts.like)
zero_gradient(np.indices, result=_indices_kind)
zero_gradient(np.eye, np.tri, shape=layouts.rectangle)
zero_gradient(np.identity, shape=layouts.square)
zero_gradient(np.diag_indices, np.diag_indices_from, np.mask_indices)
zero_gradient(np.tril_indices, np.triu_indices, np.tril_indices_from, np.triu_indices_from)
zero_gradient(np.ix_, view=View.MAYBE)
zero_gradient(np.bartlett, np.blackman, np.hamming, np.hanning)


@composite(np.ndarray, result=layouts.unknown)
def ndarray(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return np.empty(shape, dtype) if order is None else np.empty(shape, dtype, order)


@composite(np.full, result=layouts.unknown)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    if dtype is None:
        dtype = np.asarray(fill_value).dtype
    filled = np.empty(shape, dtype) if order == "C" else np.empty(shape, dtype, order)
    filled[...] = fill_value
    return filled


@composite(np.full_like, result=layouts.unknown)
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    filled = np.empty_like(a, *args, **kwargs)
    filled[...] = fill_value
    return filled


def _common_shape_kind(*lengths: Any) -> Any:
    ranks = [layouts.rank(shape) for shape in lengths]
    return None if None in ranks else (INT,) * max([0, *filter(None, ranks)])


zero_gradient(np.broadcast_shapes, result=_common_shape_kind)
