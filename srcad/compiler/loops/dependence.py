"""Whether the passes of a loop can run in any order."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from srcad import runtime as rt
from srcad.compiler.affine.dependence import NEVER, distance
from srcad.compiler.affine.forms import Index, Var, coefficient, variables_in
from srcad.compiler.analysis.aliasing import (
    Family,
    Memory,
    Region,
    holds_memory,
    is_write,
    written_by,
)
from srcad.compiler.analysis.bounds import Bounds
from srcad.compiler.analysis.lengths import Symbol
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    calls_in,
    free_values,
    index_items,
    inputs_of,
    operand_kind,
    selects_rows,
    values_in,
    walk,
)
from srcad.compiler.loops.sums import is_sum
from srcad.datatypes import dataclass
from srcad.kinds import Array, is_integer

# Each pair of accesses is compared.
_MOST_ACCESSES = 200

# Gives lower bounds of a form, over the passes in question.
_Least = Callable[[Index], Iterator[Index]]


@dataclass
class Access:
    """It stays within `base[items]`, where `base` comes from outside the loop."""

    base: Value
    items: tuple[Operand, ...]
    writes: bool = False
    only_adds: bool = False
    # Where it comes in a pass, if a pass runs each statement at most once.
    position: int | None = None


def written_families(loop: Loop, memory: Memory) -> set[Family]:
    writes = (s for s in walk(loop.body) if isinstance(s, Call) and is_write(s))
    return {memory.family(write.subject) for write in writes}


def conflicts(loop: Loop, memory: Memory) -> list[tuple[Access, Access]] | None:
    """Each write to an outer array, with each access that it might disturb. None if not known."""
    outer = set(free_values(loop))
    shared = written_families(loop, memory) & {memory.family(v) for v in outer if holds_memory(v)}
    found: dict[Family, list[Access]] = defaultdict(list)
    for access in _accesses(loop, memory):
        if (family := memory.family(access.base)) in shared:
            found[family].append(_from_outside(access, memory, outer))
    pairs = []
    for accesses in found.values():
        if len(accesses) > _MOST_ACCESSES or len({access.base for access in accesses}) > 1:
            return None
        writes = [access for access in accesses if access.writes]
        pairs += [(a, b) for a in writes for b in accesses if not (a.only_adds and b.only_adds)]
    return pairs


def _accesses(loop: Loop, memory: Memory) -> Iterator[Access]:
    is_flat = not any(isinstance(statement, Loop) for statement in walk(loop.body))
    for position, statement in enumerate(walk(Block([loop]))):
        yield from _accesses_of(statement, memory, position if is_flat else None)


def _accesses_of(statement: Statement, memory: Memory, place: int | None) -> Iterator[Access]:
    whole = [*inputs_of(statement), *values_in([b.yields for b in blocks_of(statement)])]
    if isinstance(statement, Call):
        is_view = bool(statement.results) and statement.results[0] in memory.view
        if statement.function is rt.dim or is_view:
            return
        if is_write(statement) or statement.function is operator.getitem:
            array, index = statement.subject, statement.args[1]
            writes = is_write(statement)
            only_adds = writes and statement.function is not operator.setitem
            yield Access(array, _leading_items(index), writes, only_adds, place)
            whole = values_in(statement.args[1:])
    yield from (Access(value, ()) for value in whole if holds_memory(value))


def _leading_items(index: Operand) -> tuple[Operand, ...]:
    """One item for each axis, as far as the axes are plain to see."""
    items = []
    for item in index_items(index):
        if item is ... or isinstance(operand_kind(item), Array):
            break
        if item is not None:
            items.append(item)
    return tuple(items)


def _from_outside(access: Access, memory: Memory, outer: set[Value]) -> Access:
    while access.base not in outer:
        view = memory.view[access.base]
        index = view.args[1] if view.function is operator.getitem else ...
        inner = access.items if selects_rows(index) else ()
        access.base, access.items = view.subject, (*_leading_items(index), *inner)
    return access


class Passes:
    """Compares what different passes of one loop reach."""

    def __init__(self, loop: Loop, bounds: Bounds) -> None:
        self.bounds, self.step = bounds, loop.step * (-1 if loop.reverse else 1)
        self.index = bounds.variable(bounds.shapes.integer(loop.index))
        self._fixed: set[Symbol] = set()
        pending = [bounds.shapes.integer(v) for v in free_values(loop) if is_integer(v.kind)]
        while pending:
            symbol = pending.pop()
            if isinstance(symbol, Symbol) and symbol not in self._fixed:
                self._fixed.add(symbol)
                pending += symbol.parts

    def varies(self, variable: Var) -> bool:
        return self._varies(self.bounds.symbols[variable])

    def _varies(self, symbol: object) -> bool:
        if not isinstance(symbol, Symbol) or symbol.value is not None or symbol in self._fixed:
            return False
        return not (symbol.parts and symbol.is_shallow) or any(map(self._varies, symbol.parts))

    def are_independent(self, write: Access, other: Access) -> bool:
        """Whether the two do the same if each is made for all passes at once."""
        pairs = list(zip(write.items, other.items, strict=False))
        reads_first = not other.writes and (other.position or 0) < (write.position or 0)
        reads_first &= other.position is not None
        if any(self._move_together(*pair, reads_first) for pair in pairs):
            return True
        if self._meet_in_one_pass(pairs):
            return True
        lies_before = partial(self._lies_before, of_p=self._always, of_q=self._always)
        return any(lies_before(p, q) or lies_before(q, p) for p, q in pairs)

    def _move_together(self, p: Operand, q: Operand, may_look_ahead: bool) -> bool:
        if type(p) is slice or type(q) is slice:
            return False
        first, second = self.bounds.form(p), self.bounds.form(q)
        if (passes := distance(first, second, self.index, self.varies)) is None:
            return False
        is_ahead = may_look_ahead and passes * self.step < 0
        is_apart = passes in (0, NEVER) or passes % self.step != 0 or is_ahead
        # A negative index would count from the end, where another pass may reach.
        return is_apart and self.bounds.is_natural(first) and self.bounds.is_natural(second)

    def _meet_in_one_pass(self, pairs: list[tuple[Operand, Operand]]) -> bool:
        """As `a[i, j]` and `a[j, i]` do."""
        forms = [
            (self.bounds.form(p), self.bounds.form(q))
            for p, q in pairs
            if slice not in map(type, (p, q))
        ]
        return any(
            p == self.index
            and (q, p) in forms
            and not any(map(self.varies, variables_in([q])))
            and all(map(self.bounds.is_natural, (p, q)))
            for p, q in forms
        )

    def stays_clear(self, write: Access, read: Access, lag: int) -> bool:
        """Whether the write misses the read of every pass that comes `lag` or more after it."""

        def is_inner(variable: Var) -> bool:
            return variable is not self.index and self.varies(variable)

        def so_far(form: Index) -> Iterator[Index]:
            for bound in self.bounds.lower_bounds(form, is_inner):
                drift = coefficient(bound, self.index) * self.step
                yield from self._always(bound) if drift > 0 else [bound - drift * lag]

        now = partial(self.bounds.lower_bounds, is_unwanted=is_inner)
        return any(
            self._lies_before(p, q, so_far, now) or self._lies_before(q, p, now, so_far)
            for p, q in zip(write.items, read.items, strict=False)
        )

    def _always(self, form: Index) -> Iterator[Index]:
        return self.bounds.lower_bounds(form, self.varies)

    def _lies_before(self, p: Operand, q: Operand, of_p: _Least, of_q: _Least) -> bool:
        bounds, (low, high), (next_low, next_high) = self.bounds, self._ends(p), self._ends(q)
        if low is None or high is None or next_low is None:
            return False
        ends = [low, high + 1, next_low, *([] if next_high is None else [next_high + 1])]
        return any(
            bounds.is_natural(start + end - 1) for start in of_q(next_low) for end in of_p(-high)
        ) and all(map(bounds.is_natural, ends))

    def _ends(self, item: Operand) -> tuple[Index | None, Index | None]:
        form = self.bounds.form
        if type(item) is not slice:
            return form(item), form(item)
        if item.step is not None:
            return None, None
        return form(item.start or 0), None if item.stop is None else form(item.stop) - 1


class EarlierWrites:
    """Tells whether a call in a loop may read what the loop has written by then."""

    def __init__(self, loop: Loop, memory: Memory, bounds: Bounds) -> None:
        self.loop, self.memory, self.bounds = loop, memory, bounds
        self.writers: dict[Region, list[Call]] = defaultdict(list)
        for call in calls_in(loop.body):
            for array in written_by(call):
                self.writers[memory.region(array)].append(call)

    def touch(self, array: Value) -> bool:
        return self.memory.region(array) in self.writers

    def can_reach(self, reader: Call) -> bool:
        reads = [read for read in _accesses_of(reader, self.memory, None) if self.touch(read.base)]
        return not all(self._is_clear(reader, self._in_root(read)) for read in reads)

    def _is_clear(self, reader: Call, read: Access) -> bool:
        memory, passes = self.memory, Passes(self.loop, self.bounds)
        writers, depth = self.writers[memory.region(read.base)], len(memory.site[self.loop].loops)
        if len(writers) > _MOST_ACCESSES or not all(map(is_write, writers)):
            return False
        read_at = memory.site[reader].latest(depth + 1)
        for writer in writers:
            write = self._in_root(next(_accesses_of(writer, memory, None)))
            is_later = memory.site[writer].earliest(depth + 1) > read_at
            if write.base is not read.base or not passes.stays_clear(write, read, int(is_later)):
                return False
        return True

    def _in_root(self, access: Access) -> Access:
        return _from_outside(access, self.memory, {self.memory.family(access.base).root})


def is_parallel(loop: Loop, memory: Memory, bounds: Bounds) -> bool:
    """Whether it counts, carries only sums, and has no pass that sees another's writes."""
    if not is_counted(loop) or not all(is_sum(loop, k) for k in range(len(loop.inits))):
        return False
    pairs, passes = conflicts(loop, memory), Passes(loop, bounds)
    return pairs is not None and all(passes.are_independent(*pair) for pair in pairs)


def is_counted(loop: Loop) -> bool:
    if loop.bounds is None or loop.index is None or loop.condition is not None or loop.recomputes:
        return False
    step = loop.bounds[2]
    return type(step) is int and (step > 0 or step == -1)
