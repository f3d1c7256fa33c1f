"""A large kernel as a function of its own, whose outermost loop runs in chunks on threads.

The chunks are fixed here, and their sums are added in order, so no result depends on the threads.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from srcad.compiler.backends.native.codegen.kernels import Nest
from srcad.compiler.backends.native.codegen.places import BYTE
from srcad.compiler.backends.native.codegen.plans import Plan, Traffic
from srcad.compiler.backends.native.codegen.text import Operand, literal
from srcad.compiler.backends.native.codegen.vectors import Vectors
from srcad.compiler.backends.native.loops.costs import cost_of
from srcad.compiler.backends.native.loops.dependence import may_overlap
from srcad.compiler.backends.native.loops.indices import ADDRESS, FLAG, INDEX, Var, variables_in
from srcad.compiler.backends.native.loops.nodes import (
    Buffer,
    Kernel,
    Role,
    Store,
    defined_by,
    used_by,
)

# Less work than this is over before a second thread has woken.
_LEAST_WORK = 2**21
_MOST_CHUNKS = 16


@dataclass(frozen=True)
class Split:
    length: int
    chunk: int
    work: int  # of one index
    totals: list[Store]  # the updates of one entry that every chunk makes


def split_of(traffic: Traffic, plan: Plan) -> Split | None:
    kernel, axis = traffic.kernel, plan.order[0]
    work = sum(map(cost_of, kernel.body))
    for extent in kernel.extents:
        if not isinstance(extent, int):
            return None
        work *= extent
    length = traffic.extents[axis]
    assert isinstance(length, int)
    if work < _LEAST_WORK:
        return None
    totals = [store for store in traffic.updates if not traffic.axes_of(traffic.place_of(store))]
    others = [store for store in traffic.updates if store not in totals]
    if not all(_has_own_rows(traffic, store, axis) for store in others):
        return None
    if not all(map(traffic.can_accumulate, totals)) or any(s.buffer.dtype == FLAG for s in totals):
        return None
    unit = plan.lanes if axis is plan.axis else 1
    chunk = -(-length // (_MOST_CHUNKS * unit)) * unit
    return Split(length, chunk, work // length, totals) if chunk < length else None


def _has_own_rows(traffic: Traffic, store: Store, axis: Var) -> bool:
    """Whether no other chunk updates the entries that this one does."""
    rivals = [other for other in traffic.updates if may_overlap(other.buffer, store.buffer)]
    return not traffic.axes_of(variables_in(store.buffer.placement())) and any(
        [v for v in variables_in([subscript]) if traffic.axes_of([v])] == [axis]
        and all(other.buffer is store.buffer and other.index[k] == subscript for other in rivals)
        for k, subscript in enumerate(store.index)
    )


def run_in_chunks(out: Vectors, traffic: Traffic, plan: Plan, split: Split, polls: bool) -> None:
    count, chunk = -(-split.length // split.chunk), Var(INDEX)
    partials = {s: Buffer(s.buffer.dtype, (count,), (1,), Role.FOREIGN) for s in split.totals}
    body = [
        replace(s, buffer=partials[s], index=(chunk,))
        if isinstance(s, Store) and s in partials
        else s
        for s in traffic.kernel.body
    ]
    inner = Traffic(Kernel(traffic.kernel.axes, traffic.kernel.extents, body))
    for store, buffer in partials.items():
        out.memories[buffer] = Operand(out.slot(f"[{count} x i64]"), ADDRESS)
        for position in range(count):
            out.store(buffer, out.address(buffer, (position,)), Nest.identity(store))

    worker = Vectors(out.unit)
    shared = _transfer(out, worker, inner, chunk)
    start, stop = Operand("%start", INDEX), Operand("%stop", INDEX)
    worker.values[chunk] = worker.define(INDEX, 1, f"udiv {start}, {split.chunk}")
    Nest(worker, inner, plan, brief=False).run((start, stop))
    name = f"chunks.{len(out.unit.functions)}"
    out.unit.functions.append(worker.finish(name, [str(start), str(stop), "ptr %shared"]))

    sizes = literal(split.length), literal(split.chunk)
    out.subroutine("rt.parallel", f"ptr @{name}", *sizes, shared, literal(split.work * polls))
    abandoned = out.define(FLAG, 1, f"icmp ne i8 {out.read('%abandoned', BYTE).text}, 0")
    out.leave_unless(out.apply("invert", abandoned), "abandon")
    for store, buffer in partials.items():
        address = out.address(store.buffer, store.index)
        for position in range(count):
            part = out.load(buffer, out.address(buffer, (position,)))
            out.store(store.buffer, address, part, store.combine)


def _transfer(out: Vectors, worker: Vectors, traffic: Traffic, chunk: Var) -> Operand:
    """Gives the worker what the kernel reads from outside, through a block that it returns."""
    kernel = traffic.kernel
    buffers = list(dict.fromkeys(access.buffer for access in traffic.accesses))
    made = {chunk, *kernel.axes, *(v for statement in kernel.body for v in defined_by(statement))}
    used = [v for statement in kernel.body for v in used_by(statement)]
    used += [v for buffer in buffers for v in variables_in([*buffer.strides, *buffer.placement()])]
    variables = [v for v in dict.fromkeys(used) if v not in made and v in out.values]
    # A part whose offset the kernel works out is found from the memory that it lies in.
    for position, buffer in enumerate(buffers):
        while buffer.base is not None:
            buffers[position] = buffer = buffer.base
    fixed = [b for b in dict.fromkeys(buffers) if made.isdisjoint(variables_in(b.placement()))]
    operands = [Operand("%abandoned", ADDRESS), *map(out.atom, variables), *map(out.base, fixed)]
    block = Operand(out.slot(f"[{len(operands)} x i64]"), ADDRESS)
    received = []
    for position, operand in enumerate(operands):
        out.write(out.moved(block, literal(position), INDEX).text, operand)
        place = worker.moved(Operand("%shared", ADDRESS), literal(position), INDEX)
        received.append(worker.read(place.text, operand.dtype))
    worker.emit(f"%abandoned = getelementptr i8, {received[0]}, i64 0")
    worker.values.update(zip(variables, received[1:], strict=False))
    worker.memories.update(zip(fixed, received[1 + len(variables) :], strict=True))
    return block
