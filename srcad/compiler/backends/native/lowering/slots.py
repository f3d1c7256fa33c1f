"""Tapes as arrays with a slot for each pass of the loops around their push.

Unlike a stack, this ties no pass to the one before it, and says which pass saved each entry. So
the loops can be vectorised, and what is cheap to compute again need not be saved at all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from srcad.compiler.affine.bounds import highest, lowest
from srcad.compiler.affine.forms import (
    INDEX,
    DType,
    Index,
    Var,
    newest,
    substitute,
    terms_of,
    variables_in,
)
from srcad.compiler.backends.native.loops.indices import Atom, dtype_of, is_static, largest_size
from srcad.compiler.backends.native.lowering.builder import Numbers, Point, is_tiny
from srcad.compiler.backends.native.lowering.context import Context
from srcad.compiler.backends.native.lowering.scalars import as_index, finite
from srcad.compiler.backends.native.lowering.views import Shape, Strided
from srcad.compiler.backends.native.signatures import LONGEST
from srcad.compiler.ir import nodes as ir

# Up to this many entries, it does not matter how many of the slots stay empty.
_NEGLIGIBLE = 2**16
_LARGEST = 2**31

Restorer = Callable[[Point], Numbers]


class Slots:
    """`nesting` regions and `depth` loops lie around the tape's birth."""

    def __init__(self, build: Context, nesting: int, depth: int) -> None:
        self.build, self.nesting, self.depth = build, nesting, depth
        self.border = build.borders[nesting]
        self.counters = tuple(loop.counter for loop in build.loops[depth:])
        self.counts = [loop.count for loop in build.loops[depth:] if loop.count is not None]
        self.is_conditional = len(build.borders) - nesting > len(self.counters)
        self.restorer: Restorer

    def restore(self) -> Numbers:
        """What the pass saved that the current one undoes."""
        loops = self.build.loops[self.depth :]
        return self.restorer(tuple(loop.count - 1 - loop.counter for loop in loops))  # type: ignore[operator]

    def room(self, shape: Shape) -> Shape | None:
        """Lengths that hold an array for every pass; None if they would be wasteful."""
        lengths = [*self.counts, *shape]
        if largest_size(lengths) <= _NEGLIGIBLE:
            return tuple(int(min(max(highest(length), 0), _NEGLIGIBLE)) for length in lengths)
        if self.is_conditional and not is_tiny(shape):
            return None
        limits = [limit for limit in map(self._limit, lengths) if limit is not None]
        if len(limits) < len(lengths) or (is_static(limits) and largest_size(limits) > _LARGEST):
            return None
        return tuple(limits)

    def _limit(self, length: Index) -> Index | None:
        """The most that a length comes to in any pass."""
        while newest([length]) >= self.border:
            variable, factor = terms_of(length)[-1]
            if variable not in self.counters:
                return None
            extreme = variable.highs[0] if factor > 0 else variable.lows[0]
            length = substitute(length, {variable: extreme})
        return length

    def _allocate(self, shape: Shape, dtype: DType) -> Strided:
        build, room = self.build, self.room(shape)
        assert room is not None
        with build.scope(build.outer_bodies[self.nesting], afresh=True):
            lengths = [build.between(build.larger(length, 0), 0, 4 * LONGEST) for length in room]
            view = build.allocate(tuple(lengths), dtype)
        build.depths[view.buffer], view.buffer.saved = self.depth, True
        return view

    def number(self, atom: Atom) -> Callable[[Point], Atom]:
        build, dtype = self.build, dtype_of(atom)
        if all(v.serial < self.border or v in self.counters for v in variables_in([atom])):
            return lambda at: substitute(atom, dict(zip(self.counters, at, strict=True)))
        slots = self._allocate((), dtype)
        build.store(slots, self.counters, atom)
        bounds = []
        if dtype == INDEX:
            bounds = [finite(lowest(as_index(atom))), finite(highest(as_index(atom)))]
        return lambda at: build.load(slots, at, Var(dtype, *bounds))

    def _indices(self, indices: Sequence[Index]) -> Callable[[Point], Shape]:
        restorers = [self.number(index) for index in indices]
        return lambda at: tuple(as_index(restorer(at)) for restorer in restorers)

    def place(self, view: Strided) -> Restorer:
        shape, start = self._indices(view.shape), self._indices(view.start)
        return lambda at: Strided(view.buffer, shape(at), start(at), view.steps)

    def copy(self, view: Strided) -> Restorer:
        """Along an axis that repeats one entry, that entry serves."""
        shape, repeats = self._indices(view.shape), list(map(view.repeats, range(view.ndim)))

        def distinct(lengths: Shape) -> Shape:
            return tuple(1 if same else n for n, same in zip(lengths, repeats, strict=True))

        slots = self._allocate(distinct(view.shape), view.dtype)

        def slot(at: Point, lengths: Shape) -> Strided:
            start = *at, *[0] * view.ndim
            return Strided(slots.buffer, distinct(lengths), start, slots.steps[len(at) :])

        target = slot(self.counters, view.shape)
        build = self.build
        build.each(target.shape, lambda point: build.store(target, point, build.load(view, point)))

        def restorer(at: Point) -> Strided:
            lengths = shape(at)
            return slot(at, lengths).stretched(lengths)

        return restorer


def saved_in_slots(
    build: Context, stack: ir.Value, item: Numbers, nesting: int, depth: int
) -> Slots | None:
    """Saves an item; None if its tape has to be a stack."""
    if len(build.borders) == nesting or not build.ownership.is_mirrored(stack):
        return None
    slots = Slots(build, nesting, depth)
    if slots.room(()) is None:
        return None
    if not isinstance(item, Strided):
        slots.restorer = slots.number(item)
    elif item.buffer.serial < slots.border and item.buffer not in build.recycled:
        slots.restorer = slots.place(item)
    elif build.ownership.is_settled(stack) and slots.room(item.shape) is not None:
        slots.restorer = slots.copy(item)
    else:
        return None
    return slots
