"""Variables, affine integer expressions, and what can be proved about their values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from srcad.compiler.backends.native.signatures import LONGEST

DType = np.dtype[Any]
INDEX: DType = np.dtype(np.int64)
FLAG: DType = np.dtype(bool)
DOUBLE: DType = np.dtype(np.float64)
ADDRESS: DType = np.dtype(object)

_serials = itertools.count()


def next_serial() -> int:
    """A number above the `serial` of every variable and buffer made so far."""
    return next(_serials)


class Linear:
    """The arithmetic of indices. Results are canonical, so `==` compares their values."""

    __slots__ = ()

    def __add__(self, other: Index) -> Index:
        if type(other) is int:
            return _ordered(terms_of(self), offset_of(self) + other)
        terms = dict(terms_of(self))
        for variable, factor in terms_of(other):
            terms[variable] = terms.get(variable, 0) + factor
        return affine(terms.items(), offset_of(self) + offset_of(other))

    def __mul__(self, scale: int) -> Index:
        terms = tuple([(variable, factor * scale) for variable, factor in terms_of(self)])
        return _ordered(terms, offset_of(self) * scale) if scale else 0

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


class Var(Linear):
    """A scalar that is assigned once. Its bounds are inclusive, and name only older variables."""

    __slots__ = ("dtype", "highs", "lows", "serial")

    def __init__(
        self, dtype: DType = INDEX, lows: tuple[Index, ...] = (), highs: tuple[Index, ...] = ()
    ) -> None:
        self.dtype = dtype
        self.lows = lows
        self.highs = highs
        self.serial = next_serial()

    def __repr__(self) -> str:
        return f"v{self.serial}"


@dataclass(frozen=True, slots=True)
class Affine(Linear):
    """A sum of multiples of integer variables, oldest first, and a constant."""

    terms: tuple[tuple[Var, int], ...]
    offset: int


@dataclass(frozen=True, slots=True)
class Const:
    """A constant of any dtype but int64, whose constants are plain ints."""

    dtype: DType
    bits: bytes

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


Index = int | Var | Affine
Atom = Index | Const


def constant(value: Any, dtype: DType) -> Atom:
    with np.errstate(all="ignore"):
        number = np.asarray(value).astype(dtype)
    return int(number) if dtype == INDEX else Const(dtype, number.tobytes())


TRUE = constant(True, FLAG)
FALSE = constant(False, FLAG)


def dtype_of(atom: Atom) -> DType:
    return atom.dtype if isinstance(atom, Var | Const) else INDEX


def real_dtype(dtype: DType) -> DType:
    """That of a complex number's parts; any other dtype as it is."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def known(atom: object) -> Any:
    """The value of a constant, and None for anything else."""
    if isinstance(atom, Const):
        return atom.value
    return atom if isinstance(atom, int) else None


def terms_of(atom: object) -> tuple[tuple[Var, int], ...]:
    if isinstance(atom, Var):
        return ((atom, 1),)
    return atom.terms if isinstance(atom, Affine) else ()


def offset_of(index: object) -> int:
    if isinstance(index, Affine):
        return index.offset
    return index if isinstance(index, int) else 0


def _age(term: tuple[Var, int]) -> int:
    return term[0].serial


def affine(terms: Iterable[tuple[Var, int]], offset: int) -> Index:
    return _ordered(tuple(sorted([term for term in terms if term[1]], key=_age)), offset)


def _ordered(terms: tuple[tuple[Var, int], ...], offset: int) -> Index:
    if not terms:
        return offset
    if len(terms) == 1 and terms[0][1] == 1 and not offset:
        return terms[0][0]
    return Affine(terms, offset)


def variables_in(atoms: Iterable[Atom]) -> list[Var]:
    return [variable for atom in atoms for variable, _ in terms_of(atom)]


def newest(atoms: Iterable[Atom]) -> int:
    """The serial of the newest variable in these; -1 if they are all constant."""
    return max((variable.serial for variable in variables_in(atoms)), default=-1)


def coefficient(index: Index, variable: Var) -> int:
    return next((factor for own, factor in terms_of(index) if own is variable), 0)


def substitute(atom: Any, values: Mapping[Var, Any]) -> Any:
    if isinstance(atom, Var):
        return values.get(atom, atom)
    if isinstance(atom, Affine) and any(variable in values for variable, _ in atom.terms):
        return sum((values.get(own, own) * factor for own, factor in atom.terms), atom.offset)
    return atom


def length_variable(longest: float = LONGEST) -> Var:
    return Var(INDEX, (0,), (int(min(longest, LONGEST)),))


def counter(count: Index) -> Var:
    """A variable that takes the values of `range(count)`."""
    return Var(INDEX, (0,), (count - 1,))


def lowest(index: Index, effort: int = 5) -> float:
    """A lower bound, found by replacing the newest variable by its own bounds until none is left.

    `effort` limits how often more than one bound is tried, which would take exponential time.
    """
    if isinstance(index, int):
        return index
    terms = terms_of(index)
    variable, factor = terms[-1]
    bounds = variable.lows if factor > 0 else variable.highs
    if len(bounds) > 1:
        bounds, effort = (bounds if effort else bounds[:1]), max(effort - 1, 0)
    rest = _ordered(terms[:-1], offset_of(index))
    return max((lowest(rest + bound * factor, effort) for bound in bounds), default=-math.inf)


def highest(index: Index) -> float:
    return -lowest(-index)


def at_most(small: Index, large: Index) -> bool:
    """Whether `small <= large` is certain."""
    return lowest(large - small) >= 0


def largest_size(shape: Iterable[Index]) -> float:
    """An upper bound on the number of entries; it may be infinite."""
    lengths = [max(highest(length), 0) for length in shape]
    return math.prod(lengths) if all(lengths) else 0


def is_static(indices: Iterable[Atom]) -> bool:
    return all(isinstance(index, int) for index in indices)
