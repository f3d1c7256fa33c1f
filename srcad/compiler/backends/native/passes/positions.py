"""Where each statement lies, and whether memory can change between two of them."""

from collections import defaultdict

from srcad.compiler.affine.forms import Index, Var, substitute, variables_in
from srcad.compiler.backends.native.loops.dependence import (
    Access,
    accesses_of,
    may_overlap,
    never_equal,
)
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    For,
    Load,
    Program,
    Statement,
    bodies_of,
    bound_by,
    defined_by,
)


class Positions:
    """Statements are numbered in program order, each before those nested in it."""

    def __init__(self, program: Program) -> None:
        self.parameters = set(program.parameters)
        self.start: dict[Statement, int] = {}
        self.end: dict[Statement, int] = {}
        self.around: dict[Statement, tuple[Statement, ...]] = {}
        self.home: dict[Statement, list[Statement]] = {}
        self.definitions: dict[Var, Statement] = {}
        self.births: dict[Buffer, Allocate] = {}
        # By the buffer that owns the memory.
        self.reads: dict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
        self.writes: dict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
        self._scan(program.body, ())

    def _scan(self, body: list[Statement], around: tuple[Statement, ...]) -> None:
        for statement in body:
            self.start[statement] = len(self.start)
            self.around[statement], self.home[statement] = around, body
            for variable in (*defined_by(statement), *bound_by(statement)):
                self.definitions[variable] = statement
            if isinstance(statement, Allocate):
                self.births[statement.buffer] = statement
            else:
                for access in accesses_of(statement):
                    for owner in access.buffer.owners():
                        touches = self.writes if access.writes else self.reads
                        touches[owner].append((statement, access))
            for inner in bodies_of(statement):
                self._scan(inner, (*around, statement))
            self.end[statement] = len(self.start)

    def contains(self, outer: Statement, inner: Statement | None) -> bool:
        return inner is not None and self.start[outer] <= self.start[inner] < self.end[outer]

    def ancestor(self, statement: Statement, depth: int) -> Statement:
        """The statement itself, or the one around it, that has `depth` others around it."""
        return (*self.around[statement], statement)[depth]

    def is_intact(self, load: Load, depth: int, until: int) -> bool:
        """Whether the entry that was loaded stays as it was, up to statement number `until`.

        Both points are in the same pass of the first `depth` statements around the load.
        """
        first = self.start[self.ancestor(load, depth)]
        return not any(
            self._may_overwrite(statement, access, load, depth)
            for owner in load.buffer.owners()
            for statement, access in self.writes.get(owner, ())
            if first <= self.start[statement] < until
        )

    def _may_overwrite(self, writer: Statement, access: Access, load: Load, depth: int) -> bool:
        if not may_overlap(access.buffer, load.buffer):
            return False
        # The write may follow in the same pass, or in a later pass of a loop around both.
        later: list[For | None] = [None] if self.start[writer] > self.start[load] else []
        loops = self.around[load][depth:]
        later += [loop for loop in loops if isinstance(loop, For) and self.contains(loop, writer)]
        if access.buffer is not load.buffer or access.index is None:
            return bool(later)
        return not all(never_equal(load.index, self._later(access.index, loop)) for loop in later)

    def _is_fixed(self, variable: Var, loop: For) -> bool:
        """A bound may name a variable whose definition has been dropped, from anywhere."""
        definition = self.definitions.get(variable)
        if definition is None:
            return variable in self.parameters
        return not self.contains(loop, definition)

    def _later(self, index: tuple[Index, ...], loop: For | None) -> tuple[Index, ...]:
        """The same subscripts in some later pass of a loop."""
        if loop is None:
            return index
        counter = loop.counter
        renamed: dict[Var, Var] = {counter: Var(counter.dtype, (counter + 1,), counter.highs)}

        def moved(atoms: tuple[Index, ...]) -> tuple[Index, ...]:
            for variable in variables_in(atoms):
                if variable not in renamed and not self._is_fixed(variable, loop):
                    bounds = moved(variable.lows), moved(variable.highs)
                    renamed[variable] = Var(variable.dtype, *bounds)
            return tuple(substitute(atom, renamed) for atom in atoms)

        return moved(index)
