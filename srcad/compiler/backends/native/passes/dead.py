"""Drops what no result, check or effect depends on."""

from collections import defaultdict
from collections.abc import Iterable

from srcad.compiler.affine.forms import Var
from srcad.compiler.backends.native.loops.dependence import accesses_of, never_equal
from srcad.compiler.backends.native.loops.indices import TRUE
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    Check,
    Commit,
    For,
    Invoke,
    Let,
    Load,
    Statement,
    Store,
    Subscripts,
    While,
    bodies_of,
    defined_by,
    used_by,
)


def drop_dead(body: list[Statement], outputs: Iterable[Buffer]) -> None:
    providers: dict[Var | Buffer, list[Statement]] = defaultdict(list)
    parents: dict[Statement, Statement] = {}
    pending: list[Statement] = []

    def index(statements: list[Statement], parent: Statement | None) -> None:
        statements[:] = _without_overwritten(statements)
        for statement in statements:
            if parent is not None:
                parents[statement] = parent
            for result in defined_by(statement):
                providers[result].append(statement)
            if type(statement) is Let:
                continue
            for access in accesses_of(statement):
                for owner in access.buffer.owners() if access.writes else ():
                    providers[owner].append(statement)
            is_effect = isinstance(statement, Invoke) and statement.has_effect
            if is_effect or isinstance(statement, Check | Commit):
                pending.append(statement)
            for inner in bodies_of(statement):
                index(inner, statement)

    index(body, None)
    for output in outputs:
        pending += providers.pop(output, ())
    live: set[Statement] = set()
    while pending:
        if (statement := pending.pop()) in live:
            continue
        live.add(statement)
        if statement in parents:
            pending.append(parents[statement])
        if isinstance(statement, For):
            pending += [inner for inner in statement.body if isinstance(inner, While)]
        for variable in used_by(statement):
            pending += providers.pop(variable, ())
        # A write through a pointer needs every buffer that it may land in.
        for access in () if type(statement) is Let else accesses_of(statement):
            for owner in access.buffer.owners():
                pending += providers.pop(owner, ())
    _sweep(body, live)


def _sweep(body: list[Statement], live: set[Statement]) -> None:
    body[:] = [statement for statement in body if statement in live]
    for statement in body:
        for inner in bodies_of(statement):
            _sweep(inner, live)


def _without_overwritten(body: list[Statement]) -> list[Statement]:
    """Drops each store that another overwrites before anything can read it."""
    doomed: dict[Buffer, set[Subscripts]] = {}
    kept = []
    for statement in reversed(body):
        if isinstance(statement, Store):
            if statement.index in doomed.get(statement.buffer, ()):
                continue
            if statement.combine is None and statement.mask == TRUE:
                doomed.setdefault(statement.buffer, set()).add(statement.index)
        elif isinstance(statement, Load):
            buffer, index = statement.buffer, statement.index
            if buffer.base is not None or buffer.targets:
                doomed.clear()
            elif buffer in doomed:
                doomed[buffer] = {at for at in doomed[buffer] if never_equal(at, index)}
        elif not isinstance(statement, Let | Check | Allocate):
            doomed.clear()
        if isinstance(statement, Store) and (statement.buffer.base or statement.buffer.targets):
            doomed.pop(statement.buffer, None)
        kept.append(statement)
    return kept[::-1]
