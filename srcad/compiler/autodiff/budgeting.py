"""Places checkpoints in a block, so that its backward sweep keeps to a budget.

    for t in range(n):              for segment in range(0, n, 141):    # recomputed
        u = step(u)           ->        for t in range(segment, min(segment + 141, n)):
                                            u = step(u)

The plan runs the code again as few times as it can, and holds for lengths up to limits that the
guard checks. A loop whose length the data decide is given the most passes that such a plan has room
for. If it runs longer, the call leaves and is compiled again with that known. So it is with an
array whose size the data decide.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from srcad.budgets import MEASURE, Budget
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.autodiff.footprints import Footprint, Sizes, can_run_twice, loops_in
from srcad.compiler.autodiff.recomputing import Differentiate
from srcad.compiler.autodiff.schedules import Demand, Schedule, best, cut_line, joined
from srcad.compiler.autodiff.segments import (
    LARGER_ARRAY,
    MOST_PASSES,
    emit_in_segments,
    limit_sizes,
    of_unknown_shape,
    place_of,
    recompute_line,
    too_long,
)
from srcad.compiler.ir.nodes import (
    Block,
    Loop,
    Operand,
    Statement,
    Value,
    all_blocks,
    clone,
    map_values,
    values_in,
    walk,
)
from srcad.compiler.ir.subroutines import subroutines_in
from srcad.compiler.optimize import passes
from srcad.errors import NotStatic

_MOST_RERUNS = 4
# Until a loop of unknown length has run longer, it is taken to have this many passes.
_FIRST_GUESS = 4
# How much longer the arrays and loops of later calls may be, if there is room for that.
_SLACKS = (16, 4, 2, 1.2, 1.05)
# A loop of unknown length fills all the room that it is given, so some is left for other arrays.
_FILLED = 0.9


_Transform = TypeVar("_Transform", bound=Callable[..., list[Operand]])


def budgeted(differentiate: _Transform) -> _Transform:
    """The reverse transform, after the checkpoints that the builder's budget calls for."""

    @functools.wraps(differentiate)
    def within_budget(builder: Builder, block: Block, *args: Any, **options: Any) -> list[Operand]:
        budget = builder.settings.budget
        if budget is None:
            return differentiate(builder, block, *args, **options)
        if subroutines_in(block):
            raise NotStatic("checkpoints cannot be placed in a function that calls itself")
        with builder.keeping_to(None):
            builder.watch_errors(block)
            passes.optimize(block, builder.shapes)
            _place_checkpoints(builder, budget, block, args[0], args[1], differentiate)
            return differentiate(builder, block, *args, **options)

    return cast(_Transform, within_budget)


def _place_checkpoints(
    builder: Builder,
    budget: Budget,
    block: Block,
    inputs: list[Value],
    seeds: Sequence[Operand],
    differentiate: Differentiate,
) -> None:
    """Checkpoints that the user wrote give way to those placed here."""
    for loop in walk(block):
        if isinstance(loop, Loop):
            loop.recomputes = False
    twins: dict[Value, Operand] = {}
    twin = clone(block, twins)
    twin_seeds = map_values([*seeds], lambda value: twins.get(value, value))
    footprint = Footprint(
        block, twin, lambda: differentiate(builder, twin, inputs, twin_seeds, True)
    )
    builder.shapes.analyse(block)
    sizes = Sizes(block, builder.shapes, builder.settings.interpreted)
    sizes.bounds.add_loops(twin)
    columns = [value for call in builder.machine.columns for value in call.results]
    sizes.arguments.update(columns, values_in([twins.get(value) for value in columns]))
    known = dict(builder.settings.seen)
    sizes.seen = known.get(LARGER_ARRAY, 0)
    planner = _Planner(footprint, sizes, budget, known)
    schedule = planner.choose()
    builder.saved_bytes += schedule.peak
    for length in sizes.lengths.copy():
        sizes.bounds.stays_below(length, sizes.length(length) + 1)
    guessed = (
        of_unknown_shape(builder, block)
        if sizes.has_guessed and builder.settings.replans
        else set()
    )
    # Later statements go first, so that the positions of earlier ones stay true.
    for start, end in reversed(schedule.spans):
        recompute_line(block, start, end)
    for inner in all_blocks(block):
        statements, inner.body = inner.body, []
        with builder.deriving(inner):
            for statement in statements:
                if isinstance(statement, Loop):
                    limit = planner.limits.get(statement)
                    emit_in_segments(builder, statement, limit, schedule.lengths.get(statement, []))
                else:
                    inner.body.append(statement)
                    if statement in guessed:
                        limit_sizes(builder, statement, sizes.guess)


