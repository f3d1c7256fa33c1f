"""Makes one matrix product, before a loop, of the thin products that its passes make.

    for i in range(n):                          products = X.T @ X
        for j in range(i + 1):          ->      for i in range(n):
            y = X[:, i] @ X[:, j]                   for j in range(i + 1):
                                                        y = products[i, j]

The loop may be a recurrence. It may even write to an operand, if no product reads what it wrote.
What a nest computes again and again from a single line, such as its norm, is put in a table.
"""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from srcad.compiler.analysis.bounds import value_of
from srcad.compiler.analysis.lengths import Length
from srcad.compiler.analysis.transfers import first_shared_write
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Statement,
    Value,
    blocks_of,
    calls_in,
    index_items,
    operand_kind,
    substitute,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.loops.ahead import Ahead, Lines
from srcad.compiler.loops.candidates import (
    Place,
    may_have_thin_products,
    reduces_a_vector,
    thin_operands,
    usual_calls,
)
from srcad.compiler.loops.dependence import is_counted
from srcad.compiler.loops.factors import Factor, extent, factors_of, turned
from srcad.compiler.loops.facts import FEWEST_PASSES, MOST_ENTRIES, Facts
from srcad.compiler.specialize.checkpoints import split_into_segments
from srcad.errors import NotStatic
from srcad.kinds import is_inexact, is_integer
from srcad.rules.higher_order import kinks

# Machine code is as quick without a product that sums fewer terms, or that is less work.
_FEWEST_TERMS, _LEAST_WORK = 8, 2**18
# Products with too many entries are made a band of rows at a time.
_BAND_ENTRIES, _FEWEST_BAND_ROWS = 2**20, 64


@verified
def join_products(builder: Builder, block: Block, only_nests: bool = True) -> list[Loop]:
    """Returns the loops that it took work from. What it emits may hold more to be joined.

    With `only_nests`, a single loop that leaves its operands unchanged is left for another way.
    """
    if builder.settings.budget or not may_have_thin_products(block):
        return []
    origin, facts = builder.machine.origin, Facts(block, builder.shapes)
    builder.watch_errors(block)
    # An infinite cotangent makes NaN of a padding zero, which must show in the result.
    may_pad = builder.shows_nan and not any(call.entry.user for call in calls_in(block))
    joiners: list[tuple[Block, _Joiner]] = []

    def visit(home: Block) -> None:
        for statement in home.body:
            if isinstance(statement, Loop) and is_counted(statement):
                joiner = _Joiner(Ahead(builder, facts, statement), facts, only_nests, may_pad)
                if joiner.plan():
                    joiners.append((home, joiner))
                    continue
            for inner in blocks_of(statement):
                visit(inner)

    if not first_shared_write(facts.memory):
        visit(block)
    for home, joiner in joiners:
        joiner.commit(home)
    builder.at(origin)
    return [joiner.ahead.loop for _, joiner in joiners]


class _TooSmall(Exception):
    """Holds a size, and the one from which the call is worth another look."""


