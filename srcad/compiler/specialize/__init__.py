"""Specialises a function to the kinds of its inputs, giving typed IR.

This is abstract interpretation of the syntax tree. Whatever follows from kinds and constants is
done at compile time: calls are inlined, containers and objects are taken apart, and type checks
fold. What is left is emitted. Code that cannot be typed raises `NotStatic`.
"""

# The modules call each other as the syntax nests. `builtins` fills its table from the others as
# it loads, so it starts the chain.
from srcad.compiler.specialize import builtins  # noqa: F401
from srcad.compiler.specialize.calls import call
from srcad.compiler.specialize.inputs import Inputs
from srcad.compiler.specialize.machine import Machine, Terminated

__all__ = ["Inputs", "Machine", "Terminated", "call"]
