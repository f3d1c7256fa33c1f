"""Matrix products: kernels for vectors and small matrices, which fuse, and BLAS for the rest."""

import itertools
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.affine.bounds import at_most, highest
from srcad.compiler.affine.forms import DType, Var
from srcad.compiler.backends.native.loops.indices import Atom, constant, largest_size, real_dtype
from srcad.compiler.backends.native.loops.nodes import Invoke
from srcad.compiler.backends.native.lowering.blocking import Blocks
from srcad.compiler.backends.native.lowering.builder import Point, can_meet, is_tiny, summing_dtype
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.elementwise import absorbing_product
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.reductions import broadcast_axes, fold
from srcad.compiler.backends.native.lowering.shaping import named_axes, reshaped
from srcad.compiler.backends.native.lowering.thin import thin_product
from srcad.compiler.backends.native.lowering.views import Shape, Strided
from srcad.compiler.backends.native.support import tiles
from srcad.compiler.ir import nodes as ir
from srcad.datatypes import dataclass

# Up to this many multiplications, a call to BLAS costs more than it saves.
_LARGEST_KERNEL = 1024
# Up to this many in a whole stack, it does not pay to rearrange it as one product.
_LARGEST_STACK = 2**18
# With one long side and two of at most this length, the short ones are spelled out.
_NARROW, _NARROW_COMPLEX, _LONG = 12, 4, 128
# A kernel adds up more terms than this in double precision, whatever their own.
_LONGEST_NARROW_SUM = 1024


def invoke_on_matrices(
    build: Context,
    routine: str,
    numbers: tuple[Atom, ...],
    inputs: list[Strided],
    outputs: list[Strided],
    results: list[Var],
    options: tuple[Atom, ...] = (),
) -> None:
    matrices = [field for m in (*inputs, *outputs) for field in build.described(m)]
    name = f"rt.{routine}.f{8 * inputs[0].dtype.itemsize}"
    reads, writes = [m.buffer for m in inputs], [m.buffer for m in outputs]
    build.emit(Invoke(name, (*numbers, *matrices, *options), results, reads, writes))


def multiply_matrices(
    build: Context, a: Strided, b: Strided, out: Strided, beta: int, alpha: int = 1
) -> None:
    numbers = *out.shape, a.shape[1], constant(alpha, out.dtype), constant(beta, out.dtype)
    routine = (
        "matmul_in_tiles" if tiles.may_suit(*map(highest, (*out.shape, a.shape[1]))) else "matmul"
    )
    invoke_on_matrices(build, routine, numbers, [a, b], [out], [])


def matrix_at(stack: Strided, point: Point) -> Strided:
    """One matrix of a stack of them, as broadcasting picks it."""
    for index in point[len(point) - stack.ndim + 2 :]:
        stack = stack.at(0, 0 if stack.shape[0] == 1 else index)
    return stack


