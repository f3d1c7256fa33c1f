"""What the rewrites of loops know of a block, and the sizes that they keep to."""

from __future__ import annotations

from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.bounds import Bounds
from srcad.compiler.analysis.decisions import decisive_values
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import Block

# Fewer passes than this do not pay for NumPy's cost of a call.
FEWEST_PASSES = 16
MOST_ENTRIES = 2**24


class Facts:
    def __init__(self, block: Block, shapes: Shapes) -> None:
        shapes.analyse(block)
        self.memory, self.bounds = Memory(block), Bounds(block, shapes)
        # The values on which a comparison depends, so that their last bits matter.
        self.decisive = decisive_values(block)
