"""When an array may be copied where the program passes a reference.

A copy lets a carried array keep one buffer, or live in registers, and lets a tape be flat. It is
unobservable if nothing writes to the array afterwards, or if nothing else can still see it.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeGuard

import numpy as np

from srcad import runtime
from srcad.compiler.analysis.aliasing import is_on_numbers
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array, Stack
from srcad.rules.entry import Effect, View

# These never look at the entries of their first argument.
_BLIND = (runtime.add_to, runtime.subtract_from, runtime.scatter_add, runtime.dim)


class Place(NamedTuple):
    position: int
    loops: tuple[ir.Loop, ...]
    sides: tuple[tuple[ir.If, bool], ...]

    def excludes(self, other: "Place") -> bool:
        """Whether the two lie in opposite branches."""
        return any((branch, not side) in other.sides for branch, side in self.sides)

    def always_precedes(self, other: "Place", birth: "Place") -> bool:
        """Whether this never runs after `other`, in the life of a value made at `birth`."""
        depth = len(birth.loops)
        mine, theirs = self.loops[depth : depth + 1], other.loops[depth : depth + 1]
        repeated = bool(mine) and mine == theirs
        return not repeated and (self.position < other.position or self.excludes(other))


def _is_memory(operand: ir.Operand) -> TypeGuard[ir.Value]:
    return type(operand) is ir.Value and isinstance(operand.kind, Array | Stack)


class Ownership:
    """A *source* is a value that is not a view of another; a *family* may share memory."""

    def __init__(self, function: ir.Function) -> None:
        self._body, self._clock = function.body, 0
        self._parents: dict[ir.Value, ir.Value] = {}
        self._sources: dict[ir.Value, ir.Value] = {}
        self._births: dict[ir.Value, Place] = {}
        self._fresh: set[ir.Value] = set()
        self._uses: dict[ir.Value, list[Place]] = defaultdict(list)
        self._escapes: dict[ir.Value, list[Place]] = defaultdict(list)
        self._inflows: dict[ir.Value, list[tuple[ir.Operand, Place]]] = defaultdict(list)
        self._writes: list[tuple[ir.Value, Place]] = []
        self._pushes: dict[ir.Value, list[Place]] = defaultdict(list)
        self._reads: dict[ir.Value, list[Place]] = defaultdict(list)
        self._popped: set[ir.Value] = set()
        self._sole_owners: set[ir.Value] = set()  # as found so far

        start = Place(0, (), ())
        self._births.update(dict.fromkeys(function.params, start))
        self._parameters = set(function.params)
        self._use(function.body.yields, self._scan(function.body, start))
        self._written = {self.family(target) for target, _ in self._writes}
        self._unsettled = {
            self.family(target)
            for target, place in self._writes
            if not self._initializes(self._source(target), place)
        }

    @cached_property
    def read_at_once(self) -> set[ir.Call]:
        """The reshapes that are done with before any write could tell a view from a copy."""
        return {
            call
            for block in ir.all_blocks(self._body)
            for position, call in enumerate(block.body)
            if isinstance(call, ir.Call)
            and call.entry.function in (np.reshape, np.ravel)
            and any(map(self.is_written, call.results))
            and self._is_read_at_once(call.results[0], block.body[position + 1 :], block.yields)
        }

    def _is_read_at_once(
        self, value: ir.Value, rest: list[ir.Statement], yields: Sequence[ir.Operand]
    ) -> bool:
        views, is_stale = {value}, False
        for statement in rest:
            calls = list(ir.calls_in(ir.Block([statement])))
            targets = [
                c.args[0]
                for c in calls
                if c.entry.effect is Effect.WRITES and _is_memory(c.args[0])
            ]
            if not views.isdisjoint(ir.free_values(statement)):
                if is_stale or not isinstance(statement, ir.Call) or not views.isdisjoint(targets):
                    return False
                if statement.function is runtime.push:
                    return False
                if not views.isdisjoint(_shared_inputs(statement, ir.inputs_of(statement))):
                    views.update(filter(_is_memory, statement.results))
            is_stale |= any(self.are_related(target, value) for target in targets)
        return views.isdisjoint(ir.values_in(yields))

    def is_written(self, value: ir.Value) -> bool:
        return self.family(value) in self._written

    def is_settled(self, value: ir.Value) -> bool:
        """Whether all writes to its family come before the arrays are handed on."""
        return self.family(value) not in self._unsettled

    def may_copy_into(self, value: ir.Value) -> bool:
        """Whether a loop's parameter or a branch's result may be a copy of what it is given."""
        if self.is_settled(value):
            return True
        assumed: set[ir.Value] = set()
        if is_sole_owner := self._is_sole_owner(value, assumed):
            self._sole_owners |= assumed
        return is_sole_owner

    def is_only_push(self, stack: ir.Value, item: ir.Operand) -> bool:
        """Whether a stack has one push, and nothing else hands on the new array that it takes."""
        if not _is_memory(item) or len(self._pushes[stack]) > 1:
            return False
        source = self._source(item)
        return source in self._fresh and len(self._escapes[source]) == 1

    def is_refilled(self, stack: ir.Value) -> bool:
        """Whether a push may follow a read."""
        birth = self._births[stack]
        return not all(
            push.always_precedes(read, birth)
            for push in self._pushes[stack]
            for read in self._reads[stack]
        )

    def is_mirrored(self, stack: ir.Value) -> bool:
        """Whether it is a tape whose one pop runs through its one push's loops, backwards."""
        origin: ir.Value | None = stack
        while origin is not None and origin.role != "saved":
            origin = origin.of
        pushes, reads = self._pushes[stack], self._reads[stack]
        if origin is None or not len(pushes) == len(reads) == len(self._uses[stack]) - 1 == 1:
            return False
        depth = len(self._births[stack].loops)
        forward, backward = pushes[0].loops[depth:], reads[0].loops[depth:]
        counted = all(loop.bounds and loop.condition is None for loop in (*forward, *backward))
        is_plain = counted and stack in self._popped and not self.is_refilled(stack)
        return is_plain and len(forward) == len(backward)

    def are_related(self, a: ir.Value, b: ir.Value) -> bool:
        return self.family(a) is self.family(b)

    def family(self, value: ir.Value) -> ir.Value:
        while (parent := self._parents.get(value, value)) is not value:
            self._parents[value] = self._parents.get(parent, parent)
            value = parent
        return value

    def _source(self, value: ir.Value) -> ir.Value:
        return self._sources.get(value, value)

    def _relate(self, a: ir.Value, b: ir.Value) -> None:
        self._parents[self.family(a)] = self.family(b)

    def _initializes(self, source: ir.Value, write: Place) -> bool:
        if source not in self._fresh and source not in self._parameters:
            return False
        birth = self._births[source]
        return all(write.always_precedes(escape, birth) for escape in self._escapes[source])

    def _is_sole_owner(self, value: ir.Value, assumed: set[ir.Value]) -> bool:
        if value in self._fresh or value in assumed or value in self._sole_owners:
            return True
        assumed.add(value)
        return value in self._inflows and all(
            operand is ir.UNDEFINED or self._is_moved(operand, place, assumed)
            for operand, place in self._inflows[value]
        )

    def _is_moved(self, operand: ir.Operand, place: Place, assumed: set[ir.Value]) -> bool:
        if not _is_memory(operand):
            return False
        source = self._source(operand)
        later = [use for use in self._uses[source] if use.position >= place.position]
        return (
            self._births[source].loops == place.loops
            and sum(not use.excludes(place) for use in later) == 1
            and sum(not escape.excludes(place) for escape in self._escapes[source]) == 1
            and self._is_sole_owner(source, assumed)
        )

    def _tick(self, around: Place) -> Place:
        self._clock += 1
        return Place(self._clock, around.loops, around.sides)

    def _use(self, operands: ir.Operand, place: Place) -> None:
        for value in filter(_is_memory, ir.values_in(operands)):
            self._uses[self._source(value)].append(place)

    def _flow(self, operands: list[ir.Operand], targets: list[ir.Value], place: Place) -> None:
        self._use(operands, place)
        for operand, target in zip(operands, targets, strict=True):
            self._inflows[target].append((operand, place))
            if _is_memory(operand):
                self._relate(operand, target)
                self._escapes[self._source(operand)].append(place)

    def _scan(self, block: ir.Block, around: Place) -> Place:
        """Records a block's statements, and returns the place of its yields."""
        for statement in block.body:
            if type(statement) is ir.Call and is_on_numbers(statement):
                continue
            place = self._tick(around)
            self._births.update(dict.fromkeys(statement.results, place))
            if isinstance(statement, ir.Call):
                self._scan_call(statement, place)
            elif isinstance(statement, ir.If):
                for side, branch in (True, statement.then), (False, statement.orelse):
                    inside = place._replace(sides=(*place.sides, (statement, side)))
                    self._flow(branch.yields, statement.results, self._scan(branch, inside))
            else:
                self._scan_loop(statement, place)
        return self._tick(around)

    def _scan_loop(self, loop: ir.Loop, place: Place) -> None:
        params, inside = loop.body.params, place._replace(loops=(*place.loops, loop))
        self._births.update(dict.fromkeys(params, inside))
        self._flow(loop.inits, params, place)
        self._flow(loop.body.yields, params, self._scan(loop.body, inside))
        for param, result in zip(params, loop.results, strict=True):
            self._relate(param, result)
            self._inflows[result] = self._inflows[param]

    def _scan_call(self, call: ir.Call, place: Place) -> None:
        function, inputs = call.entry.function, list(filter(_is_memory, ir.inputs_of(call)))
        self._use(inputs, place)
        results = list(filter(_is_memory, call.results))
        if function is runtime.push:
            stack, item = call.subject, call.args[1]
            self._pushes[stack].append(place)
            if _is_memory(item):
                self._relate(item, stack)
                self._escapes[self._source(item)].append(place)
            return
        if function is runtime.pop:
            self._popped.update(inputs)
        for value in inputs:
            if isinstance(value.kind, Stack):
                self._reads[value].append(place)
        if call.entry.effect is Effect.WRITES and function is not runtime.pop:
            self._writes.extend((target, place) for target in inputs[:1])
        shared = _shared_inputs(call, inputs)
        for result in results:
            for value in shared:
                self._relate(result, value)
            if not shared:
                self._fresh.add(result)
            elif len(shared) == 1 and isinstance(shared[0].kind, Array):
                self._sources[result] = self._source(shared[0])
            else:
                for value in shared:
                    self._escapes[self._source(value)].append(place)


