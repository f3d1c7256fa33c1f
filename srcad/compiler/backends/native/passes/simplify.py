"""Folds constants, shares repeated work, and hands stored values straight to later loads."""

from collections.abc import Iterable, Mapping
from typing import Any

from srcad.compiler.affine.bounds import at_most, highest
from srcad.compiler.affine.forms import INDEX, Index
from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.dependence import may_overlap, never_equal, written_in
from srcad.compiler.backends.native.loops.indices import FALSE, TRUE, Atom, constant, known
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
    bound_by,
)
from srcad.compiler.backends.native.lowering.scalars import ScalarBuilder

# With more entries of one buffer than this in mind, each store would take long to think about.
_MOST_REMEMBERED = 64

Contents = dict[Buffer, Mapping[Subscripts, Atom]]


class _Renamer(Copier):
    """Keeps each buffer, and brings the variables that describe it up to date."""

    def buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self.buffers:
            self.buffers[buffer] = buffer
            buffer.shape, buffer.strides = self.atoms(buffer.shape), self.atoms(buffer.strides)
            buffer.offset, buffer.address = self.atoms((buffer.offset, buffer.address))
            if buffer.base is not None:
                self.buffer(buffer.base)
        return buffer

    born = buffer


class Simplifier(ScalarBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.copier = _Renamer()
        self.contents: Contents = {}
        # For each buffer with memory of its own, all those seen to lie in it, and itself if seen.
        self.tenants: dict[Buffer, set[Buffer]] = {}
        # What the branch at hand has written, noted on the way so that no level walks it again.
        self.written: set[Buffer] = set()

    def run(self, body: list[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Let):
                self.copier.values[statement.result] = self._let(statement)
            elif isinstance(statement, Load):
                self.copier.values[statement.result] = self._load(statement)
            elif isinstance(statement, Kernel | For):
                self._loop(statement)
            elif isinstance(statement, Branch):
                self._branch(statement)
            else:
                self._other(self.copier.statement(statement))

    def _other(self, statement: Statement) -> None:
        if isinstance(statement, Store):
            self._store(statement)
        elif isinstance(statement, Check) and statement.condition != FALSE:
            self.check(statement.condition, statement.guards)
        else:
            if not isinstance(statement, Allocate):
                self._forget(written_in([statement]))
            self.emit(statement)

    def _let(self, let: Let) -> Atom:
        operation, result, args = let.operation, let.result, self.copier.atoms(let.args)
        if operation == "select" and (known(args[0]) is not None or args[1] == args[2]):
            return self.select(*args)
        if operation == "copy" and not (result.lows or result.highs):
            return args[0]  # type: ignore[no-any-return]
        if operation == "cast" and known(args[0]) is not None:
            return constant(known(args[0]), result.dtype)
        if operation == "estimate":
            return self.let(operation, args, result.dtype)
        if operation in ("select", "cast") or result.lows or result.highs:
            lows, highs = self.copier.atoms(result.lows), self.copier.atoms(result.highs)
            simpler = _by_bounds(operation, args, lows, highs) if result.dtype == INDEX else None
            if simpler is not None:
                return simpler
            if operation in ("select", "cast", "copy") or any(known(arg) is None for arg in args):
                return self.let(operation, args, result.dtype, lows, highs)
        return self.apply(operation, *args)

    def _load(self, load: Load) -> Atom:
        copier = self.copier
        buffer, index = copier.buffer(load.buffer), copier.atoms(load.index)
        mask, zero = copier.atom(load.mask), constant(0, buffer.dtype) if load.mask != TRUE else 0
        entries = self.contents.get(buffer, {})
        if index in entries or mask == FALSE:
            return self.select(mask, entries.get(index, zero), zero)
        result = copier.fresh(load.result)
        self.emit(Load(result, buffer, index, mask))
        if mask == TRUE and len(entries) < _MOST_REMEMBERED:
            self._remember(buffer, {**entries, index: result})
        return result

    def _store(self, store: Store) -> None:
        buffer, index = store.buffer, store.index
        old = self.contents.get(buffer, {}).get(index)
        if store.combine is not None and old is not None:
            is_first = store.combine == "add" and buffer.derived and known(old) == 0
            store.value = store.value if is_first else self.apply(store.combine, old, store.value)
            store.combine = None
        if store.mask == FALSE or (old is not None and old == store.value):
            return
        self.emit(store)
        self.written.update(buffer.owners())
        for other in self._within(buffer.owners()):
            if other is not buffer and may_overlap(other, buffer):
                self.contents.pop(other, None)
        entries = self.contents.get(buffer, {}).items()
        kept = {at: value for at, value in entries if never_equal(at, index)}
        if store.combine is None and len(kept) < _MOST_REMEMBERED:
            if store.mask == TRUE:
                kept[index] = store.value
            elif old is not None:
                kept[index] = self.select(store.mask, store.value, old)
        self._remember(buffer, kept)

    def _remember(self, buffer: Buffer, entries: Mapping[Subscripts, Atom]) -> None:
        if buffer not in self.contents:
            for owner in buffer.owners():
                self.tenants.setdefault(owner, set()).add(buffer)
        self.contents[buffer] = entries

    def _within(self, owners: Iterable[Buffer]) -> set[Buffer]:
        return {buffer for owner in owners for buffer in self.tenants.get(owner, ())}

    def _forget(self, written: set[Buffer]) -> None:
        self.written |= written
        for buffer in self._within(written):
            self.contents.pop(buffer, None)

    def _inner(self, body: list[Statement]) -> list[Statement]:
        outer, simplified = self.contents, list[Statement]()
        self.contents = dict(outer)
        with self.scope(simplified):
            self.run(body)
        self.contents = outer
        return simplified

    def _loop(self, loop: Kernel | For) -> None:
        lengths = self.copier.atoms(loop.extents if isinstance(loop, Kernel) else [loop.count])
        if any(length is not None and highest(length) <= 0 for length in lengths):
            return
        self._forget(written_in(loop.body))
        variables = tuple(map(self.copier.fresh, bound_by(loop)))
        body = self._inner(loop.body)
        if isinstance(loop, Kernel):
            self.emit(Kernel(variables, lengths, body))
        else:
            self.emit(For(variables[0], lengths[0], body))

    def _branch(self, branch: Branch) -> None:
        condition = self.copier.atom(branch.condition)
        if known(condition) is not None:
            self.run(branch.then if known(condition) else branch.orelse)
            return
        outer, self.written = self.written, set()
        self.emit(Branch(condition, self._inner(branch.then), self._inner(branch.orelse)))
        written, self.written = self.written, outer
        self._forget(written)


def _by_bounds(
    operation: str, args: tuple[Any, ...], lows: tuple[Index, ...], highs: tuple[Index, ...]
) -> Index | None:
    """An affine form of an operation on integers, if their bounds give it one."""
    a: Index = args[0]
    if operation == "copy":
        is_implied = all(at_most(n, a) for n in lows) and all(at_most(a, n) for n in highs)
        return a if is_implied else None
    if operation == "multiply" and any(isinstance(arg, int) for arg in args):
        return a * args[1] if isinstance(args[1], int) else args[1] * a
    return settled(operation, args)


def settled(operation: str, args: tuple[Any, ...]) -> Index | None:
    """The result of an operation that wraps or clamps an index, where it is known not to jump."""
    if operation not in ("minimum", "maximum", "remainder"):
        return None
    a: Index = args[0]
    b: Index = args[1]
    if operation == "remainder":
        turns = (a, a - b, a + b)
        return next((rest for rest in turns if at_most(0, rest) and at_most(rest, b - 1)), None)
    if at_most(a, b) or at_most(b, a):
        return a if at_most(a, b) == (operation == "minimum") else b
    return None


def simplify(body: list[Statement]) -> list[Statement]:
    simplifier = Simplifier()
    simplifier.run(body)
    return simplifier.body
