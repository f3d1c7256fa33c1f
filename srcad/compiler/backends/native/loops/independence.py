"""Whether runs of a loop's passes can go on at once, and what each then needs of its own."""

import enum
import itertools
import math
from collections import defaultdict

from srcad.compiler.affine.bounds import highest, lowest
from srcad.compiler.affine.forms import (
    Index,
    Var,
    affine,
    coefficient,
    offset_of,
    terms_of,
    variables_in,
)
from srcad.compiler.backends.native.loops.dependence import Access, accesses_in, may_overlap
from srcad.compiler.backends.native.loops.indices import TRUE, Atom
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Branch,
    Buffer,
    Commit,
    For,
    Invoke,
    Kernel,
    Let,
    Load,
    Reserve,
    Role,
    Statement,
    Store,
    Subscripts,
    While,
    locals_of,
    used_by,
    walk,
)
from srcad.datatypes import dataclass

_WITH_OWN_MEMORY = (Role.TEMPORARY, Role.RESULT)


@dataclass(frozen=True)
class Sharing:
    """Every other buffer that outlasts a pass is only read, or has a part for each pass."""

    # The buffers that all passes combine into, with how.
    totals: dict[Buffer, str]
    # Passes up to so far apart combine into the same entries of other buffers, as in a stencil.
    reach: int


def sharing_of(loop: For | Kernel, axis: Var, most_reach: int = 0) -> Sharing | None:
    """None if the passes depend on each other."""
    statements = list(walk(loop.body))
    if any(map(_needs_caller, statements)) or any(isinstance(s, While) for s in loop.body):
        return None
    private = {s.buffer for s in statements if isinstance(s, Allocate)}
    touches: dict[Buffer, list[Access]] = defaultdict(list)
    for access in set(accesses_in(loop.body)):
        for owner in access.buffer.owners():
            touches[owner].append(access)
    varying, totals, reach = locals_of([loop]), {}, 0
    for owner, accesses in touches.items():
        if owner in private or not any(access.writes for access in accesses):
            continue
        # A kernel's points meet only where they combine.
        meeting = [a for a in accesses if a.combine] if isinstance(loop, Kernel) else accesses
        own, ways = _reach(meeting, axis, varying), {access.combine for access in meeting}
        if own <= (most_reach if len(ways) == 1 and None not in ways else 0):
            reach = max(reach, int(own))
            continue
        if owner.role not in _WITH_OWN_MEMORY or any(a.buffer is not owner for a in accesses):
            return None
        combine, *others = {access.combine for access in accesses}
        if combine is not None and not others:
            totals[owner] = combine
        elif isinstance(loop, For) and _is_running_sum(loop, owner, private):
            totals[owner] = "add"
        else:
            return None
    return Sharing(dict(sorted(totals.items(), key=lambda item: item[0].serial)), reach)


def _needs_caller(statement: Statement) -> bool:
    """A worker thread has no Python, and its memory ends with its chunk."""
    if isinstance(statement, Invoke):
        return statement.has_effect or statement.routine.startswith("ufunc.")
    if isinstance(statement, Allocate):
        return statement.buffer.role is not Role.TEMPORARY
    return isinstance(statement, Reserve | Commit)


def _reach(accesses: list[Access], axis: Var, varying: set[Var]) -> float:
    """At most how far apart two passes are that touch the same entry; it may be infinite."""
    indices = defaultdict[Buffer, list[Subscripts]](list)
    for access in accesses:
        if access.index is None or not varying.isdisjoint(variables_in(access.buffer.placement())):
            return math.inf
        indices[access.buffer].append(access.index)
    if any(itertools.starmap(may_overlap, itertools.combinations(indices, 2))):
        return math.inf
    reaches = (
        [_reach_along({*each}, axis, varying) for each in zip(*own, strict=True)]
        for own in indices.values()
    )
    return max((min(each, default=math.inf) for each in reaches), default=0)


