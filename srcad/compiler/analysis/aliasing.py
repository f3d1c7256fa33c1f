"""Which arrays share memory, and when that memory is written and read.

A *family* is a root array with the views that can be taken again from any array of its shape.
Where memory may pass on in another way (through a branch, a loop, a stack, or a call that may
return a view) the receiver roots a new family, and a *transfer* joins the two in one *region*.
"""

from __future__ import annotations

import operator
import sys
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Iterable
from dataclasses import field
from typing import TypeGuard

from srcad import runtime as rt
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    inputs_of,
    is_basic_index,
    values_in,
)
from srcad.compiler.ir.subroutines import Subroutine, buffers_of
from srcad.datatypes import dataclass
from srcad.kinds import Array, Scalar, Stack
from srcad.rules.entry import Effect, Form, View

FOREVER = sys.maxsize
_MOST_POLISHED = 2_000
_NUMBERS = frozenset({int, float, bool})
_WRITES = Effect.WRITES  # Python 3.11 is slow to look up the member of an enum


@dataclass(eq=False, slots=True)
class Span:
    """The positions that a loop covers."""

    start: int
    end: int = 0


@dataclass(frozen=True, slots=True)
class Site:
    position: int
    loops: tuple[Span, ...] = ()
    # The branches around it: each with the arm that it is in, and the number of loops outside.
    arms: tuple[tuple[If, Block, int], ...] = field(default=(), compare=False)

    def excludes(self, other: Site, depth: int) -> bool:
        """Whether at most one of the two runs, within one pass of `depth` loops."""
        for (branch, arm, loops), (same, its_arm, _) in zip(self.arms, other.arms, strict=False):
            if branch is not same or arm is not its_arm:
                return branch is same and loops <= depth
        return False

    def earliest(self, depth: int) -> int:
        """The first position that can run after this one, within one pass of `depth` loops."""
        return self.loops[depth].start if len(self.loops) > depth else self.position

    def latest(self, depth: int) -> int:
        """The last position that can run before this one, within one pass of `depth` loops."""
        return self.loops[depth].end if len(self.loops) > depth else self.position


@dataclass(eq=False, slots=True)
class Region:
    families: list[Family]
    written: list[Family] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)
    # Its memory comes from outside the block, or is among the block's results.
    external: bool = False
    escapes: bool = False


@dataclass(eq=False, slots=True)
class Family:
    root: Value
    born: Site
    region: Region
    receives: bool = False  # the root may be memory that existed before it
    external: bool = False
    reshaped: bool = False  # some view needs the root to be in C order
    last_write: int = -1
    uses: list[Site] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.born.loops)

    @property
    def last_use(self) -> int:
        return max((use.latest(self.depth) for use in self.uses), default=self.born.position)


@dataclass(frozen=True, slots=True)
class Transfer:
    source: Family
    target: Family
    site: Site
    statement: Statement
    # The same memory goes to another receiver at the same moment.
    doubled: bool
    # It is the giver's root, and not a view of it.
    whole: bool


def is_write(call: Call) -> bool:
    return call.entry.effect is _WRITES and call.function not in (rt.push, rt.pop)


def written_by(call: Call) -> list[Value]:
    return [call.subject] if is_write(call) else buffers_of(call)


def is_view(call: Call) -> bool:
    """Whether the call gives the same view of any C-ordered array shaped like its operand."""
    if call.unpack or not call.results or not isinstance(call.results[0].kind, Array):
        return False
    base = call.args[0] if call.args else None
    if type(base) is not Value or not isinstance(base.kind, Array):
        return False
    if call.function is operator.getitem and call.entry.form is Form.MEMORY:
        return is_basic_index(call.args[1])
    if call.entry.form is not Form.LINEAR:
        return False
    view = call.entry.view
    return view is View.ALWAYS or (view is View.IF_CONTIGUOUS and base.kind.contiguous)


def is_on_numbers(call: Call) -> bool:
    """Whether it plainly takes and gives nothing but numbers. Most calls in long programs do."""
    for result in call.results:
        if type(result.kind) is not Scalar:
            return False
    for item in call.args:
        if type(item.kind) is not Scalar if type(item) is Value else type(item) not in _NUMBERS:
            return False
    return not call.kwargs


