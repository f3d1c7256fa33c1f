"""A kernel as nested loops, one of which is a vector loop."""

from collections import defaultdict
from collections.abc import Callable

from srcad.compiler.affine.forms import Index, Var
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
            out.axis, out.lanes, self.tail = None, 1, None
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
            if level == 1 and self.descends:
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
        if isinstance(extent, int) and extent % lanes == 0:
            self._loop(level, axis, start, stop, lanes)
        elif self.brief and not (is_fixed and known(extent) < lanes):
            with out.repeat(start, stop, lanes) as (position, _):
                self._partial_vector(level, axis, position, stop)
        elif is_fixed:
            whole = known(extent) // lanes * lanes
            self._loop(level, axis, start, literal(whole), lanes)
            out.values[axis] = literal(whole)
            self.tail = literals([whole + k < extent for k in range(lanes)], FLAG)
            self._enter(level)
        else:
            end = out.apply("bitwise_and", stop, literal(-lanes))
            self._loop(level, axis, start, end, lanes)
            if self.plan.has_scalar_tail:
                out.axis, out.lanes = None, 1
                self._loop(level, axis, end, stop, 1)
                return
            with out.when(out.apply("less", end, stop)):
                self._partial_vector(level, axis, end, stop)

    def _partial_vector(self, level: int, axis: Var, position: Operand, stop: Operand) -> None:
        out = self.out
        out.values[axis] = position
        left = out.apply("subtract", stop, position)
        self.tail = out.apply("less", literals(range(self.plan.lanes)), left)
        self._enter(level)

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
