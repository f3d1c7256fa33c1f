"""Runs independent recurrences side by side, each in one lane of a vector.

    for i in range(n):                    for each block of passes:
        x = start[i]                          kernel lane: x[lane] = start[block + lane]
        for t in range(steps):     ->         for t in range(steps):
            x = f(x, t)                           kernel lane: x[lane] = f(x[lane], t)
        total += x                            kernel lane: total += x[lane]

Each straight run of statements becomes a kernel. What one hands to another gets an axis of lanes,
and so does each kernel that was there: a loop of short dot products then takes no sum across lanes.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import Index, Var, coefficient, variables_in
from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.costs import CACHE_LINE, cost_of
from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.independence import sharing_of
from srcad.compiler.backends.native.loops.indices import counter, is_static, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Branch,
    Buffer,
    For,
    Kernel,
    Let,
    Load,
    Program,
    Role,
    Statement,
    Store,
    defined_by,
    locals_of,
    operands_of,
    rewrite,
    used_by,
    walk,
)
from srcad.compiler.backends.native.lowering.builder import Builder
from srcad.compiler.backends.native.passes.layouts import movable_allocations, summed_apart
from srcad.compiler.backends.native.passes.vectorize import as_kernel, direction

_FEWEST_PASSES = 8
# A block fills several vectors, which hide each other's latency. The first that fits is taken.
_BLOCKS = (16, 24, 32, 40, 20, 28, 36, 12, 8)
# The arrays of one pass may have this many entries, so that a block's stay in the nearest cache.
_MOST_ENTRIES = 256
# An entry that each lane fetches for itself takes as long as so much arithmetic saves.
_GATHER = 3
# A kernel fills several vectors by itself, so one block may hold this many of its passes.
_WHOLE = 1024


class _Unsuitable(Exception):
    pass


def interchange(program: Program) -> None:
    tapes: set[Buffer] = set()
    rewrite(program.body, For, lambda loop: _in_lanes(loop, tapes))
    for allocation in movable_allocations(program, tapes):
        _store_by_lanes(allocation)


def _in_lanes(loop: For, tapes: set[Buffer]) -> list[Statement] | None:
    if loop.count is None or highest(loop.count) < _FEWEST_PASSES or not _is_uniform_nest(loop):
        return None
    sharing = sharing_of(loop, loop.counter) if can_be_copied(loop) else None
    if sharing is None:
        return None
    moving = [a for a in accesses_in(loop.body) if loop.counter in variables_in(a.index or ())]
    own = {a.buffer for a in moving if _is_tape_of(loop, a.buffer, a.index or ())}
    kernels = [statement for statement in walk(loop.body) if isinstance(statement, Kernel)]
    if not (_go_down_columns(kernels, loop.counter) if kernels else _pays(loop, own)):
        return None
    try:
        statements = _Lanes(loop, loop.count, sharing.totals, bool(kernels)).statements()
    except _Unsuitable:
        return None
    tapes |= own
    return statements


def _is_uniform_nest(loop: For) -> bool:
    """Whether it has inner loops, and all its passes make the same passes through them."""
    inner = [statement for statement in walk(loop.body) if isinstance(statement, For | Kernel)]
    varying = locals_of([loop]) - {s.counter for s in inner if isinstance(s, For)}
    branches = [statement for statement in walk(loop.body) if isinstance(statement, Branch)]
    return (
        bool(inner)
        and all(operands_of(s) and varying.isdisjoint(used_by(s)) for s in inner)
        and not any(isinstance(statement, For | Kernel) for statement in walk([*branches]))
    )


def _go_down_columns(kernels: list[Kernel], counter: Var) -> bool:
    """Whether neighbouring passes touch neighbouring entries, or the same ones."""
    indices = [access.index or () for access in accesses_in([*kernels])]
    steps = [[coefficient(subscript, counter) for subscript in index] for index in indices]
    return all(abs(step[-1]) == 1 and not any(step[:-1]) for step in steps if any(step))


def _is_tape_of(loop: For, buffer: Buffer, index: tuple[Index, ...]) -> bool:
    return buffer.saved and is_static(buffer.shape) and loop.counter in variables_in(index[:1])


def _pays(loop: For, tapes: set[Buffer]) -> bool:
    inner = [s for each in loop.body if isinstance(each, For) for s in walk(each.body)]
    gathers = sum(
        loop.counter in variables_in(s.index[:-1]) and s.buffer not in tapes
        for s in inner
        if isinstance(s, Load | Store)
    )
    return sum(cost_of(s) for s in inner if isinstance(s, Let)) >= _GATHER * gathers


def _pieces(body: list[Statement]) -> Iterator[For | list[Statement]]:
    """Its loops, its kernels, and the straight runs of statements between them."""
    for is_nested, group in itertools.groupby(body, lambda s: isinstance(s, For | Kernel)):
        for run in [[each] for each in group] if is_nested else [list(group)]:
            yield run[0] if isinstance(run[0], For) else run


def _runs(body: list[Statement]) -> Iterator[list[Statement]]:
    for piece in _pieces(body):
        yield from _runs(piece.body) if isinstance(piece, For) else [piece]


class _Lanes(Builder):
    def __init__(self, loop: For, count: Index, totals: dict[Buffer, str], is_wide: bool) -> None:
        super().__init__()
        self.count, self.index, self.is_ascending = count, counter(count), direction(loop) >= 0
        self.nest = Copier({loop.counter: self.index}).body(loop.body)
        for total in totals:
            if not all(a.combine for a in accesses_in(self.nest) if a.buffer is total):
                self.nest = summed_apart(self.nest, total)
        blocks = (_WHOLE,) if is_wide else _BLOCKS
        fitting = [size for size in blocks if isinstance(count, int) and count % size == 0]
        is_short = isinstance(count, int) and count <= max(blocks)
        self.size = int(highest(count)) if is_short else (*fitting, blocks[0])[0]
        self.wide: dict[Buffer, Buffer] = {}
        self.handed_on: dict[Var, Buffer] = {}

    def statements(self) -> list[Statement]:
        size, count = self.size, self.count
        blocks = self.quotient(count + size - 1, size)
        with nullcontext(0) if blocks == 1 else self.loop(blocks) as block:
            is_full = isinstance(count, int) and count % size == 0
            width = size if is_full else self.smaller(size, count - block * size)
            self._widen()
            start = block * size if self.is_ascending else block * size + width - 1
            self.body += self._rewritten(self.nest, start, width)
        return self.body

    def _widen(self) -> None:
        """Makes an array for each buffer and variable that more than one run uses."""
        users: dict[Buffer | Var, set[int]] = defaultdict(set)
        for position, run in enumerate(_runs(self.nest)):
            items: list[Buffer | Var] = [access.buffer for access in accesses_in(run)]
            items += [v for s in walk(run) for v in (*used_by(s), *defined_by(s))]
            for item in items:
                users[item].add(position)
        for statement in walk(self.nest):
            for result in defined_by(statement):
                if len(users[result]) > 1:
                    self.handed_on[result] = self.allocate((self.size,), result.dtype).buffer
            if isinstance(statement, Allocate) and len(users[old := statement.buffer]) > 1:
                if not is_static(old.shape):
                    raise _Unsuitable
                self.wide[old] = self.allocate((*old.shape, self.size), old.dtype).buffer
                self.wide[old].derived, self.wide[old].blank = old.derived, old.blank
        if sum(largest_size(buffer.shape) for buffer in self.wide) > _MOST_ENTRIES:
            raise _Unsuitable

    def _rewritten(self, body: list[Statement], start: Index, width: Index) -> list[Statement]:
        return [
            replace(piece, body=self._rewritten(piece.body, start, width))
            if isinstance(piece, For)
            else self._kernel(piece, start, width)
            for piece in _pieces(body)
        ]

    def _kernel(self, run: list[Statement], start: Index, width: Index) -> Kernel:
        lane, made = counter(width), locals_of(run)
        copier = Copier({self.index: start + lane if self.is_ascending else start - lane})
        body: list[Statement] = []
        for variable in dict.fromkeys(v for statement in walk(run) for v in used_by(statement)):
            if variable in self.handed_on and variable not in made:
                copier.values[variable] = loaded = Var(variable.dtype)
                body.append(Load(loaded, self.handed_on[variable], (lane,)))
        kept = [s for s in run if not (isinstance(s, Allocate) and s.buffer in self.wide)]
        body += copier.body(kept)
        for statement in walk(body):
            if isinstance(statement, Load | Store) and statement.buffer in self.wide:
                statement.buffer = self.wide[statement.buffer]
                statement.index = *statement.index, lane
        for variable, buffer in self.handed_on.items():
            if variable in made:
                body.append(Store(buffer, (lane,), copier.atom(variable)))
        if isinstance(inner := body[-1] if body else None, Kernel):
            return Kernel((*inner.axes, lane), (*inner.extents, width), body[:-1] + inner.body)
        kernel = as_kernel(Kernel((lane,), (width,), body), lambda _: True)
        if kernel is None:
            raise _Unsuitable
        return kernel


def _store_by_lanes(allocation: Allocate) -> None:
    """Puts a tape's first axis last, so that the lanes of a vector lie side by side."""
    buffer = allocation.buffer
    if buffer.role is not Role.TEMPORARY:
        return
    first, *others = (int(highest(length)) for length in buffer.shape)
    # Rows that lie an odd number of cache lines apart do not compete for one place in the cache.
    line = CACHE_LINE // buffer.dtype.itemsize
    pitch = first if first < 8 * line else (-(-first // line) | 1) * line
    buffer.strides = (1, *(pitch * math.prod(others[k + 1 :]) for k in range(len(others))))
    allocation.size = pitch * math.prod(others)
