"""Merges kernels over the same box that touch the same entries, so each is fetched once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from srcad.compiler.affine.forms import INDEX, Var, substitute, variables_in
from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.dependence import Access, Box, accesses_in
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    Check,
    Commit,
    Invoke,
    Kernel,
    Let,
    Statement,
    While,
    bodies_of,
    defined_by,
    locals_of,
    used_by,
    walk,
)

_LONGEST_BODY = 600
# How far back to look for a partner, in statements and in kernels of the right shape.
_WINDOW, _CANDIDATES = 400, 8


@dataclass(slots=True)
class _Item:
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
    def of(statement: Statement) -> _Item:
        inner, accesses = list(walk([statement])), set(accesses_in([statement]))
        return _Item(
            statement,
            _by_owner(accesses, {}),
            {owner for access in accesses if not access.writes for owner in access.buffer.owners()},
            {owner for access in accesses if access.writes for owner in access.buffer.owners()},
            {variable for s in inner for variable in used_by(s)},
            _indices_in([statement]),
            any(isinstance(s, Check) and s.guards for s in inner),
            isinstance(statement, Commit | While)
            or any(isinstance(s, Invoke) and s.has_effect for s in inner),
        )

    def accesses_to(self, owners: set[Buffer]) -> set[Access]:
        return {access for owner in owners for access in self.accesses[owner]}

    def needs_guards(self) -> bool:
        is_fixed = isinstance(self.statement, Allocate) and isinstance(self.statement.size, int)
        return not (is_fixed or isinstance(self.statement, Let | Check))


def _by_owner(
    accesses: Iterable[Access], known: dict[Buffer, set[Access]]
) -> dict[Buffer, set[Access]]:
    for access in accesses:
        for owner in access.buffer.owners():
            known.setdefault(owner, set()).add(access)
    return known


def _indices_in(body: list[Statement]) -> set[Var]:
    return {variable for variable in locals_of(body) if variable.dtype == INDEX}


class _Followers:
    """The statements that have to stay after some kernel."""

    def __init__(self) -> None:
        self.items: list[_Item] = []
        self.reads: set[Buffer] = set()
        self.writes: set[Buffer] = set()
        self.defined: set[Var] = set()
        self.guards = False

    def add(self, item: _Item) -> None:
        self.items.append(item)
        self.reads |= item.reads
        self.writes |= item.writes
        self.defined.update(defined_by(item.statement))
        self.guards |= item.guards

    def hold_back(self, item: _Item) -> bool:
        return (self.guards and item.needs_guards()) or not (
            self.writes.isdisjoint(item.reads)
            and self.writes.isdisjoint(item.writes)
            and self.reads.isdisjoint(item.writes)
            and self.defined.isdisjoint(item.uses)
        )


def fuse(body: list[Statement]) -> None:
    for statement in body:
        if not isinstance(statement, Kernel):
            for inner in bodies_of(statement):
                fuse(inner)
    if sum(isinstance(statement, Kernel) for statement in body) > 1:
        items: list[_Item] = []
        for statement in body:
            _append(items, _Item.of(statement))
        body[:] = [item.statement for item in items]


def _append(items: list[_Item], item: _Item) -> None:
    later: list[_Item] = []
    while isinstance(item.statement, Kernel) and (merged := _merge_with_earlier(items, item)):
        item, later = merged[0], merged[1] + later
    items += [item, *later]


def _merge_with_earlier(items: list[_Item], second: _Item) -> tuple[_Item, list[_Item]] | None:
    """Takes a partner out of `items`. Returns the merged kernel, and what has to follow it."""
    for position, axes in itertools.islice(_partners(items, second), _CANDIDATES):
        first = items[position]
        with_first, followers, free = _Followers(), _Followers(), []
        with_first.add(first)
        for item in items[position + 1 :]:
            if with_first.hold_back(item):
                with_first.add(item)
                followers.add(item)
                if followers.hold_back(second):
                    break
            else:
                free.append(item)
        else:
            items[position:] = free
            return _merged(first, second, axes), followers.items
    return None


def _partners(items: list[_Item], second: _Item) -> Iterator[tuple[int, dict[Var, Var]]]:
    """Earlier kernels that could share a loop with this one, and how their axes would pair up."""
    kernel = second.statement
    assert isinstance(kernel, Kernel)
    touched, lengths = second.reads | second.writes, set(kernel.extents)
    for position in range(len(items) - 1, max(len(items) - _WINDOW, 0) - 1, -1):
        first, other = items[position], items[position].statement
        if first.is_barrier:
            return
        if type(other) is not Kernel or (
            touched.isdisjoint(first.reads) and touched.isdisjoint(first.writes)
        ):
            continue
        if len(other.body) + len(kernel.body) > _LONGEST_BODY or set(other.extents) != lengths:
            continue
        common = (touched & first.reads) | (touched & first.writes)
        earlier, later = (each.accesses_to(common) for each in (first, second))
        for axes in _pairings(other, kernel):
            moved = {_renamed(access, axes) for access in later}
            if not _share(earlier, moved, other):
                continue
            if Box(other.axes, first.indices | second.indices).independent(earlier, moved):
                yield position, axes
                break


def _pairings(first: Kernel, second: Kernel) -> Iterator[dict[Var, Var]]:
    count = len(first.axes)
    if count == len(second.axes):
        orders = itertools.permutations(range(count)) if count <= 3 else [tuple(range(count))]
        for order in orders:
            if tuple(first.extents[k] for k in order) == second.extents:
                yield dict(zip(second.axes, [first.axes[k] for k in order], strict=True))


def _renamed(access: Access, axes: dict[Var, Var]) -> Access:
    if access.index is None:
        return access
    index = tuple([substitute(subscript, axes) for subscript in access.index])
    return Access(access.buffer, index, access.writes, access.combine)


def _share(first: set[Access], second: set[Access], kernel: Kernel) -> bool:
    """Whether both touch some entry that changes from point to point."""
    common = {(a.buffer, a.index) for a in first} & {(b.buffer, b.index) for b in second}
    return any(set(variables_in(index or ())) & set(kernel.axes) for _, index in common)


def _merged(first: _Item, second: _Item, axes: dict[Var, Var]) -> _Item:
    kernel, other = first.statement, second.statement
    assert isinstance(kernel, Kernel) and isinstance(other, Kernel)
    added = Copier(axes).body(other.body)
    return _Item(
        Kernel(kernel.axes, kernel.extents, kernel.body + added),
        _by_owner(accesses_in(added), first.accesses),
        first.reads | second.reads,
        first.writes | second.writes,
        first.uses | second.uses,
        first.indices | _indices_in(added),
        first.guards or second.guards,
        False,
    )
