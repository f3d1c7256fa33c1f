"""Stores an array by column if it is tall and narrow, or if kernels mostly walk down it."""

import math
from collections import defaultdict

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import terms_of, variables_in
from srcad.compiler.backends.native.loops.costs import CACHE_LINE, repetitions
from srcad.compiler.backends.native.loops.dependence import accesses_in, accesses_of
from srcad.compiler.backends.native.loops.indices import is_static, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Address,
    Allocate,
    Buffer,
    For,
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
# To add up a row takes longer than to read it, unless it is wider than this.
_WIDEST_SUMMED = 64
# Such rows also leave a vector part empty.
_RAGGED = {width for width in range(_WIDEST + 1, _WIDEST_SUMMED) if width % 8}
# A loop that goes this often through a small matrix gets a copy of its own, in the layout that
# suits it. That is also aligned, whereas a vector from NumPy's memory mostly spans two cache lines.
_OWN_COPY, _IN_CACHE = 32, 2**15
_TYPICAL = 1000


def _can_turn(buffer: Buffer) -> bool:
    if len(buffer.shape) < 2 or buffer.strides[-2:] != (buffer.shape[-1], 1):
        return False
    return highest(buffer.shape[-1]) > 1 and highest(buffer.shape[-2]) >= _SHORTEST


def _prefers_columns(access: Load | Store, kernel: Kernel | None) -> float:
    """Up to 1 if it is faster with the buffer stored by column, -1 if by row, and else 0."""
    axes = set(kernel.axes if kernel else ())
    down, along = (
        {v for v, n in terms_of(subscript) if v in axes and abs(n) == 1}
        for subscript in access.index[-2:]
    )
    if axes and axes.isdisjoint(variables_in(access.index)):
        return 0  # the kernel touches it once
    width = access.buffer.shape[-1]
    if isinstance(width, int) and width <= _WIDEST:
        return 1 if down else -1
    if kernel and down and along and highest(width) <= _WIDEST_SUMMED:
        stores = (s for s in kernel.body if isinstance(s, Store))
        places = [set(variables_in(store.index)) for store in stores]
        if all(place & down and not place & along for place in places):
            return 1
        if _goes_with_the_others(kernel):
            return 1 / 4
    return -1 if along or not axes else int(bool(down))


def _tables_of(kernel: Kernel) -> list[Load | Store]:
    """The accesses that move with more than one axis."""
    accesses = (s for s in kernel.body if isinstance(s, Load | Store))
    return [s for s in accesses if len({*variables_in(s.index)} & {*kernel.axes}) > 1]


def _goes_with_the_others(kernel: Kernel) -> bool:
    """Whether it visits narrow temporaries alike, and so gains a little if all lie by columns."""
    tables = _tables_of(kernel)
    return len({access.index[-2:] for access in tables}) == 1 and all(
        access.buffer.role is Role.TEMPORARY
        and _can_turn(access.buffer)
        and highest(access.buffer.shape[-1]) in _RAGGED
        for access in tables
    )


def _pooled(votes: dict[Buffer, float], body: list[Statement]) -> dict[Buffer, float]:
    """The matrices that such kernels visit together get one vote."""
    peers = {buffer: {buffer} for buffer in votes}
    for kernel in walk(body):
        if isinstance(kernel, Kernel) and _goes_with_the_others(kernel):
            group = set().union(*(peers[access.buffer] for access in _tables_of(kernel)))
            peers.update(dict.fromkeys(group, group))
    return {buffer: math.fsum(votes[peer] for peer in group) for buffer, group in peers.items()}


def _votes(
    body: list[Statement], weight: float = 1, kernel: Kernel | None = None
) -> dict[Buffer, float]:
    """For each matrix, how many more accesses prefer it stored by column than by row."""
    votes = defaultdict[Buffer, float](float)
    for statement in body:
        if isinstance(statement, Load | Store) and _can_turn(statement.buffer):
            votes[statement.buffer] += weight * _prefers_columns(statement, kernel)
        own, times = statement if isinstance(statement, Kernel) else None, repetitions(statement)
        for inner in bodies_of(statement):
            times = times if times < 2**40 else _TYPICAL
            for buffer, vote in _votes(inner, weight * times, own).items():
                votes[buffer] += vote
    return votes


def _turn(buffer: Buffer) -> None:
    buffer.strides = (*buffer.strides[:-2], 1, buffer.shape[-2])


