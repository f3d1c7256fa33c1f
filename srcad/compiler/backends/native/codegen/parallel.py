"""A long loop or kernel as a function of its own, whose passes run in chunks on threads.

The chunks follow from the lengths alone. Each but the first gets its own copy of the totals that
all passes add to, and the copies are added in order. So no result depends on the threads.

Where neighbouring passes add to the same entries, all chunks run their first halves, and then their
second ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from srcad.compiler.affine.bounds import highest, lowest
from srcad.compiler.affine.forms import INDEX, Index, Var, variables_in
from srcad.compiler.backends.native.codegen.kernels import Nest, Span
from srcad.compiler.backends.native.codegen.outlining import (
    leave_if_abandoned,
    share_surroundings,
    variables_read,
)
from srcad.compiler.backends.native.codegen.plans import Traffic, plan_of
from srcad.compiler.backends.native.codegen.text import Operand, literal
from srcad.compiler.backends.native.codegen.vectors import Vectors
from srcad.compiler.backends.native.loops.costs import CACHE_LINE, work_terms
from srcad.compiler.backends.native.loops.independence import sharing_of
from srcad.compiler.backends.native.loops.indices import (
    ADDRESS,
    DOUBLE,
    counter,
    largest_size,
    length_variable,
)
from srcad.compiler.backends.native.loops.nodes import (
    Buffer,
    For,
    Kernel,
    Load,
    Role,
    Statement,
    Store,
)
from srcad.compiler.backends.native.loops.reducers import neutral
from srcad.datatypes import dataclass

# Less work than this is over before a second thread has woken.
_LEAST_WORK = 2**21
# Chunks are shared out in rounds of about a second, between which signals are answered.
_ROUND_WORK = 2**32
_MOST_CHUNKS, _FEWEST_PASSES = 32, 8
# A chunk must do this much work for each entry of its own totals, which are cleared and added up.
_WORK_PER_TOTAL = 256
# In a loop, one that may turn out short must do this much in a pass to hide the cost of a call.
_DEAR_PASS = 30
# Sums that reach further than so many passes are totals.
_MOST_REACH = 8


@dataclass(frozen=True)
class Split:
    loop: For | Kernel
    length: Index
    unit: int  # a chunk is a multiple of this many passes
    work: dict[tuple[Index, ...], float]
    totals: dict[Buffer, str]
    by_halves: bool


def split_of(
    out: Vectors, loop: For | Kernel, axis: Var, length: Index, unit: int, is_repeated: bool
) -> Split | None:
    """How to share out the passes along one axis; None if that is unsound, or cannot pay."""
    if highest(length) < max(_FEWEST_PASSES, 2 * unit):
        return None
    outer = set(variables_read(loop))
    work = work_terms([loop], outer)
    most = sum(factor * largest_size(lengths) for lengths, factor in work.items() if factor)
    is_light = all(len(key) < 2 and factor < _DEAR_PASS for key, factor in work.items() if key)
    if most < _LEAST_WORK or (is_repeated and is_light and work[()] < _LEAST_WORK):
        return None
    if (sharing := sharing_of(loop, axis, _MOST_REACH)) is None:
        return None
    totals = sharing.totals
    # The copies of a total need its size, which may have been computed out of this code's sight.
    sizes = variables_in(out.unit.storage.sizes[buffer] for buffer in totals)
    if not all(variable in out.values for variable in sizes):
        return None
    entries = sum(max(lowest(out.unit.storage.sizes[buffer]), 0) for buffer in totals)
    if most < 2 * _WORK_PER_TOTAL * entries:
        return None
    unit *= 2 * -(-sharing.reach // unit) or 1
    return Split(loop, length, unit, work, totals, sharing.reach > 0)


def run_in_chunks(
    out: Vectors, split: Split, worker: Vectors, run: Callable[[Span], None], polls: bool
) -> None:
    """`run(span)` has `worker` emit some of the passes."""
    length, estimate = out.atom(split.length), _estimate(out, split)
    work, copies = out.cast(estimate, INDEX), [_Copies(out, *item) for item in split.totals.items()]
    is_long = out.apply("greater_equal", work, literal(_LEAST_WORK))
    slots = out.slot("i64"), out.slot("i64")
    for slot, number in zip(slots, (literal(1), length), strict=True):
        out.write(slot, number)
    with out.when(is_long):
        count, chunk = _chunks(out, split, length, work)
        for slot, number in zip(slots, (count, chunk), strict=True):
            out.write(slot, number)
        for each in copies:
            each.allocate(count)
    count, chunk = (out.read(slot, INDEX) for slot in slots)
    stride = out.apply("multiply", count, chunk)
    with (
        out.repeat(literal(0), length, stride) as (first, _),
        _pieces(out, split, chunk, is_long) as piece,
    ):
        places = (x for each in copies for x in (each.address(), each.pitch))
        shared, received = _transfer(out, worker, split.loop, [first, chunk, *piece, *places])
        name = _define_chunk(worker, run, copies, *received)
        passes = out.apply("minimum", out.apply("subtract", length, first), stride)
        with out.when(out.apply("invert", is_long)):
            out.subroutine(name, literal(0), passes, shared)
            if polls:
                out.subroutine("rt.poll", work)
        with out.when(is_long):
            per_pass = out.apply("floor_divide", work, length) if polls else literal(0)
            out.subroutine("rt.parallel", f"ptr @{name}", passes, chunk, shared, per_pass)
            for each in copies:
                each.add_up(_rounded_up(out, passes, chunk))
        leave_if_abandoned(out)
    with out.when(is_long):
        for each in copies:
            out.subroutine("rt.free", each.address())


@contextmanager
def _pieces(out: Vectors, split: Split, chunk: Operand, is_long: Operand) -> Iterator[Span]:
    """Goes through the parts of a chunk that run in turn. Each is a start and a length."""
    if not split.by_halves:
        yield literal(0), chunk
        return
    size = out.select(is_long, out.apply("right_shift", chunk, literal(1)), chunk)
    with out.repeat(literal(0), chunk, size) as (offset, _):
        yield offset, size


def _define_chunk(
    worker: Vectors,
    run: Callable[[Span], None],
    copies: list[_Copies],
    first: Operand,
    chunk: Operand,
    offset: Operand,
    size: Operand,
    *places: Operand,
) -> str:
    """Finishes the worker's function, and returns its name."""
    start, stop = Operand("%start", INDEX), Operand("%stop", INDEX)
    slot = worker.define(INDEX, 1, f"udiv {start}, {chunk.text}")
    endings = [
        each.adopt(worker, slot, *places[2 * k : 2 * k + 2]) for k, each in enumerate(copies)
    ]
    low = worker.total([first, start, offset], 0)
    high = worker.apply("minimum", worker.apply("add", low, size), worker.apply("add", first, stop))
    with worker.when(worker.apply("less", low, high)):
        run((low, high))
    for ending in endings:
        ending()
    return worker.define_function("chunks", [str(start), str(stop), "ptr %shared"])


