"""Variables, and sums of multiples of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from srcad.datatypes import dataclass

DType = np.dtype[Any]
INDEX: DType = np.dtype(np.int64)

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


Index = int | Var | Affine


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


def variables_in(atoms: Iterable[object]) -> list[Var]:
    found: list[Var] = []
    for atom in atoms:
        if type(atom) is Var:
            found.append(atom)
        elif type(atom) is Affine:
            found += [variable for variable, _ in atom.terms]
    return found


def newest(atoms: Iterable[object]) -> int:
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
