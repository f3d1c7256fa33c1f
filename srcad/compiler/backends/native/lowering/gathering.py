"""Functions that pick, repeat, count or slide over entries."""

from typing import Any

import numpy as np

from srcad.compiler.affine.forms import INDEX, Index
from srcad.compiler.backends.native.loops.indices import length_variable
from srcad.compiler.backends.native.lowering.builder import Point
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.indexing import getitem
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.shaping import reshaped, with_axis
from srcad.compiler.backends.native.lowering.views import Strided, shape_of
from srcad.compiler.backends.native.signatures import LONGEST


def _integers(build: Context, operand: Any) -> Strided:
    view = build.array(operand)
    if view.dtype.kind != "i":
        raise NotLowered("its indices are not signed integers")
    return view


def _picked(site: Site, view: Strided, axis: int, positions: Strided) -> Strided:
    return getitem(site, view, (*[slice(None)] * axis, positions))


@lowers(np.take)
def _take(site: Site, a: Any, indices: Any, axis: Any = None) -> Strided:
    return _picked(site, *with_axis(site.build, a, axis), _integers(site.build, indices))


def _length(build: Context, cell: Strided) -> Index:
    """A run-time integer as the length of an array."""
    total = build.load(cell)
    build.check(build.apply("less_equal", total, LONGEST))
    return build.load(cell, result=length_variable(LONGEST))


@lowers(np.bincount)
def _bincount(site: Site, x: Any, weights: Any = None, minlength: Any = 0) -> Strided:
    build, bins = site.build, _integers(site.build, x)
    terms = 1 if weights is None else build.array(weights)
    if bins.ndim != 1:
        raise Abandon
    build.same_shape(bins.shape, bins.shape if weights is None else shape_of(terms))
    size = build.cell(build.lengths(minlength)[0])

    def bin_at(point: Point) -> Index:
        return build.between(build.integer(build.load(bins, point)), 0, LONGEST - 1)

    build.each(bins.shape, lambda point: build.store(size, (), bin_at(point) + 1, "maximum"))
    counts = build.full((_length(build, size),), site.dtype, 0)
    build.each(
        bins.shape, lambda at: build.store(counts, (bin_at(at),), build.entry(terms, at), "add")
    )
    return counts


@lowers(np.repeat)
def _repeat(site: Site, a: Any, repeats: Any, axis: Any = None) -> Strided:
    build, counts = site.build, _integers(site.build, repeats)
    view, along = with_axis(build, a, axis)
    if counts.ndim > 1:
        raise Abandon
    if counts.ndim == 0:
        (times,) = build.lengths(build.number(repeats))
        before, length, after = view.shape[:along], view.shape[along], view.shape[along + 1 :]
        spread = view.permuted([*range(along + 1), None, *range(along + 1, view.ndim)])
        copies = build.copy(spread.stretched((*before, length, times, *after)))
        return reshaped(build, copies, (*before, build.product((length, times)), *after))
    build.same_length(counts.shape[0], view.shape[along])

    def count_at(point: Point) -> Index:
        return build.between(build.integer(build.load(counts, point)), 0, 2**31)

    total = build.cell(0)
    build.each(counts.shape, lambda point: build.store(total, (), count_at(point), "add"))
    positions, filled = build.allocate((_length(build, total),), INDEX), build.cell(0)
    with build.loop(counts.shape[0]) as source:
        first, count = build.load(filled, result=length_variable(LONGEST)), count_at((source,))
        with build.loop(count) as copy:
            build.store(positions, (first + copy,), source)
        build.store(filled, (), first + count)
    return _picked(site, view, along, positions)


def _padded(build: Context, view: Strided, widths: list[tuple[Index, ...]]) -> Strided:
    pairs = zip(view.shape, widths, strict=True)
    result = inside = build.full(
        tuple(build.moderate(n + a + b) for n, (a, b) in pairs), view.dtype, 0
    )
    for axis, (length, (before, _)) in enumerate(zip(view.shape, widths, strict=True)):
        inside = inside.narrowed(axis, before, length)
    build.assign(inside, view)
    return result


@lowers(np.pad)
def _pad(site: Site, array: Any, pad_width: Any) -> Strided:
    build, view = site.build, site.build.array(array)
    given = pad_width if isinstance(pad_width, list | tuple) else (pad_width,)
    rows = [*given] if given and isinstance(given[0], list | tuple) else [given]
    if len(rows) not in (1, view.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise NotLowered("its widths have an unusual form")
    widths = [(build.lengths(row) * 2)[:2] for row in rows]
    return _padded(build, view, widths if len(rows) == view.ndim else widths * view.ndim)


@lowers("srcad.nn.one_hot")
def _one_hot(site: Site, indices: Any, depth: Any, dtype: Any = None) -> Strided:
    build, labels = site.build, _integers(site.build, indices)
    (width,) = build.lengths(depth)

    def label(point: Point) -> Index:
        return build.between(build.integer(build.load(labels, point)), 0, width - 1)

    build.check(build.apply("greater", width, 0))
    shape = *labels.shape, width
    return build.tabulate(
        shape, site.dtype, lambda at: build.apply("equal", at[-1], label(at[:-1]))
    )


@lowers("srcad.nn.layers.class_positions")
def _class_positions(site: Site, labels: Any, shape: Any, axis: Any) -> Strided:
    build, numbers = site.build, _integers(site.build, labels)
    lengths = build.lengths(shape)
    along = build.normal_axis(setting(axis), len(lengths))
    others = *lengths[:along], *lengths[along + 1 :]
    if numbers.ndim != len(others):
        raise Abandon
    strides = build.packed_strides(lengths)

    def position(point: Point) -> Index:
        label = build.between(build.integer(build.load(numbers, point)), 0, lengths[along] - 1)
        place = *point[:along], label, *point[along:]
        return sum((build.product(pair) for pair in zip(place, strides, strict=True)), 0)

    return build.tabulate(build.same_shape(numbers.shape, others), site.dtype, position)
