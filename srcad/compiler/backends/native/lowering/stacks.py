"""Stacks as flat tapes.

An array is kept in the cheapest way that is exact: as a place in a buffer that outlives the stack's
use, as a copy of its entries, or else as a pointer.
"""

from __future__ import annotations

import enum
import math
from typing import Any

from srcad import runtime
from srcad.compiler.affine.bounds import highest, lowest
from srcad.compiler.affine.forms import INDEX, DType, Index, Var, next_serial
from srcad.compiler.backends.native.loops.indices import (
    ADDRESS,
    Atom,
    is_static,
    largest_size,
    length_variable,
)
from srcad.compiler.backends.native.loops.nodes import Buffer, Reserve, Role, Statement
from srcad.compiler.backends.native.lowering.builder import Numbers, is_tiny
from srcad.compiler.backends.native.lowering.context import Context, Listed, Site, lowers
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered, Retry, Unsupported
from srcad.compiler.backends.native.lowering.references import (
    differences,
    insist_varying,
    layout_of,
    layout_variable,
    newer_than,
    pointing_at,
)
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.lowering.slots import Slots, saved_in_slots
from srcad.compiler.backends.native.lowering.views import Shape, Strided
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array, Scalar, Stack


class _Column:
    """One growing buffer, and how much of it is in use."""

    def __init__(self, build: Context, dtype: DType, keeps_bounds: bool) -> None:
        self.build, self.depth, self.keeps_bounds = build, len(build.passes), keeps_bounds
        self.buffer = Buffer(dtype, (0,), (1,), Role.TAPE)
        self.top = build.cell(0)
        self.low, self.high = math.inf, -math.inf
        build.depths[self.buffer] = self.depth

    def used(self) -> Var:
        return self.build.load(self.top, result=length_variable())

    def extend(self, shape: Shape) -> Index:
        """Takes room for an array, and returns where it starts."""
        build, start = self.build, self.used()
        end = start + build.product(shape)
        build.emit(Reserve(self.buffer, end))
        build.store(self.top, (), end)
        factors = [largest_size(shape), *build.passes[self.depth :]]
        build.capacities[self.buffer] += math.prod(factors) if all(factors) else 0
        return start

    def shorten(self, shape: Shape) -> Index:
        start = self.used() - self.build.product(shape)
        self.build.store(self.top, (), start)
        return start

    def at(self, start: Index, shape: Shape) -> Strided:
        if not is_tiny(shape):
            return self.build.part(self.buffer, start, shape)
        steps = tuple((int(highest(stride)),) for stride in self.build.packed_strides(shape))
        return Strided(self.buffer, shape, (start,), steps)

    def push(self, number: Atom) -> None:
        number = self.build.cast(number, self.buffer.dtype)
        if self.buffer.dtype == INDEX:
            self.low = min(self.low, lowest(as_index(number)))
            self.high = max(self.high, highest(as_index(number)))
        self.build.store(self.at(self.extend(()), ()), (), number)

    def pop(self, default: Var | None = None) -> Var:
        result = default or Var(self.buffer.dtype)
        if self.keeps_bounds and math.isfinite(self.high - self.low):
            result = Var(INDEX, (int(self.low),), (int(self.high),))
        return self.build.load(self.at(self.shorten(()), ()), result=result)


class _Keeping(enum.Enum):
    PLACE = "place"
    COPY = "copy"
    POINTER = "pointer"


