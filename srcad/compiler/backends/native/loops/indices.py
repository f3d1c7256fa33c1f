"""The scalars of the loop IR: constants, besides variables and affine forms."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from dataclasses import field
from typing import Any

import numpy as np

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import INDEX, DType, Index, Var
from srcad.compiler.backends.native.signatures import LONGEST
from srcad.datatypes import dataclass

FLAG: DType = np.dtype(bool)
DOUBLE: DType = np.dtype(np.float64)
ADDRESS: DType = np.dtype(object)


@dataclass(frozen=True, slots=True)
class Const:
    """A constant of any dtype but int64, whose constants are plain ints."""

    dtype: DType
    bits: bytes
    value: Any = field(compare=False, repr=False)


Atom = Index | Const


def constant(value: Any, dtype: DType) -> Atom:
    if type(value) is float and dtype == DOUBLE:
        return Const(dtype, struct.pack("d", value), np.float64(value))
    with np.errstate(all="ignore"):
        number = np.asarray(value).astype(dtype)
    return int(number) if dtype == INDEX else Const(dtype, number.tobytes(), number.flat[0])


TRUE = constant(True, FLAG)
FALSE = constant(False, FLAG)


def dtype_of(atom: Atom) -> DType:
    return atom.dtype if type(atom) is Var or type(atom) is Const else INDEX


def real_dtype(dtype: DType) -> DType:
    """That of a complex number's parts; any other dtype as it is."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def known(atom: object) -> Any:
    """The value of a constant, and None for anything else."""
    if isinstance(atom, Const):
        return atom.value
    return atom if isinstance(atom, int) else None


def length_variable(longest: float = LONGEST) -> Var:
    return Var(INDEX, (0,), (int(min(longest, LONGEST)),))


def counter(count: Index) -> Var:
    """A variable that takes the values of `range(count)`."""
    return Var(INDEX, (0,), (count - 1,))


def largest_size(shape: Iterable[Index]) -> float:
    """An upper bound on the number of entries; it may be infinite."""
    lengths = [max(highest(length), 0) for length in shape]
    return math.prod(lengths) if all(lengths) else 0


def is_static(indices: Iterable[Atom]) -> bool:
    return all(isinstance(index, int) for index in indices)
