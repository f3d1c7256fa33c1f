"""The passes over the loop IR, and their order."""

from srcad.backends.native.loops.nodes import Program


def optimize(program: Program) -> None:
    pass
