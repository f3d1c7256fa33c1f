"""Finds C functions in NumPy and SciPy: the inner loops of ufuncs, and the sorts of a dtype.

Both are read from structures of NumPy's public C interface, whose layouts its ABI fixes.
"""

import ctypes
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.compiler.backends.native.support.cpython import HEADER, numpy_function
from srcad.compiler.backends.native.support.symbols import symbol_family

_HOMES = ("numpy", "numpy.fft._pocketfft_umath", "numpy.linalg._umath_linalg", "scipy.special")
# In `PyArray_ArrFuncs`, 21 casts and 12 other functions precede three sorts and three argsorts.
_SORTS = {"sort": 33, "stable_sort": 35, "argsort": 36, "stable_argsort": 38}


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, after the header that every object has."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


# For each loop in use: its function, and the last argument that it takes.
_loops: dict[str, Any] = {}


def loop_symbol(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> str | None:
    """The name of two words that hold a loop's function and its data; None if there is no loop."""
    name = ufunc.__name__
    home = next((h for h in _HOMES if getattr(sys.modules.get(h), name, None) is ufunc), None)
    if home is None or _find_loop(ufunc, dtypes) is None:
        return None
    return f"{_LOOP}{home}.{name}.{''.join(dtype.char for dtype in dtypes).replace('?', '_')}"


def _find_loop(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> tuple[int, int] | None:
    fields = _Ufunc.from_address(id(ufunc) + HEADER)
    if (fields.nin, fields.nout) != (ufunc.nin, ufunc.nout) or not fields.functions:
        return None
    for position, types in enumerate(ufunc.types):
        if [*map(np.dtype, types.replace("->", ""))] == [*dtypes] and fields.functions[position]:
            return fields.functions[position], (fields.data and fields.data[position]) or 0
    return None


def _loop_address(member: str) -> int:
    home, name, types = member.rsplit(".", 2)
    ufunc = getattr(importlib.import_module(home), name)
    found = _find_loop(ufunc, [*map(np.dtype, types.replace("_", "?"))])
    if found is None:
        raise LookupError(member)
    _loops[member] = (ctypes.c_void_p * 2)(*found)
    return ctypes.addressof(_loops[member])


def sort_symbol(name: str, dtype: np.dtype[Any]) -> str | None:
    """`int sort(data, length, NULL)`, or `int argsort(data, order, length, NULL)`; 0 is success."""
    member = f"{name}.{dtype.name}"
    return _SORT + member if _sort_address(member) else None


def _sort_address(member: str) -> int:
    name, dtype = member.split(".")
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)
    functions = prototype(numpy_function("_PyDataType_GetArrFuncs"))(np.dtype(dtype))
    return int(functions[_SORTS[name]] or 0)


_LOOP = symbol_family(__name__, "loop", _loop_address)
_SORT = symbol_family(__name__, "sort", _sort_address)
