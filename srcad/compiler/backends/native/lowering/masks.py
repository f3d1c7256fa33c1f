"""The entries that a mask picks. Their count and their sum need no list of their positions."""

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import INDEX, Index
from srcad.compiler.backends.native.loops.indices import (
    FLAG,
    Atom,
    constant,
    largest_size,
    length_variable,
)
from srcad.compiler.backends.native.loops.nodes import Invoke
from srcad.compiler.backends.native.lowering.builder import Point
from srcad.compiler.backends.native.lowering.context import Context
from srcad.compiler.backends.native.lowering.reductions import fold
from srcad.compiler.backends.native.lowering.scalars import as_index
from srcad.compiler.backends.native.lowering.shaping import reshaped
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.compiler.backends.native.support import masks

# In a shorter row, each entry is looked at in turn.
_SHORT_ROW = 256


def count_true(build: Context, mask: Strided) -> Index:
    axes = range(mask.ndim)
    total = fold(
        build, "add", mask.shape, axes, INDEX, lambda at: build.cast(build.load(mask, at), FLAG)
    )
    return build.load(total, (0,) * mask.ndim, length_variable(largest_size(mask.shape)))


def true_positions(build: Context, mask: Strided) -> list[Strided]:
    """`np.nonzero(mask)`."""
    size = build.product(mask.shape)
    found = [build.allocate((size + 1,), INDEX) for _ in mask.shape]
    count = build.cell(0)

    def so_far() -> Index:
        return build.load(count, result=length_variable(highest(size)))

    def visit_entry(point: Point) -> None:
        # Every position is written, but only a true one is kept: no branch to mispredict.
        start = so_far()
        for positions, position in zip(found, point, strict=True):
            build.store(positions, (start,), position)
        taken = build.cast(build.cast(build.load(mask, point), FLAG), INDEX)
        build.store(count, (), start + as_index(taken))

    def visit_row(point: Point) -> None:
        start, row, taken = so_far(), mask, length_variable(highest(mask.shape[-1]))
        for position in point:
            row = row.at(0, position)
        args = build.address(row), row.shape[0], build.address(found[-1].narrowed(0, start, 1))
        routine = f"c.{masks.true_positions.symbol}"
        build.emit(Invoke(routine, args, [taken], [row.buffer], [found[-1].buffer]))
        for positions, position in zip(found, point, strict=False):
            build.assign(positions.narrowed(0, start, taken), position)
        build.store(count, (), start + taken)

    if highest(mask.shape[-1]) <= _SHORT_ROW:
        build.each_in_order(mask.shape, visit_entry)
    else:
        mask = mask if mask.dtype == FLAG and mask.strides[-1] == 1 else build.copy(mask, FLAG)
        build.each_in_order(mask.shape[:-1], visit_row)
    total = so_far()
    return [positions.narrowed(0, 0, total) for positions in found]


def masked_entries(build: Context, view: Strided, mask: Strided) -> Strided:
    """`view[mask]`, which nothing writes to. Its sum is made too, and dropped if unused."""
    build.same_shape(mask.shape, view.shape)
    line, line_mask = flattened(build, view, mask)
    positions = true_positions(build, line_mask)

    def entry(point: Point) -> Atom:
        return build.load(
            line, tuple(build.load(each, point, length_variable()) for each in positions)
        )

    if view.dtype.kind not in "fc" or build.watched:
        return build.tabulate(positions[0].shape, view.dtype, entry)
    result = build.tabulate((count_true(build, mask),), view.dtype, entry)

    def term(point: Point) -> Atom:
        return build.select(
            build.load(mask, point), build.load(view, point), constant(0, view.dtype)
        )

    total = fold(build, "add", view.shape, range(view.ndim), view.dtype, term)
    build.known_sums[result] = total.permuted([0])
    return result


def flattened(build: Context, view: Strided, mask: Strided) -> tuple[Strided, Strided]:
    """The same selection by a mask of one axis, where that needs no copy and saves work."""
    is_large = mask.ndim > 1 and largest_size(mask.shape) > _SHORT_ROW
    if not (
        is_large and mask.ndim <= view.ndim and build.is_packed(view) and build.is_packed(mask)
    ):
        return view, mask
    size = build.product(build.same_shape(mask.shape, view.shape[: mask.ndim]))
    return reshaped(build, view, (size, *view.shape[mask.ndim :])), reshaped(build, mask, (size,))
