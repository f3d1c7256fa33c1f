"""The passes over the loop IR, and their order."""

from srcad.backends.native.loops.nodes import Program
from srcad.backends.native.passes.allocations import sink_allocations
from srcad.backends.native.passes.cells import share_cells
from srcad.backends.native.passes.dead import drop_dead
from srcad.backends.native.passes.fusion import fuse
from srcad.backends.native.passes.gather import gather
from srcad.backends.native.passes.layouts import choose_layouts
from srcad.backends.native.passes.recompute import recompute
from srcad.backends.native.passes.results import reuse_for_results
from srcad.backends.native.passes.simplify import simplify
from srcad.backends.native.passes.unroll import unroll
from srcad.backends.native.passes.vectorize import vectorize
from srcad.backends.native.passes.wavefronts import sweep_diagonals

_MOST_ROUNDS = 3


def optimize(program: Program) -> None:
    def tidy() -> None:
        program.body = simplify(program.body)
        drop_dead(program.body, program.outputs)

    drop_dead(program.body, program.outputs)
    unroll(program.body)
    fuse(program.body)
    tidy()
    for _ in range(_MOST_ROUNDS):
        if not recompute(program):
            break
        drop_dead(program.body, program.outputs)
        fuse(program.body)
        tidy()
    share_cells(program)
    vectorize(program.body)
    gather(program.body)
    fuse(program.body)
    tidy()
    sweep_diagonals(program)
    choose_layouts(program)
    reuse_for_results(program)
    sink_allocations(program.body)
