"""Sums, extremes and scans."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.affine.forms import INDEX, DType
from srcad.compiler.backends.native.loops.indices import FLAG, Atom, dtype_of, largest_size
from srcad.compiler.backends.native.loops.reducers import identity_of
from srcad.compiler.backends.native.lowering.builder import Numbers, Point, is_tiny, summing_dtype
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.shaping import diagonal_of, named_axes, with_axis
from srcad.compiler.backends.native.lowering.views import Shape, Strided

# So few terms lose next to nothing when they are added one by one.
_SHORT_SUM = 128


def fold(
    build: Context,
    operation: str,
    shape: Shape,
    axes: Sequence[int],
    dtype: DType,
    term: Callable[[Point], Atom],
    is_probe: bool = False,
) -> Strided:
    """Combines `term` over some axes of a box, which are left with length 1."""
    kept = tuple(1 if k in axes else length for k, length in enumerate(shape))
    is_long = largest_size(shape[k] for k in axes) > _SHORT_SUM or (
        set(kept) <= {1} and not is_tiny(shape)
    )
    running = summing_dtype(dtype) if operation == "add" and is_long else dtype
    result = build.tabulate(kept, running, lambda point: identity_of(operation, running))
    result.buffer.derived, result.buffer.is_probe = True, is_probe
    spread = result.stretched(shape)
    build.each(shape, lambda at: build.store(spread, at, build.cast(term(at), dtype), operation))
    if operation in ("add", "multiply"):
        build.watch_all(result, may_underflow=operation == "multiply")
    return result if running == dtype else build.copy(result, dtype)


class _Reduction:
    def __init__(self, site: Site, a: Any, axis: Any, keepdims: Any) -> None:
        self.site, self.build = site, site.build
        self.view = self.build.array(a)
        ndim = self.view.ndim
        self.axes = list(range(ndim)) if axis is None else named_axes(self.build, axis, ndim)
        self.keepdims = setting(keepdims)

    def entry(self, point: Point) -> Atom:
        return self.build.load(self.view, point)

    def count(self) -> Any:
        return self.build.product(self.view.shape[k] for k in self.axes)

    def fold(self, operation: str, dtype: DType, term: Callable[[Point], Atom]) -> Strided:
        if operation in ("maximum", "minimum"):
            self.build.check(self.build.apply("greater", self.count(), 0))
        is_plain_sum = (operation, dtype, term) == ("add", self.view.dtype, self.entry)
        if is_plain_sum and self.axes and self.view in self.build.known_sums:
            return self.build.copy(self.build.known_sums[self.view])
        is_probe = self.site.call.results[0].role == "probe"
        return fold(self.build, operation, self.view.shape, self.axes, dtype, term, is_probe)

    def mean(self, term: Callable[[Point], Atom], ddof: Any = 0) -> Strided:
        build, dtype = self.build, self.site.dtype
        if dtype.kind not in "fc":
            raise NotLowered(f"it has no machine code for {dtype}")
        freedom = build.cast(build.larger(self.count() - build.integer(ddof), 0), dtype)
        total = self.fold("add", dtype, term)
        return self.then(total, lambda number: build.apply("divide", number, freedom))

    def then(self, reduced: Strided, finish: Callable[[Atom], Atom]) -> Strided:
        load = partial(self.build.load, reduced)
        return self.build.tabulate(reduced.shape, reduced.dtype, lambda point: finish(load(point)))

    def result(self, reduced: Strided) -> Strided:
        return reduced if self.keepdims else reduced.without(self.axes)


def _accumulated(
    operation: str,
    site: Site,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
) -> Strided:
    if site.dtype == FLAG:
        raise NotLowered("it has no machine code for bool")
    return _combined(operation, site, a, axis, keepdims=keepdims)


def _combined(
    operation: str, site: Site, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Strided:
    reduction = _Reduction(site, a, axis, keepdims)
    return reduction.result(reduction.fold(operation, site.dtype, reduction.entry))


lowers(np.sum)(partial(_accumulated, "add"))
lowers(np.prod)(partial(_accumulated, "multiply"))
lowers(np.max)(partial(_combined, "maximum"))
lowers(np.min)(partial(_combined, "minimum"))
lowers(np.any)(partial(_combined, "bitwise_or"))
lowers(np.all)(partial(_combined, "bitwise_and"))


@lowers(np.count_nonzero)
def _count_nonzero(site: Site, a: Any, axis: Any = None, *, keepdims: Any = False) -> Strided:
    reduction = _Reduction(site, a, axis, keepdims)

    def is_nonzero(point: Point) -> Atom:
        return site.build.cast(reduction.entry(point), FLAG)

    return reduction.result(reduction.fold("add", site.dtype, is_nonzero))


def _ignoring_nan(operation: str, site: Site, a: Any, axis: Any = None) -> Strided:
    """Machine code serves only for arrays that turn out to hold no NaN."""
    build, reduction = site.build, _Reduction(site, a, axis, False)

    def checked(number: Atom) -> Atom:
        build.check(build.apply("equal", number, number))
        return number

    extreme = reduction.fold(operation, site.dtype, reduction.entry)
    return reduction.result(reduction.then(extreme, checked))


lowers(np.nanmax)(partial(_ignoring_nan, "maximum"))
lowers(np.nanmin)(partial(_ignoring_nan, "minimum"))


@lowers(np.mean)
def _mean(
    site: Site, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Strided:
    reduction = _Reduction(site, a, axis, keepdims)
    return reduction.result(reduction.mean(reduction.entry))


def _spread(
    root: bool, site: Site, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Strided:
    build, reduction = site.build, _Reduction(site, a, axis, keepdims)
    mean = reduction.mean(reduction.entry)

    def squared_deviation(point: Point) -> Atom:
        number = build.cast(reduction.entry(point), site.dtype)
        deviation = build.apply("subtract", number, build.entry(mean, point))
        return build.apply("multiply", deviation, deviation)

    result = reduction.mean(squared_deviation, ddof)
    if root:
        result = reduction.then(result, partial(build.apply, "sqrt"))
    return reduction.result(result)


lowers(np.var)(partial(_spread, False))
lowers(np.std)(partial(_spread, True))


def _squared_size(build: Context, number: Atom, dtype: DType) -> Atom:
    parts = build.parts(number) if dtype_of(number).kind == "c" else (number,)
    squares = [build.apply("multiply", *[build.cast(part, dtype)] * 2) for part in parts]
    return reduce(partial(build.apply, "add"), squares)


@lowers(np.linalg.norm)
def _norm(site: Site, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Strided:
    build, reduction = site.build, _Reduction(site, x, axis, keepdims)
    euclidean = setting(ord), len(reduction.axes)
    if euclidean in ((1, 1), (np.inf, 1)):

        def size(point: Point) -> Atom:
            number = reduction.entry(point)
            is_complex = dtype_of(number).kind == "c"
            return build.apply("absolute", number if is_complex else build.cast(number, site.dtype))

        return reduction.result(reduction.fold("add" if ord == 1 else "maximum", site.dtype, size))
    if euclidean not in ((2, 1), ("fro", 2), (None, 1), (None, 2)):
        raise NotLowered("this norm has no machine code")

    def square(point: Point) -> Atom:
        return _squared_size(build, reduction.entry(point), site.dtype)

    total = reduction.fold("add", site.dtype, square)
    return reduction.result(reduction.then(total, partial(build.apply, "sqrt")))


def _softmax(is_logarithm: bool, site: Site, x: Any, axis: Any = -1) -> Strided:
    build, dtype, reduction = site.build, site.dtype, _Reduction(site, x, axis, True)
    if dtype.kind != "f":
        raise NotLowered(f"it has no machine code for {dtype}")
    shape, top = reduction.view.shape, reduction.fold("maximum", dtype, reduction.entry)

    def shifted(point: Point) -> Atom:
        number = build.cast(reduction.entry(point), dtype)
        return build.apply("subtract", number, build.entry(top, point))

    weights = build.tabulate(shape, dtype, lambda at: build.apply("exp", shifted(at)))
    total = reduction.fold("add", dtype, partial(build.load, weights))
    if is_logarithm:
        total = reduction.then(total, partial(build.apply, "log"))
    operation, term = (
        ("subtract", shifted) if is_logarithm else ("divide", partial(build.load, weights))
    )
    return build.tabulate(
        shape, dtype, lambda at: build.apply(operation, term(at), build.entry(total, at))
    )


lowers("srcad.nn.softmax")(partial(_softmax, False))
lowers("srcad.nn.log_softmax")(partial(_softmax, True))


def _position(
    operation: str, site: Site, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Strided:
    build, reduction = site.build, _Reduction(site, a, axis, keepdims)
    view = reduction.view
    best = reduction.fold(operation, view.dtype, reduction.entry)
    strides = build.packed_strides(tuple(view.shape[k] for k in reduction.axes))

    def position_if_best(point: Point) -> Atom:
        number = reduction.entry(point)
        is_best = build.apply("equal", number, build.entry(best, point))
        wins = build.apply("bitwise_or", is_best, build.apply("not_equal", number, number))
        pairs = zip([point[k] for k in reduction.axes], strides, strict=True)
        return build.select(wins, sum(map(build.product, pairs), 0), 2**62)

    return reduction.result(reduction.fold("minimum", INDEX, position_if_best))


lowers(np.argmax)(partial(_position, "maximum"))
lowers(np.argmin)(partial(_position, "minimum"))


@lowers(np.trace)
def _trace(site: Site, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Strided:
    return _combined(
        "add", site, diagonal_of(site.build, site.build.array(a), offset, axis1, axis2), -1
    )


def broadcast_axes(build: Context, stretched: Shape, original: Shape) -> list[int]:
    extra = len(stretched) - len(original)
    if extra < 0:
        raise Abandon
    axes = list(range(extra))
    for k, length in enumerate(original, extra):
        if length != 1:
            build.same_length(length, stretched[k])
        elif stretched[k] != 1:
            axes.append(k)
    return axes


@lowers(runtime.unbroadcast)
def _unbroadcast(site: Site, g: Any, shape: Any) -> Numbers:
    build, view, lengths = site.build, site.build.array(g), site.build.lengths(shape)
    axes = broadcast_axes(build, view.shape, lengths)
    if not axes:
        return view
    total = fold(build, "add", view.shape, axes, site.dtype, partial(build.load, view))
    return total.without(range(view.ndim - len(lengths)))


def _scan(operation: str, site: Site, a: Any, axis: Any = None) -> Strided:
    build = site.build
    view, along = with_axis(build, a, axis)
    result, lanes = build.allocate(view.shape, site.dtype), view.without([along]).shape
    running = build.full(lanes, site.dtype, int(operation == "multiply"))

    def advance(step: Point) -> None:
        def visit(point: Point) -> None:
            number = build.cast(build.load(view.at(along, step[0]), point), site.dtype)
            total = build.apply(operation, build.load(running, point), number)
            build.store(running, point, total)
            build.store(result.at(along, step[0]), point, total)

        build.each(lanes, visit)

    build.each_in_order((view.shape[along],), advance)
    return result


lowers(np.cumsum)(partial(_scan, "add"))
lowers(np.cumprod)(partial(_scan, "multiply"))
