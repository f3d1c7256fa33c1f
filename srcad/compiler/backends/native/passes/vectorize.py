"""Turns an innermost loop into a kernel, if its passes depend on each other only through sums.

Branches become masks. The first and last passes are split off where an index wraps round or is
clamped there, as in a periodic stencil.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable

from srcad.compiler.affine.bounds import at_most, highest
from srcad.compiler.affine.forms import INDEX, Var, coefficient, substitute, variables_in
from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.dependence import Box, accesses_in, never_equal
from srcad.compiler.backends.native.loops.indices import TRUE, Atom, constant, counter, dtype_of
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Branch,
    Buffer,
    Check,
    For,
    Kernel,
    Let,
    Load,
    Statement,
    Store,
    Subscripts,
    bodies_of,
    locals_of,
    rewrite,
    used_by,
    walk,
)
from srcad.compiler.backends.native.lowering.scalars import PREDICATES, ScalarBuilder, decided
from srcad.compiler.backends.native.passes.dead import drop_dead
from srcad.compiler.backends.native.passes.simplify import Simplifier, settled

_FEWEST_PASSES = 5
_MOST_PEELED = 2


def vectorize(body: list[Statement]) -> None:
    rewrite(body, For, _vectorized)


def _vectorized(loop: For) -> list[Statement] | None:
    if loop.count is None or highest(loop.count) < _FEWEST_PASSES:
        return None
    if any(isinstance(s, For | Kernel) for s in walk(loop.body)) or not can_be_copied(loop):
        return None
    first, last = _edges(loop)
    count = loop.count - first - last
    axis = counter(count)
    position = axis + first if direction(loop) >= 0 else count - 1 - axis + first
    nest = Kernel((axis,), (count,), Copier({loop.counter: position}).body(loop.body))
    kernel = as_kernel(nest, _has_independent_points)
    if kernel is None:
        return None
    before = [Copier({loop.counter: k}).body(loop.body) for k in range(first)]
    after = [Copier({loop.counter: loop.count - last + k}).body(loop.body) for k in range(last)]
    return [*itertools.chain(*before), kernel, *itertools.chain(*after)]


def direction(loop: For) -> int:
    """Positive if its passes mostly go up through memory."""
    subscripts = [a.index for a in accesses_in(loop.body) if a.index]
    steps = [coefficient(subscript, loop.counter) for index in subscripts for subscript in index]
    return sum((step > 0) - (step < 0) for step in steps)


def _edges(loop: For) -> tuple[int, int]:
    """How many passes to split off each end, to settle the most questions about the counter."""
    questions = [
        s
        for s in walk(loop.body)
        if isinstance(s, Let) and dtype_of(s.args[0]) == INDEX and loop.counter in used_by(s)
    ]

    def left_open(edges: tuple[int, int]) -> tuple[int, int]:
        assert loop.count is not None
        inner = {loop.counter: Var(INDEX, (edges[0],), (loop.count - 1 - edges[1],))}
        answers = [
            decided(let.operation, *args)
            if let.operation in PREDICATES
            else settled(let.operation, args)
            for let in questions
            for args in [tuple(substitute(arg, inner) for arg in let.args)]
        ]
        return answers.count(None), sum(edges)

    widths = range(_MOST_PEELED + 1 if questions else 1)
    choices = itertools.product(widths, widths)
    possible = [
        edges for edges in choices if not any(edges) or at_most(sum(edges), loop.count or 0)
    ]
    return min(possible, key=left_open)


def _has_independent_points(kernel: Kernel) -> bool:
    accesses = accesses_in(kernel.body)
    return Box(kernel.axes, locals_of(kernel.body)).independent(accesses, accesses)


def as_kernel(nest: Kernel, is_sound: Callable[[Kernel], bool]) -> Kernel | None:
    """The loop's body as that of a kernel, if it has that form and then passes the test."""
    flattener = _Flattener()
    flattener.flatten(nest.body, TRUE)
    simplifier = Simplifier()
    simplifier.run(flattener.body)
    body, private = simplifier.body, flattener.private
    if any(isinstance(s, Load) and s.buffer in private for s in body):
        return None
    body[:] = [s for s in body if not (isinstance(s, Store) and s.buffer in private)]
    varying = {*nest.axes, *locals_of(body)}
    fixed = dict.fromkeys(
        (s.buffer, s.index)
        for s in body
        if isinstance(s, Store) and not s.combine and varying.isdisjoint(variables_in(s.index))
    )
    if not all(_make_sum(simplifier, buffer, index) for buffer, index in fixed):
        return None
    written = {o for access in accesses_in(body) if access.writes for o in access.buffer.owners()}
    drop_dead(body, written)
    kernel = Kernel(nest.axes, nest.extents, body)
    return kernel if is_sound(kernel) else None


