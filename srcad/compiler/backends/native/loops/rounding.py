"""Which results must be rounded just as Python rounds them.

Elsewhere a product and a sum may be fused, and a division by a constant may become a product. That
changes the last bit, which matters only to what jumps: a comparison, `floor`, the edge of a domain.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from srcad.compiler.affine.forms import Var, variables_in
from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.indices import ADDRESS
from srcad.compiler.backends.native.loops.nodes import (
    Buffer,
    Invoke,
    Let,
    Load,
    Program,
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


def exact_results(programs: list[Program], wanted: Sequence[Buffer] = ()) -> set[Var | Buffer]:
    """With those that lead to the `wanted` buffers."""
    sources: dict[Var | Buffer, list[Var | Buffer]] = defaultdict(list)
    pending: list[Var | Buffer] = [*wanted]
    for statement in walk([each for program in programs for each in program.body]):
        if isinstance(statement, Let):
            sources[statement.result] += variables_in(statement.args)
            if _jumps(statement):
                pending += variables_in(statement.args)
        elif isinstance(statement, Load):
            sources[statement.result] += statement.buffer.owners()
        elif isinstance(statement, Store):
            for owner in statement.buffer.owners():
                sources[owner] += used_by(statement)
        elif isinstance(statement, Invoke) and statement.procedure is not None:
            for target, given in _handed_over(statement, statement.procedure):
                sources[target] += given
        elif isinstance(statement, Invoke) and statement.is_foreign:
            pending += used_by(statement)
            pending += [owner for buffer in statement.reads for owner in buffer.owners()]
    exact: set[Var | Buffer] = set()
    while pending:
        if (item := pending.pop()) not in exact:
            exact.add(item)
            pending += sources[item]
    return exact


def _handed_over(
    call: Invoke, callee: Program
) -> Iterator[tuple[Var | Buffer, Sequence[Var | Buffer]]]:
    """Each argument and result of a procedure, with where it comes from."""
    addresses = [parameter for parameter in callee.parameters if parameter.dtype == ADDRESS]
    arrays = dict(zip(addresses, call.reads, strict=True))
    for buffer in {owner for each in accesses_in(callee.body) for owner in each.buffer.owners()}:
        if isinstance(buffer.address, Var) and buffer.address in arrays:
            yield buffer, arrays[buffer.address].owners()
    for parameter, arg in zip(callee.parameters, call.args, strict=False):
        yield parameter, variables_in([arg])
    results: list[Var | Buffer] = [*(buffer.owners()[0] for buffer in call.writes), *call.results]
    yield from ((result, [output]) for result, output in zip(results, callee.outputs, strict=True))


def _jumps(let: Let) -> bool:
    is_discrete = let.result.dtype.kind != "f" and let.operation not in ("outweighs", "estimate")
    return is_discrete or let.operation in _JUMPING