def _estimate(out: Vectors, split: Split) -> Operand:
    total = literal(0, DOUBLE)
    for lengths, factor in split.work.items():
        term = literal(factor, DOUBLE)
        for length in lengths:
            number = out.cast(out.apply("maximum", out.atom(length), literal(0)), DOUBLE)
            term = out.apply("multiply", term, number)
        total = out.apply("add", total, term)
    return out.apply("minimum", total, literal(2.0**60, DOUBLE))


def _rounded_up(out: Vectors, dividend: Operand, divisor: Operand) -> Operand:
    return out.apply(
        "negative", out.apply("floor_divide", out.apply("negative", dividend), divisor)
    )


def _chunks(out: Vectors, split: Split, length: Operand, work: Operand) -> tuple[Operand, Operand]:
    """The most chunks in a round, and the passes in a chunk."""
    apply, unit = out.apply, literal(split.unit)
    entries = out.total([out.atom(out.unit.storage.sizes[buffer]) for buffer in split.totals], 0)
    rounds = apply("add", apply("floor_divide", work, literal(_ROUND_WORK)), literal(1))
    least = apply("maximum", out.scaled(entries, _WORK_PER_TOTAL), literal(_LEAST_WORK // 16))
    count = apply("floor_divide", apply("floor_divide", work, rounds), least)
    count = apply("maximum", apply("minimum", count, literal(_MOST_CHUNKS)), literal(1))
    units = _rounded_up(out, length, apply("multiply", apply("multiply", rounds, count), unit))
    return count, apply("multiply", apply("maximum", units, literal(1)), unit)


class _Copies:
    """The copies of one total, side by side. The first chunk works on the total itself."""

    def __init__(self, out: Vectors, buffer: Buffer, combine: str) -> None:
        self.out, self.buffer, self.combine = out, buffer, combine
        self.size = out.unit.storage.sizes[buffer]
        line = CACHE_LINE // buffer.dtype.itemsize
        self.pitch = out.apply("bitwise_and", out.atom(self.size + line - 1), literal(-line))
        self._slot = out.slot("ptr", zeroed=True)

    def allocate(self, count: Operand) -> None:
        out = self.out
        entries = out.apply("multiply", self.pitch, out.apply("subtract", count, literal(1)))
        size = out.scaled(entries, self.buffer.dtype.itemsize)
        out.subroutine("rt.allocate", f"ptr {self._slot}", size)

    def address(self) -> Operand:
        return self.out.read(self._slot, ADDRESS)

    def adopt(
        self, worker: Vectors, slot: Operand, address: Operand, pitch: Operand
    ) -> Callable[[], None]:
        """Gives a chunk its copy, and returns what it must do last."""
        buffer, is_copy = self.buffer, worker.apply("greater", slot, literal(0))
        copy = self._copy(worker, address, pitch, slot)
        with worker.when(is_copy):
            self._each(worker, self.size if isinstance(self.size, int) else pitch, copy, None)
        memory = worker.memories[buffer] = worker.select(is_copy, copy, worker.base(buffer))
        if self.size != 1:
            return lambda: None
        # One number is better kept in a register.
        local = worker.memories[buffer] = Operand(worker.slot("i64"), ADDRESS)
        worker.store(buffer, local, worker.load(buffer, memory))
        return lambda: worker.store(buffer, memory, worker.load(buffer, local))

    def add_up(self, count: Operand) -> None:
        out = self.out
        with out.repeat(literal(1), count) as (slot, _):
            size = self.size if isinstance(self.size, int) else out.atom(self.size)
            self._each(
                out, size, out.base(self.buffer), self._copy(out, self.address(), self.pitch, slot)
            )

    def _copy(self, out: Vectors, address: Operand, pitch: Operand, slot: Operand) -> Operand:
        offset = out.apply("multiply", pitch, out.apply("subtract", slot, literal(1)))
        return out.moved(address, offset, self.buffer.dtype)

    def _each(
        self, out: Vectors, size: int | Operand, target: Operand, source: Operand | None
    ) -> None:
        """Combines one run of entries into another, or else makes it ready to be combined into."""
        length: Index = size if isinstance(size, int) else length_variable()
        if isinstance(length, Var) and isinstance(size, Operand):
            out.values[length] = size
        dtype, axis = self.buffer.dtype, counter(length)
        runs = [Buffer(dtype, (length,), (1,), Role.FOREIGN) for _ in range(2)]
        out.memories.update(zip(runs, (target, source or target), strict=True))
        body: list[Statement] = [Store(runs[0], (axis,), neutral(self.combine, dtype))]
        if source is not None:
            number = Var(dtype)
            body = [Load(number, runs[1], (axis,)), Store(runs[0], (axis,), number, self.combine)]
        traffic = Traffic(Kernel((axis,), (length,), body))
        Nest(out, traffic, plan_of(traffic), brief=size != 1).run()


def _transfer(
    out: Vectors, worker: Vectors, loop: For | Kernel, extras: list[Operand]
) -> tuple[Operand, list[Operand]]:
    """Gives the worker what it needs through a block. Returns that, and the worker's `extras`."""
    sent: list[Operand] = []

    def send(operand: Operand) -> Operand:
        if not operand.text.startswith("%"):
            return operand
        place = worker.moved(Operand("%shared", ADDRESS), literal(len(sent)), INDEX)
        sent.append(operand)
        return worker.read(place.text, operand.dtype)

    worker.emit(f"%abandoned = getelementptr i8, {send(Operand('%abandoned', ADDRESS))}, i64 0")
    share_surroundings(out, worker, loop, send)
    received = [*map(send, extras)]
    return out.words(sent), received
