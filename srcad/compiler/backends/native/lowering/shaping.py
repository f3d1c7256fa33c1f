"""Making arrays, and rearranging them."""

from functools import partial
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.affine.forms import INDEX, Index
from srcad.compiler.backends.native.loops.indices import DOUBLE, Atom, constant, dtype_of
from srcad.compiler.backends.native.lowering.builder import Numbers, Point
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered, Unsupported
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.lowering.stacks import Tape
from srcad.compiler.backends.native.lowering.views import Shape, Strided, shape_of
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array


def _filled(number: int | None, site: Site, shape: Any, dtype: Any = None) -> Strided:
    build, lengths = site.build, site.build.lengths(shape)
    if not site.is_written:
        return build.cell(constant(number or 0, site.dtype)).stretched(lengths)
    if number is None:
        result = build.allocate(lengths, site.dtype)
        result.buffer.blank = True
        return result
    result = build.full(lengths, site.dtype, number)
    result.buffer.derived = site.call.derived
    return result


def _filled_like(number: int | None, site: Site, a: Any, dtype: Any = None) -> Strided:
    return _filled(number, site, shape_of(site.build.numbers(a)))


for _number, _name in (0, "zeros"), (1, "ones"), (None, "empty"):
    lowers(getattr(np, _name))(partial(_filled, _number))
    lowers(getattr(np, f"{_name}_like"))(partial(_filled_like, _number))


