"""Sums into neighbouring entries, such as `a[i - 1]`, `a[i]` and `a[i + 1]`, as one vector store.

Overlapping stores would each wait for the last. Here the terms are shifted into line in registers,
and what a shift pushes out of one vector goes into the next.
"""

from collections import defaultdict
from functools import partial, reduce

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import coefficient, offset_of
from srcad.compiler.backends.native.codegen.arithmetic import LANE
from srcad.compiler.backends.native.codegen.plans import Plan, Traffic
from srcad.compiler.backends.native.codegen.text import Operand, literals, type_name
from srcad.compiler.backends.native.codegen.vectors import Vectors
from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.indices import TRUE
from srcad.compiler.backends.native.loops.nodes import Store
from srcad.compiler.backends.native.loops.reducers import neutral


class Overlap:
    def __init__(self, out: Vectors, traffic: Traffic, plan: Plan, ahead: dict[Store, int]) -> None:
        """`ahead` says how many points ahead of some common place each store adds."""
        self.out, self.lanes, self.last = out, plan.lanes, [*ahead][-1]
        self.first = min(ahead, key=ahead.__getitem__)
        self.buffer, self.step = self.first.buffer, traffic.step(self.first, plan.axis)
        self.shifts = {store: distance - ahead[self.first] for store, distance in ahead.items()}
        # How many more entries than points there are.
        self.reach = max(self.shifts.values())
        self.zero = out.spread(out.atom(neutral("add", self.buffer.dtype)), self.lanes)
        self._add = partial(out.combined, self.buffer, "add")
        self._terms: dict[int, Operand] = {}
        self._earlier: dict[int, str] = {}

    def start(self) -> None:
        for shift in sorted({*self.shifts.values()} - {0}):
            self._earlier[shift] = self.out.slot(type_name(self.zero.dtype, self.lanes), 64)
            self.out.write(self._earlier[shift], self.zero)

    def take(self, store: Store, term: Operand, tail: Operand | None) -> None:
        term, shift = self.out.spread(term, self.lanes), self.shifts[store]
        term = term if tail is None else self.out.select(tail, term, self.zero)
        self._terms[shift] = self._add(self._terms[shift], term) if shift in self._terms else term

    def store(self, mask: Operand | None) -> None:
        """Adds the terms taken since the last time, with what was left over then."""
        out, lanes = self.out, self.lanes
        parts = [self._terms[0]] if self._terms else []
        for shift, slot in self._earlier.items():
            earlier, term = (
                out.read(slot, self.zero.dtype, lanes),
                self._terms.get(shift, self.zero),
            )
            picks = literals(range(lanes - shift, 2 * lanes - shift), LANE)
            parts.append(out.define(term.dtype, lanes, f"shufflevector {earlier}, {term}, {picks}"))
            out.write(slot, term)
        self._terms = {}
        total = reduce(self._add, parts)
        out.store_lanes(self.buffer, self.first.index, self.step, total, "add", mask)


def overlaps_in(out: Vectors, traffic: Traffic, plan: Plan) -> list[Overlap]:
    """Several points add to such entries, so a kernel does nothing else with them."""
    axis = plan.axis
    if plan.lanes == 1 or plan.order[-1] is not axis:
        return []
    lines = defaultdict[object, dict[Store, int]](dict)
    for store in traffic.updates:
        is_plain = store.combine == "add" and store.mask == TRUE and traffic.can_accumulate(store)
        if is_plain and traffic.step(store, axis) in (1, -1):
            moving = next(subscript for subscript in store.index if coefficient(subscript, axis))
            ahead = offset_of(moving) // coefficient(moving, axis)
            lines[store.buffer, Copier({axis: axis - ahead}).atoms(store.index)][store] = ahead
    most = min(plan.lanes, highest(traffic.extents[axis]) - 1)
    groups = (Overlap(out, traffic, plan, ahead) for ahead in lines.values())
    return [group for group in groups if 0 < group.reach <= most]
