"""What one version of the machine code assumes of its arguments.

The first version fixes every length, stride and integer. Those that differ in a later call become
`Unknown` in the next version, so the number of versions stays small.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from srcad.compiler.ir import nodes as ir
from srcad.datatypes import dataclass
from srcad.kinds import Array, Scalar

# No array is longer, so sums of a few lengths cannot overflow.
LONGEST = 2**48


@dataclass(frozen=True, slots=True)
class Unknown:
    """An integer in `[low, LONGEST]` that is read on entry. Those of one `name` are equal."""

    name: int
    low: int


@dataclass(frozen=True, slots=True)
class Layout:
    """An array's lengths, and its strides in entries unless it is C-contiguous."""

    shape: tuple[int | Unknown, ...]
    strides: tuple[int | Unknown, ...] | None


# None where nothing is assumed beyond the parameter's kind.
Assumption = Layout | int | Unknown | None
Signature = tuple[Assumption, ...]


def exact_signature(params: Sequence[ir.Value], args: Sequence[Any]) -> Signature | None:
    """None if machine code cannot take these arguments."""
    signature: list[Assumption] = []
    for param, arg in zip(params, args, strict=True):
        kind = param.kind
        if isinstance(kind, Array):
            if not _is_readable(arg, kind):
                return None
            strides = tuple(stride // arg.itemsize for stride in arg.strides)
            signature.append(Layout(arg.shape, None if arg.flags.c_contiguous else strides))
        elif isinstance(kind, Scalar) and kind.dtype == np.int64:
            if not -(2**63) <= int(arg) < 2**63:
                return None
            signature.append(int(arg) if abs(int(arg)) <= LONGEST else None)
        else:
            signature.append(None)
    return tuple(signature)


def _is_readable(arg: Any, kind: Array) -> bool:
    same_kind = type(arg) is np.ndarray and (arg.dtype, arg.ndim) == (kind.dtype, kind.ndim)
    if not (same_kind and arg.flags.aligned and arg.size <= LONGEST):
        return False
    return kind.dtype.kind != "c" or not any(stride % arg.itemsize for stride in arg.strides)


def can_be_written(array: np.ndarray[Any, Any]) -> bool:
    return array.flags.writeable and not _may_overlap_itself(array)


def _may_overlap_itself(array: np.ndarray[Any, Any]) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1:
            if stride < reach:
                return True
            reach += stride * (length - 1)
    return False


def covers(general: Signature, exact: Signature) -> bool:
    """Whether code made for one signature takes the arguments that have the other."""
    bound: dict[Unknown, Any] = {}

    def fits(assumed: Any, actual: Any) -> bool:
        if isinstance(assumed, Layout):
            return fits(assumed.shape, actual.shape) and fits(assumed.strides, actual.strides)
        if isinstance(assumed, tuple):
            return actual is not None and all(map(fits, assumed, actual))
        if isinstance(assumed, Unknown) and actual is not None:
            return bool(actual >= assumed.low and bound.setdefault(assumed, actual) == actual)
        return bool(assumed == actual)

    return fits(general, exact)


def generalized(seen: Sequence[Signature]) -> Signature:
    """The last of these exact signatures, with an unknown wherever the others disagree.

    Unknowns share a name if they have always been equal. A length of 0 or 1 stays fixed, since
    broadcasting depends on it.
    """
    names: dict[tuple[Any, ...], Unknown] = {}

    def merged(history: Sequence[Any], is_length: bool = False) -> int | Unknown:
        latest: int = history[-1]
        if len(set(history)) == 1 or (is_length and latest < 2):
            return latest
        low = 2 if latest >= 2 else -LONGEST
        return names.setdefault(tuple(history), Unknown(len(names), low))

    def assumptions() -> Iterator[Assumption]:
        for history in zip(*seen, strict=True):
            latest = history[-1]
            if not isinstance(latest, Layout):
                yield None if latest is None else merged(history)
                continue
            lengths = zip(*(layout.shape for layout in history), strict=True)
            strided = [layout.strides for layout in history if layout.strides is not None]
            shape = tuple(merged(axis, True) for axis in lengths)
            strides = tuple(map(merged, zip(*strided, strict=True)))
            yield Layout(shape, None if latest.strides is None else strides)

    return tuple(assumptions())