@dataclass(frozen=True)
class Product:
    """`a @ b` for stacks of matrices, not yet computed. The result lacks the axes in `dropped`."""

    site: Site
    a: Strided
    b: Strided
    batch: Shape
    dropped: tuple[int, ...]
    absorbing: int | None

    @property
    def _box(self) -> Shape:
        return *self.batch, *self.a.shape[-2:], self.b.shape[-1]

    @property
    def shape(self) -> Shape:
        return *self.batch, self.a.shape[-2], self.b.shape[-1]

    @property
    def wants_blas(self) -> bool:
        sizes = self._box[-3:]
        is_large = 1 not in sizes and largest_size(sizes) > _LARGEST_KERNEL
        return is_large and self.site.dtype.kind in "fc" and self._long_side is None

    @property
    def _long_side(self) -> int | None:
        """Which of the rows (0), the terms (1) and the columns (2) are many, if just one is."""
        sizes, kind = self._box[-3:], self.site.dtype.kind
        narrow = {"f": _NARROW, "c": _NARROW_COMPLEX}.get(kind, 0)
        short = [isinstance(n, int) and 1 < n <= narrow for n in sizes]
        if self.batch or self.absorbing is not None or short.count(False) != 1:
            return None
        side = short.index(False)
        return side if highest(sizes[side]) >= _LONG else None

    @property
    def _running_dtype(self) -> DType:
        is_long = not self.wants_blas and highest(self.a.shape[-1]) > _LONGEST_NARROW_SUM
        return summing_dtype(self.site.dtype) if is_long else self.site.dtype

    @property
    def is_narrow(self) -> bool:
        return self._long_side is not None

    def evaluate(self) -> Strided:
        build, dtype = self.site.build, self.site.dtype
        if (made_ahead := self._made_ahead()) is not None:
            result = made_ahead
        elif self.wants_blas:
            result = build.allocate(self.shape, dtype)
            self._by_blas(result, 0)
        elif self._long_side in (0, 2):
            result = build.allocate(self.shape, dtype)
            self._along_long_side(result, None)
        elif set(self.shape) == {1}:
            axes = [len(self.batch) + 1]
            result = fold(build, "add", self._box, axes, dtype, self._term).without(axes)
        else:
            result = build.full(self.shape, self._running_dtype, 0)
            result.buffer.derived = True
            self._by_kernel(result)
            result = build.with_dtype(result, dtype)
        build.watch_all(result)
        return result.without(self.dropped)

    def add_into(self, target: Strided) -> bool:
        """Adds the product to an array with no temporary, if it can."""
        kept = [k for k in range(len(self.shape)) if k not in self.dropped]
        if not target.dtype == self.site.dtype == self._running_dtype or target.ndim != len(kept):
            return False
        if any((self.shape[k] == 1) != (n == 1) for k, n in zip(kept, target.shape, strict=True)):
            return False
        if can_meet(target, self.a) or can_meet(target, self.b):
            return False
        out = target.permuted(kept.index(k) if k in kept else None for k in range(len(self.shape)))
        self.site.build.same_shape(out.shape, self.shape)
        if self.wants_blas:
            self._by_blas(out, 1)
        elif not self._added_later(out):
            self._by_kernel(out)
        return True

    def summed(self, axes: Sequence[int]) -> Strided | None:
        """The sum over the stack as one longer product, if it can be. The axes keep length 1."""
        build, rank = self.site.build, len(self.batch)
        (m, k, n), count = self._box[-3:], build.product(self.batch)
        others = {axis for axis, length in enumerate(self.batch) if length != 1} - set(axes)
        if self.dropped or others or max(axes) >= rank or self.absorbing is not None:
            return None
        if (
            min(highest(m), highest(n)) <= _NARROW
            or largest_size((m, n, k, count)) <= _LARGEST_STACK
        ):
            return None
        left, right = self.a.swapped(), self.b
        left, right = (
            reshaped(
                build, x.stretched((*self.batch, *x.shape[-2:])), (build.product((count, k)), side)
            )
            for x, side in ((left, m), (right, n))
        )
        total = Product(self.site, left.swapped(), right, (), (), None).evaluate()
        return total.permuted([*[None] * rank, 0, 1])

    def blocks(self, matrix_shape: Shape) -> Blocks | None:
        build, dtype = self.site.build, self.site.dtype
        is_plain = not self.batch and self.absorbing is None and not build.watched
        if not (is_plain and dtype.kind == "f" and self.a.dtype == self.b.dtype == dtype):
            return None
        return Blocks.around(build, matrix_shape, partial(multiply_matrices, build))

    def _as_vector_times_matrix(self) -> tuple[Strided, Strided, ir.Operand]:
        """The vector, the matrix, and the operand that is the matrix, if one side is a vector."""
        if self.a.shape[-2] == 1:
            return self.a.at(0, 0), self.b, self.site.call.args[1]
        return self.b.at(1, 0), self.a.swapped(), self.site.call.args[0]

    def _made_ahead(self) -> Strided | None:
        if self.batch or 1 not in self.shape:
            return None
        vector, matrix, _ = self._as_vector_times_matrix()
        blocks = self.blocks(matrix.shape)
        if blocks is None or any(
            map(self.site.build.loop_uses[-1].changes, self.site.call.args[:2])
        ):
            return None
        result = blocks.ahead(vector, matrix)
        return result and result.permuted([None, 0] if self.shape[0] == 1 else [0, None])

    def _added_later(self, out: Strided) -> bool:
        build = self.site.build
        target = build.deferred[self.site.call].args[0]
        if self.batch or 1 not in self._box:
            return False
        if 1 not in self.shape:
            blocks = self.blocks(out.shape)
            if blocks is None or not build.loop_uses[-1].only_adds_to(target):
                return False
            return blocks.outer_behind(self.a.at(1, 0), self.b.at(0, 0), out)
        vector, matrix, operand = self._as_vector_times_matrix()
        blocks = self.blocks(matrix.shape)
        if blocks is None or build.loop_uses[-1].changes(operand):
            return False
        line = out.at(0 if self.shape[0] == 1 else 1, 0)
        if build.loop_uses[-1].only_adds_to(target) and blocks.behind(vector, matrix, line):
            return True
        if (made := self._made_ahead()) is not None:
            build.assign(out, made, "add")
        return made is not None

    def _by_blas(self, out: Strided, beta: int) -> None:
        build, dtype = self.site.build, real_dtype(self.site.dtype)
        if self.site.dtype.kind != "c":
            a, b = build.with_dtype(self.a, dtype), build.with_dtype(self.b, dtype)
            return self._real_product(a, b, out, 1, beta)
        # Products of the parts take as much arithmetic as one complex product, or half of it.
        sums = [build.allocate(self.shape, dtype) for _ in range(2)]
        left, right, started = self._planes(self.a), self._planes(self.b), set[int]()
        for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right)):
            self._real_product(a, b, sums[i ^ j], -1 if i & j else 1, int(i ^ j in started))
            started.add(i ^ j)

        def write(point: Point) -> None:
            number = build.compose(*(build.load(plane, point) for plane in sums))
            build.store(out, point, number, "add" if beta else None)

        build.each(self.shape, write)

    def _planes(self, view: Strided) -> list[Strided]:
        build, dtype = self.site.build, real_dtype(self.site.dtype)
        if view.dtype.kind != "c":
            return [build.with_dtype(view, dtype)]
        if _is_transposed(view):
            return [plane.swapped() for plane in self._planes(view.swapped())]
        return [build.copy(build.component(view, part), dtype) for part in (0, 1)]

    def _real_product(self, a: Strided, b: Strided, out: Strided, alpha: int, beta: int) -> None:
        build = self.site.build
        if alpha == 1 and not self.batch and (thin := thin_product(build, a, b)) is not None:
            return build.assign(out, thin, "add" if beta else None)

        def multiply(point: Point) -> None:
            left, right, result = (matrix_at(stack, point) for stack in (a, b, out))
            multiply_matrices(build, left, right, result, beta, alpha)

        build.each_in_order(self.batch, multiply)

    def _term(self, point: Point) -> Atom:
        build, (*batch, i, k, j) = self.site.build, point
        left = build.cast(build.entry(self.a, (*batch, i, k)), self.site.dtype)
        right = build.cast(build.entry(self.b, (*batch, k, j)), self.site.dtype)
        if self.absorbing is None:
            return build.apply("multiply", left, right)
        return absorbing_product(self.site, *((right, left) if self.absorbing else (left, right)))

    def _along_long_side(self, out: Strided, combine: str | None) -> None:
        build, side = self.site.build, self._long_side
        assert side is not None

        def visit(point: Point) -> None:
            rows, inner, columns = (
                point if axis == side else range(int(setting(length)))
                for axis, length in enumerate(self._box)
            )
            for i, j in itertools.product(rows, columns):
                terms = [self._term((i, k, j)) for k in inner]
                build.store(out, (i, j), reduce(partial(build.apply, "add"), terms), combine)

        build.each((self._box[side],), visit)

    def _by_kernel(self, out: Strided) -> None:
        if self._long_side is not None:
            return self._along_long_side(out, "add")
        m, _, n = self._box[-3:]
        # A matrix-vector product follows its matrix's memory, as the kernels next to it do.
        matrix = self.a if n == 1 else self.b if m == 1 else None
        backward = matrix is not None and _is_transposed(matrix)

        def visit(point: Point) -> None:
            point = (*point[:-3], *point[:-4:-1]) if backward else point
            self.site.build.store(out, (*point[:-2], point[-1]), self._term(point), "add")

        self.site.build.each((*self.batch, *self._box[:-4:-1]) if backward else self._box, visit)


