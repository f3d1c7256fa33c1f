"""Finds BLAS and LAPACK: first the copy that NumPy has loaded, then SciPy's.

Only the Fortran interface is used. It takes integers by address, so on a little-endian machine a
64-bit integer serves libraries of either width.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from pathlib import Path

import numpy as np

from srcad.compiler.backends.native.support.cpython import capsule_name, capsule_pointer
from srcad.compiler.backends.native.support.emit import (
    I8,
    PTR,
    VOID,
    Builder,
    Value,
    call,
    coerce,
    stack_array,
)
from srcad.compiler.backends.native.support.symbols import symbol_family
from srcad.datatypes import dataclass

_BLAS = ("gemm", "gemv")
_LAPACK = ("getrf", "getrs", "potrf")
# How libraries spell a routine's name, and the bits in their integers.
_SPELLINGS = (
    ("scipy_{}_64_", 64),
    ("{}_64_", 64),
    ("{}$NEWLAPACK$ILP64", 64),
    ("scipy_{}_", 32),
    ("{}$NEWLAPACK", 32),
    ("{}_", 32),
)
# A library with narrow integers takes no length or stride beyond this.
LARGEST_LENGTH = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Provider:
    addresses: dict[str, int]
    integer_bits: int


def _names(routines: tuple[str, ...]) -> list[str]:
    return [precision + routine for precision in "ds" for routine in routines]


def _numpy_libraries() -> list[str]:
    # A module's handle also finds the symbols of what it links to, except on Windows.
    bundled = Path(np.__file__).parent.with_name("numpy.libs").glob("*openblas*.dll")
    return [str(importlib.import_module("numpy.linalg._umath_linalg").__file__), *map(str, bundled)]


def from_numpy() -> Provider | None:
    for path in _numpy_libraries():
        for spelling, bits in _SPELLINGS:
            try:
                library = ctypes.CDLL(path)
                found = {name: library[spelling.format(name)] for name in _names(_BLAS + _LAPACK)}
            except (OSError, AttributeError):
                continue
            pointers = {name: ctypes.cast(found[name], ctypes.c_void_p) for name in found}
            return Provider({name: pointers[name].value or 0 for name in pointers}, bits)
    return None


def from_scipy() -> Provider | None:
    addresses: dict[str, int] = {}
    try:
        for module, routines in (("cython_blas", _BLAS), ("cython_lapack", _LAPACK)):
            capsules = importlib.import_module(f"scipy.linalg.{module}").__pyx_capi__
            addresses |= {name: capsule_pointer(capsules[name]) for name in _names(routines)}
    except (ImportError, AttributeError, KeyError):
        return None
    bits = integer_bits(capsule_name(capsules["dgetrf"]).decode())
    return None if bits is None else Provider(addresses, bits)


def integer_bits(signature: str) -> int | None:
    """The width of the first parameter in a C signature; None if its type does not tell."""
    first = signature.partition("(")[2].partition("*")[0].strip()
    return {"int": 32, "int32_t": 32, "int64_t": 64, "npy_int64": 64}.get(first)


@functools.cache
def provider() -> Provider | None:
    return (from_numpy() or from_scipy()) if sys.byteorder == "little" else None


def variant() -> str:
    """What code that calls BLAS depends on."""
    found = provider()
    return f"integers of {found.integer_bits} bits" if found else "no BLAS"


def _address(name: str) -> int:
    found = provider()
    assert found is not None
    return found.addresses[name]


_PREFIX = symbol_family(__name__, "blas", _address)


def fortran(builder: Builder, name: str, *arguments: Value) -> None:
    """Calls a routine such as "dgemm". Numbers and letters (a str, or an i8) go by address."""
    values = [I8(ord(item)) if isinstance(item, str) else coerce(item) for item in arguments]
    addresses = [
        value if value.type == PTR else stack_array(builder, [value], value.type)
        for value in values
    ]
    letter_lengths = [1 for value in values if value.type == I8]
    call(builder, _PREFIX + name, VOID, *addresses, *letter_lengths)
