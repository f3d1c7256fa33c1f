"""Stores an array by column if it is tall and narrow, or if kernels mostly walk down it."""

from collections import defaultdict

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import Var, terms_of
from srcad.compiler.backends.native.loops.costs import repetitions
from srcad.compiler.backends.native.loops.dependence import accesses_in, accesses_of
from srcad.compiler.backends.native.loops.indices import largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Address,
    Allocate,
    Buffer,
    Invoke,
    Kernel,
    Load,
    Program,
    Role,
    Statement,
    Store,
    bodies_of,
    walk,
)
from srcad.compiler.backends.native.lowering.builder import Builder
from srcad.compiler.backends.native.lowering.views import Strided

_WIDEST, _SHORTEST = 12, 32
# An argument or a result is worth a copy if each entry is touched this often.
_REUSE = 6
_TYPICAL = 1000


def _can_turn(buffer: Buffer) -> bool:
    if len(buffer.shape) < 2 or buffer.strides[-2:] != (buffer.shape[-1], 1):
        return False
    return highest(buffer.shape[-1]) > 1 and highest(buffer.shape[-2]) >= _SHORTEST


def _prefers_columns(access: Load | Store, axes: set[Var]) -> int:
    """1 if it is faster with the buffer stored by column, -1 if by row, and else 0."""
    down, along = (
        any(v in axes and abs(n) == 1 for v, n in terms_of(subscript))
        for subscript in access.index[-2:]
    )
    if isinstance(width := access.buffer.shape[-1], int) and width <= _WIDEST:
        return 1 if down else -1
    return -1 if along or not axes else int(down)


def _vote(body: list[Statement], weight: float, axes: set[Var], votes: dict[Buffer, float]) -> None:
    for statement in body:
        if isinstance(statement, Load | Store) and _can_turn(statement.buffer):
            votes[statement.buffer] += weight * _prefers_columns(statement, axes)
        own = set(statement.axes) if isinstance(statement, Kernel) else set()
        times = repetitions(statement)
        for inner in bodies_of(statement):
            _vote(inner, weight * (times if times < 2**40 else _TYPICAL), own, votes)


def _turn(buffer: Buffer) -> None:
    buffer.strides = (*buffer.strides[:-2], 1, buffer.shape[-2])


def movable_buffers(program: Program) -> set[Buffer]:
    """Those that are reached only by their own subscripts, and so may lie anywhere in any order."""
    buffers = {access.buffer for access in accesses_in(program.body)}
    fixed = {owner for buffer in buffers for owner in buffer.owners() if owner is not buffer}
    for statement in walk(program.body):
        if isinstance(statement, Address | Invoke):
            fixed.update(access.buffer for access in accesses_of(statement))
    return buffers - fixed


def movable_allocations(program: Program, buffers: set[Buffer]) -> list[Allocate]:
    """Where those of these buffers that are movable are made."""
    if not buffers:
        return []
    movable = buffers & movable_buffers(program)
    return [s for s in walk(program.body) if isinstance(s, Allocate) and s.buffer in movable]


def choose_layouts(program: Program) -> None:
    body, votes = program.body, defaultdict[Buffer, float](float)
    _vote(body, 1, set(), votes)
    buffers = {access.buffer for access in accesses_in(body)}
    fixed = {owner for buffer in buffers for owner in buffer.owners() if owner is not buffer}
    calls = [s for s in walk(body) if isinstance(s, Invoke)]
    fixed.update(
        buffer for call in calls if call.is_foreign for buffer in (*call.reads, *call.writes)
    )
    addressed = {s.buffer for s in walk(body) if isinstance(s, Address)}
    for buffer, vote in votes.items():
        if buffer in fixed or vote <= 0:
            continue
        size = largest_size(buffer.shape)
        is_reused = vote >= _REUSE * (size if size < 2**40 else _TYPICAL)
        if buffer.role is Role.TEMPORARY:
            _turn(buffer)
        elif is_reused and buffer not in addressed and len(buffer.shape) == 2:
            if buffer.role is Role.RESULT:
                _turn_result(body, buffer)
            elif buffer.address in program.parameters and buffer not in program.outputs:
                _turn_argument(body, buffer)


def _stand_in(build: Builder, body: list[Statement], buffer: Buffer) -> Strided:
    """A buffer by columns that takes the place of another."""
    view = build.allocate(buffer.shape, buffer.dtype)
    _turn(view.buffer)
    rename(body, buffer, view.buffer)
    return view


def rename(body: list[Statement], old: Buffer, new: Buffer) -> None:
    for statement in walk(body):
        if isinstance(statement, Load | Store) and statement.buffer is old:
            statement.buffer = new


def _turn_argument(body: list[Statement], buffer: Buffer) -> None:
    build = Builder()
    build.assign(_stand_in(build, body, buffer), Strided.of(buffer))
    body[:0] = build.body


def _turn_result(body: list[Statement], buffer: Buffer) -> None:
    birth = next(k for k, s in enumerate(body) if isinstance(s, Allocate) and s.buffer is buffer)
    before, after = Builder(), Builder()
    after.assign(Strided.of(buffer), _stand_in(before, body, buffer))
    body[birth:birth] = before.body
    body += after.body
