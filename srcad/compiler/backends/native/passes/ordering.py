"""What a statement touches, and which others it may therefore move past."""

from __future__ import annotations

from collections.abc import Iterable

from srcad.compiler.affine.forms import INDEX, Var, substitute
from srcad.compiler.backends.native.loops.dependence import Access, accesses_in
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    Check,
    Commit,
    Invoke,
    Let,
    Statement,
    While,
    defined_by,
    locals_of,
    used_by,
    walk,
)
from srcad.datatypes import dataclass

# How many statements back a pass looks for a kernel's partner, so that its time stays linear.
WINDOW = 400


@dataclass(slots=True)
class Item:
    """A statement, with all that it and its bodies do."""

    statement: Statement
    # By the buffers whose memory they may touch.
    accesses: dict[Buffer, set[Access]]
    reads: set[Buffer]
    writes: set[Buffer]
    uses: set[Var]
    # The integers that it makes, on which its subscripts may depend.
    indices: set[Var]
    guards: bool
    is_barrier: bool

    @staticmethod
    def of(statement: Statement) -> Item:
        if type(statement) is Let:  # Most are, and each pass of fusion looks at them all.
            uses, made = set(used_by(statement)), indices_in([statement])
            return Item(statement, {}, set(), set(), uses, made, False, False)
        inner, accesses = list(walk([statement])), set(accesses_in([statement]))
        return Item(
            statement,
            by_owner(accesses, {}),
            {owner for access in accesses if not access.writes for owner in access.buffer.owners()},
            {owner for access in accesses if access.writes for owner in access.buffer.owners()},
            {variable for s in inner for variable in used_by(s)},
            indices_in([statement]),
            any(isinstance(s, Check) and s.guards for s in inner),
            isinstance(statement, Commit | While)
            or any(isinstance(s, Invoke) and s.has_effect for s in inner),
        )

    def accesses_to(self, owners: set[Buffer]) -> set[Access]:
        return {access for owner in owners for access in self.accesses[owner]}

    def needs_guards(self) -> bool:
        is_fixed = isinstance(self.statement, Allocate) and isinstance(self.statement.size, int)
        return not (is_fixed or isinstance(self.statement, Let | Check))


def by_owner(
    accesses: Iterable[Access], known: dict[Buffer, set[Access]]
) -> dict[Buffer, set[Access]]:
    for access in accesses:
        for owner in access.buffer.owners():
            known.setdefault(owner, set()).add(access)
    return known


def indices_in(body: list[Statement]) -> set[Var]:
    return {variable for variable in locals_of(body) if variable.dtype == INDEX}


class Followers:
    """The statements that have to stay after some kernel."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.reads: set[Buffer] = set()
        self.writes: set[Buffer] = set()
        self.defined: set[Var] = set()
        self.guards = False

    def add(self, item: Item) -> None:
        self.items.append(item)
        self.reads |= item.reads
        self.writes |= item.writes
        self.defined.update(defined_by(item.statement))
        self.guards |= item.guards

    def hold_back(self, item: Item) -> bool:
        return (self.guards and item.needs_guards()) or not (
            self.writes.isdisjoint(item.reads)
            and self.writes.isdisjoint(item.writes)
            and self.reads.isdisjoint(item.writes)
            and self.defined.isdisjoint(item.uses)
        )


def renamed(access: Access, axes: dict[Var, Var]) -> Access:
    if access.index is None:
        return access
    index = tuple([substitute(subscript, axes) for subscript in access.index])
    return Access(access.buffer, index, access.writes, access.combine)