class _Flattener(ScalarBuilder):
    def __init__(self) -> None:
        super().__init__()
        # Buffers that last for one pass, with the mask under which they were made.
        self.private: dict[Buffer, Atom] = {}
        self.written: set[tuple[Buffer, Subscripts]] = set()
        # Stores that may run under a wider mask than that of their own branch.
        self.wider: dict[Statement, Atom] = {}

    def flatten(self, body: list[Statement], mask: Atom) -> None:
        for statement in body:
            if isinstance(statement, Branch):
                self.wider.update(dict.fromkeys(self._overruled(statement), mask))
                self.flatten(statement.then, self.both(mask, statement.condition))
                self.flatten(
                    statement.orelse, self.both(mask, self.apply("invert", statement.condition))
                )
            elif isinstance(statement, Allocate):
                self.private[statement.buffer] = mask
            elif isinstance(statement, Check):
                is_idle = self.apply("invert", mask)
                statement.condition = self.apply("bitwise_or", is_idle, statement.condition)
                self.emit(statement)
            else:
                own = self.wider.get(statement, mask)
                if isinstance(statement, Load | Store) and self._needs_mask(statement, own):
                    statement.mask = own
                self.emit(statement)

    def _overruled(self, branch: Branch) -> list[Store]:
        """The first arm's stores to private cells that the second arm sets too.

        With no mask of their own, the cell becomes a plain choice between two values.
        """
        touches = Counter(access.buffer for access in accesses_in([branch]))
        then, orelse = (
            {s.buffer: s for s in arm if isinstance(s, Store) and not (s.combine or s.index)}
            for arm in bodies_of(branch)
        )
        return [then[b] for b in then.keys() & orelse if b in self.private and touches[b] == 2]

    def _needs_mask(self, access: Load | Store, mask: Atom) -> bool:
        """A private entry may hold anything where it has not been set."""
        if access.buffer not in self.private:
            return True
        place = access.buffer, access.index
        is_first = place not in self.written
        self.written.add(place)
        return isinstance(access, Store) and not is_first and mask != self.private[access.buffer]


def _make_sum(simplifier: Simplifier, buffer: Buffer, index: Subscripts) -> bool:
    """Has each pass add its share to an entry, instead of reading and overwriting it."""
    body = simplifier.body
    touches = [s for s in body if isinstance(s, Load | Store) and s.buffer is buffer]
    first, *stores = [s for s in touches if not never_equal(s.index, index)]
    final = simplifier.contents.get(buffer, {}).get(index)
    if not isinstance(first, Load) or first.mask != TRUE or final is None:
        return False
    if not all(isinstance(s, Store) and s.index == index for s in stores):
        return False
    lets = {s.result: s for s in body if isinstance(s, Let)}
    shares: dict[Atom, Atom | None] = {first.result: constant(0, buffer.dtype)}
    for result, let in lets.items():
        if any(arg in shares for arg in let.args):
            shares[result] = _share_of(simplifier, let, shares)
    share = shares.get(final)
    if share is None or buffer.dtype.kind != "f":
        return False
    body[:] = [s for s in body if s not in stores]
    body.append(Store(buffer, index, share, "add"))
    return True


def _share_of(build: ScalarBuilder, let: Let, shares: dict[Atom, Atom | None]) -> Atom | None:
    """How much a value exceeds the running sum by; None if it is not the sum plus something."""
    parts = [shares.get(arg) for arg in let.args]
    if let.operation == "select":
        is_known = parts[1] is not None and parts[2] is not None and let.args[0] not in shares
        return build.select(let.args[0], parts[1], parts[2]) if is_known else None  # type: ignore[arg-type]
    if let.operation in ("add", "subtract") and parts[0] is not None and let.args[1] not in shares:
        return _plus(build, let.operation, parts[0], let.args[1])
    if let.operation == "add" and parts[1] is not None and let.args[0] not in shares:
        return _plus(build, "add", parts[1], let.args[0])
    return None


def _plus(build: ScalarBuilder, operation: str, share: Atom, term: Atom) -> Atom:
    if share != constant(0, dtype_of(share)):
        return build.apply(operation, share, term)
    return term if operation == "add" else build.apply("negative", term)
