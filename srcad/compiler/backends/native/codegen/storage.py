"""Where each buffer lives, and when its memory can be given back."""

from collections import defaultdict

from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Branch,
    Buffer,
    Program,
    Role,
    Statement,
    bodies_of,
    walk,
)

_LARGEST_ON_STACK, _STACK_BUDGET = 2**11, 2**16
# A tape that can come to hold more bytes than this grows as it is filled.
_LARGEST_FIXED_TAPE = 2**25


class Storage:
    def __init__(self, program: Program) -> None:
        used = dict.fromkeys(access.buffer for access in accesses_in(program.body))
        # How many entries each buffer has that is on the stack, or is a tape of fixed size.
        self.on_stack: dict[Buffer, int] = {}
        self.fixed_tapes: dict[Buffer, int] = {}
        self.freed_after: dict[Statement, list[Buffer]] = defaultdict(list)
        self.tapes = list(
            dict.fromkeys(o for buffer in used for o in buffer.owners() if o.role is Role.TAPE)
        )
        for tape in self.tapes:
            capacity = program.capacities.get(tape, 0)
            if capacity * tape.dtype.itemsize <= _LARGEST_FIXED_TAPE:
                self.fixed_tapes[tape] = int(capacity)
        self.sizes = {s.buffer: s.size for s in walk(program.body) if isinstance(s, Allocate)}
        self._choose_stack(program)
        # Buffers that one pointer may lie in form a class; no two classes share memory.
        self._leaders: dict[Buffer, Buffer] = {}
        self._pointed_at: set[Buffer] = set()
        for buffer in used:
            for owner in buffer.owners():
                self._leaders[self.leader(owner)] = self.leader(buffer)
                if buffer.role is Role.POINTER or buffer.base is not None:
                    self._pointed_at.add(owner)
        self._plan_frees(program.body)

    def leader(self, buffer: Buffer) -> Buffer:
        while (parent := self._leaders.get(buffer, buffer)) is not buffer:
            buffer = parent
        return buffer

    def _choose_stack(self, program: Program) -> None:
        budget = _STACK_BUDGET
        for statement in walk(program.body):
            if isinstance(statement, Allocate) and statement.buffer.role is Role.TEMPORARY:
                buffer, size = statement.buffer, statement.size
                if not isinstance(size, int):
                    continue
                if size <= 1 or size * buffer.dtype.itemsize <= min(budget, _LARGEST_ON_STACK):
                    self.on_stack[buffer] = max(size, 1)
                    budget -= size * buffer.dtype.itemsize

    def _plan_frees(self, body: list[Statement], in_branch: bool = False) -> list[Buffer]:
        """Returns the buffers that a pointer may take out of the branch."""
        born: list[Buffer] = []
        for statement in body:
            if isinstance(statement, Allocate):
                buffer = statement.buffer
                if buffer.role is Role.TEMPORARY and buffer not in self.on_stack:
                    born.append(buffer)
            for inner in bodies_of(statement):
                born += self._plan_frees(inner, isinstance(statement, Branch))
        escaping = [buffer for buffer in born if in_branch and buffer in self._pointed_at]
        waiting = set(born).difference(escaping)
        for statement in reversed(body):
            if not waiting:
                break
            for access in accesses_in([statement]):
                for owner in access.buffer.owners():
                    if owner in waiting:
                        waiting.remove(owner)
                        self.freed_after[statement].append(owner)
        return escaping
