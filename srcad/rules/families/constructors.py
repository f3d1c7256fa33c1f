"""Making arrays: from nothing, from numbers and lists, and from other arrays."""

import enum
from typing import Any

import numpy as np

from srcad.kinds import INT, Array, Kind
from srcad.rules import layouts, shapes
from srcad.rules.axes import laid_along
from srcad.rules.declare import composite, explicit, linear, zero_gradient
from srcad.rules.entry import Complex, UnhandledArgument, View
from srcad.rules.variants import unusual_calls
from srcad.runtime import chain, unbroadcast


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


@linear(np.array, sequence=True, shape=layouts.nested, complex=Complex.HANDLED)
def array(g: Any, out: Any, object: Any, dtype: Any = None, *, order: Any = "K") -> Any:
    return g


# SciPy still passes the members of NumPy's old enumeration.
_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


@unusual_calls(np.array)
def array_or_alias(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if subok:
        _require_base_class(object)
    if isinstance(copy, enum.Enum):
        copy = _COPY_MODES[copy.name]
    if order == "C" and copy is None and np.ndim(object) > 0:
        object = np.ascontiguousarray(np.asarray(object, dtype))
    elif copy or not _conforms(object, dtype, order):
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        if order is not None and order != "K":
            object = np.array(object, dtype, order=order)
        else:
            object = np.array(object) if dtype is None else np.array(object, dtype)
    return object[(None,) * (ndmin - object.ndim)] if object.ndim < ndmin else object


def _require_base_class(a: Any) -> None:
    if isinstance(a, np.ndarray) and type(a) is not np.ndarray:
        raise UnhandledArgument(f"it would keep the array subclass {type(a).__name__}")


def _conforms(a: Any, dtype: Any, order: Any) -> Any:
    """Whether NumPy hands back `a` itself, rather than a copy with this dtype and order."""
    if type(a) is not np.ndarray or (dtype is not None and a.dtype != dtype):
        return False
    if order == "C" or order == "c":
        return a.flags.c_contiguous
    if order == "F" or order == "f":
        return a.flags.f_contiguous
    return True


@composite(np.asarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return array_or_alias(a, dtype, copy=copy, order=order)


@composite(np.asanyarray)
def asanyarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return array_or_alias(a, dtype, copy=copy, order=order, subok=True)


def _contiguous_kind(a: Any) -> Kind | None:
    kind = layouts.numeric(a)
    return None if kind is None else Array(kind.dtype, max(kind.ndim, 1), True)


@linear(
    np.ascontiguousarray, view=View.IF_CONTIGUOUS, result=_contiguous_kind, complex=Complex.HANDLED
)
def ascontiguousarray(g: Any, out: Any, a: Any) -> Any:
    return g if np.ndim(a) else g[0]


@unusual_calls(np.ascontiguousarray)
def contiguous_in_dtype(a: Any, dtype: Any = None) -> Any:
    return np.ascontiguousarray(np.asarray(a, dtype))


@composite(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array_or_alias(a, dtype, copy=None, order="F", ndmin=1)


@composite(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = np.asarray(a, dtype, order)
    if not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


@linear(np.copy, np.ndarray.copy, shape=shapes.same, complex=Complex.HANDLED, total=True)
def copy(g: Any, out: Any, a: Any, order: str = "K", subok: bool = False) -> Any:
    return g


@composite(np.ndarray.__copy__)
def shallow_copy(a: Any) -> Any:
    return a.copy("K")


@composite(np.ndarray.__deepcopy__)
def deep_copy(a: Any, memo: Any) -> Any:
    return a.copy("K")


@composite(np.ndarray.astype)
def astype_method(
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if casting != "unsafe" and not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    if not isinstance(a, np.ndarray):
        return np.dtype(dtype).type(a)
    return array_or_alias(a, np.dtype(dtype), copy=True if copy else None, order=order, subok=subok)


@composite(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)


@composite(np.ndarray.item)
def item(a: Any, *index: Any) -> Any:
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    if len(index) == 0:
        return _builtin(np.reshape(a, ())[()] if a.ndim else a)
    if len(index) == 1:
        return _builtin(np.ravel(a)[index[0]])
    if len(index) != a.ndim:
        raise ValueError("incorrect number of indices for array")
    return _builtin(a[index])


def _builtin(number: Any) -> Any:
    kind = number.dtype.kind
    if kind == "f":
        return float(number)
    if kind == "c":
        return complex(number)
    if kind == "b":
        return bool(number)
    if kind == "i" or kind == "u":
        return int(number)
    raise UnhandledArgument("the array does not hold numbers")


@composite(np.ndarray.tolist, result=layouts.unknown)
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if a.ndim else _builtin(a)


def _arange_tangent(tangents: Any, out: Any, *bounds: Any, dtype: Any = None) -> Any:
    tangent = np.zeros(out.shape, out.dtype)
    if len(bounds) > 1 and tangents[0] is not None:
        tangent = tangent + tangents[0]
    if len(bounds) > 2 and tangents[2] is not None:
        tangent = tangent + tangents[2] * np.arange(out.shape[0])
    return tangent


@explicit(
    np.arange, jvp=_arange_tangent, operands=None, shape=layouts.counted, complex=Complex.HANDLED
)
def arange(g: Any, out: Any, *bounds: Any, dtype: Any = None) -> Any:
    # The stop only decides how many entries there are.
    if len(bounds) == 1:
        return (None,)
    if len(bounds) == 2:
        return np.sum(g), None
    if len(bounds) == 3:
        return np.sum(g), None, g @ np.arange(g.shape[0])
    return np.sum(g), None, g @ np.arange(g.shape[0]), None


@unusual_calls(np.arange)
def arange_by_keyword(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        return np.arange(0, start, step, dtype=dtype)
    return np.arange(start, stop, step, dtype=dtype)


def _fractions(out: Any, num: Any, endpoint: bool, axis: int) -> Any:
    """How far each entry of `out` is from the start to the stop."""
    return laid_along(np.linspace(0.0, 1.0, num, endpoint), axis, out.ndim)


def _summed(g: Any, bound: Any, axis: int) -> Any:
    return np.sum(g) if np.ndim(bound) == 0 else unbroadcast(np.sum(g, axis=axis), bound.shape)


@linear(np.linspace, operands=2, complex=Complex.HANDLED)
def linspace(
    g: Any,
    out: Any,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    t = _fractions(out, num, endpoint, axis)
    return _summed(g * (1 - t), start, axis), _summed(g * t, stop, axis)


@unusual_calls(np.linspace)
def linspace_and_step(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    points = np.linspace(start, stop, num, endpoint, dtype=dtype, axis=axis)
    if not retstep:
        return points
    intervals = num - 1 if endpoint else num
    return points, (np.subtract(stop, start) / intervals if intervals > 0 else np.nan)


@composite(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if np.ndim(base) > 0:
        ndim = max(np.ndim(start), np.ndim(stop), np.ndim(base))
        start, stop = np.array(start, ndmin=ndim), np.array(stop, ndmin=ndim)
        base = np.expand_dims(np.array(base, ndmin=ndim), axis)
    powers = np.power(base, np.linspace(start, stop, num, endpoint, axis=axis))
    return np.asarray(powers, dtype)


def _geomspace_tangent(
    tangents: Any,
    out: Any,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    first = np.zeros(np.shape(start)) if tangents[0] is None else tangents[0] / start
    last = np.zeros(np.shape(stop)) if tangents[1] is None else tangents[1] / stop
    return chain(np.linspace(first, last, num, endpoint, axis=axis), out)


@explicit(np.geomspace, jvp=_geomspace_tangent, operands=2, complex=Complex.HOLOMORPHIC)
def geomspace(
    g: Any,
    out: Any,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    d_log_start, d_log_stop = linspace(chain(g, out), out, start, stop, num, endpoint, axis=axis)
    return d_log_start / start, d_log_stop / stop


@composite(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing != "xy" and indexing != "ij":
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    n = len(xi)
    axes = [1 - k if indexing == "xy" and n > 1 and k < 2 else k for k in range(n)]
    grids: Any = [
        np.reshape(xi[k], (1,) * axes[k] + (-1,) + (1,) * (n - 1 - axes[k])) for k in range(n)
    ]
    if not sparse:
        shape = tuple([grids[axes[k]].shape[k] for k in range(n)])
        grids = tuple([np.broadcast_to(grid, shape) for grid in grids])
    return tuple([grid.copy() for grid in grids]) if copy else grids


def _common_shape_kind(*lengths: Any) -> Any:
    ranks = [layouts.rank(shape) for shape in lengths]
    return None if None in ranks else (INT,) * max([0, *filter(None, ranks)])


zero_gradient(np.broadcast_shapes, result=_common_shape_kind)
zero_gradient(np.ndarray.__len__)
# They tell how an array lies in memory, which its kind does not.
zero_gradient(np.ndarray.flags, np.isfortran, result=layouts.unknown)


@composite(np.ndarray.__getitem__)
def getitem_method(a: Any, key: Any, /) -> Any:
    return a[key]


@composite(np.ndarray.__array__)
def array_method(a: Any, dtype: Any = None, /, *, copy: bool | None = None) -> Any:
    return np.asarray(a, dtype, copy=copy)
