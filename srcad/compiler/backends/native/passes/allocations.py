"""Allocates each temporary just before its first use, so that it can take memory freed earlier."""

from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    Commit,
    Role,
    Statement,
    bodies_of,
)


def sink_allocations(body: list[Statement]) -> None:
    waiting: dict[Buffer, Statement] = {}
    rebuilt: list[Statement] = []
    for statement in body:
        if isinstance(statement, Allocate) and statement.buffer.role is Role.TEMPORARY:
            waiting[statement.buffer] = statement
            continue
        for inner in bodies_of(statement):
            sink_allocations(inner)
        if isinstance(statement, Commit):  # after it, nothing may fail
            due = list(waiting)
        else:
            accesses = accesses_in([statement]) if waiting else ()
            due = [owner for access in accesses for owner in access.buffer.owners()]
        rebuilt += [waiting.pop(buffer) for buffer in due if buffer in waiting]
        rebuilt.append(statement)
    body[:] = [*rebuilt, *waiting.values()]
