"""Moves the inlined calls of a large or repeated helper back into one subroutine.

The specialiser inlines every call, which is how it follows closures, objects and containers. Calls
that left the same statements can then share one copy of them, whatever they were given. Since the
statements are compared, and not the calls, nothing has to be assumed of the helper.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import field
from typing import Any

from srcad.compiler.analysis.aliasing import Memory, Site, holds_memory
from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.analysis.lengths import Length, Symbol
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Origin,
    Statement,
    Value,
    all_blocks,
    blocks_of,
    calls_in,
    inputs_of,
    map_values,
    replace_inputs,
    values_in,
    walk,
)
from srcad.compiler.ir.subroutines import Subroutine, bodies_in
from srcad.compiler.optimize.share import operand_key
from srcad.compiler.specialize.repeats import Inlined
from srcad.datatypes import dataclass
from srcad.kinds import Array, Kind, Scalar, Stack, is_integer, join
from srcad.rules.entry import Effect
from srcad.rules.table import key_of

# Sizes count operations. Below the first, a call costs more to read and to run than it saves.
_SMALLEST = 8
_LEAST_SAVING = 20
_SMALLEST_SINGLE = 40
# Machine code runs a little faster inlined, so there a helper must spare a second of compiling.
_LEAST_NATIVE_SAVING = 300


@dataclass(eq=False)
class _Instance:
    """The statements of one call. `key` is equal for two that differ only in their `reads`."""

    home: Block
    statements: list[Statement]
    origin: Origin | None
    key: Hashable = None
    # Each use of a value from outside, and each value made, in order.
    reads: list[Value] = field(default_factory=list)
    made: list[Value] = field(default_factory=list)


def outline(noted: list[Inlined], shapes: Shapes, block: Block, is_native: bool) -> bool:
    """Returns whether it made any subroutine."""
    calls: dict[Any, list[Inlined]] = defaultdict(list)
    for inlined in noted:
        calls[inlined.node].append(inlined)
    sizes = {node: max(_size(each.statements) for each in group) for node, group in calls.items()}
    survey, found = None, False
    # Callers go first, so that only one copy of their callees' statements is left to look at.
    for node in sorted(calls, key=sizes.__getitem__, reverse=True):
        if not _pays(sizes[node], len(calls[node]), is_native):
            continue
        survey = survey or _Survey(block, shapes, is_native)
        groups: dict[Hashable, list[_Instance]] = defaultdict(list)
        for instance in survey.instances(calls[node]):
            groups[instance.key].append(instance)
        name = getattr(node, "name", "function")
        if [group for group in groups.values() if survey.outline(name, group)]:
            survey, found = None, True
    return found


def _size(statements: list[Statement]) -> int:
    """Lengths and other integers do not count, since the passes drop most of them."""
    kinds = ([result.kind for result in call.results] for call in calls_in(Block(statements)))
    return sum(not (each and all(map(is_integer, each))) for each in kinds)


def _pays(size: int, count: int, is_native: bool) -> bool:
    if is_native:
        return size >= 2 * _SMALLEST and size * (count - 1) >= _LEAST_NATIVE_SAVING
    return size >= _SMALLEST_SINGLE or (size >= _SMALLEST and size * (count - 1) >= _LEAST_SAVING)


class _Survey:
    def __init__(self, block: Block, shapes: Shapes, is_native: bool) -> None:
        self.shapes, self.is_native = shapes, is_native
        self.places: dict[Statement, tuple[Block, int]] = {}
        self.memories: dict[Block, Memory] = {}
        # How often each value is read.
        self.uses: dict[Value, int] = defaultdict(int)
        for body in bodies_in(block):
            shapes.analyse(body)
            memory = Memory(body)
            for inner in all_blocks(body):
                self.memories[inner] = memory
                self.places.update((each, (inner, k)) for k, each in enumerate(inner.body))
            for value in _reads(body):
                self.uses[value] += 1

    def instances(self, calls: list[Inlined]) -> Iterator[_Instance]:
        """Those that are still in the program, and can be moved. Passes may have thinned them."""
        taken: set[Statement] = set()
        for inlined in calls:
            places = [self.places[each] for each in inlined.statements if each in self.places]
            if not places:
                continue
            home, last = places[-1]
            statements = home.body[min(k for block, k in places if block is home) : last + 1]
            inner = set(walk(Block(statements)))
            if not statements or not taken.isdisjoint(inner):
                continue
            instance = _Instance(home, statements, inlined.origin)
            _describe(instance)
            if self._is_movable(instance):
                taken |= inner
                yield instance

    def _results(self, instance: _Instance) -> list[int]:
        """The positions, among the values made, of those that are read afterwards."""
        own: dict[Value, int] = defaultdict(int)
        for value in _reads(Block(instance.statements)):
            own[value] += 1
        return [k for k, value in enumerate(instance.made) if self.uses[value] > own[value]]

    def _is_movable(self, instance: _Instance) -> bool:
        """Whether its arguments stay as they are, and its results are new arrays that do too."""
        memory, given = self.memories[instance.home], set(instance.reads)
        first, last = (memory.site[instance.statements[k]] for k in (0, -1))
        if self.is_native and (first.loops or first.arms or not _can_be_native(instance)):
            return False
        if first.loops and not _is_worth_a_call_in_a_loop(instance.statements):
            return False
        results = [instance.made[k] for k in self._results(instance)]
        if not all(isinstance(value.kind, Scalar | Array) for value in results):
            return False
        if any(isinstance(value.kind, Stack) for value in given):
            return False
        arguments = [value for value in given if holds_memory(value)]
        before = Site(first.position - 1, first.loops)
        if any(memory.overwritten(array, before) for array in arguments):
            return False
        made, end = set(instance.made), memory.site[[*walk(Block(instance.statements))][-1]]
        returned = [value for value in results if holds_memory(value)]
        sources = [_sources(memory, value) for value in returned]
        roots = [root for each in sources for root in each]
        if len(set(roots)) < len(roots) or not made.issuperset(roots):
            return False
        after = Site(end.position, last.loops)
        return not any(memory.overwritten(array, after) for array in returned)

    def outline(self, name: str, group: list[_Instance]) -> bool:
        model = group[0]
        positions = sorted({k for instance in group for k in self._results(instance)})
        is_alike = all(self._results(instance) == positions for instance in group)
        if not (
            is_alike and positions and _pays(_size(model.statements), len(group), self.is_native)
        ):
            return False
        # One parameter serves all the uses that read the same value in every call.
        uses = list(zip(*(instance.reads for instance in group), strict=True))
        params = {values: _joined(values) for values in dict.fromkeys(uses)}
        self._bind_shapes(params)
        for param in params.values():
            param.role = param.role or "argument"
        outputs = [[instance.made[k] for k in positions] for instance in group]
        for values in zip(*(instance.made for instance in group), strict=True):
            if values[0] not in outputs[0]:
                values[0].kind = _joined(values).kind

        # The model's results stay with its caller, so the body makes new ones.
        inner = {values[0]: _joined(values) for values in zip(*outputs, strict=True)}
        for result in (result for results in outputs for result in results):
            result.role = result.role or name
        body = Block(model.statements, list(inner.values()), list(params.values()))
        made, remaining = set(model.made), iter(uses)
        _replace_reads(
            model.statements,
            lambda value: inner.get(value, value) if value in made else params[next(remaining)],
        )
        for statement in model.statements:
            statement.results = [inner.get(value, value) for value in statement.results]
        subroutine = Subroutine(name, body)
        if any(map(is_seen_outside, calls_in(body))):
            subroutine.effect = Effect.OBSERVABLE
        self.shapes.analyse(body)
        for k, (instance, results) in enumerate(zip(group, outputs, strict=True)):
            call = subroutine.call([values[k] for values in params], results, instance.origin)
            start = instance.home.body.index(instance.statements[0])
            instance.home.body[start : start + len(instance.statements)] = [call]
        return True

    def _bind_shapes(self, params: dict[tuple[Value, ...], Value]) -> None:
        """Two lengths are the same in the body if they are in every call."""
        shapes, symbols = self.shapes, dict[tuple[Length, ...], Length]()

        def general(lengths: tuple[Length, ...]) -> Length:
            if all(shapes.lengths.same(lengths[0], length) for length in lengths):
                return lengths[0]
            alike = (symbol for other, symbol in symbols.items() if shapes.same(other, lengths))
            return symbols.setdefault(lengths, next(alike, Symbol()))

        for values, param in params.items():
            if is_integer(param.kind):
                shapes.declare(param, general(tuple(map(shapes.integer, values))))
            elif isinstance(param.kind, Array):
                axes = zip(*map(shapes.of, values), strict=True)
                shapes.declare(param, tuple(map(general, axes)))


def _is_worth_a_call_in_a_loop(statements: list[Statement]) -> bool:
    """Beside arithmetic on numbers, a call and its tape would show."""
    calls = calls_in(Block(statements))
    on_arrays = [c for c in calls if any(isinstance(result.kind, Array) for result in c.results)]
    return len(on_arrays) >= 2 * _SMALLEST


def _can_be_native(instance: _Instance) -> bool:
    """Its halves hand on plain values, and each gradient of an argument is a whole new array."""
    given = set(instance.reads)
    for statement in walk(Block(instance.statements)):
        if isinstance(statement, Call):
            is_lookup = statement.function is operator.getitem and statement.subject in given
            if is_seen_outside(statement) or (is_lookup and values_in(statement.args[1])):
                return False
        elif not isinstance(statement, If) or statement.results:
            return False
    return True


def _sources(memory: Memory, array: Value) -> set[Value]:
    """The roots of all the arrays whose memory may have come to be this one's."""
    found, pending = set(), [memory.family(array)]
    for family in pending:
        if family.root not in found:
            found.add(family.root)
            if family.receives:
                pending += [each.source for each in memory.transfers if each.target is family]
    return found


