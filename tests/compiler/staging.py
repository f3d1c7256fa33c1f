"""Turns a small function into IR, so that one pass can be tried on it."""

import copy

from srcad.compiler.analysis.lengths import Lengths
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.interpreter import Interpreter
from srcad.compiler.ir.nodes import Block, Loop, calls_in, walk
from srcad.compiler.optimize.settings import Settings
from srcad.compiler.specialize import Inputs, Machine
from srcad.dispatch import trees
from srcad.dispatch.operators import Operators


class Staged:
    """`block` is the function's body as it was written, and `params` are its arguments."""

    def __init__(self, function, *args, **settings):
        self.inputs = inputs = Inputs(function, args, {})
        machine = Machine(inputs, None)
        lengths = Lengths(settings.get("speculates", True))
        self.shapes = Shapes(lengths, lambda value: getattr(machine.read_of(value), "value", None))
        self.builder = Builder(machine, self.shapes, Settings(careful=True, **settings))
        self.params, _ = inputs.arguments()
        trace = Operators(self.builder).trace(inputs.load(inputs.function), self.params, {}, ())
        self.block = Block(machine.block.body + trace.block.body, [*trees.leaves(trace.result)])
        self.shapes.analyse(self.block)

    def __getitem__(self, name):
        """The first result of a call that has this name in the function."""
        return next(v for call in calls_in(self.block) for v in call.results if v.name == name)

    def calls(self, function):
        return [c for c in calls_in(self.block) if function in (c.function, c.entry.function)]

    @property
    def loops(self):
        return [statement for statement in walk(self.block) if isinstance(statement, Loop)]

    def run(self, wanted, interpreter=None):
        """The values of these operands after the block, on copies of the arguments."""
        given = {value: copy.copy(read.value) for value, read in self.inputs.read_of.items()}
        block = Block(self.block.body, wanted, [*given])
        return (interpreter or Interpreter()).run(block, [*given.values()])
