"""The product of a compressed sparse matrix with a dense vector or matrix."""

from typing import Any

from srcad.compiler.affine.forms import Index
from srcad.compiler.backends.native.loops.indices import constant
from srcad.compiler.backends.native.lowering.builder import Point
from srcad.compiler.backends.native.lowering.context import Site, lowers, setting
from srcad.compiler.backends.native.lowering.outcomes import NotLowered
from srcad.compiler.backends.native.lowering.views import Strided


@lowers("srcad.rules.scipy.sparse.compressed_product")
def _product(
    site: Site, data: Any, x: Any, indices: Any, indptr: Any, shape: Any, rows: Any
) -> Strided:
    build, dtype, by_rows = site.build, site.dtype, setting(rows)
    data, x, indices, indptr = map(build.array, (data, x, indices, indptr))
    if dtype.kind not in "fc":
        raise NotLowered("it has machine code only for floats")
    height, width = build.lengths(shape)
    majors, minors = (height, width) if by_rows else (width, height)
    build.same_length(x.shape[0], width)
    build.same_length(indptr.shape[0], majors + 1)
    build.same_length(indices.shape[0], data.shape[0])
    result = build.full((height, *x.shape[1:]), dtype, 0)

    def position(view: Strided, at: Index, low: Index, high: Index) -> Index:
        return build.between(build.integer(build.load(view, (at,))), low, high)

    with build.loop(majors) as major:
        start = position(indptr, major, 0, data.shape[0])
        end = position(indptr, major + 1, start, data.shape[0])
        # A row's sum stays in a register.
        total = build.cell(constant(0, dtype)) if by_rows and x.ndim == 1 else None
        with build.loop(end - start) as step:
            minor = position(indices, start + step, 0, minors - 1)
            entry = build.cast(build.load(data, (start + step,)), dtype)
            row, column = (major, minor) if by_rows else (minor, major)

            def add(rest: Point) -> None:
                factor = build.cast(build.load(x, (column, *rest)), dtype)
                place = (result, (row, *rest)) if total is None else (total, ())
                build.store(*place, build.apply("multiply", entry, factor), "add")

            build.each(x.shape[1:], add)
        if total is not None:
            build.store(result, (major,), build.load(total))
    return result