def _joined(values: tuple[Value, ...]) -> Value:
    first = values[0]
    kind: Kind = first.kind
    for value in values:
        kind = join(kind, value.kind) or kind
    return Value(kind, first.name, first.role, first.of)


def _reads(block: Block) -> Iterator[Value]:
    yield from values_in(block.yields)
    for statement in walk(block):
        yield from inputs_of(statement)
        for inner in blocks_of(statement):
            yield from values_in(inner.yields)


def _replace_reads(statements: list[Statement], replace: Callable[[Value], Any]) -> None:
    """Visits the uses in the same order as `_describe`."""
    for statement in statements:
        replace_inputs(statement, replace)
        for inner in blocks_of(statement):
            _replace_reads(inner.body, replace)
            inner.yields = map_values(inner.yields, replace)


def _describe(instance: _Instance) -> None:
    numbers: dict[Value, int] = {}

    def read(value: Value) -> Hashable:
        if value in numbers:
            return numbers[value]
        instance.reads.append(value)
        return _family(value.kind)

    def define(values: list[Value]) -> Hashable:
        numbers.update((value, len(numbers)) for value in values)
        return tuple(_family(value.kind) for value in values)

    def operands(operand: Any) -> Hashable:
        return operand_key(map_values(operand, lambda value: _Mark(read(value))))

    def described(statement: Statement) -> Hashable:
        head: Hashable
        if isinstance(statement, Call):
            function = key_of(statement.function), statement.entry.user, statement.is_watched
            head = function, operands((statement.args, statement.kwargs)), statement.unpack
        elif isinstance(statement, If):
            head = operands(statement.condition)
        else:
            order = statement.condition, statement.reverse, statement.recomputes
            head = operands((statement.bounds, statement.inits)), order
            define(values_in([statement.index, statement.body.params]))
        blocks = tuple(
            (tuple(map(described, inner.body)), operands(inner.yields))
            for inner in blocks_of(statement)
        )
        return head, statement.origin, statement.derived, blocks, define(statement.results)

    instance.key = tuple(map(described, instance.statements))
    instance.made = list(numbers)


@dataclass(frozen=True)
class _Mark:
    """Stands for a value in a key, where no constant can be mistaken for it."""

    text: Hashable


def _family(kind: Kind) -> Hashable:
    """Equal for kinds that one copy of the statements can serve."""
    return (kind.dtype, kind.ndim) if isinstance(kind, Array) else kind