def _shared_inputs(call: ir.Call, inputs: list[ir.Value]) -> list[ir.Value]:
    """The inputs whose memory a result may share."""
    if call.entry.function is runtime.pop:
        return inputs
    if call.entry.function is operator.getitem:
        return inputs[:1] if ir.is_basic_index(call.args[1]) else []
    return [] if call.entry.view is View.NEVER else inputs


class LoopUses:
    """What the body of one loop does with memory."""

    def __init__(self, loop: ir.Loop, ownership: Ownership) -> None:
        self._loop, self._family = loop, ownership.family
        self.ends_early = loop.condition is not None

    def changes(self, operand: ir.Operand) -> bool:
        return not _is_memory(operand) or self._family(operand) in self._survey[0]

    def only_adds_to(self, operand: ir.Operand) -> bool:
        """Whether nothing in the loop could tell when a sum is added to this array."""
        return _is_memory(operand) and self._family(operand) not in self._survey[1]

    @cached_property
    def _survey(self) -> tuple[set[ir.Value], set[ir.Value]]:
        """The families that are written, and those that are used other than to add to."""
        body = self._loop.body
        written: list[ir.Value] = []
        used = ir.values_in([block.yields for block in ir.all_blocks(body)])
        for statement in ir.walk(body):
            inputs = ir.inputs_of(statement)
            if isinstance(statement, ir.Call):
                function = statement.entry.function
                if statement.entry.effect is Effect.WRITES:
                    written += list(filter(_is_memory, inputs))[:1]
                is_view = function is operator.getitem and _gives_view(statement)
                if is_view or function in _BLIND:
                    inputs = ir.values_in(statement.args[1:])
            used += inputs
        return set(map(self._family, written)), set(map(self._family, used))


def _gives_view(getitem: ir.Call) -> bool:
    return any(map(_is_memory, getitem.results)) and ir.is_basic_index(getitem.args[1])