class Tape(Listed):
    def __init__(self, build: Context, value: ir.Value) -> None:
        assert isinstance(value.kind, Stack)
        if not isinstance(value.kind.item, Scalar | Array):
            raise Unsupported(f"it has a list of {value.kind.item}")
        self.build, self.value, self.item = build, value, value.kind.item
        self.holds_numbers = isinstance(self.item, Scalar)
        self.is_refilled = build.ownership.is_refilled(value)
        self.nesting, self.serial = len(build.borders), next_serial()
        # The entries of a list that the program can index may be changed where they lie.
        self.entries = _Column(build, self.item.dtype, not self.is_refilled and not self._changes)
        self.count = self.entries.top if self.holds_numbers else build.cell(0)
        if not self.holds_numbers:
            self.notes = _Column(build, INDEX, False)
            self.addresses = _Column(build, ADDRESS, False)
        self.latest = next_serial()
        self.keeping: _Keeping | None = None
        self.first: Strided
        self.longest = [0.0] * self.item.ndim
        self.targets: list[Buffer] = []
        self.slots: Slots | None = None

    @property
    def _changes(self) -> bool:
        return self.build.ownership.is_written(self.value)

    def length(self) -> Var:
        return self.build.load(self.count, result=length_variable())

    def as_array(self) -> Strided:
        if self.holds_numbers:
            return Strided(self.entries.buffer, (self.length(),), (0,), ((1,),))
        if self.keeping is not _Keeping.COPY or self.build.lessons.varying[self.value]:
            if self.keeping is _Keeping.PLACE and self.build.ownership.is_settled(self.value):
                self.build.lessons.by_copy.add(self.value)
                raise Retry
            raise Unsupported("it reads a list of arrays that change or differ in shape")
        return self.build.part(self.entries.buffer, 0, (self.length(), *self.first.shape))

    def push(self, item: Any, source: ir.Operand) -> None:
        build = self.build
        if self.holds_numbers:
            item = build.cast(build.number(item), self.item.dtype)
        else:
            item = view = build.array(item)
        self.slots = saved_in_slots(build, self.value, item, self.nesting, self.entries.depth)
        if self.slots is not None:
            return
        if self.holds_numbers:
            self.entries.push(item)
            return
        border = build.borders[self.nesting] if len(build.borders) > self.nesting else math.inf
        self._agree_on_keeping(view, border)
        layout = self._layout(view)
        varying = newer_than(border, layout) | differences(layout, self._layout(self.first))
        if self.first is view:
            build.lessons.varying[self.value] |= varying
        insist_varying(build, self.value, varying)
        self.longest = list(map(max, self.longest, map(highest, view.shape)))
        for k in sorted(build.lessons.varying[self.value]):
            self.notes.push(layout[k])
        if self.keeping is _Keeping.POINTER:
            self.targets.append(view.buffer)
            build.kept.append((view.buffer, self.entries.depth))
            self.addresses.push(build.address(view))
        elif self.keeping is _Keeping.COPY and not self._move_in(view, source):
            build.assign(self.entries.at(self.entries.extend(view.shape), view.shape), view)
        build.store(self.count, (), self.length() + 1)
        self.latest = next_serial()

    def pop(self) -> Numbers:
        build = self.build
        if self.slots is not None:
            return self.slots.restore()
        if self.holds_numbers:
            return self.entries.pop()
        if self.keeping is None:
            raise Abandon
        build.store(self.count, (), self.length() - 1)
        layout, ndim = self._layout(self.first), self.item.ndim
        for k in sorted(build.lessons.varying[self.value], reverse=True):
            is_bounded = k < ndim and not self.is_refilled
            result = length_variable(self.longest[k]) if is_bounded else layout_variable(k, ndim)
            layout[k] = self.notes.pop(result)
        shape = tuple(layout[:ndim])
        if self.keeping is _Keeping.PLACE:
            return Strided(self.first.buffer, shape, tuple(layout[ndim:]), self.first.steps)
        if self.keeping is _Keeping.POINTER:
            return pointing_at(self.addresses.pop(), self.item.dtype, layout, self.targets)
        view = self.entries.at(self.entries.shorten(shape), shape)
        return build.copy(view) if self.is_refilled else view

    def _layout(self, view: Strided) -> list[Index]:
        if self.keeping is _Keeping.POINTER:
            return layout_of(view)
        return [*view.shape, *(view.start if self.keeping is _Keeping.PLACE else ())]

    def _agree_on_keeping(self, view: Strided, border: float) -> None:
        build, lessons = self.build, self.build.lessons
        settled = build.ownership.is_settled(self.value)
        lasts = view.buffer.serial < border and view.buffer not in build.recycled
        lasts = lasts and self.value not in lessons.by_copy
        if self.keeping is None:
            self.first = view
            self.keeping = _Keeping.COPY if settled else _Keeping.POINTER
            # A few entries are as cheap to keep as their place is.
            if lasts and not (settled and is_tiny(view.shape)):
                self.keeping = _Keeping.PLACE
        elif self.keeping is _Keeping.PLACE and (
            not lasts or (view.buffer, view.steps) != (self.first.buffer, self.first.steps)
        ):
            lessons.by_copy.add(self.value)
            lessons.varying[self.value].clear()
            raise Retry

    def _move_in(self, view: Strided, source: ir.Operand) -> bool:
        """Has a new array made on the tape in the first place, if it can be."""
        build, buffer = self.build, view.buffer
        body, birth = build.births.get(buffer, (None, None))
        is_plain = view.is_whole and buffer.role is Role.TEMPORARY and not is_tiny(view.shape)
        if body is not build.body or not is_plain or buffer in build.recycled:
            return False
        if not build.ownership.is_only_push(self.value, source) or self.is_refilled:
            return False
        if buffer.serial < self.latest:  # Room is taken in the order of the pushes.
            return False
        claim: list[Statement] = []
        with build.scope(claim, afresh=not is_static(view.shape)):
            start = self.entries.extend(view.shape)
        position = body.index(birth)  # type: ignore[arg-type]
        body[position : position + 1] = claim
        buffer.role, buffer.base, buffer.offset = Role.PART, self.entries.buffer, start
        return True


@lowers(runtime.new_stack)
def _new_stack(site: Site) -> Tape:
    return Tape(site.build, site.call.results[0])


def _as_tape(stack: Any) -> Tape:
    if not isinstance(stack, Tape):
        raise NotLowered("its list was made elsewhere")
    return stack


@lowers(runtime.push)
def _push(site: Site, stack: Any, value: Any) -> None:
    _as_tape(stack).push(value, site.call.args[1])


@lowers(runtime.pop)
def _pop(site: Site, stack: Any) -> Numbers:
    tape = _as_tape(stack)
    if not site.call.derived and tape.slots is None:
        site.build.check(site.build.apply("greater", tape.length(), 0))
    return tape.pop()
