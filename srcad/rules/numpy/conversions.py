"""Copying and converting: numbers and lists to arrays, arrays to other dtypes, and back."""

import enum
from typing import Any

import numpy as np

from srcad.kinds import Array, Kind
from srcad.rules import layouts, shapes
from srcad.rules.declare import composite, linear
from srcad.rules.entry import Complex, UnhandledArgument, View
from srcad.rules.variants import unusual_calls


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


@composite(np.ndarray.__array__)
def array_method(a: Any, dtype: Any = None, /, *, copy: bool | None = None) -> Any:
    return np.asarray(a, dtype, copy=copy)
