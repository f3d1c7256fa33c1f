"""Builds the expression of one step, taking in the temporaries that only it uses."""

import ast
import operator

from srcad import runtime as rt
from srcad.compiler.backends.python.folding import RAISES, Sequence
from srcad.compiler.backends.python.names import Stems
from srcad.compiler.backends.python.steps import Body, Compute, Step
from srcad.compiler.backends.python.symbols import Symbols
from srcad.compiler.backends.python.syntax import (
    BINARY,
    COMPARISONS,
    UNARY,
    Speller,
    attribute_name,
)
from srcad.compiler.backends.python.variables import is_users
from srcad.compiler.ir.nodes import Call, Operand, Value
from srcad.rules.table import key_of

_OPERATORS = {*BINARY, *COMPARISONS, *UNARY, operator.getitem, operator.setitem}
_OPERATORS |= {rt.add_to, rt.subtract_from}
_NAME_WIDTH = 12  # a guess for constants that have no short literal


class Expressions:
    def __init__(self, body: Body, symbols: Symbols, stems: Stems) -> None:
        self.body = body
        self.stems = stems
        self.spell = Speller(symbols, self._read)
        self._folded: dict[Value, ast.expr] = {}

    def _read(self, value: Value) -> ast.expr:
        return self._folded.get(value) or self.body.name(value)

    def take(self, user: Step, inputs: list[Value], sequence: Sequence, room: int) -> int:
        """Folds what fits of `inputs`, in evaluation order, into `user`. Returns the room left."""
        for value in reversed(inputs):
            step = sequence.foldable(value)
            growth = step.width - self.width(value) + 2 if step else 0
            if step and growth <= room and _belongs(step, user, sequence):
                room -= growth
                self.fold(step, user)
            else:
                user.reads.append(self.body.variable(value))
        return room

    def fold(self, step: Compute, user: Step) -> None:
        step.folded = True
        self._folded[step.targets[0]] = step.node
        user.reads += step.reads
        user.hazards |= step.hazards
        if user.errstate is None:
            user.errstate = step.errstate
        if user.origin is None:
            user.origin = step.origin
            user.derived = step.derived

    def width(self, operand: Operand) -> int:
        """About how many columns an operand takes if nothing is folded into it."""
        if type(operand) is Value:
            return len(self.stems.of(operand))
        if type(operand) is float:
            return len(repr(operand))
        if type(operand) is tuple or type(operand) is list:
            return sum(map(self.width, operand)) + 2 * len(operand)
        if type(operand) is dict:
            return sum(self.width(key) + self.width(item) + 2 for key, item in operand.items())
        if type(operand) is slice:
            parts = operand.start, operand.stop, operand.step
            return 1 + sum(self.width(part) for part in parts if part is not None)
        if operand is ...:
            return len("...")
        if type(operand) is str:
            return len(operand) + 2
        is_small = type(operand) is int and abs(operand) < 10**20
        is_short = is_small or operand is None
        return len(repr(operand)) if is_short else _NAME_WIDTH

    def call_width(self, call: Call) -> int:
        operands = self.width(call.args) + (self.width(call.kwargs) if call.kwargs else 0)
        if name := attribute_name(call.function):
            return self.width(call.args[0]) + len(name) - 1
        if key_of(call.function) in _OPERATORS:
            return operands - 1
        return operands + len(getattr(call.function, "__name__", "")) + len("np.")


def _belongs(step: Compute, user: Step, sequence: Sequence) -> bool:
    """Whether a temporary would still run under its own error state, and be read in its place."""
    if None not in (step.errstate, user.errstate) and step.errstate != user.errstate:
        return False
    if user.origin is None:
        return not is_users(step.targets[0])
    if step.origin == user.origin:
        # A helper that is called twice has the same lines both times.
        return not is_users(step.targets[0]) or sequence.is_in_last_group(step)
    # An exception must point at the right line, and `d_y` is worth seeing under its own comment.
    return not step.hazards & RAISES and not is_users(step.targets[0])
