"""Whether a call can be left out when nothing reads its result, or be made twice."""

import operator

from srcad import runtime as rt
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import Call, Operand, Value, operand_kind
from srcad.kinds import Array, Scalar
from srcad.rules.entry import Effect, Form

DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


def is_needed_for_itself(call: Call, shapes: Shapes) -> bool:
    """Whether the plain function could be seen to make this call: it acts, or it may raise."""
    if call.entry.effect is Effect.OBSERVABLE:
        return True
    if call.derived:
        return False
    if call.function is operator.getitem and call.entry.form is Form.MEMORY:
        return not _only_slices(call.args[1])
    if call.function in DIVISIONS or call.function is operator.pow:
        return call in shapes.may_mismatch or raises_on_builtins(call)
    return not call.entry.total or call in shapes.may_mismatch


def is_seen_outside(call: Call) -> bool:
    """Whether it prints or draws, so that the code around it cannot be run a second time."""
    return call.entry.effect is Effect.OBSERVABLE and call.function not in (rt.leave, rt.throw)


def raises_on_builtins(call: Call) -> bool:
    """Python's own numbers raise for a zero divisor, where NumPy's give infinity."""
    if not all(map(_may_be_builtin, call.args)):
        return False
    right = call.args[1]
    if type(right) is Value:
        return True
    return not (type(right) is int and right >= 0) if call.function is operator.pow else right == 0


def _may_be_builtin(operand: Operand) -> bool:
    kind = operand_kind(operand)
    return isinstance(kind, Scalar) and kind.python is not False


def _only_slices(index: Operand) -> bool:
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            if type(item.step) is Value or item.step == 0:
                return False
        elif isinstance(operand_kind(item), Scalar | Array):
            return False
    return True