class _Planner:
    def __init__(
        self, footprint: Footprint, sizes: Sizes, budget: Budget, known: dict[str, int]
    ) -> None:
        self.footprint, self.sizes, self.budget, self.known = footprint, sizes, budget, known
        self.block = footprint.block
        loops = [each for each in walk(self.block) if isinstance(each, Loop)]
        self.states = {loop: footprint.state(loop) for loop in loops}
        self.entries = {loop: footprint.entry(loop) for loop in loops}
        # For the loops that have to be stopped if they run longer, the passes that they may have.
        self.limits: dict[Loop, int] = {}
        # By these factors such loops may outrun what is known: the outermost, and those in them.
        self.growth = [1.0, 1.0]

    def choose(self) -> Schedule:
        size = self.budget.size
        if self.budget == MEASURE:
            needed = self.schedule(0).peak
            is_bounded = all(self.states[loop] is not None or loop.bounds for loop in self.limits)
            raise self.budget.exceeded("", "it", needed if is_bounded else MOST_PASSES)
        # A loop that has outrun one plan should not soon outrun the next.
        for growth, room in ((1.5, size * _FILLED), (1.0, size)):
            self.growth = [growth, 1.0]
            self.sizes.growth = growth if self.sizes.seen else 1.0
            for reruns in range(_MOST_RERUNS + 1):
                if self.schedule(reruns).peak <= (room if self.limits else size):
                    self._use_spare_room(reruns, room)
                    return self.schedule(reruns, spare=size * _FILLED)
        raise self._failure()

    def _use_spare_room(self, reruns: int, room: float) -> None:
        """Lets the plan cover loops and arrays that are as much longer as there is room for."""
        options = (*_SLACKS[:3], self.sizes.growth) if self.sizes.has_guessed else ()
        for self.sizes.growth in options:
            if self.schedule(reruns).peak <= room / 2:
                break
        if not self.limits:
            for self.sizes.slack in (*_SLACKS, 1):
                if self.schedule(reruns).peak <= self.budget.size * _FILLED:
                    return
            return
        for self.growth[1] in (*_SLACKS[1:], 1):
            if self.schedule(reruns).peak <= room:
                break
        # If the loop runs longer, machine code keeps this plan's memory beside that of the next.
        room /= 1 if reruns else 2
        low, high = self.growth[0], float(MOST_PASSES)
        while high > low * 1.0001:
            self.growth[0] = middle = (low * high) ** 0.5
            low, high = (middle, high) if self.schedule(reruns).peak <= room else (low, middle)
        self.growth[0] = low

    def schedule(self, reruns: int, spare: float = 0) -> Schedule:
        """What fits in `spare` bytes without checkpoints gets none."""
        self.limits = {}
        demands = [self._demand(loop, False) for loop in loops_in(self.block.body)]
        plain = [self._line(False), *(best(demand, 0) for demand in demands)]
        if not reruns:
            return joined(plain)
        parts = [self._line(True), *(best(demand, reruns) for demand in demands)]
        for k in sorted(range(len(parts)), key=lambda k: plain[k].peak) if spare else ():
            if joined([*parts[:k], plain[k], *parts[k + 1 :]]).peak <= spare:
                parts[k] = plain[k]
        return joined(parts)

    def _demand(self, loop: Loop, is_in_open_loop: bool) -> Demand:
        sizes, passes, state = self.sizes, self.sizes.passes(loop), self.states[loop]
        is_open = passes is None or (loop.condition is not None and self.budget != MEASURE)
        inner = [self._demand(e, is_in_open_loop or is_open) for e in loops_in(loop.body.body)]
        saved = sizes.of(self.footprint.saved[loop])
        if is_open:
            least = self.known.get(too_long(loop), _FIRST_GUESS)
            limit = min(int(least * self.growth[is_in_open_loop]), MOST_PASSES)
            if passes is None or limit < passes:
                passes = limit
                if saved or any(best(each, 0).peak for each in inner):
                    self.limits[loop] = limit
        assert passes is not None
        held = None if state is None else sizes.of(state)
        return Demand(loop, passes, saved, held, sizes.of(self.entries[loop]), inner)

    def _line(self, may_cut: bool) -> Schedule:
        """For the statements outside all loops."""
        body = self.block.body
        saved = [self.sizes.of(self.footprint.once[statement]) for statement in body]
        if not may_cut:
            return Schedule(sum(saved))
        crossing, parts = self.footprint.crossing(self.sizes), []
        spans: list[tuple[int, int]] = []
        for is_free, group in itertools.groupby(range(len(body)), lambda k: _is_simple(body[k])):
            first, *rest = group
            run = slice(first, first + len(rest) + 1)
            ends, part = cut_line(saved[run], crossing[run])
            if is_free and ends:
                part.kept += min(crossing[first - 1], sum(saved[run])) if first else 0
                spans += itertools.pairwise([first, *(first + end for end in ends)])
            parts.append(part if is_free else Schedule(sum(saved[run])))
        whole = joined(parts)
        whole.spans = spans
        return whole if whole.peak < sum(saved) else Schedule(sum(saved))

    def _failure(self) -> Exception:
        needed = min(self.schedule(k).peak for k in range(_MOST_RERUNS + 1))
        demands = [self._demand(loop, False) for loop in loops_in(self.block.body)]
        worst = max(demands, key=lambda each: best(each, _MOST_RERUNS).peak, default=None)
        if worst is None or best(worst, _MOST_RERUNS).peak < self._line(True).peak:
            once = self.footprint.once
            statement = max(self.block.body, key=lambda each: self.sizes.of(once[each]))
            return self.budget.exceeded(place_of(statement), "the function", needed)
        if any(each.state is None and best(each, 0).peak for each in demands):
            # The tape can run such a loop in stretches, and repeat its draws.
            return NotStatic("a loop that needs checkpoints prints, draws or adds to a list")
        count = f"at least {worst.passes:,}" if worst.key in self.limits else f"{worst.passes:,}"
        return self.budget.exceeded(place_of(worst.key), f"this loop of {count} passes", needed)


def _is_simple(statement: Statement) -> bool:
    return not any(loops_in([statement])) and can_run_twice(statement)
