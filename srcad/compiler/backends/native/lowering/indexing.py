"""Reading and writing parts of arrays."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.affine.bounds import at_most, highest, lowest
from srcad.compiler.affine.forms import INDEX, Index
from srcad.compiler.backends.native.loops.indices import FLAG, Atom, is_static, largest_size
from srcad.compiler.backends.native.loops.reducers import neutral
from srcad.compiler.backends.native.lowering.builder import Numbers, Point, summing_dtype
from srcad.compiler.backends.native.lowering.context import (
    Context,
    Site,
    lowers,
    numeric_dtype,
    setting,
)
from srcad.compiler.backends.native.lowering.masks import (
    count_true,
    flattened,
    masked_entries,
    true_positions,
)
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered, Unsupported
from srcad.compiler.backends.native.lowering.products import Product
from srcad.compiler.backends.native.lowering.stacks import Tape
from srcad.compiler.backends.native.lowering.views import Shape, Strided, shape_of
from srcad.datatypes import dataclass

# More terms than this may meet in one entry, and are added up in double precision.
_SHORT_SCATTER = 128


def _from_front(build: Context, index: Index, length: Index) -> Index:
    """Counts a negative index from the end."""
    if at_most(0, index):
        return index
    if at_most(index, -1):
        return index + length
    args = build.apply("less", index, 0), index + length, index
    low, high = lowest(index), max(highest(index), highest(length))
    bounds = [(int(bound),) if np.isfinite(bound) else () for bound in (low, high)]
    return build.let("select", args, INDEX, *bounds)


def checked_position(build: Context, index: Index, length: Index) -> Index:
    return build.between(_from_front(build, index, length), 0, length - 1)


def _known_position(build: Context, index: Index, length: Index) -> Index:
    return build.let("copy", (index,), INDEX, (0,), (length - 1,))


def _sliced(build: Context, view: Strided, axis: int, bounds: slice) -> Strided:
    length, step = view.shape[axis], 1 if bounds.step is None else setting(bounds.step)
    if step == 0:
        raise Abandon
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: Index) -> Index:
        if bound is None:
            return default
        position = _from_front(build, build.moderate(build.integer(bound)), length)
        return build.smaller(build.larger(position, low), high)

    first = clamped(bounds.start, low if step > 0 else high)
    last = clamped(bounds.stop, high if step > 0 else low)
    span = build.larger(last - first if step > 0 else first - last, 0)
    step = int(step)
    return view.narrowed(axis, first, build.quotient(span + abs(step) - 1, abs(step)), step)


@dataclass(frozen=True)
class Selection:
    """The entries that an index with arrays names. The indexed axes of `view` come first."""

    build: Context
    view: Strided
    arrays: Sequence[Strided]
    picked: Shape  # what the arrays broadcast to
    position: int  # where those axes go in the result
    is_checked: bool = False  # the arrays come from masks, and so lie inside

    @property
    def shape(self) -> Shape:
        rest = self.view.shape[len(self.arrays) :]
        return *rest[: self.position], *self.picked, *rest[self.position :]

    def locate(self, point: Point) -> Point:
        build, end = self.build, self.position + len(self.picked)
        checked = _known_position if self.is_checked else checked_position
        chosen = [
            checked(build, build.integer(build.entry(array, point[:end])), length)
            for array, length in zip(self.arrays, self.view.shape, strict=False)
        ]
        return *chosen, *point[: self.position], *point[end:]


def _items(build: Context, index: Any, ndim: int) -> list[Any]:
    """The parts of an index, with numbers and arrays lowered and one part for every axis."""
    items = [
        item if item is None or item is ... or isinstance(item, slice) else build.numbers(item)
        for item in (index if isinstance(index, tuple) else (index,))
    ]
    spare = ndim - sum(map(_axes_taken, items))
    if spare < 0:
        raise Abandon
    gap = next((k for k, item in enumerate(items) if item is ...), len(items))
    # An ellipsis that stands for nothing still separates arrays.
    filling: list[Any] = [slice(None)] * spare if spare > 0 else [...]
    return [*items[:gap], *filling, *items[gap + 1 :]]


def _is_mask(item: Any) -> bool:
    return isinstance(item, Strided) and item.dtype == FLAG and item.ndim > 0


def _axes_taken(item: Any) -> int:
    return item.ndim if _is_mask(item) else int(item is not None and item is not ...)


def select(build: Context, view: Strided, index: Any) -> Strided | Selection:
    if _is_mask(index):
        view, index = flattened(build, view, index)
    axis = 0
    arrays: dict[int, Strided] = {}
    advanced: list[int] = []
    items = _items(build, index, view.ndim)
    for k, item in enumerate(items):
        if item is None:
            view = view.permuted([*range(axis), None, *range(axis, view.ndim)])
            axis += 1
        elif isinstance(item, slice):
            view = _sliced(build, view, axis, item)
            axis += 1
        elif isinstance(item, Strided):
            advanced.append(k)
            if _is_mask(item):
                build.same_shape(item.shape, view.shape[axis : axis + item.ndim])
            for array in true_positions(build, item) if _is_mask(item) else [item]:
                arrays[axis] = array
                axis += 1
        elif item is not ...:
            advanced.append(k)
            view = view.at(axis, checked_position(build, build.integer(item), view.shape[axis]))
    if not arrays:
        return view
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    view = view.permuted([*arrays, *(k for k in range(view.ndim) if k not in arrays)])
    picked = build.broadcast(array.shape for array in arrays.values())
    only_masks = all(_is_mask(item) for item in items if isinstance(item, Strided))
    position = min(arrays) if adjacent else 0
    return Selection(build, view, list(arrays.values()), picked, position, only_masks)


@lowers(operator.getitem)
def getitem(site: Site, array: Any, index: Any) -> Strided:
    build = site.build
    if isinstance(array, Tape) and isinstance(index, slice):
        raise NotLowered("a list is sliced")
    view = build.array(array)
    if _is_mask(index) and index.ndim == view.ndim and not site.is_written:
        return masked_entries(build, view, index)
    chosen = select(build, view, index)
    if isinstance(chosen, Selection):
        return build.tabulate(
            chosen.shape, site.dtype, lambda point: build.load(chosen.view, chosen.locate(point))
        )
    return build.copy(chosen) if isinstance(array, Tape) and array.is_refilled else chosen


def _writable(array: Any) -> Strided:
    if isinstance(array, Tape) and array.holds_numbers:
        return array.as_array()
    if not isinstance(array, Strided):
        raise Unsupported("it writes to something other than an array")
    if any(array.repeats(k) and array.shape[k] != 1 for k in range(array.ndim)):
        raise Unsupported("it writes to a broadcast array")
    return array


def _write(combine: str | None, site: Site, array: Any, index: Any, value: Any) -> None:
    build, target = site.build, _writable(array)
    if isinstance(value, Product):
        chosen = select(build, target, index)
        if isinstance(chosen, Strided) and value.add_into(chosen):
            return
        value = value.evaluate()
    numbers = build.numbers(value)
    if combine and (target.dtype == FLAG or not _adds_safely(numbers, target)):
        raise NotLowered("it adds numbers of another kind")
    if _is_mask(index) and not shape_of(numbers):
        _write_where(build, target, index, build.number(numbers), combine)
        return
    if (
        _is_mask(index)
        and isinstance(numbers, Strided)
        and _is_one_repeated(numbers, target, index)
    ):
        if not (combine and site.call.derived):  # A cotangent has the length of what was picked.
            build.fitted(numbers, (count_true(build, index),))
        _write_where(build, target, index, build.load(numbers, (0,)), combine)
        return
    chosen = select(build, target, index)
    if isinstance(chosen, Strided):
        if chosen.ndim == 0 and shape_of(numbers):
            raise NotLowered("it assigns an array to one entry")
        build.assign(chosen, numbers, combine)
    else:
        _scatter(build, chosen, numbers, combine)


def _is_one_repeated(numbers: Strided, target: Strided, mask: Strided) -> bool:
    """Whether they are a number broadcast to a vector, as the gradient of a masked sum is."""
    is_vector = numbers.ndim == 1 and mask.ndim == target.ndim
    return is_vector and numbers.repeats(0) and set(numbers.buffer.shape) <= {1}


def _adds_safely(numbers: Numbers, target: Strided) -> bool:
    return np.can_cast(numeric_dtype(numbers), target.dtype, "same_kind")


def _write_where(
    build: Context, target: Strided, mask: Strided, new: Atom, combine: str | None
) -> None:
    build.same_shape(mask.shape, target.shape[: mask.ndim])
    chosen = build.apart_from(target, mask)
    new = build.cast(new, target.dtype)

    def visit(point: Point) -> None:
        test = build.entry(chosen, point[: mask.ndim])
        if combine:
            build.store(
                target, point, build.select(test, new, neutral(combine, target.dtype)), combine
            )
        else:
            build.store(target, point, build.select(test, new, build.load(target, point)))

    build.each(target.shape, visit)


def _scatter(build: Context, chosen: Selection, numbers: Numbers, combine: str | None) -> None:
    target = chosen.view
    source = build.apart_from(target, build.fitted(numbers, chosen.shape))
    arrays = [build.array(build.apart_from(target, array)) for array in chosen.arrays]
    chosen = replace(chosen, arrays=arrays)

    is_long = combine is not None and largest_size(chosen.picked) > _SHORT_SCATTER
    wide = summing_dtype(target.dtype) if is_long else target.dtype
    sums = target if wide == target.dtype else build.allocate(target.shape, wide)

    def carry_over(old: Strided, new: Strided) -> None:
        """Copies at least the entries that are named, at a cost that their number bounds."""

        def copy(point: Point) -> None:
            place = chosen.locate(point)
            build.store(new, place, build.load(old, place))

        if old is new:
            return
        if is_static(chosen.shape) and largest_size(old.shape) <= largest_size(chosen.shape):
            build.assign(new, old)
        else:
            build.each_in_order(chosen.shape, copy)

    def visit(point: Point) -> None:
        build.store(sums, chosen.locate(point), build.entry(source, point), combine)

    carry_over(target, sums)
    # Where an entry is named twice, the last plain write counts.
    (build.each if combine else build.each_in_order)(chosen.shape, visit)
    carry_over(sums, target)
    if combine and build.watched:
        load = partial(build.load, target)
        build.each(
            chosen.shape, lambda at: build.watch(load(chosen.locate(at)), may_underflow=False)
        )


lowers(operator.setitem)(partial(_write, None))
lowers(runtime.add_to, runtime.scatter_add)(partial(_write, "add"))


@lowers(runtime.subtract_from)
def _subtract_from(site: Site, array: Any, index: Any, value: Any) -> None:
    build, target = site.build, _writable(array)
    numbers = build.numbers(value)
    if target.dtype.kind not in "fic" or not _adds_safely(numbers, target):
        raise NotLowered("it subtracts numbers of another kind")

    def negated(point: Point) -> Atom:
        return build.apply("negative", build.cast(build.entry(numbers, point), target.dtype))

    shape = shape_of(numbers)
    negative = build.tabulate(shape, target.dtype, negated) if shape else negated(())
    _write("add", site, target, index, negative)


@lowers(np.nonzero, np.flatnonzero)
def _nonzero(site: Site, a: Any) -> Any:
    mask = site.build.array(a)
    if mask.ndim == 0 or (mask.ndim > 1 and not site.call.unpack):
        raise NotLowered("it has no machine code for this number of axes")
    positions = true_positions(site.build, mask)
    return positions if site.call.unpack else positions[0]


@lowers(runtime.last_writes)
def _last_writes(site: Site, shape: Any, index: Any) -> Strided:
    build = site.build
    writers = build.allocate(build.lengths(shape), INDEX)
    chosen = select(build, writers, index)
    if isinstance(chosen, Strided):
        return build.full(chosen.shape, FLAG, True)
    strides = build.packed_strides(chosen.shape)

    def rank(point: Point) -> Index:
        return sum((build.product(pair) for pair in zip(point, strides, strict=True)), 0)

    def survives(point: Point) -> Atom:
        return build.apply("equal", build.load(chosen.view, chosen.locate(point)), rank(point))

    def write(point: Point) -> None:
        build.store(chosen.view, chosen.locate(point), rank(point))

    build.each_in_order(chosen.shape, write)
    return build.tabulate(chosen.shape, FLAG, survives)
