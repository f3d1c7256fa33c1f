"""Which results must be rounded just as Python rounds them.

Elsewhere a product and a sum may be fused, and a division by a constant may become a product. That
changes the last bit, which matters only to what jumps: a comparison, `floor`, the edge of a domain.
"""

from collections import defaultdict

from srcad.compiler.backends.native.loops.indices import Var, variables_in
from srcad.compiler.backends.native.loops.nodes import (
    Buffer,
    Invoke,
    Let,
    Load,
    Statement,
    Store,
    used_by,
    walk,
)

_JUMPING = frozenset(
    (
        *("floor", "ceil", "trunc", "rint", "fmod", "copysign"),
        *("sqrt", "power", "arcsin", "arccos", "arccosh"),
    )
)


def exact_results(body: list[Statement]) -> set[Var | Buffer]:
    sources: dict[Var | Buffer, list[Var | Buffer]] = defaultdict(list)
    pending: list[Var | Buffer] = []
    for statement in walk(body):
        if isinstance(statement, Let):
            sources[statement.result] += variables_in(statement.args)
            if _jumps(statement):
                pending += variables_in(statement.args)
        elif isinstance(statement, Load):
            sources[statement.result] += statement.buffer.owners()
        elif isinstance(statement, Store):
            for owner in statement.buffer.owners():
                sources[owner] += used_by(statement)
        elif isinstance(statement, Invoke) and statement.is_foreign:
            pending += used_by(statement)
            pending += [owner for buffer in statement.reads for owner in buffer.owners()]
    exact: set[Var | Buffer] = set()
    while pending:
        if (item := pending.pop()) not in exact:
            exact.add(item)
            pending += sources[item]
    return exact


def _jumps(let: Let) -> bool:
    is_discrete = let.result.dtype.kind != "f" and let.operation not in ("outweighs", "estimate")
    return is_discrete or let.operation in _JUMPING