def _banded(test: str, site: Site, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Strided:
    build = site.build
    shape, offset = build.lengths((N, N if M is None else M)), build.moderate(build.integer(k))
    return build.tabulate(shape, site.dtype, lambda at: build.apply(test, at[1], at[0] + offset))


lowers(np.eye)(partial(_banded, "equal"))
lowers(np.tri)(partial(_banded, "less_equal"))


@lowers(np.identity)
def _identity(site: Site, n: Any, dtype: Any = None) -> Strided:
    return _banded("equal", site, n)


def _triangle(test: str, site: Site, m: Any, k: Any = 0) -> Strided:
    build, matrix = site.build, site.build.array(m)
    offset = build.moderate(build.integer(k))
    if matrix.ndim < 2:
        raise NotLowered("its operand is not a matrix")

    def entry(point: Point) -> Atom:
        kept = build.apply(test, point[-1], point[-2] + offset)
        return build.select(kept, build.load(matrix, point), constant(0, matrix.dtype))

    return build.tabulate(matrix.shape, site.dtype, entry)


lowers(np.tril)(partial(_triangle, "less_equal"))
lowers(np.triu)(partial(_triangle, "greater_equal"))


def range_length(build: Context, start: Index, stop: Index, step: Index) -> Index:
    """`len(range(start, stop, step))`, except that it is negative for some empty ranges."""
    if isinstance(step, int) and step:
        span = stop - start if step > 0 else start - stop
        return build.quotient(span + abs(step) - 1, abs(step))
    build.check(build.apply("not_equal", step, 0))
    return -build.quotient(start - stop, step)


@lowers(np.arange)
def _arange(site: Site, *bounds: Any, dtype: Any = None) -> Strided:
    build = site.build
    numbers = [build.number(bound) for bound in bounds]
    if any(dtype_of(number).kind == "f" for number in numbers):
        return _range_of_floats(site, numbers)
    given = [build.moderate(build.integer(number)) for number in numbers]
    start, stop, step = (0, given[0], 1) if len(given) == 1 else (*given, 1)[:3]
    length = build.larger(range_length(build, start, stop, step), 0)
    return build.tabulate(
        (length,), site.dtype, lambda point: start + build.exact("multiply", point[0], step)
    )


def _range_of_floats(site: Site, bounds: list[Atom]) -> Strided:
    build, apply = site.build, site.build.apply
    if site.dtype != DOUBLE or any(dtype_of(bound) not in (DOUBLE, INDEX) for bound in bounds):
        raise NotLowered("it is not in double precision")
    given = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    # NumPy would subtract integers exactly.
    for bound in given[:2]:
        if dtype_of(bound) == INDEX:
            build.moderate(as_index(bound))
    start, stop, step = (build.cast(bound, DOUBLE) for bound in given)
    steps = apply("divide", apply("subtract", stop, start), step)
    # NumPy steps by the gap between the first two entries, as they were rounded.
    gap = apply("subtract", apply("add", start, step), start)
    build.check(build.is_finite(gap))
    build.check(apply("equal", build.is_zero(steps), apply("equal", start, stop)))
    length = build.larger(build.moderate(as_index(build.cast(apply("ceil", steps), INDEX))), 0)

    def entry(point: Point) -> Atom:
        return apply("add", start, apply("multiply", build.cast(point[0], DOUBLE), gap))

    return build.tabulate((length,), DOUBLE, entry)


@lowers(np.linspace)
def _linspace(
    site: Site, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Strided:
    build, apply = site.build, site.build.apply
    if site.dtype.kind != "f" or (dtype is not None and site.dtype != DOUBLE):
        raise NotLowered(f"it has no machine code for {site.dtype}")
    first, last = (build.cast(build.number(bound), DOUBLE) for bound in (start, stop))
    (length,) = build.lengths(num)
    gaps = build.larger(length - 1 if setting(endpoint) else length, 1)
    step = apply("divide", apply("subtract", last, first), build.cast(gaps, DOUBLE))

    def entry(point: Point) -> Atom:
        inside = apply("add", apply("multiply", build.cast(point[0], DOUBLE), step), first)
        return build.select(apply("equal", point[0], gaps), last, inside)

    return build.tabulate((length,), site.dtype, entry)


@lowers(np.array, runtime.cast)
def _array(site: Site, object: Any, dtype: Any = None, *, order: Any = None) -> Numbers:
    build = site.build
    if isinstance(object, list | tuple):
        return build.stacked([build.numbers(item) for item in object], 0, site.dtype)
    return _copy(site, object)


@lowers(np.copy, runtime.snapshot)
def _copy(site: Site, a: Any, order: Any = None) -> Numbers:
    build, source = site.build, site.call.args[0]
    if isinstance(a, Strided) and a.dtype == site.dtype and not site.is_written:
        is_constant = isinstance(source, ir.Value) and not build.ownership.is_written(source)
        if is_constant and build.is_packed(a):
            return a
    return site.map(lambda number: number, a)


@lowers(np.ascontiguousarray)
def _ascontiguousarray(site: Site, a: Any, dtype: Any = None) -> Numbers:
    if site.is_written or not shape_of(site.build.numbers(a)):
        raise NotLowered("it may or may not give a view")
    return _copy(site, a)


@lowers(runtime.conform)
def _conform(site: Site, g: Any, shape: Any, dtype: Any, what: Any) -> Numbers:
    numbers = site.build.numbers(g)
    site.build.same_shape(shape_of(numbers), site.build.lengths(shape))
    return _copy(site, numbers)


@lowers(runtime.dim)
def _dim(site: Site, array: Any, axis: Any) -> Index:
    shape = _shape(site, array)
    return shape[site.build.normal_axis(setting(axis), len(shape))]


@lowers(np.shape, np.ndarray.shape)
def _shape(site: Site, a: Any) -> Shape:
    return shape_of(site.build.numbers(a))


@lowers(len)
def _len(site: Site, sized: Any) -> Index:
    return sized.length() if isinstance(sized, Tape) else _dim(site, sized, 0)


@lowers(np.size, np.ndarray.size)
def _size(site: Site, a: Any, axis: Any = None) -> Index:
    return site.build.product(_shape(site, a)) if axis is None else _dim(site, a, axis)


def named_axes(build: Context, axis: Any, ndim: int) -> list[int]:
    given = setting(axis)
    axes = [build.normal_axis(k, ndim) for k in (given if isinstance(given, tuple) else [given])]
    if len(set(axes)) < len(axes):
        raise Abandon
    return axes


@lowers(np.transpose)
def _transpose(site: Site, a: Any, axes: Any = None) -> Strided:
    view = site.build.array(a)
    order = range(view.ndim)[::-1] if axes is None else named_axes(site.build, axes, view.ndim)
    if len(order) != view.ndim:
        raise Abandon
    return view.permuted(order)


@lowers(np.swapaxes)
def _swapaxes(site: Site, a: Any, axis1: Any, axis2: Any) -> Strided:
    view = site.build.array(a)
    return view.swapped(*(site.build.normal_axis(setting(k), view.ndim) for k in (axis1, axis2)))


@lowers(np.expand_dims)
def _expand_dims(site: Site, a: Any, axis: Any) -> Strided:
    view = site.build.array(a)
    ndim = view.ndim + np.size(setting(axis))
    added, own = named_axes(site.build, axis, ndim), iter(range(view.ndim))
    return view.permuted([None if k in added else next(own) for k in range(ndim)])


@lowers(np.squeeze)
def _squeeze(site: Site, a: Any, axis: Any) -> Strided:
    if axis is None:
        raise NotLowered("no axis is given")
    view = site.build.array(a)
    axes = named_axes(site.build, axis, view.ndim)
    for k in axes:
        site.build.same_length(view.shape[k], 1)
    return view.without(axes)


@lowers(np.broadcast_to)
def _broadcast_to(site: Site, array: Any, shape: Any) -> Strided:
    view, lengths = site.build.array(array), site.build.lengths(shape)
    if view.ndim > len(lengths):
        raise Abandon
    site.build.fitted(view, lengths)
    return view.stretched(lengths)


def _resolved(build: Context, shape: Any, size: Index) -> Shape:
    """The lengths of a reshaped array, with any -1 worked out."""
    items = list(shape) if isinstance(shape, list | tuple) else [shape]
    if -1 in items:
        free = items.index(-1)
        rest = build.product(build.lengths(items[:free] + items[free + 1 :]))
        build.check(build.apply("greater", rest, 0))
        items[free] = build.quotient(size, rest)
    lengths = build.lengths(items)
    build.same_length(build.product(lengths), size)
    return lengths


def reshaped(build: Context, view: Strided, shape: Shape) -> Strided:
    """A view if there can be one for certain, and else a copy."""
    long_axes = [k for k, length in enumerate(view.shape) if length != 1]
    if [view.shape[k] for k in long_axes] == [length for length in shape if length != 1]:
        remaining = iter(long_axes)
        return view.permuted([None if length == 1 else next(remaining) for length in shape])
    if all(map(view.repeats, range(view.ndim))):
        return view.permuted([]).stretched(shape)
    if not build.is_packed(view):
        view = build.copy(view)
    starts = zip(view.start, view.buffer.strides, strict=True)
    offset = sum((build.exact("multiply", first, stride) for first, stride in starts), 0)
    return build.part(view.buffer, offset, shape)


def with_axis(build: Context, a: Any, axis: Any) -> tuple[Strided, int]:
    """An array and one of its axes, where None asks for the array to be flattened."""
    view = build.array(a)
    if axis is None:
        return reshaped(build, view, (build.product(view.shape),)), 0
    return view, build.normal_axis(setting(axis), view.ndim)


@lowers(np.reshape)
def _reshape(site: Site, a: Any, shape: Any) -> Strided:
    build, view = site.build, site.build.array(a)
    kind = ir.operand_kind(site.call.args[0])
    # Whether NumPy makes a view depends on strides that need not be ours.
    if (
        site.is_written
        and site.call not in build.ownership.read_at_once
        and isinstance(kind, Array)
        and not (kind.contiguous and build.is_packed(view))
    ):
        raise Unsupported("it writes to a reshaped array that may be a copy")
    return reshaped(build, view, _resolved(build, shape, build.product(view.shape)))


@lowers(np.ravel)
def _ravel(site: Site, a: Any) -> Strided:
    return _reshape(site, a, -1)


def diagonal_of(build: Context, view: Strided, offset: Any, axis1: Any, axis2: Any) -> Strided:
    axes = named_axes(build, (axis1, axis2), view.ndim)
    view = view.permuted([*(k for k in range(view.ndim) if k not in axes), *axes])
    shift = int(setting(offset))
    axis = view.ndim - (1 if shift >= 0 else 2)
    view = view.narrowed(axis, abs(shift), build.larger(view.shape[axis] - abs(shift), 0))
    return view.diagonal(build.smaller(view.shape[-2], view.shape[-1]))


@lowers(np.diagonal)
def _diagonal(site: Site, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Strided:
    return diagonal_of(site.build, site.build.array(a), offset, axis1, axis2)


@lowers(np.diagflat)
def _diagflat(site: Site, v: Any, k: Any = 0) -> Strided:
    build, entries = site.build, site.build.array(v)
    size = build.product(entries.shape)
    result = build.full((size + abs(int(setting(k))),) * 2, site.dtype, 0)
    build.assign(diagonal_of(build, result, k, 0, 1), reshaped(build, entries, (size,)))
    return result


@lowers(np.stack)
def _stack(site: Site, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Strided:
    build = site.build
    if isinstance(arrays, list | tuple):
        return build.stacked([build.numbers(item) for item in arrays], setting(axis), site.dtype)
    rows = build.array(arrays)
    build.check(build.apply("greater", rows.shape[0], 0))
    order = list(range(1, rows.ndim))
    order.insert(build.normal_axis(setting(axis), rows.ndim), 0)
    return build.copy(rows.permuted(order), site.dtype)


@lowers(np.concatenate)
def _concatenate(site: Site, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Strided:
    build = site.build
    if axis is None or not isinstance(arrays, list | tuple):
        raise NotLowered("its pieces are not listed along an axis")
    pieces = [build.array(item) for item in arrays]
    along = build.normal_axis(setting(axis), pieces[0].ndim)
    others = pieces[0].without([along]).shape
    for piece in pieces[1:]:
        build.normal_axis(along, piece.ndim)
        others = build.same_shape(others, piece.without([along]).shape)
    total = build.moderate(sum((piece.shape[along] for piece in pieces), 0))
    result = build.allocate((*others[:along], total, *others[along:]), site.dtype)
    first: Index = 0
    for piece in pieces:
        build.assign(result.narrowed(along, first, piece.shape[along]), piece)
        first += piece.shape[along]
    return result


def rolled(build: Context, view: Strided, steps: Index, along: int) -> Strided:
    length = view.shape[along]
    moved = as_index(build.apply("remainder", steps, build.larger(length, 1)))
    moved = build.between(moved, 0, length)
    result, kept = build.allocate(view.shape, view.dtype), length - moved
    build.assign(result.narrowed(along, moved, kept), view.narrowed(along, 0, kept))
    build.assign(result.narrowed(along, 0, moved), view.narrowed(along, kept, moved))
    return result


@lowers(np.roll)
def _roll(site: Site, a: Any, shift: Any, axis: Any = None) -> Strided:
    build, view = site.build, site.build.array(a)
    if axis is None:
        flat, _ = with_axis(build, view, None)
        return reshaped(build, rolled(build, flat, build.integer(shift), 0), view.shape)
    shifts, axes = ([*n] if isinstance(n, list | tuple) else [n] for n in (shift, setting(axis)))
    if not axes or len(shifts) not in (1, len(axes)):
        raise NotLowered("its shifts do not pair up with its axes")
    for steps, along in zip(shifts * len(axes), axes, strict=False):
        view = rolled(build, view, build.integer(steps), build.normal_axis(along, view.ndim))
    return view


@lowers(np.tile)
def _tile(site: Site, A: Any, reps: Any) -> Strided:
    build, view, counts = site.build, site.build.array(A), site.build.lengths(reps)
    counts = (1,) * (view.ndim - len(counts)) + counts
    view = view.permuted([*[None] * (len(counts) - view.ndim), *range(view.ndim)])
    pairs = list(zip(counts, view.shape, strict=True))
    spread = view.permuted(k for axis in range(view.ndim) for k in (None, axis))
    copies = build.copy(spread.stretched(tuple(n for pair in pairs for n in pair)))
    return reshaped(build, copies, tuple(map(build.product, pairs)))
