"""Merges kernels over the same box that touch the same entries, so each is fetched once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from srcad.compiler.affine.forms import Var, variables_in
from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.dependence import Access, Box, accesses_in
from srcad.compiler.backends.native.loops.nodes import (
    Kernel,
    Statement,
    bodies_of,
)
from srcad.compiler.backends.native.passes.ordering import (
    WINDOW,
    Followers,
    Item,
    by_owner,
    indices_in,
    renamed,
)

_LONGEST_BODY, _LONGEST_SPELLED = 600, 120
# How far back to look for a partner, in kernels of the right shape.
_CANDIDATES = 8


def fuse(body: list[Statement]) -> None:
    for statement in body:
        if not isinstance(statement, Kernel):
            for inner in bodies_of(statement):
                fuse(inner)
    if sum(isinstance(statement, Kernel) for statement in body) > 1:
        items: list[Item] = []
        for statement in body:
            _append(items, Item.of(statement))
        body[:] = [item.statement for item in items]


def _append(items: list[Item], item: Item) -> None:
    later: list[Item] = []
    if (spelled := _by_columns(items, item)) and (merged := _merge_with_earlier(items, spelled)):
        item, later = merged
    while isinstance(item.statement, Kernel) and (merged := _merge_with_earlier(items, item)):
        item, later = merged[0], merged[1] + later
    items += [item, *later]


def _by_columns(items: list[Item], item: Item) -> Item | None:
    """A kernel with its short axis spelled out, if it reads a matrix that was made so."""
    kernel = item.statement
    if not isinstance(kernel, Kernel) or len(kernel.axes) != 2:
        return None
    height, width = kernel.extents
    if not isinstance(width, int) or width * len(kernel.body) > _LONGEST_SPELLED:
        return None
    makers = (each for each in items[-_CANDIDATES:] if isinstance(each.statement, Kernel))
    columns = Counter(
        access.buffer
        for each in makers
        for access in each.accesses_to(each.writes & item.reads)
        if access.writes and getattr(each.statement, "extents", None) == (height,)
    )
    if width not in columns.values() or not can_be_copied(kernel):
        return None
    body = [s for k in range(width) for s in Copier({kernel.axes[1]: k}).body(kernel.body)]
    return Item.of(Kernel(kernel.axes[:1], (height,), body))


def _merge_with_earlier(items: list[Item], second: Item) -> tuple[Item, list[Item]] | None:
    """Takes a partner out of `items`. Returns the merged kernel, and what has to follow it."""
    for position, axes in itertools.islice(_partners(items, second), _CANDIDATES):
        first = items[position]
        with_first, followers, free = Followers(), Followers(), []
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


def _partners(items: list[Item], second: Item) -> Iterator[tuple[int, dict[Var, Var]]]:
    """Earlier kernels that could share a loop with this one, and how their axes would pair up."""
    kernel = second.statement
    assert isinstance(kernel, Kernel)
    touched, lengths = second.reads | second.writes, set(kernel.extents)
    for position in range(len(items) - 1, max(len(items) - WINDOW, 0) - 1, -1):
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
            moved = {renamed(access, axes) for access in later}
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


def _share(first: set[Access], second: set[Access], kernel: Kernel) -> bool:
    """Whether both touch some entry that changes from point to point."""
    common = {(a.buffer, a.index) for a in first} & {(b.buffer, b.index) for b in second}
    return any(set(variables_in(index or ())) & set(kernel.axes) for _, index in common)


def _merged(first: Item, second: Item, axes: dict[Var, Var]) -> Item:
    kernel, other = first.statement, second.statement
    assert isinstance(kernel, Kernel) and isinstance(other, Kernel)
    added = Copier(axes).body(other.body)
    return Item(
        Kernel(kernel.axes, kernel.extents, kernel.body + added),
        by_owner(accesses_in(added), first.accesses),
        first.reads | second.reads,
        first.writes | second.writes,
        first.uses | second.uses,
        first.indices | indices_in(added),
        first.guards or second.guards,
        False,
    )
