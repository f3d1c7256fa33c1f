"""Kinds: what the compiler knows of a value without knowing the value.

A kind holds no lengths, so the same Python code serves arrays of many lengths.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad.datatypes import dataclass


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number. `python` is True for a builtin, False for a NumPy scalar, None for either."""

    dtype: np.dtype[Any]
    python: bool | None = False
    # A variable that began as an int and went on to hold floats may still be that int.
    may_be_int: bool = False

    @property
    def ndim(self) -> int:
        return 0

    def __str__(self) -> str:
        return _BUILTINS[self.dtype.kind].__name__ if self.python else str(self.dtype)


@dataclass(frozen=True, slots=True)
class Array:
    """An exact `np.ndarray`. `contiguous` is True only where C order is certain."""

    dtype: np.dtype[Any]
    ndim: int
    contiguous: bool = False

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(':' * self.ndim) or '()'}]"


@dataclass(frozen=True, slots=True)
class Stack:
    """A private Python list whose items have one kind: a tape, or a list the user appends to."""

    item: Kind

    def __str__(self) -> str:
        return f"list[{self.item}]"


@dataclass(frozen=True, slots=True)
class Opaque:
    """An object that holds no derivative, such as a string or a random generator."""

    type: type

    def __str__(self) -> str:
        return self.type.__name__


Numeric = Scalar | Array
Kind = Scalar | Array | Stack | Opaque

BOOL = Scalar(np.dtype(bool), True)
INT = Scalar(np.dtype(np.int64), True)
FLOAT = Scalar(np.dtype(np.float64), True)
COMPLEX = Scalar(np.dtype(np.complex128), True)

# `match` goes by this flag of the type, which NumPy sets since version 2.5.
ARRAYS_ARE_SEQUENCES = bool(np.ndarray.__flags__ & 1 << 5)

_BUILTINS: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
_BUILTIN_KINDS: dict[type, Scalar] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}


def kind_of(value: object) -> Numeric | None:
    """The kind of a plain number or array; None for anything else, subclasses included."""
    if (builtin := _BUILTIN_KINDS.get(type(value))) is not None:
        return builtin
    if type(value) is np.ndarray:
        if value.dtype.kind in "biufc" and value.dtype.isnative:
            return Array(value.dtype, value.ndim, value.flags.c_contiguous)
        return None
    if isinstance(value, np.generic) and type(value) is value.dtype.type:
        return Scalar(value.dtype) if value.dtype.kind in "biufc" else None
    return None


def is_heap_type(cls: type) -> bool:
    """Whether the class was made at run time, as every class written in Python is."""
    return bool(cls.__flags__ & 1 << 9)


def is_inexact(kind: Kind | None) -> bool:
    """Whether values of this kind can carry a derivative."""
    if type(kind) is Scalar or type(kind) is Array:
        return kind.dtype.kind in "fc"
    return type(kind) is Stack and is_inexact(kind.item)


def is_complex(kind: Kind | None) -> bool:
    return (type(kind) is Scalar or type(kind) is Array) and kind.dtype.kind == "c"


def is_boolean(kind: Kind | None) -> bool:
    return (type(kind) is Scalar or type(kind) is Array) and kind.dtype.kind == "b"


def is_integer(kind: Kind | None) -> bool:
    """Whether this is an integer scalar, fit to be an index."""
    return type(kind) is Scalar and kind.dtype.kind in "iu"


def sample(kind: Numeric, length: int = 2) -> Any:
    """A small harmless value of this kind; square matrices are positive definite."""
    if isinstance(kind, Scalar):
        number = kind.dtype.type(0.5 if kind.dtype.kind in "fc" else 1)
        return number.item() if kind.python else number
    array = np.full((length,) * kind.ndim, 0.25 if kind.dtype.kind in "fc" else 1, kind.dtype)
    if kind.ndim >= 2 and kind.dtype.kind in "fc":
        array += np.eye(length, dtype=kind.dtype) / 2
    return array


def join(a: Kind, b: Kind) -> Kind | None:
    """The kind of a variable that holds either; None if no one kind serves both.

    A builtin number gives way to the other scalar, so `total = 0` may go on to hold floats.
    """
    if a == b:
        return a
    if isinstance(a, Array) and isinstance(b, Array):
        return Array(a.dtype, a.ndim) if (a.dtype, a.ndim) == (b.dtype, b.ndim) else None
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        if a.dtype == b.dtype:
            python = a.python if a.python == b.python else None
            return Scalar(a.dtype, python, a.may_be_int or b.may_be_int)
        for weak, strong in ((a, b), (b, a)):
            widens = weak.dtype.kind + strong.dtype.kind in ("if", "ic", "ff", "fc")
            if widens and (weak.python or (weak.python is None and weak.dtype.kind == "i")):
                was_int = weak.dtype.kind == "i" or weak.may_be_int or strong.may_be_int
                return Scalar(strong.dtype, None, was_int)
    return None