def is_long_and_straight(block: Block) -> bool:
    """Whether it is thousands of calls on numbers, each run once: then polish does not pay."""
    is_long = len(block.body) > _MOST_POLISHED
    return is_long and all(type(each) is Call and is_on_numbers(each) for each in block.body)


def holds_memory(operand: Operand) -> TypeGuard[Value]:
    if type(operand) is not Value:
        return False
    kind = operand.kind
    return type(kind) is Array or (type(kind) is Stack and type(kind.item) is Array)


class Memory:
    def __init__(self, block: Block) -> None:
        self.site: dict[Statement, Site] = {}
        self.view: dict[Value, Call] = {}
        self.transfers: list[Transfer] = []
        self._families: dict[Value, Family] = {}
        self._clock = 0
        self._arms: tuple[tuple[If, Block, int], ...] = ()
        self._visit(block, ())
        for value in filter(holds_memory, values_in(block.yields)):
            self._use(value, Site(FOREVER))
            self.family(value).region.escapes = True

    def __contains__(self, value: Value) -> bool:
        return value in self._families

    def family(self, value: Value) -> Family:
        if value not in self._families:
            family = self._root(value, Site(0))
            family.external = family.region.external = True
        return self._families[value]

    def region(self, value: Value) -> Region:
        return self.family(value).region

    def families(self) -> list[Family]:
        return list(dict.fromkeys(self._families.values()))

    def is_written(self, operand: Operand) -> bool:
        """Whether anything at all writes to memory that the operand may lie in."""
        family = self._families.get(operand) if type(operand) is Value else None
        return family is not None and bool(family.region.writes)

    def escapes(self, value: Value) -> bool:
        return value in self._families and self.region(value).escapes

    def overwritten(self, value: Value, site: Site) -> bool:
        """Whether the memory that `value` refers to at `site` may be written later."""
        if not self.is_written(value):
            return False
        family = self.family(value)
        for other in family.region.written:
            if other.receives:
                horizon = site.earliest(0)
            elif other is family or (
                family.receives and other.born.position < family.born.position
            ):
                horizon = site.earliest(other.depth)
            else:
                continue
            if other.last_write > horizon:
                return True
        return False

    def written_between(self, value: Value, first: Site, then: Site | int) -> bool:
        """Whether a write to the value's region can come after `first` and before `then`."""
        if not self.is_written(value):
            return False
        end = then if isinstance(then, int) else then.latest(_shared_depth(first, then))
        writes = self.region(value).writes
        after = bisect_right(writes, first.position)
        return after < len(writes) and writes[after] < end

    def merge(self, copy: Value, source: Value) -> None:
        """Records that `source` now stands in for the root `copy`."""
        absorbed, family = self.family(copy), self.family(source)
        family.uses += absorbed.uses
        family.transfers += absorbed.transfers
        family.reshaped |= absorbed.reshaped
        self._join(absorbed, family)
        if absorbed.last_write >= 0:
            self._mark_written(family, absorbed.last_write)
            family.region.written.remove(absorbed)

    def _tick(self, loops: tuple[Span, ...]) -> Site:
        self._clock += 1
        return Site(self._clock, loops, self._arms)

    def _root(self, value: Value, site: Site, receives: bool = False) -> Family:
        family = self._families[value] = Family(value, site, Region([]), receives)
        family.region.families.append(family)
        return family

    def _use(self, value: Value, site: Site) -> None:
        self.family(value).uses.append(site)

    def _join(self, a: Family, b: Family) -> None:
        small, large = sorted((a.region, b.region), key=lambda region: len(region.families))
        if small is large:
            return
        for family in small.families:
            family.region = large
        large.families += small.families
        large.written += small.written
        for position in small.writes:
            insort(large.writes, position)
        large.external |= small.external
        large.escapes |= small.escapes

    def _mark_written(self, family: Family, position: int) -> None:
        if family.last_write < 0:
            family.region.written.append(family)
        family.last_write = max(family.last_write, position)

    def _write(self, array: Value, site: Site) -> None:
        family = self.family(array)
        self._mark_written(family, site.position)
        family.region.writes.append(site.position)

    def _transfer(
        self, sources: Iterable[Operand], targets: list[Value], site: Site, statement: Statement
    ) -> None:
        pairs = [
            (source, self.family(source), self.family(target))
            for source, target in zip(sources, targets, strict=True)
            if holds_memory(source) and holds_memory(target)
        ]
        givers = Counter(source for _, source, _ in pairs)
        for value, source, target in pairs:
            doubled, whole = givers[source] > 1, value is source.root
            transfer = Transfer(source, target, site, statement, doubled, whole)
            source.uses.append(site)
            source.transfers.append(transfer)
            self.transfers.append(transfer)
            self._join(source, target)

    def _receive(self, values: list[Value], site: Site) -> None:
        for value in filter(holds_memory, values):
            self._root(value, site, receives=True)

    def _visit(self, block: Block, loops: tuple[Span, ...]) -> None:
        # Nothing happens to memory in a run of calls on numbers, so they share a site.
        shared = None
        for statement in block.body:
            if type(statement) is Call and is_on_numbers(statement):
                shared = self.site[statement] = shared or self._tick(loops)
                continue
            shared = None
            site = self.site[statement] = self._tick(loops)
            if isinstance(statement, Call):
                self._visit_call(statement, site)
            elif isinstance(statement, If):
                self._visit_branch(statement, site)
            else:
                self._visit_loop(statement, site)

    def _visit_branch(self, branch: If, site: Site) -> None:
        inside = {arm: (*site.arms, (branch, arm, len(site.loops))) for arm in blocks_of(branch)}
        for arm, arms in inside.items():
            self._arms = arms
            self._visit(arm, site.loops)
        self._arms = site.arms
        end = self._tick(site.loops)
        self._receive(branch.results, end)
        for arm, arms in inside.items():
            self._transfer(arm.yields, branch.results, Site(end.position, end.loops, arms), branch)

    def _visit_loop(self, loop: Loop, site: Site) -> None:
        span = Span(site.position)
        inner = (*site.loops, span)
        self._receive(loop.body.params, self._tick(inner))
        self._transfer(loop.inits, loop.body.params, site, loop)
        self._visit(loop.body, inner)
        last = self._tick(inner)
        span.end = self._tick(site.loops).position
        self._receive(loop.results, self._tick(site.loops))
        self._transfer(loop.body.yields, loop.body.params, last, loop)
        self._transfer(loop.body.yields, loop.results, last, loop)
        self._transfer(loop.inits, loop.results, site, loop)

    def _visit_call(self, call: Call, site: Site) -> None:
        arrays = [value for value in inputs_of(call) if holds_memory(value)]
        if call.function is rt.dim:
            return
        for value in arrays:
            self._use(value, site)
        for buffer in buffers_of(call):
            self._write(buffer, site)
        if call.function is rt.push:
            self._transfer(call.args[1:], [call.subject], site, call)
        elif is_write(call):
            self._write(call.subject, site)
        elif is_view(call):
            family = self._families[call.results[0]] = self.family(call.subject)
            family.reshaped |= call.entry.view is View.IF_CONTIGUOUS
            self.view[call.results[0]] = call
        elif call.function is rt.new_stack:
            self._receive(call.results, site)
        else:
            viewed = _viewed(call, arrays)
            for result in filter(holds_memory, call.results):
                self._root(result, site, receives=bool(viewed))
                for operand in viewed:
                    self._transfer([operand], [result], site, call)
        if type(call.function) is Subroutine and call.function.backward is not None:
            # Its tape may refer to any of them until the backward half has run.
            for value in filter(holds_memory, (*arrays, *call.results)):
                self._use(value, Site(FOREVER))


def _viewed(call: Call, arrays: list[Value]) -> list[Value]:
    """The operands whose memory the call's results may lie in."""
    if call.entry.form is Form.MEMORY:
        return [value for value in arrays if isinstance(value.kind, Stack)]
    return [] if call.entry.view is View.NEVER else arrays


def _shared_depth(a: Site, b: Site) -> int:
    depth = 0
    for left, right in zip(a.loops, b.loops, strict=False):
        if left is not right:
            break
        depth += 1
    return depth