def _reach_along(subscripts: set[Index], axis: Var, varying: set[Var]) -> float:
    """If they all move alike with the axis, how many of its steps they span in one pass."""
    inner = [
        affine((t for t in terms_of(each) if t[0] in varying and t[0] is not axis), offset_of(each))
        for each in subscripts
    ]
    outer, *others = {subscript - part for subscript, part in zip(subscripts, inner, strict=True)}
    span, step = max(map(highest, inner)) - min(map(lowest, inner)), abs(coefficient(outer, axis))
    return span // step if step and span < math.inf and not others else math.inf


class _Holds(enum.Enum):
    SUM = "the total that the pass started from, plus other numbers"
    PLAIN = "nothing of that total"
    EITHER = "one or the other"


class _NotASum(Exception):
    pass


def _is_running_sum(loop: For, cell: Buffer, private: set[Buffer]) -> bool:
    """Whether a pass only adds to a cell, although it may carry the sum through others."""
    if cell.shape or cell.dtype.kind != "f":
        return False
    addressed = {a.buffer for a in accesses_in(loop.body) if a.index is None and not a.writes}
    addressed.update(b for s in walk(loop.body) if isinstance(s, Invoke) for b in s.writes)
    cells = {buffer for buffer in (cell, *private) if not buffer.shape} - addressed
    tracker, state = _SumTracker(cells), {cell: _Holds.SUM}
    try:
        tracker.follow(loop.body, state)
    except _NotASum:
        return False
    return cell in cells and state[cell] is _Holds.SUM


class _SumTracker:
    def __init__(self, cells: set[Buffer]) -> None:
        self.cells = cells
        self.sums: set[Atom] = set()

    def follow(self, body: list[Statement], state: dict[Buffer, _Holds]) -> None:
        for statement in body:
            if isinstance(statement, Store) and statement.buffer in self.cells:
                self._store(statement, state)
            elif isinstance(statement, Load) and statement.buffer in self.cells:
                held = state.get(statement.buffer, _Holds.PLAIN)
                if held is _Holds.EITHER:
                    raise _NotASum
                self.sums.update([statement.result] * (held is _Holds.SUM))
            elif not self.sums.isdisjoint(used_by(statement)):
                self._derive(statement)
            elif isinstance(statement, Allocate):
                state.pop(statement.buffer, None)
            elif isinstance(statement, Branch):
                other = dict(state)
                self.follow(statement.then, state)
                self.follow(statement.orelse, other)
                _merge(state, other)
            elif isinstance(statement, For | Kernel):
                self._repeat(statement.body, state)

    def _repeat(self, body: list[Statement], state: dict[Buffer, _Holds]) -> None:
        """A loop may end at its start, or at a `While`. No cell may hold anything else there."""
        entry = dict(state)
        for statement in body:
            self.follow([statement], state)
            if isinstance(statement, While) or statement is body[-1]:
                born = {s.buffer for s in walk(body) if isinstance(s, Allocate)}
                for buffer in {*state, *entry} - born:
                    if state.get(buffer, _Holds.PLAIN) is not entry.get(buffer, _Holds.PLAIN):
                        raise _NotASum

    def _store(self, store: Store, state: dict[Buffer, _Holds]) -> None:
        is_sum, held = store.value in self.sums, state.get(store.buffer, _Holds.PLAIN)
        if store.combine is None and store.mask == TRUE:
            state[store.buffer] = _Holds.SUM if is_sum else _Holds.PLAIN
        elif is_sum or (held is not _Holds.PLAIN and store.combine != "add"):
            raise _NotASum

    def _derive(self, statement: Statement) -> None:
        if not isinstance(statement, Let):
            raise _NotASum
        pattern = statement.operation, *(arg in self.sums for arg in statement.args)
        if pattern not in _KEEPS_A_SUM:
            raise _NotASum
        self.sums.add(statement.result)


_KEEPS_A_SUM = {
    ("add", True, False),
    ("add", False, True),
    ("subtract", True, False),
    ("select", False, True, True),
    ("copy", True),
}


def _merge(state: dict[Buffer, _Holds], other: dict[Buffer, _Holds]) -> None:
    for buffer in {*state, *other}:
        if state.get(buffer, _Holds.PLAIN) is not other.get(buffer, _Holds.PLAIN):
            state[buffer] = _Holds.EITHER