class _Joiner:
    def __init__(self, ahead: Ahead, facts: Facts, only_nests: bool, may_pad: bool) -> None:
        self.ahead, self.builder, self.bounds = ahead, ahead.builder, ahead.bounds
        self.facts, self.only_nests, self.may_pad = facts, only_nests, may_pad
        self.lengths = self.bounds.shapes.lengths
        self.before: list[Statement] = []
        # For each call that goes: where it is, what reads its result instead, and from what.
        self.readings: dict[Call, tuple[Block, Block, list[Lines]]] = {}
        # The passes in a band, if the loop has to be cut into bands first.
        self.band = 0

    def plan(self) -> bool:
        """Whether there is anything to commit. The block is not changed yet."""
        builder, loop = self.builder, self.ahead.loop
        for place in usual_calls(self.ahead, loop.body, (loop,)):
            call, operands = place.call, thin_operands(self.ahead, place.call)
            builder.at(call.origin)
            try:
                with self.lengths.attempt(), builder.machine.inside(Block()) as made:
                    if self._is_repeated(place) and self._can_replace(call):
                        array, lines = self._tabulated(place)
                    elif operands and self._can_replace(call):
                        array, lines = self._joined(place, *operands)
                    else:
                        continue
            except _TooSmall as small:
                self.bounds.stays_below(*small.args)
            except NotStatic:
                pass
            else:
                self.before += made.body
                self.readings[call] = place.block, self._reading(call, array, lines), lines
        return bool(self.readings or self.band)

    def commit(self, home: Block) -> None:
        loop, machine = self.ahead.loop, self.builder.machine
        at, found = home.body.index(loop), dict[Value, Operand]()
        if not self.readings:
            self.builder.at(loop.origin)
            with machine.inside(Block([loop])):
                home.body[at] = bands = split_into_segments(machine, loop, self.band)
            bands.recomputes = False
        home.body[at:at] = self.before
        for call, (block, reading, lines) in self.readings.items():
            at = block.body.index(call)
            block.body[at : at + 1], found[call.results[0]] = reading.body, reading.yields[0]
            for read in (read for each in lines for read in each.reads):
                read.derived |= read in block.body or self._lies_inside(read)
        substitute(loop.body, found)

    def _lies_inside(self, read: Call) -> bool:
        """Otherwise it may raise in a pass that does not come to the product."""
        pairs = zip(index_items(read.args[1]), self.bounds.shapes.of(read.subject), strict=False)
        return all(
            type(item) is slice
            or (is_integer(operand_kind(item)) and self.bounds.is_inside(item, n))
            for item, n in pairs
        )

    def _is_repeated(self, place: Place) -> bool:
        """Whether a nest makes a number from a whole line, which just one index picks."""
        call = place.call
        # The square of a norm has a second derivative at 0 only while the two stay together.
        has_kink = self.builder.is_higher_order and call.entry in kinks
        if len(place.loops) == 1 or has_kink or not reduces_a_vector(call):
            return False
        return is_inexact(call.results[0].kind) and bool(self.ahead.sole_index(call.results[0]))

    def _can_replace(self, call: Call) -> bool:
        ahead, (result,) = self.ahead, call.results
        if not (is_inexact(result.kind) and ahead.indices(call.args) and ahead.can_repeat(call)):
            return False
        # What reads an earlier product waits for the next round.
        return self.readings.keys().isdisjoint(ahead.calls_behind(call.args))

    def _tabulated(self, place: Place) -> tuple[Value, list[Lines]]:
        ahead, bounds, call = self.ahead, self.bounds, place.call
        lines, (length,) = ahead.table(call.results[0]), bounds.shapes.of(call.args[0])
        _require_sizes((ahead.most(bounds.form_of(length)), _FEWEST_TERMS), (lines.count, 1))
        repeats = bounds.compute(operator.floordiv, self._passes(place), lines.count)
        _require_sizes((repeats, FEWEST_PASSES))
        self._require_undecisive(call)
        return lines.array, [lines]

    def _joined(self, place: Place, left: Value, right: Value) -> tuple[Value, list[Lines]]:
        ahead, builder, shapes = self.ahead, self.builder, self.bounds.shapes
        if len(place.loops) == 1:
            if self.only_nests and not any(map(ahead.writes.touch, (left, right))):
                raise NotStatic("the loop is left for another way")
            if not all(x in ahead.memory.view or ahead.is_fixed(x) for x in (left, right)):
                raise NotStatic("a table would cost as much as it saves")
        first, second = factors_of(ahead, left, right, self.may_pad)
        # Padding, or `a * b`, would broadcast a single entry, which a product refuses.
        may_broadcast = first.window or place.call.entry.function is np.sum
        if may_broadcast and not self.lengths.same(shapes.of(left)[-1], shapes.of(right)[0]):
            raise NotStatic("the operands may differ in length")
        self._require_gain(place, first, second)
        self._require_undecisive(place.call)
        rows, columns = sorted((first.lines, second.lines), key=partial(self._pace, place))
        self._require_room(rows, columns)
        builder.optimistic |= first.window is not None
        products = builder.compute(operator.matmul, rows.array, turned(builder, columns.array))
        products.name = "products"
        return products, [rows, columns]

    def _pace(self, place: Place, lines: Lines) -> int:
        """The innermost loop that moves through them. It should move along a row of products."""
        if type(lines.own) is slice:
            return len(place.loops)
        indices = self.ahead.indices(lines.own) or ()
        return max((k for k, loop in enumerate(place.loops) if loop.index in indices), default=0)

    def _reading(self, call: Call, array: Value, lines: list[Lines]) -> Block:
        builder = self.builder
        with builder.machine.inside(Block()) as reading:
            index = tuple(
                builder.apply(operator.sub, each.own, each.first) if each.first else each.own
                for each in lines
                if each.own is not None
            )
            own = builder.copy(builder.read(array, index if len(index) > 1 else index[0]))
            own.name, reading.yields = call.results[0].name, [own]
        return reading

    def _passes(self, place: Place) -> Length:
        """With each loop at its longest, so that a triangle counts as a square."""
        counts = [self.ahead.most(self.bounds.span(loop)) for loop in place.loops]
        steps = self.lengths.product([abs(loop.step) for loop in place.loops])
        return self.bounds.compute(operator.floordiv, self.lengths.product(counts), steps)

    def _require_gain(self, place: Place, a: Factor, b: Factor) -> None:
        bounds, times, passes = self.bounds, self.lengths.product, self._passes(place)
        work = times([a.lines.count, b.lines.count, a.length])
        terms = extent(self.ahead, a.window, a.length) if a.window else a.length
        useful = times([2, passes, a.used, b.used, terms])
        if not bounds.stays_below(bounds.compute(operator.sub, work, useful), 1):
            raise NotStatic("more than half of the product would go unused")
        if not self.builder.settings.interpreted:
            _require_sizes((a.length, _FEWEST_TERMS), (work, _LEAST_WORK))
        if self.only_nests or a.window:
            _require_sizes((a.lines.count, FEWEST_PASSES), (b.lines.count, FEWEST_PASSES))
        _require_sizes((passes, FEWEST_PASSES))

    def _require_undecisive(self, call: Call) -> None:
        if call.results[0] in self.facts.decisive:
            raise NotStatic("its last bits decide a comparison")

    def _require_room(self, rows: Lines, columns: Lines) -> None:
        ahead, loop = self.ahead, self.ahead.loop
        if self.bounds.stays_below(self.lengths.product([rows.count, columns.count]), MOST_ENTRIES):
            return
        if loop.index and loop.step == 1 and not loop.reverse and rows.own is loop.index:
            band = max(_BAND_ENTRIES // value_of(columns.count), _FEWEST_BAND_ROWS)
            self.band = band if 2 * band < value_of(ahead.count(loop.index)) else 0
        raise NotStatic("the products would be too many")


def _require_sizes(*pairs: tuple[Length, int]) -> None:
    for size, least in pairs:
        if value_of(size) < least:
            raise _TooSmall(size, least)
