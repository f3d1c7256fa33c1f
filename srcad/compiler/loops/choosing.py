"""Chooses the loops to vectorise, and the order in which to try a nest."""

from __future__ import annotations

import copy
from functools import partial

from srcad.compiler.affine.forms import variables_in
from srcad.compiler.affine.wavefronts import SHORTEST_SIDE
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.bounds import value_of
from srcad.compiler.analysis.transfers import first_shared_write
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    If,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    calls_in,
    substitute,
    walk,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.loops import wavefronts
from srcad.compiler.loops.dependence import is_counted, is_parallel
from srcad.compiler.loops.facts import FEWEST_PASSES, Facts
from srcad.compiler.loops.products import join_products
from srcad.compiler.loops.widening import LONG_ROW, widen
from srcad.compiler.optimize import passes
from srcad.compiler.optimize.hoist import hoist_invariants
from srcad.errors import NotStatic
from srcad.kinds import Array

# A pass on arrays pays NumPy's cost of a call anyway, and the rows of a grid will share it.
_FEWEST_PASSES_ON_ARRAYS = 8


def vectorize(builder: Builder, block: Block) -> list[Loop]:
    """Returns the loops that it replaced. Work is also moved out of those that stay."""
    origin, refused, replaced = builder.machine.origin, set[Loop](), list[Loop]()
    builder.watch_errors(block)
    while True:
        passes.optimize(block, builder.shapes)
        hoist_invariants(block)
        joined = join_products(builder, block)
        found = joined or _Round(builder, block, refused).replaced
        if not found:
            found = joined = join_products(builder, block, only_nests=False)
        if not found:
            builder.at(origin)
            return replaced
        if joined:
            refused.clear()
        replaced += found


class _Round:
    """Replaces one level of each nest. The loops around it get their turn in the next round."""

    @verified
    def __init__(self, builder: Builder, block: Block, refused: set[Loop]) -> None:
        self.builder, self.refused, self.facts = builder, refused, Facts(block, builder.shapes)
        self.replacements: dict[Value, Operand] = {}
        self.replaced: list[Loop] = []
        if not first_shared_write(self.facts.memory):
            self._visit(block)
        substitute(block, self.replacements)

    def _visit(self, block: Block, around: Loop | None = None) -> None:
        block.body = [new for old in block.body for new in self._rewritten(old, around) or [old]]

    def _rewritten(self, statement: Statement, around: Loop | None) -> list[Statement] | None:
        loop = statement if isinstance(statement, Loop) and statement not in self.refused else None
        if loop and self._is_better_whole(loop) and (found := self._attempt(loop)):
            return found
        count = len(self.replaced)
        for inner in blocks_of(statement):
            self._visit(inner, loop)
        if loop is None or len(self.replaced) > count:
            return None
        self.refused.add(loop)
        return self._attempt(loop, around)

    def _is_better_whole(self, loop: Loop) -> bool:
        """A short inner loop that branches, or has bounds of its own, gives no regular rows."""
        bounds = self.facts.bounds
        for inner in walk(loop.body):
            if isinstance(inner, Loop) and is_counted(inner):
                span = bounds.span(inner)
                is_ragged = any(map(bounds.is_unknown, variables_in([span])))
                branches = any(isinstance(statement, If) for statement in walk(inner.body))
                most = bounds.most(span)
                if (is_ragged or branches) and (most is None or value_of(most) < LONG_ROW):
                    return True
        return False

    def _attempt(self, loop: Loop, around: Loop | None = None) -> list[Statement] | None:
        builder, lengths = self.builder, self.builder.shapes.lengths
        for way in partial(self._by_lanes, loop, around), partial(self._by_diagonals, loop):
            builder.at(loop.origin)
            try:
                with lengths.attempt(), builder.machine.inside(Block()) as block:
                    way()
                    self.replaced.append(loop)
                    return block.body
            except _TooShort as short:
                self.facts.bounds.stays_below(*short.args)
                return None
            except NotStatic:
                continue
        return None

    def _require_passes(self, loop: Loop, fewest: int) -> None:
        most = self.facts.bounds.most(self.facts.bounds.span(loop))
        if most is None:
            raise NotStatic("the data decide how many passes there are")
        if value_of(most) < fewest:
            raise _TooShort(most, fewest)

    def _by_lanes(self, loop: Loop, around: Loop | None) -> None:
        if loop.bounds is None or not is_parallel(loop, self.facts.memory, self.facts.bounds):
            raise NotStatic("the passes depend on each other")
        kinds = (result.kind for call in calls_in(loop.body) for result in call.results)
        on_arrays = any(isinstance(kind, Array) for kind in kinds)
        in_grid = around is not None and is_parallel(around, self.facts.memory, self.facts.bounds)
        fewest = _FEWEST_PASSES_ON_ARRAYS if on_arrays or in_grid or loop.is_map else FEWEST_PASSES
        self._require_passes(loop, fewest * abs(loop.step))
        results = widen(self.builder, self.facts, loop)
        self.replacements.update(zip(loop.results, results, strict=True))

    def _by_diagonals(self, outer: Loop) -> None:
        builder, bounds, block = self.builder, self.facts.bounds, self.builder.machine.block
        inner = wavefronts.inner_loop(outer, self.facts.memory, bounds)
        if inner is None:
            raise NotStatic("the nest does not fill a table")
        for loop in (outer, inner):
            self._require_passes(loop, SHORTEST_SIDE)
            if not bounds.is_natural(bounds.span(loop) - 1):
                raise NotStatic("the table may be empty")
        nest, cells = wavefronts.by_diagonals(builder, outer, inner)
        builder.shapes.analyse(block)
        bounds.add_loops(block)
        facts = copy.copy(self.facts)
        facts.memory = Memory(block)
        nest.body.body.remove(cells)
        with builder.machine.inside(nest.body):
            widen(builder, facts, cells, has_passes=True)


class _TooShort(Exception):
    """Holds a number of passes, and the number from which the loop is worth another look."""
