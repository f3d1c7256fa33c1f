"""Keeps a temporary in the memory of a result that is made from it, entry by entry."""

from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.indices import TRUE, is_static, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    Kernel,
    Load,
    Program,
    Role,
    Statement,
    Store,
)
from srcad.compiler.backends.native.passes.layouts import movable_buffers, rename

# Two arrays smaller than this fit in a cache together.
_FEWEST_ENTRIES = 2**12


def reuse_for_results(program: Program) -> None:
    body = program.body
    births = {s.buffer: s for s in body if isinstance(s, Allocate)}
    results = [b for b in births if b.role is Role.RESULT and _is_large(b)]
    if not results:
        return
    first: dict[Buffer, Statement] = {}
    last: dict[Buffer, Statement] = {}
    for statement in body:
        for access in () if isinstance(statement, Allocate) else accesses_in([statement]):
            first.setdefault(access.buffer, statement)
            last[access.buffer] = statement
    spare = movable_buffers(program)
    for result in filter(spare.__contains__, results):
        kernel = first[result]
        if not isinstance(kernel, Kernel):
            continue
        for buffer in births:
            is_spent = (
                buffer in spare and buffer.role is Role.TEMPORARY and last.get(buffer) is kernel
            )
            if is_spent and _is_read_in_place(kernel, buffer, result):
                spare.remove(buffer)
                rename(body, buffer, result)
                body.remove(births[result])
                body[body.index(births[buffer])] = births[result]
                break


def _is_large(buffer: Buffer) -> bool:
    return is_static(buffer.shape) and largest_size(buffer.shape) >= _FEWEST_ENTRIES


def _is_read_in_place(kernel: Kernel, source: Buffer, result: Buffer) -> bool:
    """Whether each point reads one entry of the source, and only then sets that of the result."""
    if (source.dtype, source.shape, source.strides) != (result.dtype, result.shape, result.strides):
        return False
    touches = [
        s for s in kernel.body if isinstance(s, Load | Store) and s.buffer in (source, result)
    ]
    count = sum(touch.buffer is source for touch in touches)
    store = touches[count]
    return (
        all(isinstance(touch, Load) and touch.buffer is source for touch in touches[:count])
        and isinstance(store, Store)
        and (store.combine, store.mask) == (None, TRUE)
        and all(touch.index == store.index for touch in touches)
    )