def _is_transposed(matrix: Strided) -> bool:
    return matrix.strides[-2] == 1 and matrix.strides[-1] != 1


def _distinct(view: Strided, summed: int) -> Strided:
    """With one entry along each axis that repeats, other than the one that a product sums."""
    for axis, length in enumerate(view.shape):
        if axis != summed and view.repeats(axis) and at_most(2, length):
            view = view.narrowed(axis, 0, 1)
    return view


def _is_stack_of_rows(left: Strided, right: Strided) -> bool:
    """Whether many matrices meet one, and are best taken as one tall matrix."""
    is_shared = set(right.shape[:-2]) <= {1} and any(n != 1 for n in left.shape[:-2])
    is_wide = min(map(highest, right.shape[-2:])) > _NARROW
    return is_shared and is_wide and largest_size((*left.shape, right.shape[-1])) > _LARGEST_STACK


@lowers(np.matmul, runtime.chain_matmul)
def _matmul(site: Site, a: Any, b: Any, side: Any = None) -> Strided | Product:
    build, left, right = site.build, site.build.array(a), site.build.array(b)
    if left.ndim == 0 or right.ndim == 0:
        raise Abandon
    if site.dtype.kind == "b":
        raise NotLowered("it has no machine code for bool")
    is_row, is_column = left.ndim == 1, right.ndim == 1
    left = left.permuted([None, 0]) if is_row else left
    right = right.permuted([0, None]) if is_column else right
    inner = build.same_length(left.shape[-1], right.shape[-2])
    left, right = left.narrowed(left.ndim - 1, 0, inner), right.narrowed(right.ndim - 2, 0, inner)
    batch = build.broadcast([left.shape[:-2], right.shape[:-2]])
    dropped = (len(batch),) * is_row + (len(batch) + 1,) * is_column
    shape = *batch, left.shape[-2], right.shape[-1]
    # Rows or columns that were broadcast, as those of a sum's gradient are, give equal results.
    few_rows, few_columns = _distinct(left, left.ndim - 1), _distinct(right, right.ndim - 2)
    is_large = largest_size((*shape, inner)) > _LARGEST_KERNEL
    if is_large and (few_rows, few_columns) != (left, right):
        batch = build.broadcast([few_rows.shape[:-2], few_columns.shape[:-2]])
        few = Product(site, few_rows, few_columns, batch, (), setting(side))
        if side is None or not few.wants_blas:
            result = few.evaluate().stretched(shape).without(dropped)
            return build.copy(result) if site.is_written else result
        batch = shape[:-2]
    if side is None and _is_stack_of_rows(left, right):
        rows = reshaped(build, left, (build.product(left.shape[:-1]), inner))
        flat = Product(site, rows, right.without(range(right.ndim - 2)), (), (), None).evaluate()
        return reshaped(build, flat, shape).without(dropped)
    product = Product(site, left, right, batch, dropped, setting(side))
    if product.wants_blas and side is not None:
        raise NotLowered("zeros must cancel NaN in a large product")
    rows_reuse = highest(left.shape[-2]) > 1 and right.shape[-1] != 1
    if (
        rows_reuse
        and _is_transposed(right)
        and not (product.wants_blas or is_tiny(right.shape) or product.is_narrow)
    ):
        product = Product(site, left, build.copy(right), batch, dropped, setting(side))
    return product if site.call in build.deferred else product.evaluate()


