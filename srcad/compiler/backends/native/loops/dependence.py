"""Which statements touch the same memory, and whether their order matters."""

from collections.abc import Iterable, Iterator, Sequence

from srcad.compiler.affine.bounds import lowest
from srcad.compiler.affine.dependence import NEVER, distance_along
from srcad.compiler.affine.forms import Var, substitute
from srcad.compiler.backends.native.loops.nodes import (
    Address,
    Allocate,
    Buffer,
    Invoke,
    Let,
    Load,
    Reserve,
    Role,
    Statement,
    Store,
    Subscripts,
    walk,
)
from srcad.datatypes import dataclass


@dataclass(frozen=True, slots=True)
class Access:
    buffer: Buffer
    index: Subscripts | None  # None if it may be anywhere
    writes: bool
    combine: str | None = None


def accesses_of(statement: Statement) -> Iterator[Access]:
    """What a statement touches itself, not counting its bodies."""
    match statement:
        case Load():
            yield Access(statement.buffer, statement.index, False)
        case Store():
            yield Access(statement.buffer, statement.index, True, statement.combine)
        case Address():
            yield Access(statement.buffer, None, False)
        case Allocate() | Reserve():
            yield Access(statement.buffer, None, True)
        case Invoke():
            yield from (Access(buffer, None, False) for buffer in statement.reads)
            yield from (Access(buffer, None, True) for buffer in statement.writes)


def accesses_in(body: list[Statement]) -> list[Access]:
    return [access for s in walk(body) if type(s) is not Let for access in accesses_of(s)]


def written_in(body: list[Statement]) -> set[Buffer]:
    written = {access.buffer for access in accesses_in(body) if access.writes}
    return {owner for buffer in written for owner in buffer.owners()}


def may_overlap(a: Buffer, b: Buffer) -> bool:
    """Whether writing to one may change the other."""
    if a is b:
        return True
    if a.rotation is not None and a.rotation is b.rotation:
        return False
    if Role.FOREIGN in (a.role, b.role):
        return False
    return not set(a.owners()).isdisjoint(b.owners())


def never_equal(first: Subscripts, second: Subscripts) -> bool:
    gaps = (a - b for a, b in zip(first, second, strict=True) if a is not b)
    return any(lowest(gap) > 0 or lowest(-gap) > 0 for gap in gaps)


class Box:
    """The points of a loop nest, and the variables whose values differ between them."""

    def __init__(self, axes: Sequence[Var], varying: Iterable[Var]) -> None:
        self.axes = axes
        self.varying = {*axes, *varying}
        # The same variables at a second point. Only the axes keep their bounds.
        self.elsewhere = {variable: Var(variable.dtype) for variable in self.varying}
        self.elsewhere.update({axis: Var(axis.dtype, axis.lows, axis.highs) for axis in axes})

    def independent(self, first: Iterable[Access], second: Iterable[Access]) -> bool:
        """Whether one of `first` and one of `second` can conflict only at the same point."""
        by_owner: dict[Buffer, list[Access]] = {}
        for access in set(second):
            for owner in access.buffer.owners():
                by_owner.setdefault(owner, []).append(access)
        return all(
            self._commute(access, other)
            for access in set(first)
            for owner in access.buffer.owners()
            for other in by_owner.get(owner, ())
            if access.writes or other.writes
        )

    def _commute(self, a: Access, b: Access) -> bool:
        if not may_overlap(a.buffer, b.buffer):
            return True
        if a.buffer is not b.buffer or a.index is None or b.index is None:
            return False
        if a.combine is not None and a.combine == b.combine:
            return True
        varies = self.varying.__contains__
        distances = [distance_along(a.index, b.index, axis, varies) for axis in self.axes]
        if NEVER in distances or all(passes == 0 for passes in distances):
            return True
        return never_equal(a.index, tuple(substitute(j, self.elsewhere) for j in b.index))
