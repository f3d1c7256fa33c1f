"""Matrix products: kernels for vectors and small matrices, which fuse, and BLAS for the rest."""

import itertools
from collections import Counter
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.backends.native.loops.indices import (
    Atom,
    DType,
    Var,
    constant,
    highest,
    largest_size,
    real_dtype,
)
from srcad.compiler.backends.native.loops.nodes import Invoke
from srcad.compiler.backends.native.lowering.builder import Point, can_meet, is_tiny, summing_dtype
from srcad.compiler.backends.native.lowering.context import Context, Site, lowers, setting
from srcad.compiler.backends.native.lowering.elementwise import absorbing_product
from srcad.compiler.backends.native.lowering.outcomes import Abandon, NotLowered
from srcad.compiler.backends.native.lowering.ownership import Ownership
from srcad.compiler.backends.native.lowering.reductions import fold
from srcad.compiler.backends.native.lowering.views import Shape, Strided
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array
from srcad.rules.entry import Effect

# Up to this many multiplications, a call to BLAS costs more than it saves.
_LARGEST_KERNEL = 1024
# With one long side and two of at most this length, the short ones are spelled out.
_NARROW, _LONG = 12, 128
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
    def _shape(self) -> Shape:
        return *self.batch, self.a.shape[-2], self.b.shape[-1]

    @property
    def wants_blas(self) -> bool:
        sizes = self._box[-3:]
        is_large = 1 not in sizes and largest_size(sizes) > _LARGEST_KERNEL
        return is_large and self.site.dtype.kind in "fc" and self._long_side is None

    @property
    def _long_side(self) -> int | None:
        """0 for a tall matrix times a small one, and 1 for two tall ones that make a small one."""
        sizes = self._box[-3:]
        short = [isinstance(n, int) and 1 < n <= _NARROW for n in sizes]
        if self.batch or self.absorbing is not None or short.count(False) != 1 or not short[2]:
            return None
        side = short.index(False)
        return side if highest(sizes[side]) >= _LONG and self.site.dtype.kind == "f" else None

    @property
    def _running_dtype(self) -> DType:
        is_long = not self.wants_blas and highest(self.a.shape[-1]) > _LONGEST_NARROW_SUM
        return summing_dtype(self.site.dtype) if is_long else self.site.dtype

    @property
    def is_narrow(self) -> bool:
        return self._long_side is not None

    def evaluate(self) -> Strided:
        build, dtype = self.site.build, self.site.dtype
        if self.wants_blas:
            result = build.allocate(self._shape, dtype)
            self._by_blas(result, 0)
        elif self._long_side == 0:
            result = build.allocate(self._shape, dtype)
            self._along_long_side(result, None)
        elif set(self._shape) == {1}:
            axes = [len(self.batch) + 1]
            result = fold(build, "add", self._box, axes, dtype, self._term).without(axes)
        else:
            result = build.full(self._shape, self._running_dtype, 0)
            result.buffer.derived = True
            self._by_kernel(result)
            result = build.with_dtype(result, dtype)
        build.watch_all(result)
        return result.without(self.dropped)

    def add_into(self, target: Strided) -> bool:
        """Adds the product to an array with no temporary, if it can."""
        kept = [k for k in range(len(self._shape)) if k not in self.dropped]
        if not target.dtype == self.site.dtype == self._running_dtype or target.ndim != len(kept):
            return False
        if any((self._shape[k] == 1) != (n == 1) for k, n in zip(kept, target.shape, strict=True)):
            return False
        if can_meet(target, self.a) or can_meet(target, self.b):
            return False
        out = target.permuted(kept.index(k) if k in kept else None for k in range(len(self._shape)))
        self.site.build.same_shape(out.shape, self._shape)
        if self.wants_blas:
            self._by_blas(out, 1)
        else:
            self._by_kernel(out)
        return True

    def _by_blas(self, out: Strided, beta: int) -> None:
        build, dtype = self.site.build, real_dtype(self.site.dtype)
        if self.site.dtype.kind != "c":
            a, b = build.with_dtype(self.a, dtype), build.with_dtype(self.b, dtype)
            return self._real_product(a, b, out, 1, beta)
        # Products of the parts take as much arithmetic as one complex product, or half of it.
        sums = [build.allocate(self._shape, dtype) for _ in range(2)]
        left, right, started = self._planes(self.a), self._planes(self.b), set[int]()
        for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right)):
            self._real_product(a, b, sums[i ^ j], -1 if i & j else 1, int(i ^ j in started))
            started.add(i ^ j)

        def write(point: Point) -> None:
            number = build.compose(*(build.load(plane, point) for plane in sums))
            build.store(out, point, number, "add" if beta else None)

        build.each(self._shape, write)

    def _planes(self, view: Strided) -> list[Strided]:
        build, dtype = self.site.build, real_dtype(self.site.dtype)
        if view.dtype.kind != "c":
            return [build.with_dtype(view, dtype)]
        if _is_transposed(view):
            return [plane.swapped() for plane in self._planes(view.swapped())]
        return [build.copy(build.component(view, part), dtype) for part in (0, 1)]

    def _real_product(self, a: Strided, b: Strided, out: Strided, alpha: int, beta: int) -> None:
        build, (m, k, n) = self.site.build, self._box[-3:]

        def multiply(point: Point) -> None:
            numbers = m, n, k, constant(alpha, out.dtype), constant(beta, out.dtype)
            inputs = [matrix_at(a, point), matrix_at(b, point)]
            invoke_on_matrices(build, "matmul", numbers, inputs, [matrix_at(out, point)], [])

        build.each_in_order(self.batch, multiply)

    def _term(self, point: Point) -> Atom:
        build, (*batch, i, k, j) = self.site.build, point
        left = build.cast(build.entry(self.a, (*batch, i, k)), self.site.dtype)
        right = build.cast(build.entry(self.b, (*batch, k, j)), self.site.dtype)
        if self.absorbing is None:
            return build.apply("multiply", left, right)
        return absorbing_product(self.site, *((right, left) if self.absorbing else (left, right)))

    def _along_long_side(self, out: Strided, combine: str | None) -> None:
        build, (m, k, n) = self.site.build, self._box
        short = range(int(setting(m if self._long_side else k)))

        def visit(point: Point) -> None:
            (at,) = point
            for j in range(int(setting(n))):
                if self._long_side:
                    for i in short:
                        build.store(out, (i, j), self._term((i, at, j)), "add")
                else:
                    terms = [self._term((at, inner, j)) for inner in short]
                    build.store(out, (at, j), reduce(partial(build.apply, "add"), terms), combine)

        build.each((k if self._long_side else m,), visit)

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


def products_to_defer(function: ir.Function, ownership: Ownership) -> set[ir.Call]:
    """The products whose only use is to be added to an array, with their operands still intact."""
    statements = list(ir.walk(function.body))
    blocks = [function.body, *(block for s in statements for block in ir.blocks_of(s))]
    uses = Counter(value for statement in statements for value in ir.inputs_of(statement))
    uses.update(value for block in blocks for value in ir.values_in(block.yields))
    deferred: set[ir.Call] = set()
    for block in blocks:
        waiting: dict[ir.Value, ir.Call] = {}
        for call in block.body:
            if not isinstance(call, ir.Call):
                waiting.clear()
            elif call.entry.function in (np.matmul, runtime.chain_matmul):
                waiting.update(
                    (r, call) for r in call.results if uses[r] == 1 and isinstance(r.kind, Array)
                )
            elif call.entry.effect is Effect.WRITES and isinstance(call.args[0], ir.Value):
                if call.entry.function is runtime.add_to and isinstance(call.args[2], ir.Value):
                    deferred.update(filter(None, [waiting.pop(call.args[2], None)]))
                for result, product in list(waiting.items()):
                    if any(ownership.are_related(call.args[0], v) for v in ir.inputs_of(product)):
                        del waiting[result]
    return deferred