def _hosts_of(buffers: set[Buffer]) -> set[Buffer]:
    """The other buffers that these lie in."""
    return {owner for buffer in buffers for owner in buffer.owners() if owner is not buffer}


def movable_buffers(program: Program) -> set[Buffer]:
    """Those that are reached only by their own subscripts, and so may lie anywhere in any order."""
    buffers = {access.buffer for access in accesses_in(program.body)}
    fixed = _hosts_of(buffers)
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
    body, votes = program.body, _votes(program.body)
    if not votes:
        return
    votes.update(dict.fromkeys(_fixed_in(body), -math.inf))
    outside = outside_matrices(program)
    for buffer, vote in _pooled(votes, body).items():
        if vote <= 0:
            continue
        size = largest_size(buffer.shape)
        if buffer.role is Role.TEMPORARY:
            _turn(buffer)
        elif buffer in outside and vote >= _REUSE * (size if size < 2**40 else _TYPICAL):
            _turn(stand_in(body, buffer).buffer)
    for loop in [statement for statement in body if isinstance(statement, For)]:
        for buffer, vote in _votes([loop]).items():
            size, is_argument = largest_size(buffer.shape), buffer.role is Role.FOREIGN
            if is_argument and buffer in outside and size <= min(_IN_CACHE, abs(vote) / _OWN_COPY):
                position, statements = body.index(loop), list[Statement]([loop])
                copy = stand_in(statements, buffer).buffer
                body[position : position + 1] = statements
                if vote > 0:
                    _turn(copy)


def _fixed_in(body: list[Statement]) -> set[Buffer]:
    """Those whose layout other buffers, or the user's own calls, rely on."""
    fixed = _hosts_of({access.buffer for access in accesses_in(body)})
    calls = [s for s in walk(body) if isinstance(s, Invoke) and s.is_foreign]
    return fixed.union(buffer for call in calls for buffer in (*call.reads, *call.writes))


def outside_matrices(program: Program) -> set[Buffer]:
    """The results, and the arguments that are only read, which can have a `stand_in`."""
    return {
        buffer
        for buffer in movable_buffers(program)
        if len(buffer.shape) == 2
        if buffer.role is Role.RESULT
        or (buffer.address in program.parameters and buffer not in program.outputs)
    }


def stand_in(body: list[Statement], buffer: Buffer) -> Allocate:
    """Has the statements use a temporary, which may lie in any order, for an argument or result."""
    before, after = Builder(), Builder()
    view = before.allocate(buffer.shape, buffer.dtype)
    rename(body, buffer, view.buffer)
    start = 0
    if buffer.role is Role.RESULT:
        start = next(k for k, s in enumerate(body) if type(s) is Allocate and s.buffer is buffer)
        after.assign(Strided.of(buffer), view)
    else:
        before.assign(view, Strided.of(buffer))
    body[start:] = [*before.body, *body[start:], *after.body]
    return before.births[view.buffer][1]


def pad_rows(program: Program) -> None:
    """Starts each row of a temporary at a cache line, where that takes little more memory."""
    births = {s.buffer: s for s in walk(program.body) if isinstance(s, Allocate)}
    for allocation in movable_allocations(program, set(filter(_has_long_rows, births))):
        buffer, line = allocation.buffer, CACHE_LINE // allocation.buffer.dtype.itemsize
        *heights, width = (int(highest(length)) for length in buffer.shape)
        pitch = -(-width // line) * line
        if (pitch - width) * (16 if buffer.saved else 8) <= width:
            steps = (pitch * math.prod(heights[k + 1 :]) for k in range(len(heights)))
            buffer.strides, allocation.size = (*steps, 1), pitch * math.prod(heights)


def _has_long_rows(buffer: Buffer) -> bool:
    is_packed = buffer.role is Role.TEMPORARY and _can_turn(buffer) and is_static(buffer.shape)
    return is_packed and highest(buffer.shape[-1]) >= _SHORTEST


def rename(body: list[Statement], old: Buffer, new: Buffer) -> None:
    for statement in walk(body):
        if isinstance(statement, Load | Store) and statement.buffer is old:
            statement.buffer = new


def summed_apart(body: list[Statement], total: Buffer) -> list[Statement]:
    """The statements add their terms to a zero of their own, and then that sum to the total."""
    before, after = Builder(), Builder()
    share = before.full(total.shape, total.dtype, 0)
    rename(body, total, share.buffer)
    after.assign(Strided.of(total), share, "add")
    return [*before.body, *body, *after.body]
