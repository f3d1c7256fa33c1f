"""Whether a call can be left out when nothing reads its result, or be made twice."""

import operator

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import Block, Call, Operand, Value, operand_kind, values_in
from srcad.compiler.ir.subroutines import buffers_of, calls_within
from srcad.kinds import Array, Scalar, is_complex, is_inexact
from srcad.rules.entry import Effect, Form

DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


def is_needed_for_itself(call: Call, shapes: Shapes) -> bool:
    """Whether the plain function could be seen to make this call: it acts, or it may raise."""
    if call.entry.effect is Effect.OBSERVABLE or call.is_watched:
        return True
    if call.derived:
        return False
    if call.function is operator.getitem and call.entry.form is Form.MEMORY:
        return not _only_slices(call.args[1])
    if call in shapes.may_mismatch or _may_not_fit(call):
        return True
    if call.function in DIVISIONS or call.function is operator.pow:
        return raises_on_builtins(call)
    return not call.entry.total or _may_lack_axis(call)


def _may_lack_axis(call: Call) -> bool:
    """An axis that is known only at run time may be out of range."""
    if call.entry.form is Form.ELEMENTWISE or not call.entry.signature:
        return False
    if not values_in((call.args[1:], call.kwargs)):
        return False
    named = dict(zip(call.entry.signature.parameters, call.args, strict=False)) | call.kwargs
    return any(values_in(named[name]) for name in named if name.startswith(("axis", "axes")))


def watch_errors(block: Block) -> None:
    """Keeps the function's own arithmetic, whether or not anything reads it."""
    for call in calls_within(block):
        if not call.derived and call.entry.form is not Form.MEMORY and call.function is not rt.dim:
            call.is_watched = True


def _may_not_fit(call: Call) -> bool:
    """Whether it raises for a result, or a Python integer, that its type has no room for."""
    is_special = call.function is operator.pow or call.entry.function is np.absolute
    if not is_special and any([type(x) is Value and is_inexact(x.kind) for x in call.args]):
        return False
    if call.entry.form is not Form.ELEMENTWISE or not all(kinds := [*map(operand_kind, call.args)]):
        return False
    if all(map(may_be_builtin, call.args)):
        if call.function is operator.pow:
            return is_inexact(kinds[0]) and call.args[1] not in (0, 1)
        return call.entry.function is np.absolute and is_complex(kinds[0])
    if any(map(is_inexact, kinds)):
        return False
    # NumPy also has no negative powers of integers.
    is_power = call.entry.function is np.power and (type(call.args[1]) is Value)
    return is_power or any(type(arg) is Value and may_be_builtin(arg) for arg in call.args)


def is_seen_outside(call: Call) -> bool:
    """Whether it prints or draws, so that the code around it cannot be run a second time."""
    is_internal = call.function in (rt.leave, rt.throw) or buffers_of(call)
    return call.entry.effect is Effect.OBSERVABLE and not is_internal


def raises_on_builtins(call: Call) -> bool:
    """Python's own numbers raise for a zero divisor, where NumPy's give infinity."""
    if not all(map(may_be_builtin, call.args)):
        return False
    right = call.args[1]
    if type(right) is Value:
        return True
    return not (type(right) is int and right >= 0) if call.function is operator.pow else right == 0


def may_be_builtin(operand: Operand) -> bool:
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
