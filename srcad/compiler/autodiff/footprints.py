"""What a block's backward sweep saves, measured on a copy that has been differentiated."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, Site
from srcad.compiler.analysis.bounds import Bounds, value_of
from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.analysis.lengths import Length, follows_from_inputs
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Statement,
    Value,
    blocks_of,
    calls_in,
    free_values,
    inputs_of,
    values_in,
    walk,
)
from srcad.kinds import Array, Scalar, Stack

# What Python spends on a saved number or array besides its entries: the object, and a pointer.
_NUMBER_BYTES, _ARRAY_BYTES = 48, 176


class Sizes:
    """Bytes in the call being compiled. Each length that it was asked about is in `lengths`."""

    def __init__(self, block: Block, shapes: Shapes, is_interpreted: bool) -> None:
        self.shapes, self.bounds, self.is_interpreted = (
            shapes,
            Bounds(block, shapes),
            is_interpreted,
        )
        self.lengths: dict[Length, None] = {}
        # Every length that the inputs decide is taken to be this many times as long.
        self.slack = 1.0
        # An array whose shape does not follow from the inputs is taken to have `guess` entries: by
        # this factor more than the largest that has been seen, or else than any other array.
        self.has_guessed, self.growth, self.seen = False, 1.0, 0
        # The arrays that only gather the arguments of a list, and so are no saved values.
        self.arguments: set[Value] = set()
        self._known: dict[Value, list[Length | None]] = {}
        values = (v for s in walk(block) for v in (*inputs_of(s), *s.results))
        fixed = (shapes.of(value) for value in values if shapes.is_fixed(value))
        self._largest = max(fixed, key=lambda shape: math.prod(map(value_of, shape)), default=())

    def length(self, length: Length) -> int:
        self.lengths[length] = None
        return length if isinstance(length, int) else int(max(value_of(length), 1) * self.slack)

    @property
    def guess(self) -> int:
        return int(max(self.seen, math.prod(map(self.length, self._largest))) * self.growth)

    def passes(self, loop: Loop) -> int | None:
        """The most that it can have; None if the data decide."""
        if loop.bounds is None:
            return None
        count = self.shapes.lengths.counted(*map(self.shapes.integer, loop.bounds))
        if follows_from_inputs(count):
            return max(self.length(count), 1)
        most = self.bounds.most(self.bounds.span(loop)) if type(loop.bounds[2]) is int else None
        return None if most is None else max(-(-self.length(most) // abs(loop.step)), 1)

    def of(self, values: Iterable[Value]) -> float:
        return sum(self._bytes(value) for value in values if value not in self.arguments)

    def _bytes(self, value: Value) -> float:
        kind = value.kind
        if not isinstance(kind, Array):
            is_packed = isinstance(kind, Scalar) and not self.is_interpreted
            return kind.dtype.itemsize if is_packed else _NUMBER_BYTES  # type: ignore[union-attr]
        if value not in self._known:
            self._known[value] = [
                n if follows_from_inputs(n) else self.bounds.most(self.bounds.form_of(n))
                for n in self.shapes.of(value)
            ]
        shape = [length for length in self._known[value] if length is not None]
        entries = math.prod(map(self.length, shape))
        if len(shape) < kind.ndim:
            self.has_guessed, entries = True, self.guess
        return entries * kind.dtype.itemsize + _ARRAY_BYTES * self.is_interpreted


class Footprint:
    """By the statements of `block`. `differentiate` appends the backward sweep to its `twin`."""

    def __init__(self, block: Block, twin: Block, differentiate: Callable[[], object]) -> None:
        self.block, self.memory = block, Memory(block)
        originals = dict(zip(walk(twin), walk(block), strict=True))
        differentiate()
        memory = Memory(twin)
        # For a loop what each pass saves; for other statements of the block itself, all of it.
        self.saved: dict[Statement, list[Value]] = defaultdict(list)
        end = max((k + 1 for k, s in enumerate(twin.body) if s in originals), default=0)
        later = If(True, Block(twin.body[end:]), Block(), [])
        only_shapes = {call for call in calls_in(later.then) if call.function is rt.dim}
        read = (v for s in walk(later.then) if s not in only_shapes for v in inputs_of(s))
        needed = {_root(memory, value) for value in read if isinstance(value.kind, Array)}
        owner = block.body[0] if block.body else None
        # What loops give is needed once, and is counted with the statements outside them.
        self.once: dict[Statement, list[Value]] = defaultdict(list)
        for statement in twin.body[:end]:
            owner = originals.get(statement, owner)
            if owner is not None:
                self.once[owner] += filter(needed.__contains__, statement.results)
        for loop in walk(Block(twin.body[:end])):
            if isinstance(loop, Loop) and loop in originals:
                self.saved[originals[loop]] = pushed(loop, memory)

    def state(self, loop: Loop) -> list[Value] | None:
        """What a checkpoint of the loop holds; None if its passes cannot run a second time."""
        if not can_run_twice(loop):
            return None
        site = self.memory.site[loop.body.body[0]] if loop.body.body else self.memory.site[loop]
        start = Site(site.position - 1, site.loops)
        changed = (root for root in self._roots(loop) if self.memory.overwritten(root, start))
        return [*loop.body.params, *changed]

    def entry(self, loop: Loop) -> list[Value]:
        """The arrays that the block has made and the loop reads."""
        return [root for root in self._roots(loop) if not self.memory.family(root).external]

    def _roots(self, statement: Statement) -> list[Value]:
        arrays = (value for value in free_values(statement) if isinstance(value.kind, Array))
        return list(dict.fromkeys(_root(self.memory, value) for value in arrays))

    def crossing(self, sizes: Sizes) -> list[float]:
        """After each statement of the block, the bytes of the arrays that are still to be read."""
        body, born, last = self.block.body, dict[Value, int](), dict[Value, int]()
        for k, statement in enumerate(body):
            last.update(dict.fromkeys(self._roots(statement), k))
            born.update(dict.fromkeys(statement.results, k))
        results = (v for v in values_in(self.block.yields) if isinstance(v.kind, Array))
        last.update((_root(self.memory, value), len(body)) for value in results)
        changes, blocked = [0.0] * (len(body) + 1), [0] * (len(body) + 1)
        for root in last.keys() & born.keys():
            changes[born[root]] += sizes.of([root])
            changes[last[root]] -= sizes.of([root])
            # Views of it would no longer be known to share its memory.
            blocked[born[root]] += self.memory.is_written(root)
            blocked[last[root]] -= self.memory.is_written(root)
        pairs = zip(itertools.accumulate(changes), itertools.accumulate(blocked), strict=True)
        return [math.inf if count else size for size, count in pairs]


def can_run_twice(statement: Statement) -> bool:
    lists = (*free_values(statement), *statement.results)
    has_effect = any(map(is_seen_outside, calls_in(Block([statement]))))
    return not has_effect and not any(isinstance(value.kind, Stack) for value in lists)


def loops_in(statements: Iterable[Statement]) -> Iterator[Loop]:
    """The outermost ones."""
    return (each for each in _outside_loops(statements) if isinstance(each, Loop))


def pushed(loop: Loop, memory: Memory) -> list[Value]:
    """What one pass saves outside its inner loops. A view keeps its whole array alive."""
    found: dict[Value, None] = {}
    for call in _outside_loops(loop.body.body):
        if isinstance(call, Call) and call.function is rt.push and call.subject.role == "saved":
            for value in values_in(call.args[1:]):
                is_array = isinstance(value.kind, Array)
                if not is_array or memory.family(value).depth:
                    found[_root(memory, value) if is_array else value] = None
    return list(found)


def _outside_loops(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for arm in blocks_of(statement) if isinstance(statement, If) else ():
            yield from _outside_loops(arm.body)


def _root(memory: Memory, array: Value) -> Value:
    return memory.family(array).root