def outer_product(site: Site) -> Product | None:
    """A column times a row as a matrix product, if a loop may then add many such at once."""
    build = site.build
    operands = build.read(site.call.args)
    if len(operands) != 2 or not all(isinstance(x, Strided) and x.ndim <= 2 for x in operands):
        return None
    padded = [x.permuted([*[None] * (2 - x.ndim), *range(x.ndim)]) for x in operands]
    for column, row in padded, padded[::-1]:
        if column.shape[1] == 1 == row.shape[0] and column.shape[0] != 1 != row.shape[1]:
            product = Product(site, column, row, (), (), None)
            is_worth_it = product.blocks((column.shape[0], row.shape[1])) is not None
            return product if is_worth_it else None
    return None


def _sum_of(site: Site, product: Product, axes: list[int]) -> Strided:
    total = product.summed(axes) if axes and site.dtype == product.site.dtype else None
    if total is not None:
        return total
    build, terms = site.build, product.evaluate()
    return fold(build, "add", terms.shape, axes, site.dtype, partial(build.load, terms))


def _deferred(operand: Any) -> Product:
    if not isinstance(operand, Product):
        raise NotLowered("it has no machine code for these arguments")
    return operand


@lowers(np.sum)
def _sum(site: Site, a: Any, axis: Any = None, *, keepdims: Any = False) -> Strided:
    ndim = len(_deferred(a).shape)
    axes = list(range(ndim)) if axis is None else named_axes(site.build, axis, ndim)
    total = _sum_of(site, a, axes)
    return total if setting(keepdims) else total.without(axes)


@lowers(runtime.unbroadcast)
def _unbroadcast(site: Site, g: Any, shape: Any) -> Strided:
    lengths = site.build.lengths(shape)
    axes = broadcast_axes(site.build, _deferred(g).shape, lengths)
    return _sum_of(site, g, axes).without(range(len(g.shape) - len(lengths)))
