"""Spells out a short loop over a vector's components, so that the vector stays in registers."""

from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.nodes import For, Kernel, Statement, bodies_of, walk

_MOST_PASSES, _MOST_STATEMENTS = 4, 240


def unroll(body: list[Statement]) -> bool:
    """Returns whether it changed anything."""
    changed, rebuilt = False, []
    for statement in body:
        changed |= any([unroll(inner) for inner in bodies_of(statement)])
        if isinstance(statement, For) and (passes := _short_count(statement)):
            changed = True
            for position in range(passes):
                rebuilt += Copier({statement.counter: position}).body(statement.body)
        else:
            rebuilt.append(statement)
    body[:] = rebuilt
    return changed


def _short_count(loop: For) -> int | None:
    if not isinstance(loop.count, int) or not 0 < loop.count <= _MOST_PASSES:
        return None
    inner = list(walk(loop.body))
    is_flat = not any(isinstance(statement, For | Kernel) for statement in inner)
    is_short = is_flat and len(inner) * loop.count <= _MOST_STATEMENTS
    return loop.count if is_short and can_be_copied(loop) else None
