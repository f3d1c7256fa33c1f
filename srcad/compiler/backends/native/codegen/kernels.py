"""A kernel as nested loops, one of which is a vector loop."""

from collections import defaultdict
from collections.abc import Callable

from srcad.compiler.affine.forms import Index, Var
from srcad.compiler.backends.native.codegen.overlaps import overlaps_in
from srcad.compiler.backends.native.codegen.plans import Plan, Traffic
from srcad.compiler.backends.native.codegen.text import Operand, literal, literals, type_name
from srcad.compiler.backends.native.codegen.vectors import Vectors
from srcad.compiler.backends.native.loops.costs import cost_of
from srcad.compiler.backends.native.loops.indices import FLAG, TRUE, known
from srcad.compiler.backends.native.loops.nodes import (
    Check,
    Let,
    Load,
    Statement,
    Store,
    defined_by,
    used_by,
)
from srcad.compiler.backends.native.loops.reducers import neutral
from srcad.compiler.backends.native.support.engine import host

# A nest of at most this many instructions is spelled out, so that its arrays can be registers.
_UNROLLED, _MOST_PASSES = 160, 16

Span = tuple[Operand, Operand]


class Nest:
    """Level 0 is outside all the loops, and level k is inside the first k of them.

    Each statement runs at the outermost level that it can. If `brief`, one masked loop serves for
    both the whole vectors and the rest. `poll` is called in each pass of the outermost loop.
    """

    def __init__(
        self,
        out: Vectors,
        traffic: Traffic,
        plan: Plan,
        brief: bool,
        poll: Callable[[], None] | None = None,
    ) -> None:
        self.out, self.traffic, self.plan, self.brief, self.poll = out, traffic, plan, brief, poll
        self.levels = {axis: level for level, axis in enumerate(plan.order, 1)}
        self.statements: dict[int, list[Statement]] = defaultdict(list)
        self.accumulated: dict[int, list[Store]] = defaultdict(list)
        self.sums: dict[Store, str] = {}
        self.overlaps = overlaps_in(out, traffic, plan)
        # In a partial vector: how many points are left, and their lanes.
        self.left: Operand | None = None
        self.tail: Operand | None = None
        # Checks that nothing relies on are made together, so that no branch splits the work.
        self.pending: Operand | None = None
        self.span: Span | None = None
        # Whether the outermost loop runs from its end.
        self.descends = False
        self._place_statements()

    def _level(self, variables: list[Var]) -> int:
        return max((self.levels.get(variable, 0) for variable in variables), default=0)

    def _place_statements(self) -> None:
        innermost, guarded = len(self.plan.order), 0
        for statement in self.traffic.kernel.body:
            level = self._level(used_by(statement))
            if isinstance(statement, Load):
                level = max(level, guarded)
            elif isinstance(statement, Check) and statement.guards:
                guarded = max(guarded, level)
            elif isinstance(statement, Store):
                level = innermost
                if self.traffic.can_accumulate(statement):
                    kept_at = self._level(self.traffic.place_of(statement))
                    if kept_at < innermost:
                        self.accumulated[kept_at].append(statement)
            self.levels.update(dict.fromkeys(defined_by(statement), level))
            self.statements[level].append(statement)

    def run(self, span: Span | None = None) -> None:
        """Needs every extent to be positive. `span` limits the outermost loop."""
        self.out.survey(self.traffic.kernel.body)
        self.span = span
        self._enter(0)

    def _enter(self, level: int) -> None:
        out, lanes = self.out, self.plan.lanes
        if level == 1 and self.poll:
            self.poll()
        for statement in self.statements[level]:
            self._statement(statement)
        if self.pending is not None:
            out.leave_unless(out.everywhere(self.pending), "abandon")
            self.pending = None
        if level == len(self.plan.order):
            return
        for store in self.accumulated[level]:
            self.sums[store] = out.slot(type_name(store.buffer.dtype, lanes), 64)
            out.write(self.sums[store], self.identity(store, lanes))
        axis = self.plan.order[level]
        if axis is self.plan.axis and lanes > 1:
            out.axis, out.lanes = axis, lanes
            self._vector_loop(level + 1, axis)
            out.axis, out.lanes, self.left, self.tail = None, 1, None, None
        else:
            self._loop(level + 1, axis, *self._bounds(level + 1, self.traffic.extents[axis]), 1)
        for store in self.accumulated[level]:
            total = out.read(self.sums[store], store.buffer.dtype, lanes)
            self._commit(store, total, None, lanes)

    def _bounds(self, level: int, extent: Index) -> Span:
        return self.span if level == 1 and self.span else (literal(0), self.out.atom(extent))

    def _loop(self, level: int, axis: Var, start: Operand, stop: Operand, step: int) -> None:
        if start.text == "0" and stop.text.isdigit():
            passes = range(0, int(stop.text), step)
            size = len(passes) * self._size_inside(level)
            if len(passes) <= 1 or (len(passes) <= _MOST_PASSES and size <= _UNROLLED):
                for position in passes:
                    self.out.values[axis] = literal(position)
                    self._enter(level)
                return
        out = self.out
        with out.repeat(start, stop, step) as (out.values[axis], _):
            if level == 1 and self.descends and not (self.overlaps and axis is self.plan.axis):
                last = out.total([start, stop], -step)
                out.values[axis] = out.apply("subtract", last, out.values[axis])
            self._enter(level)

    def _size_inside(self, level: int) -> float:
        """How many instructions a level comes to if it is spelled out."""
        if self.brief:
            return _UNROLLED
        size = sum(map(cost_of, self.statements[level]))
        if level == len(self.plan.order):
            return size
        axis = self.plan.order[level]
        extent, step = self.traffic.extents[axis], self.plan.lanes if axis is self.plan.axis else 1
        passes = -(-extent // step) if isinstance(extent, int) else _UNROLLED
        return size + passes * self._size_inside(level + 1)

    def _vector_loop(self, level: int, axis: Var) -> None:
        out, lanes, extent = self.out, self.plan.lanes, self.traffic.extents[axis]
        start, stop = self._bounds(level, extent)
        is_fixed = isinstance(extent, int) and not (level == 1 and self.span)
        for overlap in self.overlaps:
            overlap.start()
        if isinstance(extent, int) and extent % lanes == 0:
            self._loop(level, axis, start, stop, lanes)
        elif self.brief and not (is_fixed and known(extent) < lanes):
            with out.repeat(start, stop, lanes) as (position, _):
                self._partial_vector(level, axis, position, stop)
        elif is_fixed:
            whole = known(extent) // lanes * lanes
            self._loop(level, axis, start, literal(whole), lanes)
            self._partial_vector(level, axis, literal(whole), stop)
        else:
            end = out.apply("bitwise_and", stop, literal(-lanes))
            self._loop(level, axis, start, end, lanes)
            if self.plan.has_scalar_tail:
                self._finish_overlaps(end)
                out.axis, out.lanes = None, 1
                self._loop(level, axis, end, stop, 1)
                return
            with out.when(out.apply("less", end, stop)):
                self._partial_vector(level, axis, end, stop)
        self._finish_overlaps(stop)

    def _partial_vector(self, level: int, axis: Var, position: Operand, stop: Operand) -> None:
        self.out.values[axis], self.left = position, self._sum(stop, position, -1)
        self.tail = self._first_lanes(self.left)
        self._enter(level)

    def _finish_overlaps(self, stop: Operand) -> None:
        """Adds the terms that lie past the last vector."""
        out, lanes = self.out, self.plan.lanes
        for overlap in self.overlaps:
            past = self._sum(stop, literal(lanes - 1))
            out.values[self.plan.axis] = position = (
                literal(int(past.text) & -lanes)
                if past.text.isdigit()
                else out.apply("bitwise_and", past, literal(-lanes))
            )
            end = self._sum(stop, literal(overlap.reach))
            overlap.store(self._first_lanes(self._sum(end, position, -1)))

    def _sum(self, a: Operand, b: Operand, sign: int = 1) -> Operand:
        if a.text.isdigit() and b.text.isdigit():
            return literal(max(int(a.text) + sign * int(b.text), 0))
        return self.out.apply("add" if sign > 0 else "subtract", a, b)

    def _first_lanes(self, count: Operand) -> Operand:
        lanes = range(self.plan.lanes)
        if count.text.isdigit():
            return literals([k < int(count.text) for k in lanes], FLAG)
        mask = self.out.apply("less", literals(lanes), count)
        if not (self.brief or host().has_avx512):
            self.out.prefixes[mask] = count
        return mask

    @staticmethod
    def identity(store: Store, lanes: int = 1) -> Operand:
        assert store.combine is not None
        dtype = store.buffer.dtype
        return literal(known(neutral(store.combine, dtype)), dtype, lanes)

    def _step(self, access: Load | Store) -> int | None:
        return self.traffic.step(access, self.plan.axis)

    def _statement(self, statement: Statement) -> None:
        out = self.out
        if isinstance(statement, Let):
            out.let(statement, self.tail)
        elif isinstance(statement, Load):
            out.values[statement.result] = self._load(statement)
        elif isinstance(statement, Store):
            self._store(statement)
        else:
            assert isinstance(statement, Check)
            holds = out.atom(statement.condition)
            if self.tail is not None and holds.lanes > 1:
                holds = out.select(self.tail, holds, out.atom(TRUE))
            if statement.guards or holds.lanes == 1:
                out.leave_unless(out.everywhere(holds), "abandon")
            else:
                self.pending = out.both(self.pending, holds)

    def _load(self, load: Load) -> Operand:
        out, step = self.out, self._step(load)
        mask = None if load.mask == TRUE else out.atom(load.mask)
        if mask is not None and not self.traffic.is_always_valid(load):
            tail = None if step == 0 and mask.lanes == 1 else self.tail
            return out.load_lanes(load.buffer, load.index, step, out.both(mask, tail))
        value = out.load_lanes(load.buffer, load.index, step, None if step == 0 else self.tail)
        return value if mask is None else out.select(mask, value, literal(0, value.dtype))

    def _store(self, store: Store) -> None:
        out = self.out
        value, mask = out.atom(store.value), None if store.mask == TRUE else out.atom(store.mask)
        overlap = next((each for each in self.overlaps if store in each.shifts), None)
        if overlap and out.lanes > 1:
            overlap.take(store, value, self.tail)
            if store is overlap.last:
                reached = self.left and self._sum(self.left, literal(overlap.reach))
                overlap.store(reached and self._first_lanes(reached))
            return
        if store not in self.sums:
            self._commit(store, value, mask, out.lanes)
            return
        assert store.combine is not None
        old = out.read(self.sums[store], value.dtype, out.lanes)
        new = out.combined(store.buffer, store.combine, old, value)
        mask = out.both(mask, self.tail if self._step(store) == 0 else None)
        out.write(self.sums[store], new if mask is None else out.select(mask, new, old))

    def _commit(self, store: Store, value: Operand, mask: Operand | None, lanes: int) -> None:
        out, step, mask = self.out, self._step(store), self.out.both(mask, self.tail)
        if step == 0 and store.combine and self.traffic.is_always_valid(store):
            value = out.spread(value, lanes)
            if mask is not None:
                value = out.select(mask, value, self.identity(store))
            address = out.address(store.buffer, store.index, True)
            out.store(store.buffer, address, out.fold(store.combine, value), store.combine)
        else:
            out.store_lanes(store.buffer, store.index, step, value, store.combine, mask)
