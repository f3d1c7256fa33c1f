"""Statements that touch each other's entries only in the same row, and the memory that they use."""

from __future__ import annotations

import math
from collections import Counter

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import Index, Var, variables_in
from srcad.compiler.backends.native.loops.copying import can_be_copied
from srcad.compiler.backends.native.loops.dependence import Access, Box, accesses_in
from srcad.compiler.backends.native.loops.indices import counter, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Buffer,
    For,
    Kernel,
    Load,
    Statement,
    Store,
    walk,
)
from srcad.compiler.backends.native.loops.partial_sums import accesses_between_kernels
from srcad.compiler.backends.native.passes.ordering import Followers, Item, renamed

# A row of more bytes than this has a length that is known only at run time.
_LONGEST_ROW = 2**28
# A kernel that goes through a vector this often counts as reading it twice.
_OFTEN = 8


def kernels_in(statement: Statement) -> list[Kernel]:
    return [inner for inner in walk([statement]) if isinstance(inner, Kernel)]


def counters_in(statement: Statement) -> list[Var]:
    return [inner.counter for inner in walk([statement]) if isinstance(inner, For)]


def bytes_reached(access: Access | Load | Store, variables: list[Var]) -> float:
    """At most, as these loop variables run."""
    size: float = access.buffer.dtype.itemsize
    for subscript, length in zip(access.index or (), access.buffer.shape, strict=False):
        if moving := [highest(each) + 1 for each in variables_in([subscript]) if each in variables]:
            size *= min(math.prod(moving), highest(length))
    return size


def is_side_by_side(access: Access, variable: Var) -> bool:
    """Whether the variable moves it along memory, or not at all."""
    places = zip(access.index or (), access.buffer.strides, strict=False)
    return all(stride == 1 for subscript, stride in places if variable in variables_in([subscript]))


class RowGroup:
    def __init__(self, height: Index, exact: set[Var | Buffer]) -> None:
        self.height, self.row, self.exact = height, counter(height), exact
        self.members = Followers()
        # The axis along which each kernel takes the rows. In `accesses`, that is `row`.
        self.axes: dict[Kernel, Var] = {}
        self.accesses: set[Access] = set()
        self.varying: set[Var] = set()
        # For each buffer, the bytes in one row, and how many times they are fetched.
        self.sizes: dict[Buffer, float] = {}
        self.visits = Counter[Buffer]()
        # Those that a loop comes back to in every pass.
        self.held: set[Buffer] = set()
        # Whether a kernel goes through a vector again and again, and through nothing wider.
        self.repeats = False

    def admits(self, item: Item) -> bool:
        """Takes in a kernel or a loop of kernels, if it can."""
        statement = item.statement
        if not isinstance(statement, For | Kernel) or not can_be_copied(statement):
            return False
        if not item.indices.isdisjoint(variables_in([self.height])):
            return False
        own = (
            accesses_between_kernels(statement, self.exact) if isinstance(statement, For) else set()
        )
        if own is None or not (kernels := kernels_in(statement)):
            return False
        box, axes = Box((self.row,), self.varying | item.indices), dict[Kernel, Var]()
        for kernel in kernels:
            for axis in self._candidates(kernel, counters_in(statement)):
                added = {renamed(access, {axis: self.row}) for access in accesses_in(kernel.body)}
                is_sound = statement is kernel or box.independent(own | added, added)
                if is_sound and box.independent(self.accesses, own | added):
                    axes[kernel], own = axis, own | added
                    break
            else:
                return False
        self.members.add(item)
        self.axes |= axes
        self.accesses |= own
        self.varying |= item.indices
        for kernel, axis in axes.items():
            self._measure(kernel, axis, counters_in(statement))
        return True

    def _candidates(self, kernel: Kernel, counters: list[Var]) -> list[Var]:
        return [
            axis
            for axis, length in zip(kernel.axes, kernel.extents, strict=True)
            if length == self.height
            and 0 < max(_rows(kernel, axis, counters).values(), default=1) <= _LONGEST_ROW
        ]

    def _measure(self, kernel: Kernel, axis: Var, counters: list[Var]) -> None:
        rows, visits = _rows(kernel, axis, counters), Counter[Buffer]()
        repeats = largest_size(kernel.extents) >= _OFTEN * highest(self.height) and all(
            set(variables_in(access.index or ())) & {*kernel.axes} == {axis} for access in rows
        )
        for access, size in rows.items():
            self.sizes[access.buffer] = max(self.sizes.get(access.buffer, 0), size)
            if any(_comes_back(access, kernel, each) for each in counters):
                self.held.add(access.buffer)
            visits[access.buffer] = 1 + (access.buffer in self.held or repeats)
        self.repeats |= repeats
        self.visits += visits

    def reused_bytes(self) -> float:
        """In one row."""
        return sum(self.sizes[buffer] for buffer, count in self.visits.items() if count > 1)


def _comes_back(access: Access, kernel: Kernel, counter: Var) -> bool:
    """Whether the next pass of a loop touches mostly the same lines of the cache."""
    used = [variables_in([subscript]) for subscript in access.index or ()]
    slides = any(counter in each and not set(each).isdisjoint(kernel.axes) for each in used)
    return slides or is_side_by_side(access, counter)


def _rows(kernel: Kernel, axis: Var, counters: list[Var]) -> dict[Access, float]:
    """The accesses that move with an axis, each with the bytes that it reaches in one row."""
    others = [*(each for each in kernel.axes if each is not axis), *counters]
    accesses = [a for a in accesses_in(kernel.body) if axis in variables_in(a.index or ())]
    return {access: bytes_reached(access, others) for access in accesses}
