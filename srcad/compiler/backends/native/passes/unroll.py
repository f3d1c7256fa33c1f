"""Spells out a short loop over a vector's components, so that the vector stays in registers."""

from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.nodes import For, Kernel, Statement, rewrite, walk

_MOST_PASSES, _MOST_STATEMENTS = 4, 240


def unroll(body: list[Statement]) -> None:
    rewrite(body, For, _passes)


def _passes(loop: For) -> list[Statement]:
    copiers = (Copier({loop.counter: position}) for position in range(_short_count(loop) or 0))
    return [statement for copier in copiers for statement in copier.body(loop.body)]


def _short_count(loop: For) -> int | None:
    if not isinstance(loop.count, int) or not 0 < loop.count <= _MOST_PASSES:
        return None
    inner = list(walk(loop.body))
    is_flat = not any(isinstance(statement, For | Kernel) for statement in inner)
    is_short = is_flat and len(inner) * loop.count <= _MOST_STATEMENTS
    return loop.count if is_short and can_be_copied(loop) else None
