"""Gives each loop nest one tape, in place of a stack for each value that it saves.

    saved_S.append(S)                 ...
    ...                               tape.append((S, K))
    saved_K.append(K)        ->       ...
    ...                               S, K = tape.pop()
    K = saved_K.pop()
    S = saved_S.pop()

A pass appends one record, unless a saved variable is assigned again before the last value is
ready, or an inner loop or branch has records of its own. Records are popped in reverse order.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import field, replace
from typing import Any

from srcad import runtime as rt
from srcad.compiler.backends.python.syntax import same
from srcad.compiler.backends.python.variables import label_of
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Function,
    Operand,
    Statement,
    Value,
    blocks_of,
    inputs_of,
    values_in,
)
from srcad.datatypes import dataclass
from srcad.kinds import Scalar

# The blocks around a statement, outermost first, each with a position in it.
Path = tuple[tuple[Block, int], ...]


@dataclass(eq=False)
class _Save:
    """One stack. The paths start in the block that makes it."""

    new: Call
    push: Call
    pop: Call
    to_push: Path
    to_pop: Path


@dataclass(eq=False)
class _Level:
    """A block of the forward sweep, and its mirror in the backward one."""

    forward: Block
    backward: Block
    saves: list[_Save] = field(default_factory=list)
    # The position of each inner loop or branch that saves, and that of its mirror.
    inner: dict[int, int] = field(default_factory=dict)


def with_tapes(
    function: Function, splits_pairs: bool
) -> tuple[dict[Block, list[Statement]], dict[Value, Operand]]:
    """New statements for the blocks that change, and for each popped value the one pushed.

    The IR is left as it was.
    """
    nests: dict[Hashable, list[_Save]] = defaultdict(list)
    for save in _saves(function.body):
        nests[save.to_push[0], save.to_pop[0]].append(save)
    edits = _Edits()
    for saves in nests.values():
        if len(saves[0].to_push) == len(saves[0].to_pop) == 1:
            _bypass(saves[0], edits)
        elif levels := _levels(saves):
            tape = Value(saves[0].new.results[0].kind, role="tape")
            block, position = saves[0].to_push[0]
            edits.pushes[block, position].append(replace(saves[0].new, results=[tape]))
            edits.removed.update(call for s in saves for call in (s.new, s.push, s.pop))
            edits.blocks.add(block)
            for level in levels:
                _arrange(level, tape, edits, splits_pairs)
    return {block: edits.applied(block) for block in edits.blocks}, edits.twins


def _bypass(save: _Save, edits: _Edits) -> None:
    """What is left of a loop with one pass saves one value, for which a variable will do."""
    block, position = save.to_pop[0]
    if save.to_push[0][0] is block and save.to_push[0][1] < position:
        edits.pops[block, position].append(
            replace(save.pop, function=same, args=save.push.args[1:])
        )
        edits.removed.update((save.new, save.push, save.pop))
        edits.blocks.add(block)


class _Edits:
    """Statements to put before a position in a block, and statements to leave out."""

    def __init__(self) -> None:
        self.pops: dict[tuple[Block, int], list[Statement]] = defaultdict(list)
        self.pushes: dict[tuple[Block, int], list[Statement]] = defaultdict(list)
        self.removed: set[Statement] = set()
        self.blocks: set[Block] = set()
        self.twins: dict[Value, Operand] = {}

    def applied(self, block: Block) -> list[Statement]:
        body: list[Statement] = []
        for position in range(len(block.body) + 1):
            body += self.pops.get((block, position), ())
            body += self.pushes.get((block, position), ())
            body += [s for s in block.body[position : position + 1] if s not in self.removed]
        return body


def _saves(top: Block) -> list[_Save]:
    """The stacks that differentiation made, and that have one push, one pop and no other use."""
    found: dict[tuple[Any, Value], tuple[Call, Path]] = {}
    uses: Counter[Value] = Counter()
    pending: list[tuple[Block, Path]] = [(top, ())]
    while pending:
        block, around = pending.pop()
        uses.update(values_in(block.yields))
        for position, statement in enumerate(block.body):
            uses.update(inputs_of(statement))
            path = (*around, (block, position))
            if not isinstance(statement, Call):
                pending += [(inner, path) for inner in blocks_of(statement)]
            elif statement.function is rt.new_stack:
                found[rt.new_stack, statement.results[0]] = statement, path
            elif statement.function is rt.push or statement.function is rt.pop:
                found[statement.function, statement.subject] = statement, path
    saves = []
    for (function, stack), (new, to_new) in found.items():
        is_paired = (rt.push, stack) in found and (rt.pop, stack) in found and uses[stack] == 2
        if function is rt.new_stack and is_paired and _holds_saved_values(stack):
            (push, to_push), (pop, to_pop) = found[rt.push, stack], found[rt.pop, stack]
            depth = len(to_new) - 1
            saves.append(_Save(new, push, pop, to_push[depth:], to_pop[depth:]))
    return saves


def _holds_saved_values(stack: Value | None) -> bool:
    """Or their derivatives. Each pass then pops just what the pass that it mirrors pushed."""
    while stack is not None and stack.role in ("d", "t"):
        stack = stack.of
    return stack is not None and stack.role == "saved"


def _levels(saves: list[_Save]) -> list[_Level] | None:
    """None unless the pops lie in a mirror image of the blocks that push."""
    levels: dict[Block, _Level] = {}
    for save in saves:
        if len(save.to_push) != len(save.to_pop) or len(save.to_push) < 2:
            return None
        steps = list(zip(save.to_push[1:], save.to_pop[1:], strict=True))
        for depth, ((forward, position), (backward, mirrored)) in enumerate(steps, 1):
            level = levels.setdefault(forward, _Level(forward, backward))
            if level.backward is not backward:
                return None
            if depth == len(steps):
                level.saves.append(save)
            elif level.inner.setdefault(position, mirrored) != mirrored:
                return None
    for level in levels.values():
        mirrors = [level.inner[position] for position in sorted(level.inner)]
        if mirrors != sorted(set(mirrors), reverse=True):
            return None
    return list(levels.values())


@dataclass(eq=False)
class _Record:
    """It is pushed before position `start`, which may not pass `deadline`."""

    zone: int  # how many inner loops and branches come before it
    start: int
    deadline: int
    items: list[tuple[_Save, Operand]] = field(default_factory=list)


def _arrange(level: _Level, tape: Value, edits: _Edits, splits_pairs: bool) -> None:
    forward, backward = level.forward, level.backward
    edits.blocks.update((forward, backward))
    records = _records(level, edits)
    if splits_pairs:
        records = [part for record in records for part in _split(record)]
    inner = sorted(level.inner)
    place = len(backward.body)
    for record in records:
        saves, operands = zip(*record.items, strict=True)
        is_bare = len(saves) == 1
        push = replace(saves[-1].push, args=(tape, operands[0] if is_bare else operands))
        edits.pushes[forward, record.start].append(push)
        # It has to come off the tape before the records that were pushed earlier.
        place = min(place, *(save.to_pop[-1][1] for save in saves))
        if record.zone:
            place = min(place, level.inner[inner[record.zone - 1]])
        results = [save.pop.results[0] for save in saves]
        pop = replace(saves[0].pop, args=(tape,), results=results, unpack=not is_bare)
        for save, operand in record.items:
            if save.push.subject.role != "d":
                edits.twins[save.pop.results[0]] = operand
        pop.origin = backward.body[place].origin
        edits.pops[backward, place].insert(0, pop)


def _records(level: _Level, edits: _Edits) -> list[_Record]:
    """As few as the names allow, in the order in which they are pushed."""
    block, inner = level.forward, sorted(level.inner)
    assigned = _assignments(block)
    wanted = []
    for save in level.saves:
        pushed, popped = save.to_push[-1][1], save.to_pop[-1][1]
        # What the mirror of an inner loop reads must lie on top of that loop's records.
        zone = max(bisect_left(inner, pushed), sum(popped < at for at in level.inner.values()))
        wanted.append((max(pushed, inner[zone - 1] + 1) if zone else pushed, pushed, zone, save))
    records: list[_Record] = []
    for start, pushed, zone, save in sorted(wanted, key=lambda each: each[:2]):
        operand, deadline = save.push.args[1], len(block.body)
        if type(operand) is Value and operand.name is not None:
            later = assigned[label_of(operand)]
            deadline = min([*later[bisect_right(later, pushed) :][:1], deadline])
            if deadline < start:
                kept = Value(operand.kind, f"{operand.name}_before")
                alias = replace(save.push, function=same, args=(operand,), results=[kept])
                edits.pushes[block, pushed].append(alias)
                operand, deadline = kept, len(block.body)
        if not records or records[-1].zone != zone or records[-1].deadline < start:
            records.append(_Record(zone, start, deadline))
        record = records[-1]
        record.start, record.deadline = start, min(record.deadline, deadline)
        record.items.append((save, operand))
    return records


def _split(record: _Record) -> list[_Record]:
    """A tuple of two numbers costs more time, and twice the memory, than the numbers alone."""
    kinds = [type(save.pop.results[0].kind) for save, _ in record.items]
    is_small = kinds == [Scalar, Scalar]
    return [replace(record, items=[item]) for item in record.items] if is_small else [record]


def _assignments(block: Block) -> dict[Hashable, list[int]]:
    """For each variable, the positions of the statements that assign it."""
    found: dict[Hashable, list[int]] = defaultdict(list)
    for position, statement in enumerate(block.body):
        for result in statement.results:
            found[label_of(result)].append(position)
    return found
