"""Sorting and searching, and what is read off sorted arrays."""

import bisect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import INDEX, DType, Index, Var
from srcad.compiler.backends.native.loops.indices import (
    DOUBLE,
    Atom,
    constant,
    dtype_of,
    length_variable,
)
from srcad.compiler.backends.native.loops.nodes import Invoke, While
from srcad.compiler.backends.native.lowering.builder import Numbers, Point
from srcad.compiler.backends.native.lowering.context import (
    Context,
    Site,
    lowers,
    numeric_dtype,
    setting,
)
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.lowering.shaping import with_axis
from srcad.compiler.backends.native.lowering.views import Strided, shape_of
from srcad.compiler.backends.native.support.inner_loops import sort_symbol

_STATUS = np.dtype(np.int32)
# A table this short is searched by counting its smaller entries, with no branch.
_SHORT_TABLE = 8


def _sort_name(name: str, kind: Any, stable: Any) -> str:
    if setting(kind) not in (None, "quicksort", "stable", "mergesort") or (
        kind and stable is not None
    ):
        raise NotLowered("it has no machine code for this kind of sort")
    return f"stable_{name}" if setting(stable) or kind in ("stable", "mergesort") else name


def _sort_rows(build: Context, name: str, *packed: Strided) -> None:
    """Has NumPy's own sort rearrange each row of the last of these, by the first."""
    symbol = sort_symbol(name, packed[0].dtype)
    if symbol is None:
        raise NotLowered(f"it has no machine code for {packed[0].dtype}")

    def sort(point: Point) -> None:
        rows, status = packed, Var(_STATUS)
        for index in point:
            rows = tuple(row.at(0, index) for row in rows)
        args = *map(build.address, rows), rows[0].shape[0], constant(0, INDEX)
        buffers = [row.buffer for row in rows]
        build.emit(Invoke(f"c.{symbol}", args, [status], buffers, buffers[-1:]))
        build.check(build.is_zero(status))

    with build.when(build.apply("greater", packed[0].shape[-1], 1)):
        build.each_in_order(packed[0].shape[:-1], sort)


def _moved_last(view: Strided, axis: int) -> Strided:
    return view.permuted([*(k for k in range(view.ndim) if k != axis), axis])


def _moved_back(build: Context, rows: Strided, axis: int) -> Strided:
    last = rows.ndim - 1
    return (
        rows
        if axis == last
        else build.copy(rows.permuted([*range(axis), last, *range(axis, last)]))
    )


