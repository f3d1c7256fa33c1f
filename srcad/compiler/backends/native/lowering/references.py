"""Arrays whose identity is known only at run time, taken apart into numbers."""

from collections.abc import Sequence

from srcad.compiler.affine.forms import INDEX, DType, Index, Var, newest
from srcad.compiler.backends.native.loops.indices import ADDRESS, length_variable
from srcad.compiler.backends.native.loops.nodes import Buffer, Role
from srcad.compiler.backends.native.lowering.context import Context
from srcad.compiler.backends.native.lowering.outcomes import Retry
from srcad.compiler.backends.native.lowering.views import Strided
from srcad.compiler.backends.native.signatures import LONGEST
from srcad.compiler.ir import nodes as ir


def layout_of(view: Strided) -> list[Index]:
    return [*view.shape, *view.strides]


def layout_variable(position: int, ndim: int) -> Var:
    """A variable for one item of a layout, which starts with the lengths."""
    return length_variable() if position < ndim else Var(INDEX, (-LONGEST,), (LONGEST,))


def pointing_at(
    address: Var, dtype: DType, layout: Sequence[Index], targets: list[Buffer]
) -> Strided:
    shape, strides = tuple(layout[: len(layout) // 2]), tuple(layout[len(layout) // 2 :])
    return Strided.of(Buffer(dtype, shape, strides, Role.POINTER, address=address, targets=targets))


def newer_than(border: float, layout: Sequence[Index]) -> set[int]:
    """Which items use variables that cannot be seen from outside a region."""
    return {k for k, item in enumerate(layout) if newest([item]) >= border}


def differences(first: Sequence[Index], second: Sequence[Index]) -> set[int]:
    return {k for k, (a, b) in enumerate(zip(first, second, strict=True)) if a != b}


def insist_varying(build: Context, value: ir.Value, needed: set[int]) -> None:
    """Starts again if items of a layout were taken to be fixed, and are not."""
    if not needed <= build.lessons.varying[value]:
        build.lessons.varying[value] |= needed
        raise Retry


class Reference:
    """Cells that hold an array's address, and the items of its layout that vary."""

    def __init__(
        self, build: Context, dtype: DType, layout: Sequence[Index], varying: set[int]
    ) -> None:
        self.build, self.dtype, self.layout = build, dtype, layout
        self.depth = len(build.passes)
        self.address = build.allocate((), ADDRESS)
        self.cells = {k: build.cell(0) for k in sorted(varying)}
        self.targets: list[Buffer] = []
        self.rotation: object = None

    def put(self, view: Strided) -> None:
        build, layout = self.build, layout_of(view)
        self.targets.append(view.buffer)
        build.kept.append((view.buffer, self.depth))
        build.store(self.address, (), build.address(view))
        for k, cell in self.cells.items():
            build.store(cell, (), layout[k])

    def get(self) -> Strided:
        build, layout = self.build, list(self.layout)
        for k, cell in self.cells.items():
            layout[k] = build.load(cell, result=layout_variable(k, len(layout) // 2))
        view = pointing_at(build.load(self.address), self.dtype, layout, self.targets)
        view.buffer.rotation = self.rotation
        return view
