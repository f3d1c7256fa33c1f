"""Lets an inner loop carry a number in the cell of the loop around it.

    a = outer[];  inner[] = a            for ...:
    for ...: inner[] = f(inner[])   ->       outer[] = f(outer[])
    b = inner[];  outer[] = b

The nest is then nothing but its loops, which the later passes need in order to reorder it.
"""

from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    For,
    Load,
    Program,
    Role,
    Statement,
    Store,
    While,
    walk,
)
from srcad.compiler.backends.native.passes.layouts import movable_buffers, rename


def share_cells(program: Program) -> None:
    cells = {b for b in movable_buffers(program) if not b.shape and b.role is Role.TEMPORARY}
    for loop in reversed([s for s in walk(program.body) if isinstance(s, For)]):
        kinds = set(map(type, loop.body))
        if For in kinds and While not in kinds:
            _share(loop.body, cells)


def _share(body: list[Statement], cells: set[Buffer]) -> None:
    touches: dict[Buffer, list[Statement]] = {}
    for statement in body:
        for buffer in {access.buffer for access in accesses_in([statement])} & cells:
            touches.setdefault(buffer, []).append(statement)
    loads = {s.result: s for s in body if isinstance(s, Load) and s.buffer in cells}
    for outer, own in touches.items():
        match own:
            case [Load() as first, Store(combine=None) as last] if last.value in loads:
                inner = loads[last.value].buffer
            case _:
                continue
        match touches[inner]:
            case [Allocate() as birth, Store(combine=None) as start, *_, Load() as end]:
                if start.value is first.result and end.result is last.value:
                    body[:] = [s for s in body if s not in (birth, start, last)]
                    rename(body, inner, outer)