@lowers(np.sort)
def _sort(site: Site, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Strided:
    build, (view, along) = site.build, with_axis(site.build, a, axis)
    rows = build.copy(_moved_last(view, along))
    _sort_rows(build, _sort_name("sort", kind, stable), rows)
    return _moved_back(build, rows, along)


@lowers(np.argsort)
def _argsort(
    site: Site, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Strided:
    build, (view, along) = site.build, with_axis(site.build, a, axis)
    rows = build.copy(_moved_last(view, along))
    order = build.tabulate(rows.shape, INDEX, lambda point: point[-1])
    _sort_rows(build, _sort_name("argsort", kind, stable), rows, order)
    return _moved_back(build, order, along)


def _order_statistic(
    site: Site,
    a: Any,
    axis: Any,
    keepdims: Any,
    pick: Callable[[Index, Callable[[Index], Atom]], Atom],
) -> Strided:
    """`pick(length, entry)` reads it off one sorted row."""
    build, dtype = site.build, site.dtype
    if isinstance(axis, tuple | list) or dtype.kind != "f":
        raise NotLowered("it has machine code only for real numbers along one axis")
    view, along = with_axis(build, a, axis)
    length = view.shape[along]
    build.check(build.apply("greater", length, 0))
    rows = build.copy(_moved_last(view, along), dtype)
    _sort_rows(build, "sort", rows)

    def statistic(point: Point) -> Atom:
        last = build.load(rows, (*point, length - 1))
        value = pick(length, lambda position: build.load(rows, (*point, position)))
        return build.select(build.apply("isnan", last), last, value)

    result = build.tabulate(rows.shape[:-1], dtype, statistic)
    if not setting(keepdims):
        return result
    if axis is None:
        return result.permuted([None] * build.array(a).ndim)
    return result.permuted([*range(along), None, *range(along, result.ndim)])


@lowers(np.median)
def _median(site: Site, a: Any, axis: Any = None, *, keepdims: Any = False) -> Strided:
    build = site.build

    def middle(length: Index, entry: Callable[[Index], Atom]) -> Atom:
        low, high = build.quotient(length - 1, 2), build.quotient(length, 2)
        mean = build.apply(
            "divide", build.apply("add", entry(low), entry(high)), constant(2, site.dtype)
        )
        return build.select(build.apply("equal", low, high), entry(low), mean)

    return _order_statistic(site, a, axis, keepdims, middle)


def _quantile(
    whole: int,
    site: Site,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
    weights: Any = None,
) -> Strided:
    build, apply, given = site.build, site.build.apply, site.build.number(q)
    if (
        method != "linear"
        or weights is not None
        or site.dtype != DOUBLE
        or dtype_of(given) == np.float32
    ):
        raise NotLowered("it has machine code only for linear interpolation in double precision")
    share = apply("divide", build.cast(given, DOUBLE), constant(whole, DOUBLE))
    build.check(apply("less_equal", constant(0, DOUBLE), share))
    build.check(apply("less_equal", share, constant(1, DOUBLE)))

    def between(length: Index, entry: Callable[[Index], Atom]) -> Atom:
        place = apply("multiply", build.cast(length - 1, DOUBLE), share)
        floor = apply("floor", place)
        position = build.between(as_index(build.cast(floor, INDEX)), 0, length - 1)
        low, high = entry(position), entry(build.smaller(position + 1, length - 1))
        weight, gap = apply("subtract", place, floor), apply("subtract", high, low)
        # NumPy measures from the nearer end.
        is_late = apply("greater_equal", weight, constant(0.5, DOUBLE))
        weight = build.select(is_late, apply("subtract", weight, constant(1, DOUBLE)), weight)
        return apply("add", build.select(is_late, high, low), apply("multiply", gap, weight))

    return _order_statistic(site, a, axis, keepdims, between)


lowers(np.quantile)(partial(_quantile, 1))
lowers(np.percentile)(partial(_quantile, 100))


class _Table:
    """An ascending vector to search in. A NaN, as a key or at an end, is left to the fallback."""

    def __init__(self, build: Context, view: Strided, dtype: DType) -> None:
        if view.ndim != 1:
            raise Abandon
        if dtype.kind not in "fi":
            raise NotLowered(f"it has no machine code for {dtype}")
        self.build, self.view, self.dtype, self.length = build, view, dtype, view.shape[0]
        build.check(build.apply("greater", self.length, 0))
        self.first, self.last = self.entry(0), self.entry(self.length - 1)
        build.check(build.apply("less_equal", self.first, self.last), guards=False)
        self.is_short = isinstance(self.length, int) and self.length <= _SHORT_TABLE
        span = build.apply(
            "subtract", *(build.cast(end, DOUBLE) for end in (self.last, self.first))
        )
        self._density = build.apply("divide", build.cast(self.length - 1, DOUBLE), span)

    def entry(self, position: Index) -> Atom:
        return self.build.cast(self.build.load(self.view, (position,)), self.dtype)

    def clamped(self, position: Index) -> Index:
        return self.build.smaller(self.build.larger(position, 0), self.length - 1)

    def count(self, test: str, key: Atom) -> Index:
        """How many entries are `less` than the key, or `less_equal`."""
        build, length = self.build, self.length
        build.check(build.apply("equal", key, key), guards=False)

        def precedes(position: Index) -> Atom:
            return build.apply(test, self.entry(position), key)

        if isinstance(length, int) and self.is_short:
            return sum((as_index(build.cast(precedes(k), INDEX)) for k in range(length)), 0)
        guess = self._guess(key)
        is_above = build.either(build.apply("equal", guess, 0), precedes(self.clamped(guess - 1)))
        is_too_low = build.both(build.apply("less", guess, length), precedes(self.clamped(guess)))
        found = build.cell(guess)
        with build.when(build.either(build.apply("invert", is_above), is_too_low)):
            self._bisect(found, precedes)
        return build.load(found, result=Var(INDEX, (0,), (length,)))

    def _guess(self, key: Atom) -> Index:
        """The answer for evenly spaced entries, as most tables have."""
        build, apply = self.build, self.build.apply
        distance = apply("subtract", build.cast(key, DOUBLE), build.cast(self.first, DOUBLE))
        place = apply("add", apply("multiply", distance, self._density), constant(1, DOUBLE))
        # An estimate decides nothing, so it need not be rounded as Python would.
        whole = build.let("estimate", (place,), INDEX)
        return build.smaller(build.larger(whole, 0), self.length)

    def _bisect(self, found: Strided, precedes: Callable[[Index], Atom]) -> None:
        build = self.build
        remaining = build.cell(self.length)
        build.store(found, (), 0)
        with build.loop(int(highest(self.length)).bit_length() + 1):
            size = build.load(remaining, result=length_variable())
            build.emit(While(build.apply("greater", size, 0)))
            start, half = build.load(found, result=length_variable()), build.quotient(size, 2)
            is_later = precedes(start + half)
            build.store(found, (), build.select(is_later, start + size - half, start))
            build.store(remaining, (), half)

    def map(self, site: Site, keys: Numbers, compute: Callable[[Atom], Atom]) -> Strided:
        build = self.build
        result = build.allocate(shape_of(keys), site.dtype)

        def visit(point: Point) -> None:
            build.store(result, point, compute(build.cast(build.entry(keys, point), self.dtype)))

        (build.each if self.is_short else build.each_in_order)(result.shape, visit)
        return result


@lowers(np.searchsorted)
def _searchsorted(site: Site, a: Any, v: Any, side: Any = "left") -> Strided:
    build, view, keys = site.build, site.build.array(a), site.build.numbers(v)
    if setting(side) not in ("left", "right"):
        raise NotLowered("its side has an unusual form")
    table = _Table(build, view, np.promote_types(view.dtype, numeric_dtype(keys)))
    return table.map(site, keys, partial(table.count, "less" if side == "left" else "less_equal"))


@lowers(np.digitize)
def _digitize(site: Site, x: Any, bins: Any, right: Any = False) -> Strided:
    build, edges = site.build, site.build.array(bins)
    if edges.ndim != 1:
        raise Abandon

    def is_ascending(point: Point) -> None:
        pair = (build.load(edges, (point[0] + step,)) for step in (0, 1))
        build.check(build.apply("less_equal", *pair), guards=False)

    build.each((build.larger(edges.shape[0] - 1, 0),), is_ascending)
    return _searchsorted(site, edges, x, "left" if setting(right) else "right")


@lowers(np.interp)
def _interp(site: Site, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Strided:
    build, apply, values = site.build, site.build.apply, site.build.array(fp)
    table = _Table(build, build.array(xp), DOUBLE)
    build.same_shape(table.view.shape, values.shape)

    def value_at(position: Index) -> Atom:
        return build.cast(build.load(values, (position,)), DOUBLE)

    below = value_at(0) if left is None else build.cast(build.number(left), DOUBLE)
    above = value_at(table.length - 1) if right is None else build.cast(build.number(right), DOUBLE)

    def interpolate(key: Atom) -> Atom:
        count = table.count("less_equal", key)
        low, high = table.clamped(count - 1), table.clamped(count)
        knot, start = table.entry(low), value_at(low)
        rise, run = (
            apply("subtract", value_at(high), start),
            apply("subtract", table.entry(high), knot),
        )
        step = apply("multiply", apply("divide", rise, run), apply("subtract", key, knot))
        result = build.select(apply("equal", key, knot), start, apply("add", step, start))
        result = build.select(apply("less", key, table.first), below, result)
        result = build.select(apply("greater", key, table.last), above, result)
        # Beside an infinite value, NumPy tries again from the other knot.
        build.check(build.either(apply("equal", result, result), apply("equal", low, high)), False)
        return result

    # NumPy reports no floating-point errors here.
    build.watched = frozenset()
    return table.map(site, build.numbers(x), interpolate)


def _bisected(side: str, site: Site, a: Any, x: Any) -> Strided:
    view, key = site.build.array(a), site.build.number(x)
    if view.dtype != dtype_of(key):
        raise NotLowered("its key and its entries differ in type")
    return _searchsorted(site, view, key, side)


lowers(bisect.bisect_left)(partial(_bisected, "left"))
lowers(bisect.bisect_right)(partial(_bisected, "right"))
