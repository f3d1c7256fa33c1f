"""The passes over the loop IR, and their order."""

from srcad.compiler.backends.native.loops.nodes import Program
from srcad.compiler.backends.native.passes.allocations import sink_allocations
from srcad.compiler.backends.native.passes.cells import share_cells
from srcad.compiler.backends.native.passes.complex_parts import split_complex
from srcad.compiler.backends.native.passes.dead import drop_dead
from srcad.compiler.backends.native.passes.fusion import fuse
from srcad.compiler.backends.native.passes.interchange import interchange
from srcad.compiler.backends.native.passes.layouts import choose_layouts, pad_rows
from srcad.compiler.backends.native.passes.many_sums import split_sums
from srcad.compiler.backends.native.passes.probes import probe_stores
from srcad.compiler.backends.native.passes.recompute import recompute
from srcad.compiler.backends.native.passes.results import reuse_for_results
from srcad.compiler.backends.native.passes.simplify import simplify
from srcad.compiler.backends.native.passes.tiling import tile
from srcad.compiler.backends.native.passes.unroll import unroll
from srcad.compiler.backends.native.passes.vectorize import vectorize
from srcad.compiler.backends.native.passes.wavefronts import sweep_diagonals

_MOST_ROUNDS = 3


def optimize(program: Program, is_procedure: bool) -> None:
    def tidy() -> None:
        program.body = simplify(program.body)
        drop_dead(program.body, program.outputs)

    split_complex(program)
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
    probe_stores(program)
    share_cells(program)
    vectorize(program.body)
    interchange(program)
    fuse(program.body)
    tidy()
    split_sums(program.body)
    sweep_diagonals(program)
    choose_layouts(program)
    reuse_for_results(program)
    tile(program, is_procedure)
    pad_rows(program)
    sink_allocations(program.body)
