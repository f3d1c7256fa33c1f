"""Any ufunc of NumPy's or SciPy's, by a call of its own inner loop with no Python in between."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.compiler.affine.forms import DType, Index
from srcad.compiler.backends.native.callsites import is_native_dtype
from srcad.compiler.backends.native.loops.indices import FLAG
from srcad.compiler.backends.native.loops.nodes import Invoke, Stride
from srcad.compiler.backends.native.lowering.builder import Point
from srcad.compiler.backends.native.lowering.context import Context, Site
from srcad.compiler.backends.native.lowering.elementwise import is_on_builtins
from srcad.compiler.backends.native.lowering.outcomes import NotLowered
from srcad.compiler.backends.native.lowering.views import Shape, Strided
from srcad.compiler.backends.native.support.inner_loops import loop_symbol
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Scalar


def run_inner_loop(
    build: Context,
    ufunc: np.ufunc,
    operands: Sequence[Strided],
    batch: Shape,
    core_lengths: Sequence[Index] = (),
) -> None:
    """Each input and output has the axes of `batch`, and then those of the ufunc's signature."""
    symbol = loop_symbol(ufunc, [operand.dtype for operand in operands])
    if symbol is None:
        raise NotLowered("it has no machine code for these dtypes")
    long_axes = [k for k, length in enumerate(batch) if length != 1]
    kept: Sequence[int | None] = long_axes if long_axes else [None]
    views = [operand.permuted([*kept, *range(len(batch), operand.ndim)]) for operand in operands]
    *outer, count = [batch[k] for k in long_axes] or [1]

    def invoke(point: Point) -> None:
        rows = views
        for index in point:
            rows = [row.at(0, index) for row in rows]
        steps = [Stride(row.buffer, row.steps[0]) for row in rows]
        steps += [Stride(row.buffer, step) for row in rows for step in row.steps[1:]]
        args = *map(build.address, rows), count, *core_lengths, *steps
        buffers = [row.buffer for row in rows]
        build.emit(Invoke(f"ufunc.{symbol}", args, [], buffers[: ufunc.nin], buffers[ufunc.nin :]))

    build.each_in_order(tuple(outer), invoke)


def apply_ufunc(
    build: Context, ufunc: np.ufunc, inputs: Sequence[Strided], dtypes: Sequence[DType]
) -> list[Strided]:
    """The results of an elementwise ufunc's loop for these dtypes, to which inputs are cast."""
    if not all(map(is_native_dtype, dtypes)):
        raise NotLowered("it has no machine code for these dtypes")
    shape = build.broadcast(view.shape for view in inputs)
    given = [build.with_dtype(view, dtype) for view, dtype in zip(inputs, dtypes, strict=False)]
    results = [build.allocate(shape, dtype) for dtype in dtypes[len(inputs) :]]
    run_inner_loop(build, ufunc, [*(view.stretched(shape) for view in given), *results], shape)
    for result in results:
        build.watch_all(result, may_underflow=True)
    return results


def by_inner_loop(site: Site, *operands: Any) -> Strided | list[Strided]:
    build, call = site.build, site.call
    ufunc = call.entry.function
    if ufunc.signature or len(operands) != ufunc.nin or is_on_builtins(call):
        raise NotLowered("it has no machine code for these arguments")
    inputs = [build.array(operand) for operand in operands]
    given = map(_promoted_as, call.args, inputs)
    try:
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError:
        raise NotLowered("it has no machine code for these dtypes") from None
    kinds = [result.kind for result in call.results]
    if [getattr(kind, "dtype", None) for kind in kinds] != list(dtypes[ufunc.nin :]):
        raise NotLowered("it has no machine code for these dtypes")
    if dtypes[0].kind in "iu" and (build.watched or ufunc is np.power):
        raise NotLowered("it may raise for integers")
    results = apply_ufunc(build, ufunc, inputs, dtypes)
    return results if call.unpack else results[0]


def _promoted_as(arg: ir.Operand, view: Strided) -> Any:
    """A builtin number gives way to the other operands' dtypes."""
    kind = ir.operand_kind(arg)
    is_weak = isinstance(kind, Scalar) and kind.python and view.dtype != FLAG
    return type(view.dtype.type(0).item()) if is_weak else view.dtype
