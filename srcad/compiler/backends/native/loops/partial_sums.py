"""Whether a loop of kernels may run once for each part of their points, and its sums still add up.

    for t in steps:
        total = 0;  kernel i: total += f(x[i])
        gradient += 2 * total

Whatever lies between the kernels then runs for every part. So it may change nothing, except
by adding multiples of that part's sums.
"""

import enum
from collections.abc import Container, Iterator

from srcad.compiler.affine.forms import Var
from srcad.compiler.backends.native.loops.dependence import Access, accesses_in, written_in
from srcad.compiler.backends.native.loops.indices import Atom, known
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    For,
    Kernel,
    Let,
    Load,
    Statement,
    Store,
    bodies_of,
    used_by,
    walk,
)


class _Holds(enum.Enum):
    PART = "a multiple of one part's sums"
    TOTAL = "the running total in a cell, plus such multiples"


_PART, _TOTAL = _Holds
_RESULTS: dict[tuple[str | _Holds | None, ...], _Holds] = {
    ("negative", _PART): _PART,
    ("cast", _PART): _PART,
    ("multiply", _PART, None): _PART,
    ("multiply", None, _PART): _PART,
    ("divide", _PART, None): _PART,
    ("add", _PART, _PART): _PART,
    ("subtract", _PART, _PART): _PART,
    ("add", _TOTAL, _PART): _TOTAL,
    ("add", _PART, _TOTAL): _TOTAL,
    ("subtract", _TOTAL, _PART): _TOTAL,
}

_SCALING = ("cast", "multiply", "divide")


def _between_kernels(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in () if isinstance(statement, Kernel) else bodies_of(statement):
            yield from _between_kernels(inner)


def accesses_between_kernels(loop: For, exact: Container[Var | Buffer]) -> set[Access] | None:
    """What the rest of a program sees of them; None if the loop cannot run in parts.

    A sum that leads to an `exact` result may be reordered, but not scaled part by part.
    """
    statements, written = list(_between_kernels(loop.body)), written_in(loop.body)
    born = {s.buffer for s in statements if isinstance(s, Allocate)}
    sums = {s.buffer for s in statements if isinstance(s, Load | Store)} & written
    holds: dict[Atom, _Holds] = {}
    cells: dict[Atom, Buffer] = {}
    seen: set[Access] = set()
    for statement in statements:
        parts = walk([statement]) if isinstance(statement, Kernel) else [statement]
        if isinstance(statement, Let) and not holds.keys().isdisjoint(statement.args):
            result = _RESULTS.get((statement.operation, *map(holds.get, statement.args)))
            is_inexact = statement.result in exact and statement.operation in _SCALING
            if result is None or is_inexact or statement.result.dtype.kind != "f":
                return None
            holds[statement.result] = result
            cells.update((statement.result, cells[a]) for a in statement.args if a in cells)
        elif isinstance(statement, Store):
            buffer, value = statement.buffer, statement.value
            is_start = buffer in born and known(value) == 0
            is_added = statement.combine == "add" and holds.get(value) is _PART
            is_put_back = statement.combine is None and cells.get(value) is buffer
            if not (is_start or is_added or is_put_back) or buffer.dtype.kind != "f":
                return None
            if buffer not in born:
                seen.add(Access(buffer, statement.index, True, "add"))
        elif any(not holds.keys().isdisjoint(used_by(s)) for s in parts):
            return None
        elif isinstance(statement, Load) and statement.buffer in sums:
            if statement.buffer not in born:
                if statement.index or statement.buffer in cells.values():
                    return None
                cells[statement.result] = statement.buffer
            holds[statement.result] = _PART if statement.buffer in born else _TOTAL
        elif isinstance(statement, Load):
            seen.add(Access(statement.buffer, statement.index, False))
    inside = accesses_in([s for s in statements if isinstance(s, Kernel)])
    is_only_added_to = all(a.combine == "add" for a in inside if a.buffer in sums)
    is_plain = all(buffer.owners() == [buffer] for buffer in sums)
    is_apart = {access.buffer for access in inside}.isdisjoint(cells.values())
    return seen if is_only_added_to and is_plain and is_apart else None
